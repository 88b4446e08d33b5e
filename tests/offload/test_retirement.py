"""`run --now` calls a topic safe to delete only when deleting it would lose nothing."""

from datetime import timedelta

import pulsar
import pytest

from offloader.catalog.cursors import PROPERTY, ColdProperty, CursorProgress
from offloader.offload import retirement
from offloader.positions import Position
from offloader.topics import Topic
from tests.docs.test_runbooks import follow, steps
from tests.support.encryption import are_encrypted, turn_on, write_key
from tests.support.fault_proxy import ACCESS_DENIED, FaultProxy
from tests.support.mishaps import head_of, hold_name, lose
from tests.support.pulsar_admin import pulsar_admin
from tests.support.topics import compact, topic_path, wait_until

heavy = pytest.mark.heavy


def obstacles(rig, topic, expect=3):
    report = rig.run(topic, "--now", expect=expect)
    [verdict] = report["topics"]
    assert report["exit_code"] == expect
    assert report["safe_to_delete"] is verdict["safe_to_delete"] is (expect == 0)
    return verdict["obstacles"]


def without_policy(rig):
    """The only policy is for another topic."""
    rig.policy(topics=[rig.topic("other", held=False)])


def cold(rig, topic):
    return [each["data"] for each in rig.read(topic, cold_only=True)]


def is_held(rig, topic):
    return hold_name(rig) in rig.cursors(topic)


@pytest.mark.parametrize("has_policy", [pytest.param(True, marks=heavy), False])
def test_retiring_a_topic(rig, has_policy):
    [[now, verify, delete, read]] = steps("how-to.md", "Retire a topic")
    rig.topic("other", held=False)
    rig.policy(older_than="7d", exclude=[] if has_policy else [f"{rig.namespace}/orders"])
    topic = rig.topic()
    sent = rig.publish(topic)

    retired, _ = follow(rig, [now, verify])
    assert " ".join(retired.out.split()).endswith(
        f"{topic} is safe to delete: it is all archived, and nothing uses it."
    )
    assert max(map(len, retired.out.splitlines())) <= 80
    assert is_held(rig, topic) is has_policy
    pulsar_admin(rig.admin, delete.replace("acme/shop", rig.namespace))

    assert [each["value"].encode() for each in follow(rig, [read])[0].lines] == sent
    [deleted] = rig.run()["findings"]
    assert (deleted["code"], deleted["level"]) == ("topic-deleted", "note")
    assert rig.run()["findings"] == []
    assert "already deleted" in follow(rig, [now])[0].text


@heavy
def test_the_last_check_shows_its_progress_unless_it_is_quiet(rig):
    topic = rig.topic(partitions=100, held=False)

    *_, begun, counted = rig.cli("run", topic, "--now").err.splitlines()

    assert begun.endswith("Checking the archive, and what still uses 100 partitions.")
    assert counted.endswith("Checked 100 of 100.")
    assert rig.cli("run", topic, "--now", "--quiet").text.strip() == ""


def test_it_waits_for_nothing_and_keeps_the_other_keys(rig):
    waits = {"older_than": "7d", "release_after": "7d", "seal_after": "never"}
    rig.policy(storage_class="REDUCED_REDUNDANCY", **waits)
    rig.configure(run={"max_seals": 0}, metrics={"textfile": "m.prom"})
    topic = rig.topic(partitions=2, held=False)
    sent = [value for n in range(2) for value in rig.publish(f"{topic}-partition-{n}")]

    report = rig.run(topic, "--now")

    assert [(each["sealed"], each["released"]) for each in report["partitions"]] == [(True, 1)] * 2
    assert [each["code"] for each in report["findings"] if each["level"] == "note"] == [
        "safe-to-delete"
    ]
    assert sorted(rig.values(topic)) == sorted(sent)
    listed = rig.s3.client.list_objects_v2(Bucket=rig.bucket, Prefix=f"{rig.prefix}/data/")
    assert [each["StorageClass"] for each in listed["Contents"]] == ["REDUCED_REDUNDANCY"] * 2
    assert not (rig.folder / "m.prom").exists()


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ([], "Name them"),
        (["a/b/c", "--every", "5m"], "leave out --every"),
        (["a/b/c-partition-1"], "Write a/b/c."),
        (["{}/nothing"], "No topic matches"),
    ],
)
def test_it_needs_whole_topics_named(rig, arguments, problem):
    arguments = [each.format(rig.namespace) for each in arguments]
    assert problem in rig.cli("run", "--now", *arguments, expect=2).text


@heavy
@pytest.mark.parametrize("is_trial", [False, True])
def test_a_topic_that_is_to_have_no_hold_is_left_as_it_was(rig, is_trial):
    without_policy(rig)
    topic = rig.topic(held=False)
    if is_trial:
        rig.policy("trial", topics=[topic], hold=False)
    rig.run()
    sent, manifest = rig.publish(topic), rig.get("archive.json")

    [partition] = rig.run(topic, "--now")["partitions"]

    assert (partition["policy"], partition["took_hold"]) == ("trial" if is_trial else None, False)
    assert not is_held(rig, topic)
    assert cold(rig, topic) == sent
    assert rig.get("archive.json") == manifest
    assert (head_of(rig, topic).uncovered_since is None) is is_trial
    assert obstacles(rig, topic, expect=0) == []
    if not is_trial:
        rig.wait_until_trimmed(topic, rig.ledger(topic)[0])
        later = rig.run()
        assert later["findings"] == []
        assert topic not in [each["partition"] for each in later["partitions"]]
        rig.cli("status")


def test_clients_and_backlogs_stand_in_the_way(rig):
    topic = rig.topic(held=False)
    consumer = rig.client.subscribe(topic, "billing", consumer_type=pulsar.ConsumerType.Shared)
    producer = rig.client.create_producer(topic)
    producer.send(b"later", deliver_after=timedelta(hours=1))

    assert obstacles(rig, topic) == ["producers", "consumers", "backlog"]
    producer.close()
    consumer.close()
    shown = rig.cli("run", topic, "--now", "--quiet", expect=3)
    assert "has a backlog of 1 on subscription billing" in shown.text
    assert " ".join(shown.out.split()) == f"{topic} is not safe to delete: backlog."

    rig.admin.delete(f"{topic_path(topic)}/subscription/billing").raise_for_status()
    assert rig.cli("run", topic, "--now", "--quiet").text == ""
    assert cold(rig, topic) == [b"later"]


@heavy
def test_a_cold_backlog_stands_in_the_way(rig):
    topic = rig.topic()
    ledger, _ = rig.ledger(topic)
    rig.run()
    rig.wait_until_trimmed(topic, ledger)
    rig.client.subscribe(topic, "replay").close()
    owed = ColdProperty(pass_id="a").at(CursorProgress.starting_at(Position(ledger, 4)))
    path = f"{topic_path(topic)}/subscription/replay/properties"
    rig.admin.put(path, json={PROPERTY: owed.text}).raise_for_status()

    shown = rig.cli("run", topic, "--now", expect=3)
    assert "cold backlog of 6 on subscription replay" in shown.text


@heavy
def test_an_open_transaction_keeps_the_lent_hold_until_all_is_copied(rig, java):
    without_policy(rig)
    topic = rig.topic(held=False)
    with java.producer(topic) as producer:
        transaction = java.begin()
        producer.send(b"first", transaction=transaction)
        producer.send(b"second")

    assert obstacles(rig, topic) == ["open-transaction", "uncopied"]
    assert is_held(rig, topic)

    transaction.commit()
    wait_until(lambda: len(rig.read_stock(topic)) == 2)
    assert obstacles(rig, topic, expect=0) == []
    assert not is_held(rig, topic)
    assert cold(rig, topic) == [b"first", b"second"]


@heavy
@pytest.mark.parametrize("retains", [False, True])
def test_after_a_failed_copy_the_lent_hold_stays_only_to_prevent_a_loss(rig, retains):
    without_policy(rig)
    if retains:
        rig.retain()
    topic = rig.topic(held=False)
    sent = rig.publish(topic)
    with FaultProxy(rig.s3.endpoint_url) as proxy:
        rig.configure(store={"endpoint_url": proxy.url, "timeout": "1s"})
        proxy.inject(ACCESS_DENIED, key=r"\.parquet")
        assert obstacles(rig, topic, expect=1) == ["uncopied", "error"]
        assert is_held(rig, topic) is not retains

        proxy.heal()
        assert obstacles(rig, topic, expect=0) == []
        assert cold(rig, topic) == sent
    assert not is_held(rig, topic)


@heavy
def test_a_rival_run_keeps_its_hold(rig):
    topic = rig.topic()
    rig.publish(topic)
    without_policy(rig)
    with rig.context() as context:
        context.broker.hold(Topic.parse(topic), hold_name(rig), {}, at_latest=False)
        assert obstacles(rig, topic) == ["busy", "uncopied"]
        assert head_of(rig, topic).hold is not None


@heavy
def test_what_is_published_during_the_run_stands_in_the_way(rig, monkeypatch):
    def run_and_publish(*arguments, run=retirement.run):
        report = run(*arguments)
        rig.publish(topic, 1)
        return report

    topic = rig.topic()
    rig.publish(topic)
    monkeypatch.setattr(retirement, "run", run_and_publish)

    assert obstacles(rig, topic) == ["uncopied"]


@heavy
def test_an_open_gap_stands_in_the_way(rig):
    topic = rig.topic()
    lose(rig, topic)

    assert obstacles(rig, topic, expect=4) == ["gap"]
    rig.cli("gaps", "ack", topic)
    assert obstacles(rig, topic, expect=0) == []


@heavy
def test_a_segment_that_has_left_the_bucket_stands_in_the_way(rig):
    rig.retain()
    topic = rig.topic()
    rig.ledger(topic)
    rig.run()
    rig.delete(*rig.objects("data/"))

    assert obstacles(rig, topic, expect=4) == ["damage"]
    rig.cli("verify", "--repair", expect=None)
    assert obstacles(rig, topic, expect=0) == []


@heavy
def test_compacted_state_is_archived_too(rig):
    without_policy(rig)
    topic = rig.topic(held=False)
    rig.publish(topic, 7)
    compact(rig.admin, topic)
    rig.wait_until_trimmed(topic, rig.seal(topic))

    assert obstacles(rig, topic, expect=0) == []
    compacted = head_of(rig, topic).compacted
    assert compacted.messages == 7
    assert rig.cli("status", topic, "--json").json["totals"]["stored_bytes"] == compacted.size


@heavy
def test_a_producer_that_sealing_has_only_disconnected_stands_in_the_way(rig, monkeypatch):
    def run_and_outpace_the_reconnect(*arguments, run=retirement.run):
        report = run(*arguments)
        producer.close()
        return report

    topic = rig.topic()
    producer = rig.client.create_producer(topic)
    producer.send(b"last")
    with monkeypatch.context() as patch:
        patch.setattr(retirement, "run", run_and_outpace_the_reconnect)
        assert obstacles(rig, topic) == ["producers"]
    assert obstacles(rig, topic, expect=0) == []


@heavy
def test_an_interrupt_removes_the_lent_hold(rig, monkeypatch):
    def interrupt(*_):
        assert is_held(rig, topic)
        raise KeyboardInterrupt

    without_policy(rig)
    topic = rig.topic(held=False)
    rig.publish(topic)
    monkeypatch.setattr("offloader.offload.run.seal_due", interrupt)

    assert rig.cli("run", topic, "--now", expect=None).code != 0

    monkeypatch.undo()
    assert not is_held(rig, topic)
    assert rig.run()["findings"] == []


@heavy
def test_the_hold_of_an_earlier_archive_at_this_url_is_left_alone(rig):
    topic = rig.topic()
    rig.delete(*rig.objects())
    without_policy(rig)

    assert "error" in obstacles(rig, topic, expect=1)
    assert is_held(rig, topic)


@heavy
def test_a_retired_topic_that_is_used_again_is_warned_of_when_it_is_deleted(rig):
    topic = rig.topic()
    assert obstacles(rig, topic, expect=0) == []
    rig.ledger(topic)
    rig.run()
    rig.admin.delete(topic_path(topic)).raise_for_status()

    levels = {each["code"]: each["level"] for each in rig.run()["findings"]}
    assert levels["topic-deleted"] == "warning"


@heavy
def test_an_encrypted_topic_is_safe_only_while_its_key_opens_the_archive(rig):
    rig.retain()
    turn_on(rig, enabled=False)
    topic = rig.topic(held=False)
    sent = rig.publish(topic)
    assert "would encrypt" in rig.cli("run", topic, "--now", expect=2).text
    assert rig.objects("data/") == {}

    rig.policy(encryption_key="main")
    assert obstacles(rig, topic, expect=0) == []
    without_policy(rig)
    sent += rig.publish(topic)
    assert obstacles(rig, topic, expect=0) == []
    assert are_encrypted(rig) == [True, True]
    assert cold(rig, topic) == sent

    write_key(rig.folder, "main")  # another key of that name
    [verdict] = rig.run(topic, "--now", expect=None)["topics"]
    assert verdict["obstacles"] == ["error"]


@heavy
def test_what_was_erased_while_it_was_hot_is_not_copied(rig):
    without_policy(rig)
    topic = rig.topic(held=False)
    rig.publish(topic, 1)
    assert obstacles(rig, topic, expect=0) == []
    rig.retain()
    producer = rig.client.create_producer(topic)
    producer.send(b"secret", partition_key="alice")
    producer.send(b"kept", partition_key="bob")
    producer.close()
    rig.cli("erase", topic, "--key", "alice", "--yes", expect=None)

    assert obstacles(rig, topic, expect=0) == []
    assert cold(rig, topic)[1:] == [b"kept"]
    rig.cli("verify", "--deep")


@heavy
def test_what_was_purged_is_not_called_archived(rig):
    rig.retain()
    topic = rig.topic()
    rig.ledger(topic)
    rig.run()
    rig.cli("purge", topic, "--yes")

    shown = rig.cli("run", topic, "--now").text

    assert "Deleting the topic deletes their last copy" in shown
    assert "all that has not expired is archived" in shown


@heavy
def test_keys_in_a_gap_that_compaction_has_kept_stand_in_the_way(rig):
    without_policy(rig)
    topic = rig.topic(held=False)
    rig.publish(topic, 1)
    assert obstacles(rig, topic, expect=0) == []
    rig.publish(topic, 7)
    compact(rig.admin, topic)
    rig.wait_until_trimmed(topic, rig.seal(topic))
    rig.run(topic, "--now", expect=None)
    rig.cli("gaps", "ack", topic)

    assert obstacles(rig, topic) == ["compacted-state"]


@heavy
def test_with_consume_permission_alone_someone_else_must_seal(make_rig, secured_pulsar):
    login = pulsar.AuthenticationToken(secured_pulsar.admin_token)
    rig = make_rig(secured_pulsar, authentication=login)
    secured_pulsar.grant(rig.namespace, "archiver", "consume")
    (rig.folder / "token").write_text(secured_pulsar.token("archiver"))
    rig.configure(pulsar={"token_file": "token"})
    without_policy(rig)
    topic = rig.topic(held=False)
    sent = rig.publish(topic)

    shown = rig.cli("run", topic, "--now", expect=1)
    assert "keeps our hold for now" in shown.text
    assert "not safe to delete: uncopied, error" in shown.text
    assert "refused to unload" in shown.text

    rig.seal(topic)
    rig.admin.post(f"{topic_path(topic)}/trim").raise_for_status()
    assert obstacles(rig, topic, expect=0) == []
    assert cold(rig, topic) == sent
    assert not is_held(rig, topic)
