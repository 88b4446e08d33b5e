"""What a read waits for and holds, and what it does when the log changes under it."""

import asyncio
import threading
from itertools import chain, count, repeat
from unittest.mock import PropertyMock, patch

import pytest

from offloader.catalog import PartitionCatalog
from offloader.errors import StoreUnavailableError, UnavailableError
from offloader.gateway.cold import page_reader
from offloader.gateway.cold.loader import Loader
from offloader.gateway.cold.pages import RowPage
from offloader.gateway.offsets import log as offset_log
from offloader.gateway.offsets import numbering, paused_reads
from offloader.gateway.offsets.counts import first_from
from offloader.gateway.offsets.hot import HotLog, HotPages
from offloader.gateway.offsets.rules import MiscountError
from offloader.positions import Position
from offloader.reading.chunks import PendingMessages
from tests.gateway.cold.in_memory import archive_of
from tests.support import topics
from tests.support.entry_shapes import plain
from tests.support.erasing import erase, erase_in
from tests.support.raw_producer import send_raw

heavy = pytest.mark.heavy


def three_messages():
    return archive_of([plain(b"m", ledger=10, entry=at) for at in range(3)])


def assert_current(log, values):
    read = log.read(0, 1 << 20)
    assert (read.rows["value"].to_pylist(), log.is_outdated(read.origin)) == (values, False)


@pytest.mark.parametrize("offset", [0, 3], ids=["start", "end"])
def test_the_first_read_of_a_partition_looks_at_it_once(open_log, offset, monkeypatch):
    monkeypatch.setattr(offset_log, "TRUST_SECONDS", 3600)
    log = open_log(three_messages())

    async def read():
        return (await log.call("read", offset, 1000)).next_offset, look.call_count

    with patch.object(numbering, "look", side_effect=numbering.look) as look:
        assert log.wait(read()) == (3, 1)


@heavy
def test_a_read_does_not_wait_until_the_rest_of_a_backlog_is_counted(rig, open_log):
    topic, may_end, pages = rig.topic(), threading.Event(), HotLog.pages
    values = rig.publish(topic, 1)

    def unending(self, **options):
        yield from pages(self, **options)
        may_end.wait()

    with patch.object(HotLog, "pages", unending):
        try:
            read = open_log(rig, topic).read(0, 1000)
        finally:
            may_end.set()

    assert read.rows["value"].to_pylist() == values
    assert read.bounds.end > read.next_offset


@heavy
def test_a_topic_with_room_for_one_consumer_is_read(rig, open_log, monkeypatch):
    monkeypatch.setattr(paused_reads, "_PAUSE_SECONDS", 0)
    topic = rig.topic()
    values = rig.publish(topic, 5)
    limit = f"/admin/v2/namespaces/{rig.namespace}/maxConsumersPerTopic"
    rig.admin.post(limit, json=1).raise_for_status()
    rig.seal(topic)
    log = open_log(rig, topic, cache=1)

    assert list(log.messages().values()) == values
    values += rig.publish(topic, 1)
    assert list(log.messages().values()) == values


@heavy
def test_a_long_poll_outlasts_an_unload(rig, open_log, monkeypatch):
    monkeypatch.setattr(offset_log, "_SECONDS_BETWEEN_LOOKS", 3600)
    topic = rig.topic()
    rig.publish(topic, 2)
    log = open_log(rig, topic)
    assert log.bounds() == (0, 2)
    waiting = log.begin(log.call("grown_past", 2))

    rig.admin.put(f"{topics.topic_path(topic)}/unload").raise_for_status()
    values = rig.publish(topic, 1)

    waiting.result(60)
    assert log.read(2, 100).rows["value"].to_pylist() == values


@heavy
def test_hot_messages_that_do_not_come_a_second_time_are_an_error(rig, open_log):
    topic = rig.topic()
    rig.publish(topic, 3)
    log = open_log(rig, topic, cache=1)
    assert log.bounds() == (0, 3)

    async def nothing(_self, _state, start, stop):
        return RowPage(start, stop)

    with patch.object(HotPages, "read", nothing), pytest.raises(MiscountError):
        log.read(0, 100)


@heavy
@pytest.mark.parametrize("stuck_at", [0, 1], ids=["its-own-page", "a-later-page"])
def test_a_hot_message_that_is_erased_while_a_read_is_stuck_is_left_out(
    rig, open_log, monkeypatch, stuck_at
):
    monkeypatch.setattr(offset_log, "TRUST_SECONDS", 0)
    topic, read = rig.topic(), HotPages.read
    ledger, values = rig.ledger(topic, 2)
    values += rig.publish(topic, 1)
    log = open_log(rig, topic, cache=1)
    assert log.bounds() == (0, 3)
    calls = count()

    async def stuck(*arguments):
        if next(calls) == stuck_at:
            await asyncio.to_thread(erase, rig, topic, [(ledger, 0, -1, -1)])
        return await read(*arguments)

    with patch.object(HotPages, "read", stuck):
        assert log.is_outdated(log.read(0, 1 << 20).origin)
    assert_current(log, values[1:])


@heavy
def test_a_cold_message_that_is_erased_while_a_read_is_stuck_is_left_out(
    rig, open_log, monkeypatch
):
    monkeypatch.setattr(offset_log, "TRUST_SECONDS", 0)
    topic, load, calls = rig.topic(), Loader.page, count()
    ledger, values = rig.ledger(topic, 2)
    rig.run()

    async def stuck(*arguments):
        page = await load(*arguments)
        if next(calls) == 0:
            await asyncio.to_thread(erase, rig, topic, [(ledger, 0, -1, -1)])
        return page

    log = open_log(rig, topic, cold_only=True)
    with patch.object(Loader, "page", stuck):
        assert log.is_outdated(log.read(0, 1 << 20).origin)
    assert_current(log, values[1:])


def test_a_read_knows_of_every_erasure_that_its_log_does(open_log, monkeypatch):
    monkeypatch.setattr(page_reader, "TRUST_SECONDS", 3600)
    log = open_log(archive := three_messages())
    assert log.read(0, 1).next_offset == 1
    erase_in(archive.partition_catalog(), [Position(10, 1)])
    log.bounds()

    assert log.read(1, 1000).offsets.tolist() == [2]


def test_cold_rows_that_have_waited_are_not_sent_while_the_store_is_down(open_log, monkeypatch):
    monkeypatch.setattr(offset_log, "TRUST_SECONDS", 0)
    log = open_log(three_messages())
    origin = log.read(0, 1000).origin

    with patch.object(PartitionCatalog, "refresh") as refresh:
        refresh.side_effect = StoreUnavailableError("down")
        with pytest.raises(StoreUnavailableError):
            log.is_outdated(origin)
        assert not log.is_outdated(origin._replace(is_cold=False))


@heavy
def test_a_seek_by_time_that_was_cut_short_goes_on_where_it_was(rig, open_log):
    topic, times = rig.topic(), [5, 9, 1] * 8 + [20, 10, 30]
    send_raw(rig, topic, [plain(bytes(400_000), event_time=time) for time in times])
    log, searched = open_log(rig, topic), []

    def fail_late(rows, offsets, millis):
        if offsets[-1] >= 24:
            raise TimeoutError
        return first_from(rows, offsets, millis)

    def note(rows, offsets, millis):
        searched.extend(offsets.tolist())
        return first_from(rows, offsets, millis)

    with patch.object(offset_log, "first_from", fail_late), pytest.raises(TimeoutError):
        log.find_time(10)
    with patch.object(offset_log, "first_from", note):
        assert log.find_time(10) == (24, 20)

    assert min(searched) > 0
    assert log.find_time(6) == (1, 9)


def test_a_seek_by_time_is_an_error_if_the_end_goes_back_meanwhile(open_log):
    log = open_log(three_messages())
    ends = PropertyMock(side_effect=chain([3], repeat(0)))

    with (
        patch.object(numbering.Numbering, "end", ends),
        pytest.raises(UnavailableError, match="changed meanwhile"),
    ):
        log.find_time(0)


def test_all_consumers_share_one_bound_on_unfinished_messages_but_not_their_chunks(open_log):
    def chunk(number, entry):
        fields = {"uuid": b"p-1", "chunk_id": number, "num_chunks_from_msg": 2}
        return plain(b"<%d>" % number, ledger=10, entry=entry, **fields)

    log = open_log(archive_of([chunk(0, 0), plain(b"m", ledger=10, entry=1), chunk(1, 2)]))

    with patch.object(
        PendingMessages, "keep", autospec=True, side_effect=PendingMessages.keep
    ) as keep:
        assert [log.read(0, 1).next_offset for _ in range(2)] == [1, 1]

    [pending] = {call.args[0] for call in keep.mock_calls}
    both = pending.size
    for left in (both // 2, 0):
        assert log.read(1, 1).rows["value"].to_pylist() == [b"<0><1>"]
        assert pending.size == left < both
