"""Offsets of an archive in memory: what counting costs, and what damage does."""

import random
from functools import partial
from unittest.mock import patch

import pytest

from offloader.broker import UNKNOWN_TIME, Limits
from offloader.catalog import Gap, keys, offsets
from offloader.errors import CorruptArchiveError, GapError, StoreUnavailableError
from offloader.gateway.cold.history import NotAllowedError
from offloader.gateway.offsets.rules import LEAST_RESERVE, MiscountError
from offloader.segment import SegmentFile, writer
from offloader.topics import Topic
from tests.gateway.cold.in_memory import archive_of, bulk, upload
from tests.support import archives
from tests.support.archives import ORDERS, Archive
from tests.support.entry_shapes import PUBLISHED, batch, item, plain
from tests.support.model_broker import ModelBroker

FOLDER = keys.offsets(ORDERS)
HEAD = f"{FOLDER}head.json"


@pytest.fixture
def paged(monkeypatch, open_log):
    """Seven numbered ledgers of two messages, of which six are in pages."""
    monkeypatch.setattr(offsets, "PAGE_RANGES", 2)
    archive = Archive(range(10, 17))
    assert open_log(archive).bounds() == (0, 14)
    assert len(list(archive.store.list(f"{FOLDER}pages/"))) == 3
    return archive


def test_ledgers_are_found_in_their_pages_and_never_counted_again(paged, open_log):
    with patch.object(SegmentFile, "footer", None):
        log = open_log(paged)
        assert log.bounds() == (0, 14)
    assert log.messages(3) == {offset: b"%d" % (10 + offset // 2) for offset in range(3, 14)}


def test_a_first_count_that_is_cut_short_is_not_taken_for_damage(monkeypatch, open_log):
    monkeypatch.setattr(offsets, "PAGE_RANGES", 2)
    archive = Archive(range(10, 17))
    with patch.object(archive.store, "create", side_effect=StoreUnavailableError("down")):
        log = open_log(archive)
        with pytest.raises(StoreUnavailableError):
            log.bounds()
        log.stop()
    assert open_log(archive).bounds() == (0, 14)


def test_plain_segments_are_counted_by_their_footers(open_log):
    archive = archive_of(bulk(10))
    with patch.object(SegmentFile, "decode", None):
        assert open_log(archive).bounds() == (0, len(bulk(10)))


def test_a_seek_in_an_older_segment_lands_on_its_message(open_log):
    entries = [
        plain(b"%d" % at + bytes(1000), ledger=10, entry=at, event_time=PUBLISHED + at % 1500)
        for at in range(2000)
    ]
    with patch.object(writer, "_SEARCHED", writer._SEARCHED[:4]):
        log = open_log(archive_of(entries, group_bytes=256 << 10))
    for offset in (1999, 700, 1):
        read = log.read(offset, 1)
        assert (read.offsets.tolist(), read.rows["__entryId"].to_pylist()) == ([offset], [offset])
    assert log.find_time(PUBLISHED + 1400) == (1400, PUBLISHED + 1400)
    assert log.find_time(PUBLISHED + 1500) is None


def _flip_a_digit(store):
    store.put(HEAD, store.get(HEAD).body.replace(b'"end":14', b'"end":15'))


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda store: store.delete([HEAD]), id="head-deleted"),
        pytest.param(lambda store: store.put(HEAD, b"{"), id="head-cut"),
        pytest.param(_flip_a_digit, id="digit"),
        pytest.param(
            lambda store: store.delete([each.key for each in store.list(f"{FOLDER}pages/")]),
            id="pages-deleted",
        ),
    ],
)
def test_damaged_offsets_are_an_error_and_are_not_made_anew(paged, open_log, damage):
    damage(paged.store)
    before = list(paged.store.list(FOLDER))
    with pytest.raises(CorruptArchiveError, match="It has the Kafka offsets of"):
        open_log(paged).read(0, 100)
    assert list(paged.store.list(FOLDER)) == before


def test_the_loss_of_a_head_without_pages_is_noticed(open_log):
    archive = Archive([10])
    open_log(archive).bounds()
    archive.store.delete([HEAD])
    with pytest.raises(CorruptArchiveError, match="is missing"):
        open_log(archive).bounds()


def test_a_gateway_notices_that_an_earlier_head_was_put_back(paged, open_log):
    earlier, log = paged.store.get(HEAD).body, open_log(paged)
    paged.partition_catalog().commit([paged.upload(17, 16)])
    assert log.bounds() == (0, 16)
    paged.store.put(HEAD, earlier)
    with pytest.raises(CorruptArchiveError, match="an earlier version"):
        log.bounds()


@pytest.mark.parametrize("count", [1, 3], ids=["fewer", "more"])
def test_a_ledger_that_is_not_the_one_that_was_counted_is_an_error(open_log, count):
    archive = Archive([10])
    open_log(archive).bounds()
    other = upload(archive, 10, [batch([item()] * count, ledger=10)])
    archive.partition_catalog().edit(lambda head: head.changed(recent=(other,)))
    with pytest.raises(MiscountError, match="seek to 2"):
        open_log(archive).messages()


def test_cold_messages_of_a_topic_with_entry_filters_are_refused(open_log):
    archive = Archive([10])
    archive.partition_catalog().edit(lambda head: head.changed(has_entry_filters=True))
    with pytest.raises(NotAllowedError, match="serve_unfiltered"):
        open_log(archive).read(0, 100)


def _gap(ledger, **fields):
    where = {"after": ledger - 1, "before": ledger + 1}
    return Gap(**where, certain=True, entries=1, cause="a test", found_at=1, **fields)


def _with_losses(open_log, lost, **fields):
    """A ledger of five batches of two, which loses those entries once it is numbered."""
    entries = [batch([item(b"%d" % at)] * 2, ledger=10, entry=at) for at in range(5)]
    archive, gap = archive_of(entries), _gap(10, is_partial=True, **fields)
    assert open_log(archive).bounds() == (0, 10)
    losses = {"lost": tuple((at, at + 1) for at in lost), "partial_gap": gap}
    with patch.object(archives, "SegmentMetadata", partial(archives.SegmentMetadata, **losses)):
        rest = upload(archive, 10, [each for each in entries if each.entry not in lost])
    archive.partition_catalog().edit(lambda head: head.changed(recent=(rest,), partial_gaps=(gap,)))
    return open_log(archive)


def test_the_messages_around_a_lost_entry_keep_their_offsets(open_log):
    log = _with_losses(open_log, [2])
    assert log.read(0, 1 << 20).next_offset == 4
    with pytest.raises(GapError):
        log.read(4, 100)
    expected = {offset: b"%d" % (offset // 2) for offset in (0, 1, 2, 3, 6, 7, 8, 9)}
    assert _with_losses(open_log, [2], opened_at=1).messages() == expected


def test_messages_whose_offsets_nothing_tells_are_an_error_and_not_passed_over(open_log):
    log = _with_losses(open_log, [1, 3], opened_at=1)
    with pytest.raises(MiscountError, match="seek to 8"):
        log.messages()
    assert log.messages(8) == {8: b"4", 9: b"4"}


def test_segments_that_come_back_one_by_one_fill_a_gap_in_a_page(monkeypatch, open_log):
    monkeypatch.setattr(offsets, "PAGE_RANGES", 2)
    archive = Archive(range(10, 16))
    segments = archive.partition_catalog().head.recent

    def listed_without(first, last):
        gap = _gap(first, in_bucket=True, opened_at=1).changed(before=last + 1)
        rest = tuple(each for each in segments if not gap.covers(each.ledger))
        archive.partition_catalog().edit(lambda head: head.changed(recent=rest, gaps=(gap,)))
        return open_log(archive).messages()

    fewest, more, everything = listed_without(11, 12), listed_without(11, 11), listed_without(9, 9)
    assert fewest.items() < more.items() < everything.items()
    assert list(everything.values()) == [b"%d" % (10 + at // 2) for at in range(12)]
    assert list(everything) == sorted(everything)


@pytest.mark.parametrize("created_at", [UNKNOWN_TIME, 5], ids=["etcd", "zookeeper"])
def test_offsets_go_on_upward_in_a_rebuilt_cluster_whose_ids_start_again(open_log, created_at):
    archive = Archive()
    archive.partition = Topic.parse("acme/shop/not-offloaded")

    def cluster(time, ledgers):
        broker = ModelBroker(archive.partition, Limits(), random.Random(0), lambda: time)
        for _ in range(ledgers):
            broker.roll()
            broker.publish()
        return open_log(archive, broker=broker)

    assert list(cluster(created_at, 3).messages()) == [0, 1, 2]
    assert cluster(2 * created_at, 1).messages() == {2 + LEAST_RESERVE: b"(3, 0, -1)"}
