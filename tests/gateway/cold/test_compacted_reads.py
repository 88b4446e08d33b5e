"""Compacted reads get what the twin gives, whatever the broker had deleted when it compacted."""

from dataclasses import replace

import pulsar
import pytest

from localstack.programs import pulsar_version
from offloader.broker import Broker
from offloader.broker.admin.client import Admin
from offloader.broker.model import Compactor
from offloader.catalog import keys
from offloader.config import load_config
from offloader.reading.broker_compaction import compaction_horizon
from offloader.topics import Topic
from tests.gateway.comparing import Side, cold_property, poll, take
from tests.support import topics
from tests.support.gateway import create_twins
from tests.support.rig import drain
from tests.support.stack import unique_name


def put(site, twins, pairs, **options):
    """Keys and values. None is no key, or a tombstone."""
    messages = [
        {"value": value and value.encode()} | ({"key": key} if key else {}) for key, value in pairs
    ]
    with site.direct_java.producer(twins.whole, **options) as producer:
        producer.send(*messages)


def compact(site, twins):
    twins.mirror()
    for pair in twins.pairs():
        for partition in pair:
            topics.compact(site.rig.admin, partition)


def read(side, start="earliest", **options):
    with side.java.reader(side.topic, start, compacted=True, **options) as reader:
        return side.drain(reader)


def pairs(messages):
    return [(each["key"], each["value"] and each["value"].decode()) for each in messages]


def python_table(side):
    view = side.client.create_table_view(side.topic)
    found = {}
    view.for_each(lambda key, value: found.update({key: value}))
    view.close()
    return found


def subscribe(side, name, kind="Exclusive"):
    return side.subscribe(name, kind, is_read_compacted=True, receiver_queue_size=2)


def values(messages):
    return [each.data().decode() for each in messages]


def same(numbers, value):
    return [(f"k{number}", value) for number in numbers]


@pytest.fixture(scope="module")
def updated(site):
    """100 keys went cold before the broker first compacted. Read only."""
    twins = create_twins(site.rig, "updated")
    codec = "NONE" if pulsar_version().startswith("3.0.") else "LZ4"  # Its compactor fails on that.
    put(site, twins, same(range(40), "batched"), batch_size=10, compression=codec)
    put(site, twins, [(None, "no key"), *same(range(40, 100), "alone"), ("k99", None)])
    twins.seal()
    put(site, twins, [("k1", "cold again"), (None, "no key"), ("k2", None)], batch_size=3)
    twins.cool()
    put(site, twins, [*same([0, 15, 39, 40, 98], "hot"), *same([*range(20, 30), 50], None)])
    compact(site, twins)
    put(site, twins, [("k60", "later"), ("k61", None)])
    twins.mirror()
    return twins


UPDATED = dict(
    same([*range(3, 20), *range(30, 40)], b"batched")
    + same([key for key in range(40, 99) if key not in (50, 61)], b"alone")
    + same([0, 15, 39, 40, 98], b"hot")
    + [("k1", b"cold again"), ("k60", b"later")]
)


def test_keys_that_were_cold_when_the_broker_compacted_are_all_there(site, updated):
    # Those with no key are compared too. Whether there are any depends on the broker's version.
    found = [(key, value) for key, value in pairs(site.compare(updated, read)) if key]

    assert len(found) == len(UPDATED) + 3  # k60 twice, and k61 with its tombstone
    assert {key: value.encode() for key, value in dict(found).items() if value} == UPDATED
    site.compare(updated, lambda side: side.drain(side.reader(is_read_compacted=True)))


def test_table_views_start_with_every_key(site, updated):
    assert site.compare(updated, lambda side: side.java.table(side.topic)) == UPDATED
    assert site.compare(updated, python_table) == UPDATED


def test_a_compacted_reader_starts_at_and_seeks_to_any_message(site, updated):
    whole, trimmed = site.sides(updated)
    with whole.java.reader(whole.topic) as reader:
        log = whole.drain(reader)

    def starts(side):
        return [read(side, side.java_id(log[at])) for at in (12, 25, 70, 106)]

    def targets(side):
        return side.java_id(log[45]), log[0]["publish_time"], "earliest"

    assert all(site.compare(updated, starts))
    with trimmed.java.reader(trimmed.topic, compacted=True) as reader:
        for at_broker, at_gateway in zip(targets(whole), targets(trimmed), strict=True):
            # A new one each time, since a busy broker applies a late ack to the moved cursor.
            with whole.java.reader(whole.topic, compacted=True) as new:
                new.seek(at_broker)
                expected = whole.drain(new)
            reader.seek(at_gateway)
            assert trimmed.drain(reader) == expected != []


@pytest.mark.parametrize("kind", ["Exclusive", "Failover"])
def test_a_durable_consumer_gets_each_value_once_over_reconnects_and_a_seek(site, kind):
    twins = create_twins(site.rig, unique_name("durable"))
    put(site, twins, same(range(6), "a"))
    twins.cool()
    put(site, twins, same([0, 1], "b"))
    put(site, twins, same([6], "c"))
    compact(site, twins)
    twins.cool()  # So the broker's compacted ledger has three of the values, and its log none.

    def scenario(side):
        found = []
        for count in (3, 4, 0):
            consumer = subscribe(side, "s", kind)
            for message in take(consumer, count):
                consumer.acknowledge_cumulative(message)
                found.append(message)
            assert count == 3 or poll(consumer, 0.5) is None
            consumer.close()
        consumer = subscribe(side, "s", kind)
        consumer.seek(found[3].message_id())
        found += take(consumer, 3)
        assert poll(consumer, 0.5) is None
        consumer.close()
        return [side.seen(each) for each in found]

    assert "".join(each["data"].decode() for each in site.compare(twins, scenario)) == "aaaabbcbbc"


def test_a_subscription_that_was_made_at_the_broker_is_not_short_of_keys(site, twins):
    put(site, twins, same(range(3), "a"))
    twins.cool()
    put(site, twins, same([3], "b"))
    compact(site, twins)
    twins.cool()
    whole, trimmed = site.sides(twins)
    subscribe(replace(trimmed, client=whole.client), "s").close()
    assert cold_property(site.rig, twins.trimmed, "s") is None

    def scenario(side):
        consumer = subscribe(side, "s")
        found = values(take(consumer, 4))
        assert poll(consumer, 0.5) is None
        consumer.close()
        return found

    assert site.compare(twins, scenario) == ["a", "a", "a", "b"]


def test_the_last_message_is_the_last_that_survives_wherever_it_is(site, twins):
    def check(expected):
        assert pairs(site.compare(twins, read)) == expected
        table = site.compare(twins, lambda side: side.java.table(side.topic))
        assert table == {key: value.encode() for key, value in expected}

    put(site, twins, same(range(3), "a"), batch_size=3)
    twins.cool()
    put(site, twins, same([2], None))
    compact(site, twins)
    check(same([0, 1], "a"))  # The broker's compacted ledger is empty.
    put(site, twins, [("k3", "b"), ("k4", "b"), ("k4", None)])
    compact(site, twins)
    twins.cool()
    check([*same([0, 1], "a"), ("k3", "b")])
    put(site, twins, same([0, 1, 3], None))
    compact(site, twins)
    check([])


def test_an_encrypted_batch_or_a_chunk_counts_as_one_message(site, twins):
    put(site, twins, same([0, 1], "sealed"), batch_size=2, encrypted=True)
    put(site, twins, same([2], "in chunks " * 30), chunk_size=100)
    put(site, twins, same([3, 4], "sealed"), batch_size=2, encrypted=True)
    twins.cool()
    put(site, twins, [("k0", None), ("k5", "clear")])
    compact(site, twins)

    assert pairs(site.compare(twins, read)) == [*same([3, 4], "sealed"), ("k5", "clear")]


def test_a_compaction_and_a_trim_during_the_read_lose_no_key(site, twins):
    put(site, twins, same(range(10), "a"))
    twins.cool()
    put(site, twins, same(range(8, 14), "b"))
    compact(site, twins)
    readers = [
        (side, side.reader(is_read_compacted=True, receiver_queue_size=1))
        for side in site.sides(twins)
    ]
    found = [[side.seen(reader.read_next(30_000))] for side, reader in readers]
    put(site, twins, [("k5", "c"), ("k12", None)])
    compact(site, twins)
    twins.cool()

    for messages, (side, reader) in zip(found, readers, strict=True):
        messages += side.drain(reader)
        reader.close()
    expected, table = ({each["key"]: each["data"] for each in messages} for messages in found)
    assert table == expected
    assert (len(table), table["k5"]) == (13, b"c")


def test_the_horizon_holds_while_a_compactor_has_moved_its_cursor_back(site, updated):
    with Broker(load_config(site.rig.config_path).pulsar) as broker:
        state = broker.admin.state(Topic.parse(updated.trimmed))
        horizon = state.compacted_through
        moved_back = replace(state, compacted_through=horizon._replace(entry=-1))

        assert compaction_horizon(broker, state) == horizon
        assert compaction_horizon(broker, moved_back) == horizon._replace(entry=horizon.entry + 2)


def test_state_from_before_the_first_run_outlives_the_brokers_compacted_ledger(
    site, start_gateway, connect
):
    rig = site.rig
    topic = rig.topic(unique_name("early"), held=False)
    url = f"persistent://{topic}"

    def keys_read(client):
        reader = client.create_reader(url, pulsar.MessageId.earliest, is_read_compacted=True)
        return [int(each["properties"]["n"]) for each in drain(reader)]

    rig._published = 0
    rig.publish(topic, 14)
    topics.compact(rig.admin, topic)
    rig.wait_until_trimmed(topic, rig.seal(topic))
    assert keys_read(site.client) == list(range(7, 14))  # It has no archive yet.
    if rig.run(topic, expect=None)["exit_code"]:  # Pulsar 3.0 shows that it has lost its start.
        rig.cli("gaps", "ack", "--pass", topic)
    rig.publish(topic, 3)
    topics.compact(rig.admin, topic)
    ledger, _ = rig.ledger(topic, 1)
    rig.admin.delete(f"{topics.topic_path(topic)}/subscription/__compaction?force=true")
    rig.run(topic)
    rig.wait_until_trimmed(topic, ledger)

    assert keys_read(rig.client) == []
    assert keys_read(site.client) == list(range(7, 18))
    assert keys_read(connect(start_gateway(rig, "--cold-only").url)) == list(range(7, 18))


def test_what_was_purged_comes_from_the_compacted_ledger_if_that_has_it(site, twins):
    put(site, twins, same(range(3), "a"))
    compact(site, twins)
    twins.cool()
    site.rig.cli("purge", twins.trimmed, "--yes")
    assert pairs(site.compare(twins, read)) == same(range(3), "a")
    put(site, twins, same([0], "b"))
    compact(site, twins)
    twins.cool()

    assert pairs(site.compare(twins, read)) == [*same([1, 2], "a"), ("k0", "b")]


def test_an_opened_gap_brings_back_no_key_whose_tombstone_it_took(site, twins):
    for messages in (same(range(3), "a"), [("k0", None), ("k3", "b")], same([1], "c")):
        put(site, twins, messages)
        compact(site, twins)
        twins.cool()
    segments = site.rig.objects(keys.topic_data(Topic.parse(twins.trimmed)))
    site.rig.delete(sorted(segments)[1])
    site.rig.cli("verify", twins.trimmed, "--repair", expect=4)
    site.rig.cli("gaps", "ack", "--pass", twins.trimmed)

    assert pairs(site.compare(twins, read)) == [("k2", "a"), ("k3", "b"), ("k1", "c")]


def test_a_failover_consumer_that_does_not_read_compacted_takes_over_the_plain_log(site, twins):
    put(site, twins, [*same(range(1, 7), "a"), ("k0", "b"), ("k0", "c")])
    compact(site, twins)
    twins.cool()
    _, side = site.sides(twins)
    first = side.subscribe("s", "Failover", is_read_compacted=True, receiver_queue_size=1)
    assert values(take(first, 1)) == ["a"]
    standby = side.subscribe("s", "Failover")
    first.close()

    assert "".join(values(take(standby, 8))) == "aaaaaabc"
    standby.close()


def test_replaced_messages_stay_in_the_backlog_until_a_later_one_is_acknowledged(site, twins):
    put(site, twins, [("k0", "a"), ("k1", "b"), ("k2", "c")])
    twins.cool()
    put(site, twins, [("k0", "d"), ("k2", "e")])
    compact(site, twins)

    def scenario(side):
        found = []
        for is_compacted, count in (True, 3), (False, 5):
            consumer = side.subscribe("s", is_read_compacted=is_compacted)
            found.append("".join(values(take(consumer, count))))
            consumer.close()
        return found

    assert site.compare(twins, scenario) == ["bde", "abcde"]
    consumer = subscribe(site.sides(twins)[1], "s")
    for message in take(consumer, 3):
        consumer.acknowledge(message)
    topics.wait_until(lambda: cold_property(site.rig, twins.trimmed, "s") is None)
    consumer.close()


def test_a_table_view_has_the_keys_of_every_partition(site):
    twins = create_twins(site.rig, unique_name("parts"), partitions=2)
    put(site, twins, same(range(20), "a"))
    twins.cool()
    put(site, twins, [*same(range(4), "b"), *same(range(4, 10), None)])
    compact(site, twins)
    expected = dict(same(range(10, 20), b"a") + same(range(4), b"b"))

    for _ in "hot", "cold":
        assert site.compare(twins, lambda side: side.java.table(side.topic)) == expected
        assert site.compare(twins, python_table) == expected
        twins.cool()


def test_a_topic_that_was_trimmed_after_it_lost_its_policy_has_its_compacted_keys(site, twins):
    rig, topic = site.rig, twins.trimmed.removeprefix("persistent://")
    put(site, twins, same(range(3), "a"))
    compact(site, twins)
    twins.cool()
    rig.policy(exclude=[topic])
    try:
        rig.cli("unhold", topic)
    finally:
        rig.policy()
    put(site, twins, [("k0", None), ("k3", "b")])
    compact(site, twins)
    twins.seal()
    topics.wait_until(lambda: len(rig.hot_ledgers(topic)) == 1)
    assert pairs(site.compare(twins, read)) == [*same([1, 2], "a"), ("k3", "b")]
    put(site, twins, same([1], "c"))
    compact(site, twins)

    assert pairs(site.compare(twins, read)) == [("k2", "a"), ("k3", "b"), ("k1", "c")]


def test_the_keys_of_a_lost_segment_are_back_as_soon_as_it_is(site, twins):
    for messages in (same([0], "a"), same([1], "b"), same([2], "c")):
        put(site, twins, messages)
        twins.cool()
    put(site, twins, same([3], "d"))
    compact(site, twins)
    rig = site.rig
    key = sorted(rig.objects(keys.topic_data(Topic.parse(twins.trimmed))))[1]
    backup = rig.get(key)
    rig.delete(key)
    rig.cli("verify", twins.trimmed, "--repair", expect=4)
    rig.cli("gaps", "ack", "--pass", twins.trimmed)
    assert pairs(read(site.sides(twins)[1])) == [("k2", "c"), ("k3", "d")]
    rig.put(key, backup)
    rig.cli("verify", twins.trimmed, "--repair")

    assert "".join(value for _, value in pairs(site.compare(twins, read))) == "abcd"


def read_in_process(site, twins):
    with site.rig.connect() as client:
        side = Side(twins, twins.trimmed, client, None)
        return [each["data"] for each in side.drain(side.reader(is_read_compacted=True))]


def test_another_compactor_is_refused_by_name(site, updated, monkeypatch):
    with Broker(load_config(site.rig.config_path).pulsar) as broker:
        default = broker.admin.compactor()
    assert (default.custom, default.is_assumed) == (None, False)
    monkeypatch.setattr(Admin, "compactor", lambda _: replace(default, custom="com.acme.Mine"))

    with pytest.raises(pulsar.NotAllowedError):
        read_in_process(site, updated)


def test_the_compacted_ledger_tells_a_plain_role_whether_keyless_messages_stay(
    site, twins, monkeypatch
):
    put(site, twins, [(None, "cold"), ("k0", "a")])
    twins.cool()
    put(site, twins, [(None, "hot"), ("k1", "b")])
    compact(site, twins)
    expected = [each["value"] for each in read(site.sides(twins)[0])]
    wrong = Compactor(None, keeps_keyless=b"cold" not in expected, is_assumed=True)
    monkeypatch.setattr(Admin, "compactor", lambda _: wrong)

    assert read_in_process(site, twins) == expected
