"""A restore sends nothing where it would be lost or would mix with other messages."""

from datetime import timedelta

import pytest

from offloader.broker import Limits
from offloader.findings import Level
from offloader.restore.preflight import TargetState, hazards
from offloader.topics import Topic
from tests.restore.restoring import archive, exists, restore, set_policy
from tests.support.topics import topic_path, wait_until

DAY = timedelta(days=1)
NOW = 1_800_000_000_000
EVICT = "consumer_backlog_eviction"


@pytest.mark.parametrize(
    ("limits", "backlog", "levels"),
    [
        (Limits(), None, []),
        (Limits(retention_age=DAY), None, []),
        (Limits(retention_age=0 * DAY, retention_size=0), None, [Level.ERROR]),
        (Limits(retention_age=0 * DAY, retention_size=0), 0, []),
        (Limits(retention_size=999), None, [Level.ERROR]),
        (Limits(unknown=frozenset({"retention"})), None, [Level.ERROR]),
        (Limits(unknown=frozenset({"retention", "ttl"})), 0, [Level.WARNING]),
        (Limits(ttl=DAY), 0, [Level.ERROR]),
        (Limits(ttl=3 * DAY), 0, []),
        (Limits(quota_size=1500, quota_size_policy=EVICT), 0, []),
        (Limits(quota_size=1500, quota_size_policy=EVICT), 600, [Level.ERROR]),
        (Limits(quota_size=10, quota_size_policy=EVICT), None, []),
        (Limits(quota_size=10), 0, [Level.ERROR]),
        (Limits(quota_size=10, quota_size_policy="producer_request_hold"), 0, [Level.WARNING]),
        (Limits(quota_age=DAY, quota_age_policy=EVICT), 0, [Level.ERROR]),
    ],
)
def test_limits_are_judged_against_a_kilobyte_that_is_two_days_old(limits, backlog, levels):
    target = TargetState(Topic.parse("t"), True, limits, backlog, 1000, NOW - 2 * 86_400_000)
    assert [finding.level for finding in hazards(target, NOW)] == levels


def test_a_target_that_would_lose_the_messages_is_refused_with_the_remedy(rig):
    topic, into = rig.topic(), f"{rig.namespace}/again"
    rig.publish(topic, 10, size=1000)
    archive(rig, topic)

    set_policy(rig, "messageTTL", 60)
    refusal = restore(rig, topic, into, expect=2).text
    assert f"namespaces set-retention --time -1 --size -1 {rig.namespace}" in refusal
    assert f"namespaces set-message-ttl --messageTTL 0 {rig.namespace}" in refusal
    assert not exists(rig, into)

    set_policy(rig, "messageTTL", 0)
    set_policy(rig, "backlogQuota", {"limitSize": 5000, "policy": EVICT})
    rig.topic("again", held=False)
    rig.admin.put(f"{topic_path(into)}/subscription/app").raise_for_status()
    assert "would evict" in restore(rig, topic, into, expect=2).text
    assert rig.read_stock(into) == []


def test_a_wrong_target_or_range_is_refused(rig, tmp_path):
    rig.retain()
    topic = rig.topic(partitions=2, held=False)
    rig.publish(f"{topic}-partition-1", 3)
    archive(rig, topic, 2)
    used, new = rig.topic("used", partitions=2, held=False), f"{rig.namespace}/new"
    rig.publish(f"{used}-partition-1", 1)

    for into, arguments, cause in [
        (used, [], "--append"),
        (topic, [], "the very topic"),
        (rig.topic("three", partitions=3, held=False), [], "has 3 partitions"),
        (rig.topic("plain", held=False), [], "has no partitions"),
        (f"{new}-partition-0", [], "keep their partition"),
        (new, ["--from", "1:0:-1:-1"], "belongs to one partition"),
        (new, ["--from", "1h ago", "--to", "2h ago"], "--from is after --to"),
        (new, ["--generation", 7], "no generation 7"),
        (new, ["--id-map", tmp_path / "missing" / "ids"], "Cannot write the map"),
    ]:
        assert cause in restore(rig, topic, into, *arguments, expect=2).text
    assert not exists(rig, new)
    assert len(rig.read_stock(f"{used}-partition-1")) == 1


def test_an_entry_that_the_topic_refuses_leaves_no_hole(rig):
    rig.retain()
    topic, into = rig.topic(held=False), rig.topic("again", held=False)
    values = rig.publish(topic, 3) + rig.publish(topic, 1, size=5000) + rig.publish(topic, 3)
    archive(rig, topic)
    policy = f"{topic_path(into)}/maxMessageSize"
    rig.admin.post(policy, json=2000).raise_for_status()
    wait_until(lambda: rig.admin.get(policy).text == "2000")

    assert "was refused" in restore(rig, topic, into, expect=1).text
    assert [each["data"] for each in rig.read_stock(into)] == values[:3]

    rig.admin.delete(policy).raise_for_status()
    wait_until(lambda: rig.admin.get(policy).text != "2000")
    restore(rig, topic, into)
    assert [each["data"] for each in rig.read_stock(into)] == values


def test_a_gap_stops_it_before_anything_is_sent(rig):
    topic = rig.topic()
    kept = rig.publish(topic, 2)
    archive(rig, topic)
    rig.policy(older_than="1d")
    lost, _ = rig.ledger(topic, 2)
    rig.run()
    rig.admin.delete(f"{topic_path(topic)}/truncate").raise_for_status()
    rig.wait_until_trimmed(topic, lost)
    rig.policy()
    kept += rig.ledger(topic, 2)[1]
    rig.run(expect=4)
    rig.retain()
    into = f"{rig.namespace}/again"

    assert "--skip-gaps" in restore(rig, topic, into, expect=4).text
    assert not exists(rig, into)
    restore(rig, topic, into, "--skip-gaps")
    assert [each["data"] for each in rig.read_stock(into)] == kept
