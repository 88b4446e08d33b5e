from dataclasses import replace
from datetime import timedelta

import pulsar
import pytest

from localstack.programs import pulsar_major, pulsar_version
from offloader.broker import Ledger, Limits
from offloader.errors import UnknownTopicError
from offloader.positions import EARLIEST, Position
from offloader.topics import Topic
from offloader.units import now_millis
from tests.support.brokers import new_partition, numbered, publish, receive
from tests.support.topics import create_topic, seal, set_retention, topic_path, wait_until


def test_it_names_the_cluster_and_lists_physical_topics(broker, admin, namespace, partition):
    tenant = partition.tenant
    split = Topic.parse(create_topic(admin, f"{namespace}/split", partitions=2))
    assert broker.admin.version() == pulsar_version()
    assert broker.admin.cluster_name() == "standalone"
    assert tenant in broker.admin.tenants()
    assert broker.admin.namespaces(tenant) == ["ns"]
    assert broker.admin.partitions_in(tenant, "ns") == [partition, *map(split.partition, (0, 1))]
    assert broker.admin.partitions_in(tenant, "missing") == []
    assert broker.admin.namespaces(f"{tenant}-missing") == []
    assert [broker.admin.partition_count(topic) for topic in (partition, split)] == [0, 2]


def test_nothing_creates_a_topic(broker, admin, pulsar_client, namespace):
    split = Topic.parse(create_topic(admin, f"{namespace}/split", partitions=2))
    admin.delete(topic_path(split.partition(1))).raise_for_status()
    missing = Topic.parse(f"{namespace}/missing")
    calls = [
        broker.admin.ledgers,
        broker.admin.state,
        broker.admin.stats,
        broker.admin.limits,
        lambda topic: list(broker.admin.explain(topic, 1, [0])),
        lambda topic: broker.hold(topic, "hold", {}, at_latest=False),
        lambda topic: broker.read(topic, EARLIEST),
    ]
    nowhere = replace(missing, namespace="missing")
    for topic in missing, missing.partition(0), split, split.partition(1), nowhere:
        for call in calls:
            with pytest.raises(UnknownTopicError, match=topic.name):
                call(topic)
        assert not broker.admin.delete_subscription(topic, "hold")
        assert broker.schema(topic, bytes(8)) is None
    for call in broker.admin.partition_count, broker.admin.unload:
        with pytest.raises(UnknownTopicError):
            call(missing)
    assert broker.admin.partitions_in(missing.tenant, "ns") == [split.partition(0)]
    # The broker would have obliged.
    pulsar_client.create_producer(missing.url).close()
    assert missing in broker.admin.partitions_in(missing.tenant, "ns")


def test_reconnecting_does_not_bring_a_deleted_topic_back(broker, admin, partition):
    hold = broker.hold(partition, "hold", {}, at_latest=False)
    stream = broker.read(partition, EARLIEST)
    admin.delete(topic_path(partition), params={"force": True}).raise_for_status()
    for call in hold.position, lambda: stream.receive(60):
        with pytest.raises(UnknownTopicError):
            call()
    assert broker.admin.partitions_in(partition.tenant, "ns") == []


@pytest.mark.parametrize("name", ["a b", "a+b", "50%", "a%20b", "订单", "a?b#c", "tail "])
def test_names_stay_text(broker, admin, pulsar_client, namespace, name):
    if name != name.strip() and pulsar_major() >= 5:
        pytest.skip("Pulsar 5 refuses to make a topic of that name")
    partition = new_partition(admin, namespace, name)
    broker.hold(partition, name, {name: name}, at_latest=False).close()
    publish(pulsar_client, partition, [b"one"])
    assert broker.admin.partitions_in(partition.tenant, "ns") == [partition]
    assert list(broker.admin.state(partition).cursors) == [name]
    assert broker.admin.stats(partition).subscriptions[name].properties == {name: name}
    assert receive(broker.read(partition, EARLIEST), 1)[0].data.endswith(b"one")
    assert broker.admin.delete_subscription(partition, name)
    assert not broker.admin.delete_subscription(partition, name)


def test_state_counts_closed_and_open_ledgers(broker, admin, pulsar_client, namespace, partition):
    set_retention(admin, namespace)
    publish(pulsar_client, partition, numbered(5))
    before = now_millis()
    broker.admin.unload(partition)
    publish(pulsar_client, partition, numbered(3))
    entries = receive(broker.read(partition, EARLIEST), 8)

    state = broker.admin.state(partition)
    closed, still_open = state.ledgers
    sizes = [sum(len(entry.data) for entry in part) for part in (entries[:5], entries[5:])]
    assert closed == Ledger(entries[0].ledger, 5, sizes[0], closed.closed_at)
    assert state.created_at <= before <= closed.closed_at <= now_millis()
    assert still_open == Ledger(entries[5].ledger, 3, sizes[1], None)
    assert (state.cursors, state.terminated, state.compacted_through) == ({}, False, None)
    assert broker.admin.ledgers(partition).ledgers == (closed, Ledger(still_open.id, 0, 0, None))
    assert broker.admin.stats(partition).storage_size == sum(sizes)


def test_the_creation_instant_changes_only_with_the_generation(broker, admin, partition):
    created_at = broker.admin.state(partition).created_at
    seal(admin, partition)
    assert broker.admin.ledgers(partition).created_at == created_at
    admin.delete(topic_path(partition)).raise_for_status()
    create_topic(admin, partition)
    assert broker.admin.state(partition).created_at > created_at


def test_a_terminated_topic_has_no_open_ledger(broker, admin, pulsar_client, partition):
    broker.hold(partition, "hold", {}, at_latest=False).close()
    publish(pulsar_client, partition, numbered(4))
    [was_open] = broker.admin.state(partition).ledgers
    admin.post(f"{topic_path(partition)}/terminate").raise_for_status()
    for _ in "loaded", "loaded again":
        state = broker.admin.state(partition)
        [ledger] = state.ledgers
        assert state.terminated
        assert ledger.closed_at is not None
        assert replace(ledger, closed_at=None) == was_open
        broker.admin.unload(partition)


def test_state_says_how_far_a_topic_is_compacted(broker, admin, pulsar_client, partition):
    broker.hold(partition, "hold", {}, at_latest=False).close()
    last = pulsar_client.create_producer(partition.url).send(b"value", partition_key="key")

    def is_compacted():
        # A compaction that starts before the message can be read finds nothing to do.
        admin.put(f"{topic_path(partition)}/compaction")
        through = broker.admin.state(partition).compacted_through
        return through == Position(last.ledger_id(), last.entry_id())

    assert broker.admin.state(partition).compacted_through is None
    wait_until(is_compacted)


def test_a_topics_limits_override_its_namespaces(open_broker, pulsar_urls, admin, partition):
    def limits():
        return open_broker(pulsar_urls).admin.limits(partition)

    def post(path, body=None, **params):
        admin.post(path, json=body, params=params).raise_for_status()

    assert limits() == Limits(retention_age=timedelta(0), retention_size=0)

    namespace = f"/admin/v2/namespaces/{partition.tenant}/ns"
    set_retention(admin, f"{partition.tenant}/ns", minutes=-1, megabytes=50)
    post(f"{namespace}/messageTTL", 600)
    post(f"{namespace}/subscriptionExpirationTime", 90)
    by_age = {"limitTime": 120, "limitSize": -1, "policy": "consumer_backlog_eviction"}
    post(f"{namespace}/backlogQuota", by_age, backlogQuotaType="message_age")
    inherited = Limits(
        ttl=timedelta(minutes=10),
        quota_age=timedelta(minutes=2),
        quota_age_policy="consumer_backlog_eviction",
        subscription_expiry=timedelta(minutes=90),
        retention_size=50 << 20,
    )
    wait_until(lambda: limits() == inherited)

    post(f"{topic_path(partition)}/messageTTL", messageTTL=0)
    wait_until(lambda: limits() == replace(inherited, ttl=None))
    by_size = {"limitSize": 1000, "limitTime": -1, "policy": "producer_exception"}
    post(f"{topic_path(partition)}/backlogQuota", by_size)
    own = replace(inherited, ttl=None, quota_size=1000, quota_size_policy="producer_exception")
    wait_until(lambda: limits() == own)


def test_schemas_come_back_by_version(broker, admin, pulsar_client, namespace):
    class Order(pulsar.schema.Record):
        number = pulsar.schema.Integer()

    topic = Topic.parse(create_topic(admin, f"{namespace}/typed", partitions=2))
    schema = pulsar.schema.JsonSchema(Order)
    pulsar_client.create_producer(topic.url, schema=schema).close()
    for asked in topic, topic.partition(1):
        found = broker.schema(asked, bytes(8))
        assert (found.type, found.data.decode()) == (2, schema.schema_info().schema())
    for version in (7).to_bytes(8), b"\xff" * 8, b"", b"\1":
        assert broker.schema(topic, version) is None
