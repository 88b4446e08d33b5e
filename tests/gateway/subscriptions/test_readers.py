"""A reader cannot tell the gateway from a broker that never deleted anything."""

import random
from contextlib import closing

import pulsar
import pytest

from tests.gateway.comparing import ALL, COLD, PATIENCE_MILLIS, numbers
from tests.support import topics
from tests.support.gateway import create_twins
from tests.support.stack import unique_name

# Inside a cold batch, at its ends, at each side of both boundaries, and inside a hot batch.
PLACES = [0, 13, 19, 39, 40, 59, 60, 67, 74]


@pytest.fixture(scope="module")
def messages(site, history):
    whole, _ = site.sides(history)
    return read(whole, whole.reader())


def read(side, reader):
    try:
        return side.drain(reader)
    finally:
        reader.close()


def test_reads_from_the_very_first_message_into_the_hot_part(site, history):
    assert numbers(site.rig.read_stock(history.trimmed.removeprefix("persistent://"))) == ALL[COLD:]
    assert numbers(site.compare(history, lambda side: read(side, side.reader()))) == ALL
    in_java = site.compare(history, lambda side: read(side, side.java.reader(side.topic)))
    assert numbers(in_java) == ALL


def test_a_queue_of_one_gets_it_all(site, history):
    found = site.compare(history, lambda side: read(side, side.reader(receiver_queue_size=1)))
    assert numbers(found) == ALL


@pytest.mark.parametrize("inclusive", [False, True])
def test_starts_at_an_id(site, history, messages, inclusive):
    def scenario(side):
        found = {}
        for place in PLACES:
            start = messages[place]
            python = side.reader(side.id(start), start_message_id_inclusive=inclusive)
            java = side.java.reader(side.topic, side.java_id(start), inclusive=inclusive)
            found[place] = read(side, python), read(side, java)
        return found

    for place, (_, in_java) in site.compare(history, scenario).items():
        assert numbers(in_java) == ALL[place + (not inclusive) :]


@pytest.mark.parametrize("by", ["id", "time"])
@pytest.mark.parametrize("language", ["python", "java"])
def test_seeks_in_both_directions(site, history, messages, by, language):
    """No seek on the broker: a busy one applies a late ack to the cursor that it has moved."""

    def open_reader(side):
        return side.java.reader(side.topic) if language == "java" else side.reader()

    broker, gateway = site.sides(history)
    everything = read(broker, open_reader(broker))
    to_id = gateway.java_id if language == "java" else gateway.id
    with closing(open_reader(gateway)) as reader:
        for place in [45, 13, 62, 0, 59, 67, 30]:
            time = messages[place]["publish_time"]
            reader.seek(to_id(messages[place]) if by == "id" else time)
            earlier = sum(each["publish_time"] < time for each in messages)
            assert gateway.drain(reader) == everything[place + 1 if by == "id" else earlier :]


def test_seeks_to_either_end(site, history, messages):
    def scenario(side):
        found = []
        with side.java.reader(side.topic) as reader:
            for target in ["latest", "earliest", messages[-1]["publish_time"] + 1, 0]:
                reader.seek(target)
                found.append(numbers(side.drain(reader)))
        return found

    assert site.compare(history, scenario) == [[], ALL, [], ALL]


def test_a_topic_with_nothing_hot_left_is_not_empty(site, twins):
    twins.publish(10, batch=5)
    twins.cool()
    latest = pulsar.MessageId.latest

    def scenario(side):
        found = [
            read(side, side.reader()),
            read(side, side.reader(latest)),
            read(side, side.reader(latest, start_message_id_inclusive=True)),
            read(side, side.java.reader(side.topic)),
            read(side, side.java.reader(side.topic, "latest")),
            read(side, side.java.reader(side.topic, "latest", inclusive=True)),
        ]
        with side.java.reader(side.topic) as reader:
            for timestamp in (0, 2**60):
                reader.seek(timestamp)
                found.append(side.drain(reader))
        return found

    found = site.compare(twins, scenario)
    assert [len(each) for each in found[3:]] == [10, 0, 1, 10, 0]

    readers = [
        side.reader(start)
        for side in site.sides(twins)
        for start in (latest, pulsar.MessageId.earliest)
    ]
    twins.publish(1)
    twins.mirror()
    for reader, expected in zip(readers, 2 * [[10], range(11)], strict=True):
        assert numbers([reader.read_next(PATIENCE_MILLIS) for _ in expected]) == list(expected)
        reader.close()


def test_a_reader_with_a_key_hash_range_gets_only_those_keys(site, history):
    def scenario(side):
        found = []
        for hashes in [0, 32767], [32768, 65535]:
            with side.java.reader(side.topic, hashes=hashes) as reader:
                messages = [reader.read_next(), *iter(lambda: reader.read_next(1), None)]
                found.append(numbers(messages))
        return found

    low, high = site.compare(history, scenario)
    assert sorted(low + high) == ALL
    assert max(low[0], high[0]) < COLD


def test_reads_every_partition(site):
    twins = create_twins(site.rig, unique_name("twins"), partitions=3)
    twins.publish(30)
    twins.cool()
    twins.publish(15)
    twins.mirror()

    def scenario(side):
        found = [read(side, side.reader()), read(side, side.java.reader(side.topic))]
        return [sorted(each, key=lambda message: message["id"][2]) for each in found]

    assert [len(found) for found in site.compare(twins, scenario)] == [45, 45]


def test_a_slow_reader_loses_nothing_that_is_trimmed_under_it(site, twins):
    for _ in range(2):
        twins.publish(20)
        twins.seal()
    _, side = site.sides(twins)
    readers = [side.reader(receiver_queue_size=2) for _ in range(3)]
    meets_silence, asks_for_the_last_id, meets_a_jump = readers
    assert numbers([reader.read_next(PATIENCE_MILLIS) for reader in readers]) == [0, 0, 0]

    site.rig.run(twins.trimmed)
    topics.wait_until(lambda: len(site.rig.hot_ledgers(twins.trimmed)) == 1)

    rest = list(range(1, 40))
    assert numbers(side.drain(asks_for_the_last_id)) == rest
    assert numbers([meets_silence.read_next(PATIENCE_MILLIS) for _ in rest]) == rest
    twins.publish(1)
    twins.mirror()
    assert numbers(side.drain(meets_a_jump)) == [*rest, 40]
    for reader in readers:
        reader.close()


def test_every_kind_of_entry_arrives_as_it_was(site, twins):
    noise = random.Random(8).randbytes(5000)
    java = site.direct_java
    with (
        java.producer(twins.whole, chunk_size=2000) as chunking,
        java.producer(twins.whole, batch_size=3, compression="ZSTD") as batching,
        java.producer(twins.whole, batch_size=3, encrypted=True) as encrypting,
    ):
        chunking.send(noise, None, b"", {"value": b"keyed", "key_bytes": b"\xff\x00"})
        batching.send(b"a", None, {"value": b"c", "ordering_key": b"\x80", "event_time": 7})
        encrypting.send(b"one", b"two", b"three")
    twins.cool()

    def scenario(side):
        last = read(side, side.java.reader(side.topic, "latest", inclusive=True))
        return read(side, side.java.reader(side.topic)), last

    found, _ = site.compare(twins, scenario)
    values = [noise, None, b"", b"keyed", b"a", None, b"c", b"one", b"two", b"three"]
    assert [message["value"] for message in found] == values


def test_cold_messages_are_decoded_by_their_schema(site):
    class Order(pulsar.schema.Record):
        item = pulsar.schema.String()

    topic = site.rig.topic(unique_name("typed"))
    schema = pulsar.schema.JsonSchema(Order)
    producer = site.client.create_producer(topic, schema=schema)
    producer.send(Order(item="tea"))
    producer.close()
    ledger = site.rig.seal(topic)
    site.rig.run(topic)
    site.rig.wait_until_trimmed(topic, ledger)

    reader = site.client.create_reader(topic, pulsar.MessageId.earliest, schema=schema)
    message = reader.read_next(PATIENCE_MILLIS)
    reader.close()
    assert (message.value().item, message.schema_version()) == ("tea", "\0" * 8)


def test_a_compacted_read_of_a_topic_never_compacted_is_whole(site, history):
    found = site.compare(history, lambda side: read(side, side.reader(is_read_compacted=True)))
    assert numbers(found) == ALL
