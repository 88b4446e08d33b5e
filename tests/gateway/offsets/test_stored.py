"""Offsets of an archive in memory: what counting costs, and what damage does."""

from unittest.mock import patch

import pytest

from offloader.catalog import keys, offsets
from offloader.errors import CorruptArchiveError
from offloader.gateway.cold.history import NotAllowedError
from offloader.gateway.offsets.rules import MiscountError
from offloader.segment import SegmentFile, writer
from tests.gateway.cold.in_memory import archive_of, bulk, upload
from tests.support.archives import ORDERS, Archive
from tests.support.entry_shapes import PUBLISHED, batch, item, plain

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
