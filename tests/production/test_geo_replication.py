"""Two clusters that replicate a namespace and its subscriptions, each with its own archive."""

import pulsar
import pytest

from tests.support.stack import unique_name
from tests.support.topics import internal_stats, topic_path, wait_until

pytestmark = [pytest.mark.xdist_group("regions"), pytest.mark.timeout(600)]


@pytest.fixture
def rigs(regions, make_rig):
    tenant, names = unique_name("tenant"), list(regions)
    for cluster in regions.values():
        for path, body in [
            (f"tenants/{tenant}", {"allowedClusters": names}),
            (f"namespaces/{tenant}/ns", {"replication_clusters": names}),
        ]:
            cluster.admin.put(f"/admin/v2/{path}", json=body).raise_for_status()
    return [make_rig(cluster, namespace=f"{tenant}/ns") for cluster in regions.values()]


@pytest.fixture
def topic(rigs):
    topic = f"{rigs[0].namespace}/orders"
    for rig in rigs:
        rig.client.create_producer(f"persistent://{topic}").close()
        rig.run()
    return topic


def subscribe(rig, topic, name, **options):
    return rig.client.subscribe(
        f"persistent://{topic}", name, initial_position=pulsar.InitialPosition.Earliest, **options
    )


def replication_backlog(rig, topic):
    [replicator] = rig.admin.get(f"{topic_path(topic)}/stats").json()["replication"].values()
    return replicator["replicationBacklog"]


def test_each_archive_has_the_messages_of_both_clusters_and_none_of_their_markers(rigs, topic):
    east, west = rigs
    for rig in rigs:
        subscribe(rig, topic, "witness").close()
    consumer = subscribe(east, topic, "app", replicate_subscription_state_enabled=True)
    sent = []

    def subscription_has_reached_west():
        for rig in rigs:
            sent.extend(rig.publish(topic, 5))
        for _ in range(10):
            consumer.acknowledge(consumer.receive(60_000))
        return "app" in west.cursors(topic)

    wait_until(subscription_has_reached_west, timeout=120, interval=0.5)
    consumer.close()
    for rig in rigs:
        wait_until(lambda rig=rig: not replication_backlog(rig, topic))
    for rig in rigs:
        rig.seal(topic)
        assert rig.run()["messages"] == len(sent)

    for rig in rigs:
        assert internal_stats(rig.admin, topic)["numberOfEntries"] > len(sent)
        archived = rig.read(topic, cold_only=True)
        assert archived == rig.read(topic) == rig.read_stock(topic)
        assert sorted(message["data"] for message in archived) == sorted(sent)
        assert len([name for name in rig.cursors(topic) if "offloader" in name]) == 1
        rig.cli("verify", "--deep")
        assert rig.cli("run", "--quiet").text == ""
        assert "pulsar.repl" not in rig.cli("doctor", expect=None).text

    sent += east.publish(topic, 1)
    failed_over = subscribe(west, topic, "app", replicate_subscription_state_enabled=True)
    again = list(iter(lambda: failed_over.receive(60_000).data(), sent[-1]))
    assert len(again) < len(sent) - 1


def test_a_release_keeps_what_the_other_cluster_has_not_yet_had(rigs, regions, topic):
    east, west = rigs
    regions["west"].kill()
    ledger, sent = east.ledger(topic, 100)

    assert east.run()["messages"] == len(sent)
    east.admin.post(f"{topic_path(topic)}/trim").raise_for_status()
    assert ledger in east.hot_ledgers(topic)

    regions["west"].start()
    wait_until(lambda: not replication_backlog(east, topic), timeout=180, interval=1)
    west.seal(topic)
    assert west.run()["messages"] == len(sent)
    assert east.values(topic) == west.values(topic, "--cold-only") == sent
