"""Offsets of an archive in memory: what counting costs, and what damage does."""

import random
from functools import partial
from unittest.mock import AsyncMock, patch

import pyarrow as pa
import pytest

from offloader.broker import UNKNOWN_TIME, Limits
from offloader.catalog import Gap, keys, offsets
from offloader.catalog.deletions import DeletionReason, delete_oldest
from offloader.errors import (
    CorruptArchiveError,
    ExitCode,
    GapError,
    StoreUnavailableError,
    UnknownTopicError,
)
from offloader.gateway.cold.history import NotAllowedError
from offloader.gateway.offsets import rules
from offloader.gateway.offsets.counts import offset_counts
from offloader.gateway.offsets.log import OffsetOutOfRangeError
from offloader.gateway.offsets.numbering import Numbering
from offloader.gateway.offsets.rules import LEAST_RESERVE, MiscountError
from offloader.reading.selection import position_at
from offloader.segment import ErasedMessages, SegmentFile, split, writer
from offloader.topics import Topic
from tests.gateway.cold.in_memory import archive_of, bulk, upload
from tests.support import archives
from tests.support.archives import CREATED, DAY, ORDERS, Archive
from tests.support.entry_shapes import PUBLISHED, batch, item, pairs, plain
from tests.support.model_broker import ModelBroker, ModelLedger

FOLDER = keys.offsets(ORDERS)
HEAD = f"{FOLDER}head.json"


@pytest.fixture
def paged(monkeypatch, open_log):
    """Seven numbered ledgers of two messages, of which six are in pages."""
    monkeypatch.setattr(offsets, "PAGE_RANGES", 2)
    archive = Archive(range(10, 17))
    log = open_log(archive)
    assert log.bounds() == (0, 14)
    log.stop()
    assert len(list(archive.store.list(f"{FOLDER}pages/"))) == 3
    return archive


def _not_offloaded(name="not-offloaded", clock=lambda: CREATED):
    archive = Archive()
    archive.partition = Topic.parse(f"acme/shop/{name}")
    return archive, ModelBroker(archive.partition, Limits(), random.Random(0), clock)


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
        pytest.param(
            lambda store: store.delete([each.key for each in store.list(keys.OFFSETS)]),
            id="folder-deleted",
        ),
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
    for verdict in (paged.verify(), paged.verify(repair=True)):
        [found] = verdict.findings
        assert (verdict.exit_code, verdict.damage) == (ExitCode.DATA_LOST, [found])
        assert "It has the Kafka offsets of" in found.text
        assert "Put its latest version back" in found.remedy
    assert list(paged.store.list(FOLDER)) == before


def test_verify_passes_whole_offsets_and_writes_nothing(paged):
    paged.lose(keys.NUMBERED)
    before = list(paged.store.list(""))
    assert paged.verify().findings == []
    assert list(paged.store.list("")) == before


def test_verify_covers_a_topic_that_is_not_offloaded_and_has_a_long_name(open_log):
    archive, broker = _not_offloaded("o" * 300)
    broker.publish()
    assert open_log(archive, broker=broker).bounds() == (0, 1)
    archive.lose(keys.OFFSETS)
    assert [each.topic.base for each in archive.verify().damage] == [archive.partition]
    archive.lose(keys.NUMBERED)
    assert archive.verify().findings == []
    assert open_log(archive, broker=broker).bounds() == (0, 1)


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


def test_a_read_ends_after_lost_entries_and_says_so(open_log):
    log = _with_losses(open_log, [2], opened_at=1)
    reads = [log.read(offset, 1 << 20) for offset in (0, 6)]
    assert [(each.next_offset, each.ends_in_loss) for each in reads] == [(6, True), (10, False)]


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
    archive, _ = _not_offloaded()

    def cluster(time, ledgers):
        broker = ModelBroker(archive.partition, Limits(), random.Random(0), lambda: time)
        for _ in range(ledgers):
            broker.roll()
            broker.publish()
        return open_log(archive, broker=broker)

    assert list(cluster(created_at, 3).messages()) == [0, 1, 2]
    assert cluster(2 * created_at, 1).messages() == {2 + LEAST_RESERVE: b"(3, 0, -1)"}


@pytest.mark.parametrize("indexes", [(-1, 0), (0, -1)], ids=["to-partitions", "from-partitions"])
def test_offsets_go_on_upward_when_a_topic_is_made_again_in_another_shape(open_log, indexes):
    old, new = map(ORDERS.partition, indexes)
    archive = Archive([10], old)
    assert open_log(archive).bounds() == (0, 2)
    archive.partition_catalog().commit([archive.upload(11, 10)])
    live = {new.index: CREATED + 1}
    archive.catalog.edit_topic(new, lambda record: record.with_live(live, new.index + 1))
    with pytest.raises(UnknownTopicError):
        open_log(archive).bounds()
    archive.partition = new
    log = open_log(archive)
    assert log.bounds() == (3, 3)
    with pytest.raises(OffsetOutOfRangeError):
        log.read(2, 100)


def test_a_consumer_learns_that_it_missed_the_end_of_a_generation_that_a_run_met_later(open_log):
    archive, broker = _not_offloaded()
    broker.log[0].id = 10
    broker.publish()
    broker.publish()
    log = open_log(archive, broker=broker)
    assert log.bounds() == (0, 2)
    log.stop()
    Archive([10, 11], archive.partition, archive.store)
    archive.catalog.edit_topic(archive.partition, lambda r: r.with_live({-1: CREATED + 1}, 0))
    with pytest.raises(OffsetOutOfRangeError, match="starts at offset 3"):
        open_log(archive).read(2, 100)


def test_a_topic_that_is_not_offloaded_keeps_its_offsets_when_the_metadata_is_moved(open_log):
    archive, broker = _not_offloaded()
    for _ in range(2):
        broker.roll()
        broker.publish()
    log = open_log(archive, broker=broker)
    before = log.messages()
    log.stop()
    broker._created_at += DAY
    assert open_log(archive, broker=broker).messages() == before
    assert list(before) == [0, 1]


def test_no_offset_that_a_killed_gateway_served_is_used_again(monkeypatch, open_log):
    monkeypatch.setattr(rules, "LEAST_RESERVE", 4)
    monkeypatch.setattr(Numbering, "_store_progress", AsyncMock())
    archive, broker = _not_offloaded()
    log = open_log(archive, broker=broker)
    for served in range(1, 11):
        broker.publish()
        assert log.bounds() == (0, served)
    log.stop()
    broker.roll()
    del broker.log[0]
    broker.publish()
    [offset] = open_log(archive, broker=broker).messages()
    assert offset >= 10


def _expire(archive, count):
    catalog = archive.partition_catalog()
    reason = DeletionReason(reason="expiry", by="a test", at=1)
    delete_oldest(catalog, archive.generation, list(catalog.segments())[:count], reason)


def test_expiry_moves_the_start_and_resets_only_a_consumer_that_missed_messages(open_log):
    archive = Archive([10, 11])
    assert open_log(archive).bounds() == (0, 4)
    archive.partition_catalog().commit([archive.upload(12, 11), archive.upload(13, 12)])
    _expire(archive, 2)
    assert open_log(archive).messages(4) == {4: b"12", 5: b"12", 6: b"13", 7: b"13"}
    archive.partition_catalog().commit([archive.upload(14, 13), archive.upload(15, 14)])
    _expire(archive, 3)
    log = open_log(archive)
    assert log.messages() == {9: b"15", 10: b"15"}
    with pytest.raises(OffsetOutOfRangeError):
        log.read(8, 100)


def test_no_consumer_is_reset_by_what_the_gateway_only_remembers(open_log):
    archive = Archive([10, 11])
    log = open_log(archive)
    assert log.bounds() == (0, 4)
    _expire(archive, 1)
    assert log.bounds() == (2, 4)
    is_down = patch.object(archive.store, "etag", side_effect=StoreUnavailableError("down"))
    with is_down, pytest.raises(StoreUnavailableError):
        log.read(0, 100)


def test_erasing_a_batch_whose_size_an_old_release_did_not_store_moves_no_offset():
    entry = batch([item()] * 3, ledger=10, properties=pairs(*[(b"a", b"b")] * 10_001))
    [rows] = split([entry], ORDERS.url)
    old = rows
    for name, value in {"__publishTime": None, "__batchSize": 0}.items():
        field = rows.schema.field(name)
        old = old.set_column(rows.schema.names.index(name), field, pa.array([value], field.type))
    erased = ErasedMessages(frozenset([position_at(rows, 0)])).blank(old)
    assert offset_counts(erased).tolist() == offset_counts(rows).tolist() == [3]


def test_a_look_that_fails_halfway_lets_no_cold_ledger_be_passed_over(open_log):
    archive = Archive()
    broker = ModelBroker(ORDERS, Limits(), random.Random(0), lambda: CREATED)
    broker.log = []

    def publish(ledger):
        broker.log.append(ModelLedger(ledger))
        broker.publish()
        broker.publish()

    publish(10)
    log = open_log(archive, broker=broker)
    numbering = Numbering(log._logs._resources, ORDERS, lambda: None)
    log.wait(numbering.advance(is_thorough=True))
    publish(11)
    publish(12)
    archive.partition_catalog().commit([archive.upload(10, None), archive.upload(11, 10)])
    failing = patch.object(numbering, "_with_cold", side_effect=StoreUnavailableError("down"))
    with failing, pytest.raises(StoreUnavailableError):
        log.wait(numbering.fill(numbering.head.open))
    log.wait(numbering.advance(is_thorough=False))
    log.wait(numbering.close())
    assert log.bounds() == (0, 6)
