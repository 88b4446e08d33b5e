"""Each finding about a topic is caused on the real broker, and fixed with doctor's own command."""

import shlex
import subprocess

import pulsar
import pytest

from offloader.cli.findings import quote_word
from offloader.doctor import topics as topic_checks
from offloader.units import now_millis
from tests.support.operating import faults, held_topic, namespace_path, set_quota, use_token
from tests.support.pulsar_admin import pulsar_admin
from tests.support.topics import topic_path, wait_until

NAME = "it's 100% 订单 $HOME"
HOUR = 3_600_000
CAUGHT_UP = {
    "inactiveTopicDeleteMode": "delete_when_subscriptions_caught_up",
    "maxInactiveDurationSeconds": 86_400,
    "deleteWhileInactive": True,
}


@pytest.fixture
def rig(rig):
    rig.retain(minutes=60)  # with none, a wildcard policy is a risk
    return rig


def fix(rig, *checks):
    """Wait for just these findings, run their commands, and wait for a clean bill."""
    wait_until(lambda: sorted(each["check"] for each in faults(rig)) == sorted(checks))
    found = faults(rig)
    for each in found:
        program, *arguments = shlex.split(each["command"])
        if program == "offloader":
            assert arguments[-2:] == ["--config", str(rig.config_path)]
            rig.cli(*arguments)
        else:
            pulsar_admin(rig.admin, each["command"])
        wait_until(lambda done=each["command"]: done not in [f["command"] for f in faults(rig)])
    wait_until(lambda: not faults(rig))
    return {each["check"]: each for each in found}


def test_a_namespace_s_policies_are_reported_once_and_fixed_there(rig):
    rig.policy(hold=True)
    rig.topic("a")
    rig.topic("b", partitions=2)
    place = namespace_path(rig)
    rig.retain()
    rig.admin.post(f"{place}/messageTTL", json=86_400).raise_for_status()
    rig.admin.post(f"{place}/subscriptionExpirationTime", json=600).raise_for_status()
    rig.admin.post(f"{place}/inactiveTopicPolicies", json=CAUGHT_UP).raise_for_status()
    rig.admin.put(f"{place}/offloadThreshold", json=1 << 30).raise_for_status()
    set_quota(rig, place, limitSize=10 << 30)
    set_quota(rig, place, "message_age", "consumer_backlog_eviction", limitTime=7200)
    wait_until(lambda: len(faults(rig)) == 7)

    shown = rig.cli("doctor")
    assert "quota of 10 GiB" in shown.text.replace(".0 GiB", " GiB")
    assert "can block producers" in shown.text
    assert "drops what is not yet copied" in shown.text
    assert max(map(len, shown.out.splitlines())) <= 80
    pasted = shown.out.replace("\\\n", "").splitlines()
    commands = [shlex.split(line) for line in pasted if line.lstrip().startswith("pulsar-admin")]
    assert commands == [shlex.split(each["command"]) for each in faults(rig)]

    checks = ("ttl", "subscription-expiry", "inactive-deletion", "built-in-offloader", "retention")
    found = fix(rig, *checks, "quota", "quota")
    assert {each["level"] for each in found.values()} == {"warning"}
    assert all(" namespaces " in each["command"] for each in found.values())


@pytest.mark.parametrize("hold", [True, False])
def test_it_says_that_a_ttl_does_not_hide_the_archive(rig, hold):
    def notes():
        checks = rig.cli("doctor", "--json", expect=None).json["checks"]
        return [each["message"] for each in checks if each["check"] == "ttl-and-archive"]

    rig.policy(hold=hold, expire_after="90d" if hold else None)
    rig.topic(held=False)
    assert notes() == []
    rig.admin.post(f"{namespace_path(rig)}/messageTTL", json=86_400).raise_for_status()

    [note] = wait_until(notes)
    assert "older than 1d" in note
    assert note.endswith("expire_after: 90d." if hold else "no expire_after.")


def test_a_topic_s_own_policies_are_fixed_on_the_topic(rig):
    rig.policy(hold=True)
    rig.topic("bystander", held=False)
    topic = rig.topic(NAME, partitions=2, held=False)
    rig.run()
    place, forever = topic_path(topic), {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}
    for name, request in {
        "retention": {"json": forever},
        "messageTTL": {"params": {"messageTTL": 600}},
        "inactiveTopicPolicies": {"json": CAUGHT_UP},
    }.items():
        rig.admin.post(f"{place}/{name}", **request).raise_for_status()
        # On Pulsar 3.0, a write undoes an earlier one that has not yet been read back.
        wait_until(lambda name=name: rig.admin.get(f"{place}/{name}").content)
    set_quota(rig, place, limitSize=1 << 30)
    wait_until(lambda: rig.cli("doctor", expect=None).code == 3)

    found = fix(rig, "retention", "ttl", "inactive-deletion", "quota")
    assert found["ttl"]["level"] == "risk"
    assert {shlex.split(each["command"])[3] for each in found.values()} == {f"persistent://{topic}"}


def test_a_topic_s_own_offload_policy_is_removed_from_the_topic(rig):
    # This broker has no offload driver, so the policy also makes the topic's other checks fail.
    topic = rig.topic()
    rig.configure(pulsar={"timeout": "1s"})
    policy = {
        "managedLedgerOffloadDriver": "filesystem",
        "managedLedgerOffloadThresholdInBytes": 1 << 30,
    }
    rig.admin.post(f"{topic_path(topic)}/offloadPolicies", json=policy).raise_for_status()

    def commands():
        return [each["command"] for each in faults(rig) if each["check"] == "built-in-offloader"]

    [command] = wait_until(commands)
    pulsar_admin(rig.admin, command)
    wait_until(lambda: not commands())


def test_without_a_hold_retention_and_default_deletion_matter(rig):
    rig.topic(held=False)
    default_mode = CAUGHT_UP | {"inactiveTopicDeleteMode": "delete_when_no_subscriptions"}
    place = f"{namespace_path(rig)}/inactiveTopicPolicies"
    rig.admin.post(place, json=default_mode).raise_for_status()
    assert not faults(rig)
    rig.policy(hold=False, topics=[f"{rig.namespace}/orders"])
    rig.retain(minutes=0, megabytes=0)
    assert fix(rig, "no-hold", "inactive-deletion")["no-hold"]["level"] == "risk"


def subscribe(rig, topic, name):
    earliest = pulsar.InitialPosition.Earliest
    return rig.client.subscribe(f"persistent://{topic}", name, initial_position=earliest)


def test_an_abandoned_subscription_is_named(rig):
    topic = held_topic(rig, NAME)
    subscribe(rig, topic, "old 'app'").close()
    rig.publish(topic)
    assert not faults(rig), "the open ledger stays in any case"
    rig.seal(topic)
    assert "old 'app'" in fix(rig, "stalled-subscription")["stalled-subscription"]["message"]


def test_an_unfinished_restore_is_not_called_abandoned(rig):
    topic = rig.topic()
    subscribe(rig, topic, "marker").close()
    path = f"{topic_path(topic)}/subscription/marker/properties"
    rig.admin.put(path, json={"offloader-restore": "{}"}).raise_for_status()
    rig.ledger(topic)
    [found] = faults(rig)
    assert "`offloader restore` again" in found["remedy"]


def test_a_consumer_that_is_a_day_behind_is_named(rig, monkeypatch):
    topic = rig.topic()
    rig.policy(older_than="7d")
    consumer = subscribe(rig, topic, "slow")
    rig.ledger(topic)
    wait_until(lambda: not faults(rig), what="the consumer to reconnect")
    monkeypatch.setattr(topic_checks, "now_millis", lambda: now_millis() + 25 * HOUR)
    assert "has a consumer" in fix(rig, "stalled-subscription")["stalled-subscription"]["message"]
    consumer.close()


@pytest.mark.parametrize("trigger", [{}, {"older_than": None, "size_over": "1B"}], ids=str)
def test_our_own_hold_is_stalled_once_runs_are_an_hour_late(rig, monkeypatch, trigger):
    rig.policy(**trigger)
    rig.ledger(rig.topic())
    assert not faults(rig)
    monkeypatch.setattr(topic_checks, "now_millis", lambda: now_millis() + 2 * HOUR)
    assert fix(rig, "stalled-hold")["stalled-hold"]["level"] == "risk"


def test_another_archive_s_hold_is_not_called_abandoned(rig, make_rig, monkeypatch):
    topic, other = rig.topic(), make_rig(namespace=rig.namespace)
    other.run()
    rig.ledger(topic)
    rig.run()
    assert not faults(rig)
    monkeypatch.setattr(topic_checks, "now_millis", lambda: now_millis() + 25 * HOUR)
    [found] = faults(rig)
    assert other.settings["store"]["url"] in found["message"]


@pytest.mark.parametrize("name", ["plain name", NAME, "ke*"])
def test_a_hold_that_no_policy_asks_for_is_a_risk(rig, name):
    kept = rig.topic("kept", held=False)
    held_topic(rig, name)
    rig.policy(topics=[f"{rig.namespace}/kept"])
    assert fix(rig, "stray-hold")["stray-hold"]["level"] == "risk"
    assert any(rig.prefix in cursor for cursor in rig.cursors(kept))


def test_missing_permissions_are_named_one_after_another(make_rig, secured_pulsar):
    token = pulsar.AuthenticationToken(secured_pulsar.admin_token)
    rig = make_rig(secured_pulsar, authentication=token)
    rig.retain(minutes=60)
    rig.topic(held=False)
    # Pulsar 3.0 tells its default expiry to a superuser alone.
    rig.admin.post(f"{namespace_path(rig)}/subscriptionExpirationTime", json=0).raise_for_status()
    use_token(rig, "not-a-token")
    assert "binary-port" in {each["check"] for each in faults(rig, expect=1)}

    use_token(rig, secured_pulsar.token("archiver"))
    [grant] = [each for each in faults(rig, expect=1) if each["check"] == "consume"]
    pulsar_admin(rig.admin, grant["command"])
    wait_until(lambda: {each["check"] for each in faults(rig)} == {"hidden-limits", "seal"})

    mode = f"{namespace_path(rig)}/subscriptionAuthMode"
    rig.admin.post(mode, json="Prefix").raise_for_status()
    [prefix] = wait_until(lambda: [each for each in faults(rig) if each["check"] == "consume"])
    assert prefix["remedy"] == "Set pulsar.subscription_prefix to archiver-."
    rig.configure(pulsar={"subscription_prefix": "archiver-"})
    assert "message TTL" in fix(rig, "hidden-limits", "seal")["hidden-limits"]["message"]


@pytest.mark.parametrize("word", [NAME, "a\x1b[2J\nb'\\ 订\u202e", ""])
def test_a_shell_reads_each_word_back_exactly(word):
    quoted = quote_word(word)
    assert quoted.isprintable()
    assert subprocess.check_output(["bash", "-c", f"printf %s {quoted}"]) == word.encode()
