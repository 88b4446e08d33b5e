"""Admin calls move and count a subscription as on a broker that never deleted anything.

`history` has 31 entries: 4 cold batches of 10, 20 cold messages, 5 hot ones and 2 hot batches of 5.
"""

import time

import pulsar
import pytest

from localstack.programs import pulsar_major
from offloader.catalog.cursors import PROPERTY
from tests.gateway.admin.administering import EARLIEST, LATEST
from tests.gateway.comparing import ALL, cold_property, numbers, poll, take
from tests.support.gateway import create_twins
from tests.support.java import JavaError
from tests.support.rig import Rig
from tests.support.stack import create_namespace, unique_name
from tests.support.topics import topic_path, wait_until

BACKLOG = ["msgBacklog", "msgBacklogNoDelayed", "backlogSize", "earliestMsgPublishTimeInBacklog"]


def backlog_in(stats, name):
    found = stats["subscriptions"][name]
    return [found[field] for field in BACKLOG], found["subscriptionProperties"]


def test_a_subscription_made_at_earliest_has_and_counts_everything(compare, history, name):
    def scenario(admin):
        admin("createSubscription", name, EARLIEST, False, {"team": "shop"})
        with pytest.raises(JavaError, match="ConflictException"):
            admin("createSubscription", name, EARLIEST)
        stats = admin("getStats", True, True, True)
        without_sizes = admin("getStats", True, False, False)
        return backlog_in(stats, name), backlog_in(without_sizes, name), admin.receive(name, 75)

    (counts, properties), _, received = compare(history, scenario)
    assert (counts[0], properties, received) == (31, {"team": "shop"}, ALL)


@pytest.mark.parametrize("number", [45, 62])
def test_a_subscription_made_at_an_id(compare, history, name, number):
    def scenario(admin):
        admin("createSubscription", name, admin.id(number))
        return admin.backlog(name), admin.receive(name, 75 - number)

    assert compare(history, scenario)[1] == ALL[number:]


@pytest.mark.parametrize(
    ("number", "excluded", "first"),
    [(45, False, 45), (45, True, 46), (13, False, 13), (13, True, 14), (39, True, 40)],
)
def test_reset_to_an_id(compare, history, name, number, excluded, first):
    if first in (13, 14) and pulsar_major() == 3:
        pytest.skip("that broker keeps no batch index by default")

    def scenario(admin):
        admin("createSubscription", name, LATEST)
        admin("updateSubscriptionProperties", name, {"team": "shop"})
        admin("resetCursor", name, admin.id(number), excluded)
        return admin.backlog(name), admin.receive(name, 75 - first)

    assert compare(history, scenario)[1] == ALL[first:]


def test_reset_to_a_time_moves_a_consumer_at_another_gateway(compare, history, name):
    def scenario(admin):
        consumer = admin.side.subscribe(name)
        times = [message.publish_timestamp() for message in take(consumer, 75)]
        found = []
        for timestamp, count in [(times[20], 55), (times[65], 10), (1, 75)]:
            admin("resetCursor", name, timestamp)
            found.append(numbers(take(consumer, count)))
        admin("resetCursor", name, LATEST)
        assert poll(consumer, 0.5) is None
        consumer.close()
        return found, admin.backlog(name)

    assert compare(history, scenario) == ([ALL[20:], ALL[65:], ALL], 0)


def test_a_reader_is_not_reset_to_less_than_was_asked(site, admins, history, name):
    reader = site.client.create_reader(history.trimmed, pulsar.MessageId.latest, reader_name=name)
    java = admins.clients[1][0]
    found = java.topics("getStats", history.trimmed)["subscriptions"]
    [subscription] = [key for key, each in found.items() if name in str(each["consumers"])]

    with pytest.raises(JavaError, match="only by its own seek"):
        java.topics("resetCursor", history.trimmed, subscription, 1)
    reader.close()


def test_a_reader_that_may_be_cold_is_not_counted_or_moved_in_silence(site, admins, history, name):
    java, topic = admins.clients[1][0], history.trimmed

    def reader_at(start, label):
        options = {"reader_name": label, "receiver_queue_size": 1}
        reader = site.client.create_reader(topic, start, **options)
        found = java.topics("getStats", topic)["subscriptions"]
        [(key, stats)] = [each for each in found.items() if label in str(each[1]["consumers"])]
        return reader, key, stats["subscriptionProperties"]

    early, cold, cold_properties = reader_at(pulsar.MessageId.earliest, f"{name}-early")
    late, hot, hot_properties = reader_at(pulsar.MessageId.latest, f"{name}-late")

    assert "may be larger" in cold_properties["offloader.warning"]
    assert not hot_properties
    java.topics("skipAllMessages", topic, hot)
    for method, *rest in [("skipMessages", 1), ("skipAllMessages",), ("expireMessages", 0)]:
        with pytest.raises(JavaError, match="Nothing was moved"):
            java.topics(method, topic, cold, *rest)
    assert numbers([early.read_next(30_000) for _ in ALL]) == ALL
    early.close()
    late.close()


def test_only_a_topic_that_is_not_offloaded_is_truncated(site, admins, twins):
    java = admins.clients[1][0]
    twins.publish(3)
    twins.mirror()
    plain = site.rig.topic(unique_name("plain"), held=False)
    java.topics("createSubscription", plain, "app", EARLIEST)
    site.rig.publish(plain, 2)
    site.rig.run(twins.trimmed)
    hold = site.rig.cursors(twins.trimmed)

    with pytest.raises(JavaError, match="offloader purge"):
        java.topics("truncate", twins.trimmed)
    java.topics("truncate", plain)

    assert site.rig.cursors(twins.trimmed) == hold
    assert java.topics("getStats", plain, True)["subscriptions"]["app"]["msgBacklog"] == 0


def test_an_expiry_inside_a_cold_batch_is_refused(site, admins, history, name):
    java, topic = admins.clients[1][0], history.trimmed
    java.topics("createSubscription", topic, name, EARLIEST)
    inside = java.topics("peekMessages", topic, name, 20)[13]["id"]

    with pytest.raises(JavaError, match="inside a cold batch"):
        java.topics("expireMessages", topic, name, inside, False)

    assert java.topics("getStats", topic, True)["subscriptions"][name]["msgBacklog"] == 31


def test_skip_counts_only_what_is_unacknowledged(compare, history, name):
    def scenario(admin):
        consumer = admin.side.subscribe(name, "Shared")
        for message in take(consumer, 75)[42:45]:
            consumer.acknowledge(message)
        consumer.close()
        found = [admin.backlog(name)]
        for count in (7, 15):
            admin("skipMessages", name, count)
            [first, *_] = admin("peekMessages", name, 1)
            found.append((admin.backlog(name), first["properties"]["n"]))
        return found, admin.receive(name, 14)

    assert compare(history, scenario) == ([28, (21, "46"), (6, "61")], ALL[61:])


def test_clear_backlog_stops_a_consumer_at_another_gateway(site, compare, history, name):
    def scenario(admin):
        consumer = admin.side.java.subscribe(admin.side.topic, name, "Shared")
        assert consumer.receive() is not None
        admin("skipAllMessages", name)
        backlog = admin.backlog(name)
        consumer.close()
        return backlog, admin.receive(name, 0)

    assert compare(history, scenario) == (0, [])
    wait_until(lambda: cold_property(site.rig, history.trimmed, name) is None)


def test_expire_by_id(compare, history, name):
    def scenario(admin):
        admin("createSubscription", name, EARLIEST)
        found = []
        for number, excluded, left in [(41, False, 25), (44, True, 21), (61, False, 5)]:
            admin("expireMessages", name, admin.id(number), excluded)
            wait_until(lambda left=left: admin.backlog(name) <= left)
            found.append(admin.backlog(name))
        return found

    assert compare(history, scenario) == [25, 21, 5]


def test_expire_by_age_spares_the_hold(site, compare, twins, name):
    twins.publish(3)
    time.sleep(4)  # Ages are whole seconds.
    between = time.time() - 2
    twins.publish(4)
    twins.cool()

    def scenario(admin):
        admin("createSubscription", name, EARLIEST)
        admin("expireMessages", name, round(time.time() - between))
        wait_until(lambda: admin.backlog(name) < 7, what=f"{admin.side.topic} to expire")
        return admin.backlog(name)

    def expire_all(admin):
        admin("expireMessagesForAllSubscriptions", 0)
        return wait_until(lambda: admin.backlog(name) == 0)

    assert compare(twins, scenario) == 4
    if pulsar_major() == 3:
        pytest.skip("there, a subscription that was made on an emptied topic expires nothing hot")
    twins.publish(2)
    twins.mirror()
    compare(twins, expire_all)
    stats = site.rig.admin.get(f"{topic_path(twins.trimmed)}/stats").json()
    assert sorted(each["msgBacklog"] for each in stats["subscriptions"].values()) == [0, 2]


def test_properties_neither_show_nor_drop_the_cold_backlog(admins, compare, history, name):
    def scenario(admin):
        admin("createSubscription", name, EARLIEST)
        admin("updateSubscriptionProperties", name, {"team": "billing"})
        assert PROPERTY not in admin.get("/internalStats").text
        return admin("getSubscriptionProperties", name), admin.receive(name, 75)

    assert compare(history, scenario) == ({"team": "billing"}, ALL)
    with pytest.raises(JavaError, match="the gateway's own"):
        admins.clients[1][0].topics(
            "updateSubscriptionProperties", history.trimmed, name, {PROPERTY: "{}"}
        )


def test_deleting_an_oddly_named_subscription_leaves_nothing(site, compare, history):
    name = "a/b +%41;é.."
    before = set(site.rig.objects("gateway/"))

    def create(admin):
        admin("createSubscription", name, LATEST)
        admin("resetCursor", name, EARLIEST)
        return admin.backlog(name), admin.receive(name, 75)

    assert compare(history, create) == (31, ALL)
    [key] = set(site.rig.objects("gateway/")) - before
    compare(history, lambda admin: admin("deleteSubscription", name))
    assert key not in site.rig.objects("gateway/")


def test_a_partitioned_topic(site, compare, name):
    site.rig._published = 0
    twins = create_twins(site.rig, unique_name("parted"), partitions=2)
    twins.publish(20)
    twins.cool()
    twins.publish(4)
    twins.mirror()

    def scenario(admin):
        def backlog(per_partition=True):
            stats = admin("getPartitionedStats", per_partition, True, True, True)
            parts = [backlog_in(each, name) for _, each in sorted(stats["partitions"].items())]
            return backlog_in(stats, name), parts

        admin("createSubscription", name, EARLIEST)
        admin("updateSubscriptionProperties", name, {"team": "shop"})
        found = [backlog(), backlog(per_partition=False)]
        admin("skipAllMessages", name)
        found.append(backlog()[0][0][0])
        admin("resetCursor", name, 1)
        for method, *arguments in [("skipMessages", name, 1), ("peekMessages", name, 1)]:
            with pytest.raises(JavaError, match="NotAllowedException"):
                admin(method, *arguments)
        return found, sorted(admin.receive(name, 24))

    (full, _, cleared), received = compare(twins, scenario)
    assert (full[0][0][0], cleared, received) == (24, 0, list(range(24)))
    [topic] = site.rig.cli("status", twins.trimmed, "--json").json["topics"]
    assert topic["cold_backlogs"][name]["entries"] == 20
    assert f"Cold backlog of {name}: 20 entries" in site.rig.cli("status", twins.trimmed).out


def test_clearing_a_namespace_covers_the_cold_part_and_spares_the_hold(
    site, admins, tmp_path, pulsar_urls
):
    shared, java = site.rig, admins.clients[1][0]
    namespace = create_namespace(shared.admin)
    rig = Rig(tmp_path, pulsar_urls, shared.admin, shared.client, shared.s3, namespace)
    rig.configure(store=shared.settings["store"])
    topic = rig.topic()
    ledger, _ = rig.ledger(topic, 5)
    rig.run(topic)
    rig.wait_until_trimmed(topic, ledger)
    rig.publish(topic, 2)
    for name in "abcd":
        java.topics("createSubscription", topic, name, EARLIEST)

    def backlogs():
        found = java.topics("getStats", topic, True)["subscriptions"]
        return [found[name]["msgBacklog"] for name in sorted(found)]  # The hold's comes last.

    java.namespaces("clearNamespaceBacklogForSubscription", namespace, "a")
    assert backlogs() == [0, 7, 7, 7, 2]
    lookup = topic_path(topic).replace("/admin/v2/", "/lookup/v2/topic/")
    bundle = admins.clients[1][1].get(f"{lookup}/bundle").text.strip('"')
    java.namespaces("clearNamespaceBundleBacklogForSubscription", namespace, bundle, "b")
    java.namespaces("unsubscribeNamespace", namespace, "c")
    assert backlogs() == [0, 0, 7, 2]
    java.namespaces("clearNamespaceBacklog", namespace)
    assert backlogs() == [0, 0, 0, 2]
