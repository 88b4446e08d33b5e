"""A Go Reader cannot tell the gateway from a broker that deleted nothing."""

import pytest

from offloader.wire.commands_pb2 import Command
from tests.clients.go_client import LATEST, GoClient
from tests.support.topics import wait_until

# Places in the fixture `past`.
PLACES = {
    "first": 0,
    "cold-single": 2,
    "inside-cold-batch": 5,
    "end-of-cold-ledger": 11,
    "last-cold": 23,
    "first-hot": 24,
    "inside-hot-batch": 29,
    "last": 35,
}
JUMPS = {
    "cold-back-to-cold": (20, 4),
    "cold-on-to-cold": (2, 16),
    "cold-on-to-hot": (2, 28),
    "hot-back-to-cold": (30, 12),
    "hot-back-to-hot": (34, 24),
    "end-back-to-first": (36, 0),
}


def cases(names, by_id):
    return pytest.mark.parametrize(names, by_id.values(), ids=by_id)


@pytest.mark.parametrize("queue", [1, 1000])
def test_earliest_gives_every_message_with_its_original_id(go, past, queue):
    assert go.reader(past.topic, queue=queue).drain() == past.messages


@cases("place", PLACES)
@pytest.mark.parametrize("inclusive", [True, False], ids=["inclusive", "exclusive"])
def test_a_reader_starts_at_an_id(go, past, place, inclusive):
    reader = go.reader(past.topic, past.messages[place].id, inclusive=inclusive)
    assert reader.drain() == past.messages[place + (not inclusive) :]


@cases(("read", "target"), JUMPS)
def test_seek_by_id_goes_both_ways(go, past, read, target):
    reader = go.reader(past.topic, inclusive=True)
    assert reader.take(read) == past.messages[:read]
    reader.seek(past.messages[target].id)
    assert reader.drain() == past.messages[target:]


@pytest.mark.parametrize("inclusive", [True, False], ids=["inclusive", "exclusive"])
def test_seek_by_id_lands_inside_a_cold_batch(go, past, inclusive):
    reader = go.reader(past.topic, LATEST, inclusive=inclusive)
    reader.seek(past.messages[5].id)
    assert reader.drain() == past.messages[5 + (not inclusive) :]


@cases(("read", "target"), JUMPS)
def test_seek_by_time_goes_both_ways(go, past, read, target):
    reader = go.reader(past.topic)
    assert reader.take(read) == past.messages[:read]
    reader.seek_time(past.messages[target].publish_time)
    assert reader.drain() == past.messages[target:]


def test_seek_by_time_before_the_first_message_and_after_the_last(go, past):
    reader = go.reader(past.topic, LATEST)
    reader.seek_time(past.messages[0].publish_time - 60_000)
    assert reader.drain() == past.messages
    reader.seek_time(past.messages[-1].publish_time + 60_000)
    assert not reader.has_next()


def test_a_topic_with_nothing_hot_is_read_to_its_end(go, all_cold):
    reader = go.reader(all_cold.topic)
    assert reader.last_id() == all_cold.messages[-1].id
    assert reader.drain() == all_cold.messages


def test_latest_on_a_topic_with_nothing_hot(go, all_cold):
    assert not go.reader(all_cold.topic, LATEST).has_next()
    assert go.reader(all_cold.topic, LATEST, inclusive=True).drain() == all_cold.messages[-1:]


def test_seeks_on_a_topic_with_nothing_hot(go, all_cold):
    messages = all_cold.messages
    reader = go.reader(all_cold.topic, LATEST)
    reader.seek_time(messages[8].publish_time)
    assert reader.drain() == messages[8:]
    reader.seek(messages[1].id)
    assert reader.drain() == messages[2:]
    reader.seek_time(messages[-1].publish_time + 60_000)
    assert not reader.has_next()


def test_a_reader_needs_no_broker(go_witness, all_cold, cold_only_url):
    reader = GoClient(go_witness, cold_only_url).reader(all_cold.topic)
    assert reader.drain() == all_cold.messages
    reader.seek_time(all_cold.messages[4].publish_time)
    assert reader.drain() == all_cold.messages[4:]


def test_readers_from_earliest_and_latest_go_on_into_the_live_stream(go, twin):
    history = twin.history()
    history.publish(5)
    history.age()
    from_earliest, from_latest = go.reader(history.topic), go.reader(history.topic, LATEST)
    assert from_earliest.drain() == history.cold
    assert not from_latest.has_next()
    live = history.publish(3)
    assert from_earliest.drain() == live
    assert from_latest.take(3) == live


def test_a_slow_reader_misses_nothing_that_is_trimmed_under_it(go, twin):
    history = twin.history()
    history.publish(20)
    reader = go.reader(history.topic, queue=1)
    first = reader.take(2)
    history.age()
    history.publish(3)
    assert first + reader.drain() == history.messages


def test_a_reader_goes_on_after_an_unload_and_a_crash_of_the_gateway(go, twin):
    history = twin.history()
    history.publish(20)
    history.age()
    history.publish(3)
    reader = go.reader(history.topic, queue=1)
    messages = reader.take(3)
    history.seal()
    messages += reader.take(6)
    twin.crash_gateway()
    assert messages + reader.take(14) == history.messages


def test_go_itself_drops_a_queued_message_when_it_reconnects(go_witness, twin, broker_proxy):
    """On the broker itself, with no gateway. The manual warns of it until this test fails."""
    history, sent = twin.history(), []
    history.publish(12)
    broker_proxy.rewrite = lambda frame: sent.append(frame.command.type) or frame
    reader = GoClient(go_witness, broker_proxy.service_url).reader(history.topic, queue=6)
    messages = reader.take(3)
    wait_until(lambda: sent.count(Command.MESSAGE) == 9)
    reader.last_id()  # Its answer comes after the messages, so they are all queued by now.

    broker_proxy.cut()
    wait_until(lambda: len(broker_proxy.sent(Command.SUBSCRIBE)) == 2)

    assert messages + reader.take(8) == history.messages[:3] + history.messages[4:]


def test_every_partition_is_read(go, twin):
    partitions = twin.history(partitions=2)
    for history in partitions:
        history.publish(5)
        history.age()
    partitions[0].publish(2)
    messages = go.reader(partitions[0].topic.removesuffix("-partition-0")).take(12)
    for index, history in enumerate(partitions):
        assert [each for each in messages if each.id.partition == index] == history.messages


def test_chunks_are_joined(go, twin):
    history = twin.history()
    history.publish(3, size=5000, chunk_size=1000)
    history.age()
    history.publish(1, size=5000, chunk_size=1000)
    # On any broker, Go claims a next message after a last one that is chunked.
    assert go.reader(history.topic, queue=2).take(4) == history.messages
    consumer = go.subscribe(history.topic, "chunks", "Shared")
    messages = consumer.take(4)
    assert messages == history.messages
    consumer.ack(messages[0], messages[2])
    consumer.close()
    assert go.subscribe(history.topic, "chunks", "Shared").take(2) == messages[1::2]
