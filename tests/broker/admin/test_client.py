"""What the admin client reports of a real broker, and that no call creates a topic."""

from dataclasses import replace

import pytest

from localstack.programs import pulsar_major, pulsar_version
from offloader.errors import UnknownTopicError
from offloader.positions import EARLIEST
from offloader.topics import Topic
from tests.support.brokers import new_partition, publish, receive
from tests.support.topics import create_topic, topic_path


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
