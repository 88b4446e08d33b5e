"""Topics that leave: for another cluster (blue-green), or to become a scalable topic."""

import pulsar
import pytest

from localstack.programs import pulsar_major
from localstack.pulsar import CLUSTER
from offloader.broker.errors import MigratedError
from offloader.errors import OffloaderError, UsageError
from offloader.topics import Topic
from tests.support.topics import internal_stats, topic_path, wait_until

needs_scalable_topics = pytest.mark.skipif(pulsar_major() < 5, reason="they came in Pulsar 5")
needs_pulsar_4 = pytest.mark.skipif(pulsar_major() < 4, reason="Pulsar 3.0 still loads the topic")


@pytest.fixture
def blue(make_rig, two_brokers):
    return make_rig(two_brokers)


@pytest.fixture
def start_migration(blue, two_brokers):
    """No client here follows the broker to the new cluster, so the old one's URL will do."""
    is_cluster_wide = pulsar_major() < 4  # Pulsar 3.0 cannot migrate one namespace

    # Pulsar 3.0 drops its clients' connections unless it has both.
    urls = dict.fromkeys(("brokerServiceUrl", "brokerServiceUrlTls"), two_brokers.service_url)

    def switch(on):
        path, flag = f"/admin/v2/clusters/{CLUSTER}/migrate", {"migrated": on and is_cluster_wide}
        blue.admin.post(path, params=flag, json=urls).raise_for_status()
        if not is_cluster_wide:
            path = f"/admin/v2/namespaces/{blue.namespace}/migration"
            blue.admin.post(path, json=on).raise_for_status()

    def start(*topics):
        switch(True)
        wait_until(
            lambda: all(
                internal_stats(blue.admin, each)["state"] == "Terminated" for each in topics
            )
        )

    start.undo = lambda: switch(False)
    yield start
    start.undo()


def test_the_last_ledgers_of_a_migrated_namespace_are_copied_at_once(blue, start_migration):
    blue.policy(older_than="1h")
    busy, sealed, empty = map(blue.topic, ("busy", "sealed", "empty"))
    sent = {busy: blue.ledger(busy, 5)[1] + blue.publish(busy, 7, batch=3), empty: []}
    sent[sealed] = blue.ledger(sealed, 4)[1]
    start_migration(*sent)
    assert {topic: blue.values(topic, "--to", "latest") for topic in sent} == sent

    assert blue.run()["messages"] == 16

    assert {topic: blue.values(topic, "--cold-only") for topic in sent} == sent
    if pulsar_major() >= 4:
        wait_until(lambda: not blue.cursors(sealed), what="the broker to delete the hold")
    assert blue.cli("run", "--quiet").text == ""
    assert {topic: blue.values(topic, "--to", "latest") for topic in sent} == sent
    assert "did not answer" not in blue.cli("doctor", expect=None).text
    blue.cli("status")


def test_no_read_ends_quietly_where_a_topic_left_for_another_cluster(blue, start_migration):
    topic = blue.topic()
    ledger, sent = blue.ledger(topic, 5)
    blue.run()
    blue.wait_until_trimmed(topic, ledger)  # Pulsar 3.0 fences a topic that it ends during a trim
    sent += blue.publish(topic, 3)
    with blue.connect() as client:
        following = client.scan(topic, follow=True, start="latest")
        start_migration(topic)

        assert_reads_stop(blue, topic, sent, f"{topic} was migrated to another cluster")
        with pytest.raises(UsageError, match="was migrated"):
            following.read_all()


@pytest.mark.parametrize("is_superuser", [True, False])
def test_a_read_tells_of_a_topic_that_its_migration_has_deleted(
    blue, start_migration, monkeypatch, is_superuser
):
    topic, neighbour = blue.topic(), blue.topic("neighbour")
    blue.ledger(topic, 3)
    blue.run()
    blue.publish(neighbour, 1)  # so that its hold keeps it here
    blue.admin.delete(f"{topic_path(topic)}?force=true").raise_for_status()
    start_migration(neighbour)
    if not is_superuser:
        monkeypatch.setattr("offloader.broker.admin.client.Admin.is_migrating", lambda *_: None)

    read = blue.cli("read", topic, expect=2)

    assert (len(read.lines), f"{topic} was migrated to another cluster" in read.text) == (3, True)


@pytest.mark.skipif(pulsar_major() == 3, reason="that broker never answers the deletion")
def test_the_archive_remembers_a_migration_that_the_broker_no_longer_shows(blue, start_migration):
    topic = blue.topic()
    ledger, _ = blue.ledger(topic, 3)
    blue.run()
    blue.wait_until_trimmed(topic, ledger)
    blue.publish(topic, 1)
    start_migration(topic)
    blue.run()
    start_migration.undo()
    blue.admin.delete(f"{topic_path(topic)}?force=true").raise_for_status()

    read = blue.cli("read", topic, expect=2)

    assert (len(read.lines), f"{topic} was migrated to another cluster" in read.text) == (4, True)


def assert_reads_stop(rig, topic, sent, why):
    for arguments in [topic], [f"{rig.namespace}/*"], [topic, "-f"], [topic, "--to", "now"]:
        read = rig.cli("read", *arguments, expect=2)
        assert [line["value"].encode() for line in read.lines] == sent
        assert why in read.err
    assert why in rig.cli("sql", f'select count(*) from "{topic}"', expect=2).err
    assert why in rig.cli("restore", topic, "--into", f"{topic}-copy", expect=2).err
    with rig.connect() as client:
        with pytest.raises(UsageError, match=why):
            client.splits(topic)
        reader = client.create_reader(topic, pulsar.MessageId.earliest)
        assert [reader.read_next(30_000).data() for _ in sent] == sent
        for ask in reader.has_message_available, lambda: reader.read_next(100):
            with pytest.raises(UsageError, match=why):
                ask()

    to_the_end = rig.cli("read", topic, "--to", "latest")
    assert (len(to_the_end.lines), why in to_the_end.err) == (len(sent), True)
    assert rig.values(topic, "--to", "2020-01-01") == []
    assert rig.values(topic, "--limit", 2) == sent[:2]


def test_a_migrated_topic_refuses_a_producer(blue, start_migration, open_broker, two_brokers):
    topic = blue.topic()
    start_migration(topic)

    def refusal():
        with pytest.raises(OffloaderError) as refused:
            open_broker(two_brokers).producer(Topic.parse(topic), "restore")
        return isinstance(refused.value, MigratedError) and str(refused.value)

    # The broker terminates the topic a moment before it calls it migrated.
    assert f"{topic}: it has been migrated" in wait_until(refusal)


@needs_pulsar_4
def test_a_migrated_topic_that_will_not_load_is_named_and_never_read_short(blue, start_migration):
    topic, copied = blue.topic(), blue.topic("copied")
    sent = blue.publish(topic, 3)
    blue.publish(copied, 3)
    blue.retain(minutes=60)
    start_migration(topic, copied)
    blue.run(copied)
    for each in topic, copied:
        blue.admin.put(f"{topic_path(each)}/unload").raise_for_status()

    for command in ["run"], ["read", topic]:
        assert "turn the migration off" in blue.cli(*command, expect=1).text
    for command in "run", "status":
        assert "all that it had here is archived" in blue.cli(command, copied).text
    blue.policy(exclude=[topic])
    assert blue.cli("run", "--quiet").text == ""
    blue.policy()

    start_migration.undo()
    wait_until(lambda: blue.cli("run", expect=None).code == 0)
    assert blue.values(topic, "--cold-only") == sent


@pytest.mark.skipif(pulsar_major() < 4, reason="Pulsar 3.0 cannot migrate one namespace")
def test_no_topic_is_unloaded_once_its_migration_has_been_asked_for(rig):
    """It could not be loaded again, and its subscriptions would lose their backlog."""
    topic = rig.topic()
    rig.publish(topic, 3)
    ledgers = rig.hot_ledgers(topic)
    rig.admin.post(f"/admin/v2/namespaces/{rig.namespace}/migration", json=True).raise_for_status()
    rig.policy(seal_after="0s")

    assert "is not sealed" in rig.cli("run", expect=1).text
    assert rig.hot_ledgers(topic) == ledgers


@needs_scalable_topics
def test_a_scalable_topic_is_named_until_its_policy_excludes_it(rig):
    scalable, ordinary = f"{rig.namespace}/clicks", rig.topic()
    rig.admin.put(f"/admin/v2/scalable/{scalable}", json={}).raise_for_status()
    _, sent = rig.ledger(ordinary)

    for command in ["run"], ["run", scalable], ["plan"], ["status"], ["doctor"]:
        assert f"{scalable} is a scalable topic" in rig.cli(*command, expect=3).text
    assert rig.values(ordinary, "--cold-only") == sent
    for name, rows in (scalable, 0), (f"{scalable}*", 0), (f"{rig.namespace}/*", len(sent)):
        read = rig.cli("read", name, expect=2)
        assert (len(read.lines), f"{scalable} is a scalable topic" in read.err) == (rows, True)

    rig.policy(exclude=[scalable])
    assert rig.cli("run", "--quiet").text == ""


@needs_scalable_topics
def test_doctor_never_shortens_the_retention_of_a_scalable_topic(rig):
    rig.retain(minutes=30 * 24 * 60)
    scalable = f"{rig.namespace}/clicks"
    rig.policy(exclude=[scalable])
    rig.topic()
    assert "can now be shortened" in rig.cli("doctor").text

    rig.admin.put(f"/admin/v2/scalable/{scalable}", json={}).raise_for_status()

    assert f"Do not shorten it yet: {scalable} is a scalable topic" in rig.cli("doctor").text


@needs_scalable_topics
def test_a_topic_that_became_scalable_is_copied_to_its_end_and_named(rig):
    rig.policy(older_than="1h")
    topic = rig.topic()
    sent = rig.ledger(topic)[1] + rig.publish(topic)
    rig.admin.post(f"/admin/v2/scalable/{topic}/migrate").raise_for_status()

    assert f"{topic} was migrated to a scalable topic" in rig.cli("run", expect=3).text
    assert rig.values(topic, "--cold-only") == sent
    assert_reads_stop(rig, topic, sent, f"{topic} was migrated to a scalable topic")
