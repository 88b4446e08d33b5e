"""A Go consumer that starts in the cold part, or seeks there, gets what a broker would send."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from offloader.wire.frames import Frame, command_of
from tests.clients.go_client import LATEST, GoClient
from tests.support.broker_proxy import BrokerProxy
from tests.support.stack import unique_name
from tests.support.topics import wait_until

TYPES = ["Exclusive", "Failover", "Shared", "Key_Shared"]
ENTRIES = 18  # of `past`


@pytest.fixture
def name():
    return unique_name("subscription")


def in_log_order(messages):
    return sorted(messages, key=lambda message: message.id)


def share(consumers, count, *, ignoring=None):
    """What each consumer gets, acknowledging as it goes, until together they have `count`."""
    shares = [[] for _ in consumers]

    def have_all():
        for consumer, messages in zip(consumers, shares, strict=True):
            if (message := consumer.poll(0.02)) and message.key != ignoring:
                consumer.ack(message)
                messages.append(message)
        return sum(map(len, shares)) >= count

    wait_until(have_all, timeout=30, interval=0)
    return shares


@pytest.mark.parametrize("type", TYPES)
def test_what_was_not_acknowledged_comes_again_to_the_next_consumer(go, past, name, type):
    consumer = go.subscribe(past.topic, name, type)
    messages = consumer.take(36)
    assert messages == past.messages
    # A single message and a batch that are cold, and the same that are hot.
    left = [messages[1], *messages[16:20], messages[25], *messages[32:]]
    consumer.ack(*(message for message in messages if message not in left))
    consumer.close()
    assert go.subscribe(past.topic, name, type).take(len(left)) == left


@pytest.mark.parametrize("type", ["Exclusive", "Shared"])
def test_grouped_acks_of_parts_of_batches_count(go, past, name, type):
    consumer = go.subscribe(past.topic, name, type, grouped=True, indexes=True)
    messages = consumer.take(36)
    left = [messages[1], messages[5], messages[7], messages[22]]
    consumer.ack(*(message for message in messages if message not in left))
    consumer.close()
    assert go.subscribe(past.topic, name, type, indexes=True).take(4) == left


@pytest.mark.parametrize("type", ["Exclusive", "Failover"])
@pytest.mark.parametrize("count", [14, 24, 26], ids=["cold", "last-cold", "hot"])
def test_a_cumulative_ack_is_where_the_next_consumer_starts(go, past, name, type, count):
    consumer = go.subscribe(past.topic, name, type)
    consumer.ack_through(consumer.take(count + 2)[count - 1])
    consumer.close()
    assert go.subscribe(past.topic, name, type).take(36 - count) == past.messages[count:]


@pytest.mark.parametrize("type", ["Shared", "Key_Shared"])
def test_a_negative_ack_brings_back_that_message_alone(go, past, name, type):
    consumer = go.subscribe(past.topic, name, type)
    messages = consumer.take(36)
    refused = [messages[2], messages[13], messages[25]]
    consumer.ack(*(message for message in messages if message not in refused))
    for attempt in (1, 2):
        consumer.nack(*refused)
        again = consumer.take(3)
        assert in_log_order(again) == refused
        assert [message.redeliveries for message in again] == [attempt] * 3


@pytest.mark.parametrize("type", ["Exclusive", "Failover"])
def test_a_negative_ack_brings_back_all_that_is_not_acknowledged(go, past, name, type):
    consumer = go.subscribe(past.topic, name, type)
    messages = consumer.take(36)
    consumer.ack(*messages[:2], *messages[3:13], *messages[14:32])
    consumer.nack(messages[2])
    assert consumer.take(6) == [messages[2], messages[13], *messages[32:]]


def test_shared_gives_each_message_to_one_consumer(go, past, name):
    consumers = [go.subscribe(past.topic, name, "Shared", queue=1) for _ in range(2)]
    first, second = share(consumers, 36)
    assert in_log_order(first + second) == past.messages
    assert all(any(message in past.cold for message in each) for each in (first, second))


def test_key_shared_keeps_each_key_in_order(go, twin, name):
    history = twin.history()
    history.publish(42)
    history.age()
    history.publish(14)
    consumers = [go.subscribe(history.topic, name, "Key_Shared", queue=1) for _ in range(3)]
    received = share(consumers, 56)
    assert in_log_order(message for each in received for message in each) == history.messages
    for key in {message.key for message in history.messages}:
        for messages in received:
            of_key = [message for message in messages if message.key == key]
            assert of_key == in_log_order(of_key)


def test_key_shared_does_not_hold_up_other_keys_for_a_message_in_progress(go, twin, name):
    history = twin.history()
    history.publish(7)
    history.age()
    consumers = [go.subscribe(history.topic, name, "Key_Shared") for _ in range(2)]
    history.publish(7)
    slow = history.messages[0]
    others = [message for message in history.messages if message.key != slow.key]
    received = share(consumers, len(others), ignoring=slow.key)
    assert in_log_order(message for each in received for message in each) == others


def test_failover_hands_over_where_the_active_consumer_stopped(go, past, name):
    active = go.subscribe(past.topic, name, "Failover")
    messages = active.take(14)
    standby = go.subscribe(past.topic, name, "Failover")
    active.ack_through(messages[-1])
    assert standby.poll(0.3) is None
    active.close()
    assert standby.take(22) == past.messages[14:]


@pytest.mark.parametrize("type", TYPES)
def test_a_subscription_seeks_back_by_id_and_by_time(go, past, name, type):
    consumer = go.subscribe(past.topic, name, type, LATEST, inclusive=True)
    consumer.seek(past.messages[13].id)
    messages = consumer.take(23)
    assert messages == past.messages[13:]
    consumer.ack(*messages)
    consumer.close()
    consumer = go.subscribe(past.topic, name, type)
    consumer.seek_time(past.messages[4].publish_time)
    assert consumer.take(32) == past.messages[4:]


def test_a_subscription_at_latest_is_not_sent_back_by_a_consumer_that_asks_for_earliest(
    go, twin, name
):
    history = twin.history()
    history.publish(4)
    history.age()
    go.subscribe(history.topic, name, start=LATEST).close()
    live = history.publish(2)
    assert go.subscribe(history.topic, name).take(2) == live


@pytest.mark.parametrize("type", ["Exclusive", "Shared"])
def test_a_position_among_cold_messages_outlives_the_gateway(go, twin, all_cold, name, type):
    consumer = go.subscribe(all_cold.topic, name, type)
    consumer.ack(*consumer.take(6)[:3])
    consumer.close()
    twin.crash_gateway()
    assert go.subscribe(all_cold.topic, name, type).take(9) == all_cold.messages[3:]


@pytest.mark.parametrize("type", TYPES)
def test_a_consumer_whose_connection_ends_as_it_subscribes_misses_nothing_at_a_gateway(
    go_witness, twin, past, name, type
):
    """Go then subscribes once too often, with its queue emptied. At a broker it misses that."""
    with closing(BrokerProxy(SimpleNamespace(service_url=twin.url, admin_url=None))) as proxy:
        client = GoClient(go_witness, proxy.service_url)
        delivered = []  # for each entry, how often the client had subscribed

        def subscribes():
            return len(proxy.sent(Command.SUBSCRIBE))

        def interfere(frame):
            kind = frame.command.type
            if kind == Command.MESSAGE:
                delivered.append(subscribes())
            elif kind == Command.SUCCESS and subscribes() == 2:
                return proxy.cut()
            elif kind == Command.LOOKUP_RESPONSE and subscribes() == 3:
                wait_until(lambda: delivered.count(3) == ENTRIES)
                pings = proxy.inject(Frame(command_of(Command.PING, pb.Empty())))
                wait_until(lambda: len(proxy.sent(Command.PONG)) >= pings)  # It has queued them.
            return frame

        proxy.rewrite = interfere
        consumer = client.subscribe(past.topic, name, type)
        wait_until(lambda: delivered.count(1) == ENTRIES)
        proxy.cut()
        wait_until(lambda: subscribes() == 4)

        missing = {message.id for message in past.messages}
        while missing and (message := consumer.poll(20 if twin.gateway else 1)):
            missing.discard(message.id)
        assert bool(missing) == (twin.gateway is None)
        client.close()
