"""A consumer goes on with the readers that its last read left."""

from unittest.mock import patch

import pytest

from offloader.broker import Broker
from offloader.gateway.kafka.records.conversion import convert
from offloader.gateway.offsets import paused_reads
from tests.gateway.cold.in_memory import archive_of
from tests.support import topics
from tests.support.entry_shapes import plain
from tests.support.raw_producer import send_raw


@pytest.mark.parametrize(("size", "key_size"), [(10, 0), (30_000, 0), (10, 1000)])
def test_the_records_of_a_read_fit_its_size(open_log, size, key_size):
    sent = [
        plain(bytes(size), ledger=10, entry=at, ordering_key=bytes(key_size))
        for at in range(300_000 // (size + key_size + 50))
    ]
    log = open_log(archive_of(sent))
    read = log.read(log.bounds().start, 100_000)

    [batch], next_offset, _ = convert(read, 0, 100_000)

    assert next_offset == read.next_offset
    assert batch.size > 50_000


@pytest.mark.heavy
def test_a_hot_backlog_is_read_through_one_stream_that_does_not_stay(rig, open_log, monkeypatch):
    topic, values = rig.topic(), [bytes([at]) * 400_000 for at in range(60)]
    send_raw(rig, topic, list(map(plain, values)))
    rig.seal(topic)
    log = open_log(rig, topic, cache=16 << 20)
    log.bounds()
    monkeypatch.setattr(paused_reads, "_PAUSE_SECONDS", 600)

    ledger = rig.hot_ledgers(topic)[0]
    with patch.object(Broker, "read", autospec=True, side_effect=Broker.read) as read:
        assert list(log.messages().values()) == values

    assert sum(call.args[2].ledger == ledger for call in read.mock_calls) == 1

    monkeypatch.setattr(paused_reads, "_PAUSE_SECONDS", 0)
    before = rig.cursors(topic).keys()
    log.read(0, 1)
    topics.wait_until(lambda: rig.cursors(topic).keys() <= before, what="its reader to close")
