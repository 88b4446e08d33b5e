"""Durable subscriptions that start in, or seek into, the cold part."""

import random
import time
from collections import defaultdict

import pulsar
import pytest

from localstack.programs import pulsar_major, pulsar_version
from offloader.wire.entries import Entry, build_entry
from tests.gateway.comparing import ALL, COLD, cold_property, numbers, poll, share, take
from tests.support.entry_shapes import outer
from tests.support.gateway import create_twins
from tests.support.java import JavaError
from tests.support.raw_producer import send_raw
from tests.support.stack import unique_name
from tests.support.topics import topic_path, wait_until

KINDS = ["Exclusive", "Failover", "Shared", "KeyShared"]


@pytest.mark.parametrize("kind", KINDS)
def test_what_was_not_acknowledged_comes_again(site, history, name, kind):
    skipped = [41, 42, 57, 62]

    def scenario(side):
        consumer = side.subscribe(name, kind)
        first = take(consumer, len(ALL))
        for number, message in zip(numbers(first), first, strict=True):
            if number not in skipped:
                consumer.acknowledge(message)
        consumer.close()
        consumer = side.subscribe(name, kind)
        again = take(consumer, len(skipped))
        for message in again:
            consumer.acknowledge(message)
        consumer.close()
        return [[side.seen(message) for message in each] for each in (first, again)]

    assert list(map(numbers, site.compare(history, scenario))) == [ALL, skipped]
    assert cold_property(site.rig, history.trimmed, name) is None


@pytest.mark.parametrize("through", [13, 45, 62])
def test_a_cumulative_acknowledgement_covers_all_before_it(site, history, name, through):
    def scenario(side):
        with side.java.subscribe(side.topic, name) as consumer:
            take(consumer, len(ALL))
            consumer.acknowledge(through, cumulative=True)
        with side.java.subscribe(side.topic, name) as consumer:
            rest = []
            while not rest or numbers(rest)[-1] != ALL[-1]:
                rest.append(side.seen(consumer.receive()))
            return numbers(rest)[-len(ALL[through + 1 :]) :], len(rest) < len(ALL[through - 9 :])

    assert site.compare(history, scenario) == (ALL[through + 1 :], True)


def test_part_of_a_batch_can_be_acknowledged(site, history, name):
    _, side = site.sides(history)
    with side.java.subscribe(side.topic, name, "Shared") as consumer:
        take(consumer, 20)
        for place in {*range(20)} - {3, 17, 18}:
            consumer.acknowledge(place)
    with side.java.subscribe(side.topic, name, "Shared") as consumer:
        assert numbers(take(consumer, 4)) == [3, 17, 18, 20]


@pytest.mark.skipif(pulsar_version().startswith("3."), reason="it keeps no batch index by default")
def test_a_seek_undoes_acknowledgements_within_batches(own_pulsar, make_rig, start_gateway, jvm):
    """Not on the shared broker: one with transactions forgets to undo them until an unload."""
    twins = create_twins(rig := make_rig(own_pulsar))
    twins.publish(30, batch=10)
    twins.cool()

    def scenario(java, topic, kind):
        with java.subscribe(topic, kind, kind) as consumer:
            take(consumer, 30)
            consumer.acknowledge(25)
            consumer.seek(13)
            again = numbers(take(consumer, 16))
            for place, number in enumerate(again, 30):
                if number not in (15, 25):
                    consumer.acknowledge(place)
        with java.subscribe(topic, kind, kind) as consumer:
            return again, numbers(take(consumer, 3))

    urls = {twins.whole: own_pulsar.service_url, twins.trimmed: start_gateway(rig).url}
    for topic, url in urls.items():
        with jvm.connect(url) as java:
            for kind in "Exclusive", "Shared":
                assert scenario(java, topic, kind) == (ALL[14:30], [13, 15, 25]), (topic, kind)


@pytest.mark.parametrize("kind", ["Exclusive", "Shared"])
def test_redelivery_starts_at_what_is_not_acknowledged(site, history, name, kind):
    def scenario(side):
        with side.java.subscribe(side.topic, name, kind) as consumer:
            take(consumer, len(ALL))
            for place in range(45):
                consumer.acknowledge(place)
            consumer.redeliver()
            return [side.seen(message) for message in take(consumer, len(ALL) - 45)]

    assert numbers(site.compare(history, scenario)) == ALL[45:]


@pytest.mark.parametrize("kind", ["Shared", "KeyShared"])
def test_a_negative_acknowledgement_brings_that_message_back(site, history, name, kind):
    def scenario(side):
        consumer = side.subscribe(name, kind, negative_ack_redelivery_delay_ms=10)
        again = [take(consumer, len(ALL))[50]]
        for _ in range(2):
            consumer.negative_acknowledge(again[-1])
            again += take(consumer, 1)
        consumer.close()
        return [side.seen(message) for message in again]

    found = site.compare(history, scenario)
    assert numbers(found) == [50, 50, 50]
    assert [message["redeliveries"] for message in found] == [0, 1, 2]


@pytest.mark.parametrize("kind", ["Shared", "KeyShared"])
def test_each_message_goes_to_one_consumer(site, history, name, kind):
    def scenario(side):
        consumers = [side.subscribe(name, kind, receiver_queue_size=2) for _ in range(3)]
        found = share(consumers, len(ALL))
        assert not any(map(poll, consumers))
        for consumer in consumers:
            consumer.close()
        assert len({consumer for consumer, _ in found}) > 1
        by_key = defaultdict(list)
        for _, message in found:
            by_key[message.partition_key()] += numbers([message])
        # A batch goes where its first key says, so only unbatched messages keep their order.
        unbatched = [[number for number in each if 40 <= number < 65] for each in by_key.values()]
        assert kind == "Shared" or all(each == sorted(each) for each in unbatched)
        return sorted(numbers(message for _, message in found))

    assert site.compare(history, scenario) == ALL


@pytest.mark.skipif(pulsar_version().startswith("3."), reason="that broker holds up every key")
def test_an_unacknowledged_key_holds_up_no_other(site, twins, name):
    twins.publish(21)
    twins.cool()
    twins.publish(7)
    twins.mirror()

    def scenario(side):
        consumers = [side.subscribe(name, "KeyShared", receiver_queue_size=1)]
        [stuck] = take(consumers[0], 1)
        consumers += [side.subscribe(name, "KeyShared") for _ in range(2)]
        found = []

        def has_had(wanted):
            found.extend(numbers(message for _, message in share(consumers, 0)))
            return set(found) >= set(wanted)

        wait_until(lambda: has_had(number for number in range(28) if number % 7), interval=0)
        consumers[0].acknowledge(stuck)
        wait_until(lambda: has_had(range(1, 28)), interval=0)
        for consumer in consumers:
            consumer.close()
        return sorted(found, key=lambda number: number % 7)

    assert site.compare(twins, scenario) == sorted(range(1, 28), key=lambda number: number % 7)


@pytest.mark.skipif(pulsar_version().startswith("3."), reason="that broker starves a late joiner")
def test_sticky_hash_ranges_pick_the_keys_that_the_broker_would(site, history, name):
    def scenario(side):
        with (
            side.java.subscribe(side.topic, name, "Key_Shared", hashes=[0, 32767]) as low,
            side.java.subscribe(side.topic, name, "Key_Shared", hashes=[32768, 65535]) as high,
        ):
            found = [], []

            def has_all():
                for consumer, messages in zip((low, high), found, strict=True):
                    messages += numbers(filter(None, [poll(consumer, 0.001)]))
                return sum(map(len, found)) == len(ALL)

            wait_until(has_all, interval=0)
            return found

    assert all(site.compare(history, scenario))


def test_a_standby_takes_over_where_acknowledgements_ended(site, history, name):
    def scenario(side):
        first = side.java.subscribe(side.topic, name, "Failover")
        take(first, 46)
        first.acknowledge(45, cumulative=True)
        with side.java.subscribe(side.topic, name, "Failover") as second:
            first.close()
            return [side.seen(message) for message in take(second, len(ALL) - 46)]

    assert numbers(site.compare(history, scenario)) == ALL[46:]


@pytest.mark.parametrize("kind", ["Exclusive", "Shared"])
def test_a_seek_outlives_the_consumer_that_made_it(site, history, name, kind):
    def scenario(side):
        consumer = side.subscribe(name, kind)
        messages = [side.seen(message) for message in take(consumer, len(ALL))]
        found = []
        for target in (side.id(messages[45]), side.id(messages[62]), messages[20]["publish_time"]):
            consumer.seek(target)
            consumer.close()
            consumer = side.subscribe(name, kind, initial_position=pulsar.InitialPosition.Latest)
            found += numbers(take(consumer, 1))
        consumer.close()
        return found

    assert site.compare(history, scenario) == [45, 62, 20]


def test_only_a_new_subscription_at_earliest_gets_the_history(site, history, name):
    def scenario(side):
        side.subscribe(name, initial_position=pulsar.InitialPosition.Latest).close()
        existing = side.subscribe(name)
        found = [poll(existing, 0.3)]
        existing.unsubscribe()
        new = side.subscribe(name)
        found += numbers(take(new, 1))
        new.close()
        return found

    assert site.compare(history, scenario) == [None, 0]


def test_a_subscriptions_own_properties_are_kept(site, history, name):
    _, side = site.sides(history)
    side.subscribe(name).close()
    path = f"{topic_path(history.trimmed)}/subscription/{name}/properties"
    stored = site.rig.admin.get(path).json()
    site.rig.admin.put(path, json=stored | {"team": "billing"}).raise_for_status()

    consumer = side.subscribe(name)
    consumer.acknowledge_cumulative(take(consumer, COLD)[-1])
    wait_until(lambda: not cold_property(site.rig, history.trimmed, name))
    consumer.close()

    assert site.rig.admin.get(path).json() == {"team": "billing"}


def test_one_consumer_reads_several_topics(site, history, twins, name):
    twins.publish(10)
    twins.cool()
    consumer = site.client.subscribe(
        [history.trimmed, twins.trimmed], name, initial_position=pulsar.InitialPosition.Earliest
    )
    by_topic = defaultdict(list)
    for message in take(consumer, len(ALL) + 10):
        by_topic[message.topic_name()] += numbers([message])
    consumer.close()

    assert by_topic == {history.trimmed: ALL, twins.trimmed: ALL[:10]}


def test_chunks_stay_together_and_delays_hold_on_a_shared_subscription(site, twins, name):
    values = [random.Random(seed).randbytes(5000) for seed in range(6)]
    in_an_hour = int(time.time() + 3600) * 1000
    with site.direct_java.producer(twins.whole, chunk_size=2000) as producer:
        producer.send({"value": b"later", "deliver_at": in_an_hour}, *values)
    twins.cool()

    def scenario(side):
        consumers = [side.subscribe(name, "Shared", receiver_queue_size=2) for _ in range(2)]
        found = sorted(message.data() for _, message in share(consumers, len(values)))
        assert not any(map(poll, consumers))
        for consumer in consumers:
            consumer.close()
        return found

    if pulsar_major() == 3:  # That broker itself stalls on this, about one time in five.
        assert scenario(site.sides(twins)[1]) == sorted(values)
    else:
        assert site.compare(twins, scenario) == sorted(values)
    assert cold_property(site.rig, twins.trimmed, name) is not None


def test_a_chunked_message_may_be_half_cold_and_half_hot(site):
    rig, parts = site.rig, [b"one ", b"two ", b"three"]
    topic = rig.topic(unique_name("split"))
    fields = {
        "uuid": b"p-1",
        "num_chunks_from_msg": 3,
        "total_chunk_msg_size": 13,
        "uncompressed_size": 13,
    }
    chunks = [
        Entry(0, 0, build_entry(outer(chunk_id=index, partition_key=b"key", **fields), part))
        for index, part in enumerate(parts)
    ]
    send_raw(rig, topic, chunks[:1])
    ledger = rig.seal(topic)
    send_raw(rig, topic, chunks[1:])
    rig.run(topic)
    rig.wait_until_trimmed(topic, ledger)

    for kind in ("Exclusive", "Shared", "KeyShared"):
        options = {
            "consumer_type": getattr(pulsar.ConsumerType, kind),
            "initial_position": pulsar.InitialPosition.Earliest,
        }
        count = 1 if kind == "Exclusive" else 2
        consumers = [site.client.subscribe(topic, kind, **options) for _ in range(count)]
        assert [message.data() for _, message in share(consumers, 1)] == [b"".join(parts)]
        for consumer in consumers:
            consumer.close()


def test_only_hot_messages_can_be_acknowledged_in_a_transaction(site, history, name):
    with site.java.subscribe(history.trimmed, name, "Shared") as consumer:
        take(consumer, len(ALL))
        transaction = site.java.begin()
        consumer.acknowledge(COLD, transaction=transaction)
        with pytest.raises(JavaError, match="cannot be acknowledged in a transaction"):
            consumer.acknowledge(COLD - 1, transaction=transaction)
        transaction.abort()


def test_a_live_consumer_is_told_the_last_message_though_nothing_is_hot(site, twins, name):
    twins.publish(3)
    twins.cool()

    def scenario(side):
        consumer = side.subscribe(name, initial_position=pulsar.InitialPosition.Latest)
        last = consumer.get_last_message_id()
        consumer.close()
        return last.entry_id()

    assert site.compare(twins, scenario) == 2
