"""A stream gives each entry once, in bounded memory, and knows if the broker has moved it."""

import pytest

from offloader.broker import ClosedError
from offloader.errors import OffloaderError
from offloader.positions import EARLIEST, LATEST, Position
from offloader.units import now_millis
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from offloader.wire.entries import message_count, parse_entry
from offloader.wire.frames import Frame, command_of
from tests.support.brokers import numbered, publish, receive
from tests.support.cursor_moves import MOVES
from tests.support.topics import seal, set_retention, wait_until, wait_until_trimmed

MIB = 1 << 20
ONE_AT_A_TIME = {"prefetch_bytes": 1}
BATCHED = {
    "batching_enabled": True,
    "batching_max_messages": 1000,
    "batching_max_publish_delay_ms": 60_000,
}


@pytest.fixture(autouse=True)
def _keep_everything(admin, namespace):
    set_retention(admin, namespace)


def values(entries):
    return [parse_entry(entry.data).payload for entry in entries]


def test_the_start_is_inclusive_and_may_be_a_ledgers_end(broker, admin, pulsar_client, partition):
    sent = numbered(10)
    publish(pulsar_client, partition, sent[:5])
    ledger = seal(admin, partition)
    at_the_end = broker.read(partition, Position(ledger, 5))
    in_the_empty_ledger = broker.read(partition, Position(seal(admin, partition), 0))
    publish(pulsar_client, partition, sent[5:])
    for start, skipped in (EARLIEST, 0), (Position(ledger, -1), 0), (Position(ledger, 3, 7), 3):
        assert values(receive(broker.read(partition, start), 10 - skipped)) == sent[skipped:]
    for stream in at_the_end, in_the_empty_ledger:
        assert values(receive(stream, 5)) == sent[5:]
        assert stream.receive(0) == []


def test_latest_stays_put_across_an_unload(broker, pulsar_client, partition):
    publish(pulsar_client, partition, [b"old"])
    stream = broker.read(partition, LATEST)
    broker.admin.unload(partition)
    publish(pulsar_client, partition, [b"new"])
    assert values(receive(stream, 1)) == [b"new"]


def test_the_last_position_has_its_batch_index(broker, admin, pulsar_client, namespace, partition):
    stream = broker.read(partition, EARLIEST)
    assert stream.last_position() is None
    publish(pulsar_client, partition, numbered(1500), **BATCHED)
    ledger = seal(admin, partition)
    assert stream.last_position() == Position(ledger, 1, 499)
    set_retention(admin, namespace, minutes=0, megabytes=0)
    wait_until_trimmed(admin, partition, ledger)
    assert stream.last_position() is None


@pytest.mark.parametrize("fault", ["unload", "cut"])
def test_each_entry_comes_once_through_reconnects(
    open_broker, broker_proxy, pulsar_client, partition, fault
):
    sent = numbered(400, size=1000)
    publish(pulsar_client, partition, sent)
    broker = open_broker(broker_proxy)
    stream = broker.read(partition, EARLIEST, prefetch_bytes=20_000)
    entries = []
    for _ in range(3):
        entries += receive(stream, 50)
        broker.admin.unload(partition) if fault == "unload" else broker_proxy.cut()
    entries += receive(stream, len(sent) - len(entries))
    assert values(entries) == sent
    assert len(broker_proxy.sent(Command.SUBSCRIBE)) >= 4


def test_batches_keep_to_the_budget_without_reconnecting(
    open_broker, broker_proxy, pulsar_client, partition
):
    publish(pulsar_client, partition, numbered(40_000, size=100), **BATCHED)
    stream = open_broker(broker_proxy).read(partition, EARLIEST, prefetch_bytes=MIB // 2)
    messages = 0
    while messages < 40_000:
        stream.last_position()  # A round trip, during which the buffer fills.
        entries = receive(stream, 1)
        assert sum(len(entry.data) for entry in entries) <= MIB * 3 // 4
        messages += sum(message_count(entry.data) for entry in entries)
    assert len(broker_proxy.sent(Command.SUBSCRIBE)) == 1


def test_memory_stays_bounded_when_entries_suddenly_grow(
    open_broker, broker_proxy, pulsar_client, partition
):
    small, large = numbered(200), numbered(8, size=4 * MIB)
    publish(pulsar_client, partition, small)
    stream = open_broker(broker_proxy).read(partition, EARLIEST, prefetch_bytes=MIB)
    assert values(receive(stream, len(small))) == small
    publish(pulsar_client, partition, large)
    wait_until(lambda: broker_proxy.sent(Command.CLOSE_CONSUMER))
    entries = []
    while len(entries) < len(large):
        arrived = receive(stream, 1)
        assert len(arrived) <= 2
        entries += arrived
    assert values(entries) == large
    assert len(broker_proxy.sent(Command.SUBSCRIBE)) == 2


def test_a_stalled_or_closed_stream_costs_others_nothing(
    open_broker, broker_proxy, admin, pulsar_client, partition
):
    sent = numbered(300, size=10_000)
    publish(pulsar_client, partition, sent)
    broker = open_broker(broker_proxy)
    stalled, closed, eager = (broker.read(partition, EARLIEST, prefetch_bytes=MIB) for _ in "abc")
    receive(stalled, 1)
    receive(closed, 1)
    closed.close()
    pings = broker_proxy.inject(Frame(command_of(Command.PING, pb.Empty())))
    wait_until(lambda: len(broker_proxy.sent(Command.PONG)) >= pings)
    assert values(receive(eager, len(sent))) == sent
    wait_until(lambda: len(broker.admin.stats(partition).subscriptions) == 2)
    assert len(broker_proxy.sent(Command.CONNECT)) == pings
    with pytest.raises(ClosedError):
        closed.receive(0)


@pytest.mark.parametrize("times", [1, 100])
def test_a_damaged_entry_is_read_again_and_never_handed_out(
    open_broker, broker_proxy, pulsar_client, partition, times
):
    sent = numbered(6)
    publish(pulsar_client, partition, sent)
    chances = iter(range(times))

    def damage(frame):
        if frame.command.message.id.entry == 3 and next(chances, None) is not None:
            return frame._replace(payload=frame.payload[:-1] + b"?")
        return frame

    broker_proxy.rewrite = damage
    stream = open_broker(broker_proxy).read(partition, EARLIEST)
    if times == 1:
        assert values(receive(stream, 6)) == sent
    else:
        assert values(receive(stream, 3)) == sent[:3]
        with pytest.raises(OffloaderError, match=r":3 .*checksum"):
            stream.receive(60)


def test_an_undisturbed_reader_has_not_skipped(
    open_broker, broker_proxy, admin, pulsar_client, partition, monkeypatch
):
    monkeypatch.setattr("offloader.broker.consumers.stream._SECONDS_BETWEEN_ACKS", 0)
    for _ in range(2):
        publish(pulsar_client, partition, numbered(5))
        seal(admin, partition)
    stream = open_broker(broker_proxy).read(partition, EARLIEST, **ONE_AT_A_TIME)
    [previous] = receive(stream, 1)
    for _ in range(9):
        [entry] = receive(stream, 1)
        assert not stream.may_have_skipped(previous.position)
        previous = entry
    assert broker_proxy.sent(Command.ACK)
    seal(admin, partition)
    assert not stream.may_have_skipped(previous.position)


@pytest.mark.parametrize("move", ["trim", "trim while away", "expiry", "clear backlog", "truncate"])
def test_a_reader_that_was_moved_says_so(broker, admin, pulsar_client, namespace, partition, move):
    for _ in range(2):
        publish(pulsar_client, partition, numbered(10))
        ledger = seal(admin, partition)
    published_at = now_millis()
    stream = broker.read(partition, EARLIEST, **ONE_AT_A_TIME)
    [first] = receive(stream, 1)
    assert not stream.may_have_skipped(first.position)
    if move in MOVES:
        [name] = broker.admin.stats(partition).subscriptions
        MOVES[move](admin, partition, name, published_at)
    else:
        if move == "trim while away":
            seal(admin, partition)
        set_retention(admin, namespace, minutes=0, megabytes=0)
        wait_until_trimmed(admin, partition, ledger)
    wait_until(lambda: stream.may_have_skipped(first.position))
    publish(pulsar_client, partition, [b"later"])
    rest = receive(stream, 1)
    while values(rest)[-1] != b"later":
        rest += receive(stream, 1)
    assert len(rest) < 20
    assert stream.may_have_skipped(first.position)
