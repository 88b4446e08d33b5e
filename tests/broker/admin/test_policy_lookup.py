"""A limit is found at whichever level sets it, and on brokers whose stats lack the quotas."""

from dataclasses import replace
from datetime import timedelta

import pytest

from localstack.programs import pulsar_version
from offloader.broker import Limits
from offloader.broker.admin import replies
from offloader.broker.admin.rest import Rest
from offloader.errors import AccessDeniedError
from offloader.topics import Topic
from offloader.units import now_millis
from tests.support.interception import run_with
from tests.support.mishaps import hold_name, hold_position, lift_quotas, set_namespace, set_quota
from tests.support.operating import faults, use_token
from tests.support.pulsar_admin import pulsar_admin
from tests.support.topics import topic_path, wait_until


def limits_of(rig, topic):
    with rig.context() as context:
        return context.broker.admin.limits(Topic.parse(topic))


def set_on_topic(rig, topic, name, body=None, *, is_global, **params):
    params["isGlobal"] = is_global
    rig.admin.post(f"{topic_path(topic)}/{name}", json=body, params=params).raise_for_status()
    # On Pulsar 3.0, a write undoes an earlier one that has not yet been read back.
    path = f"{topic_path(topic)}/{name.replace('backlogQuota', 'backlogQuotaMap')}"
    wait_until(lambda: rig.admin.get(path, params={"isGlobal": is_global}).text not in ("", "{}"))


def merges_global_policies():
    return tuple(map(int, pulsar_version().split(".")[:2])) >= (4, 2)


def fix_ttl(rig):
    [ttl] = [each for each in faults(rig) if each["check"] == "ttl"]
    pulsar_admin(rig.admin, ttl["command"])
    return ttl["command"]


def test_a_global_policy_overrides_the_namespaces_and_doctor_s_remedy_keeps_the_others(rig):
    topic = rig.topic(held=False)
    rig.retain()
    set_namespace(rig, "messageTTL", 9000)
    retention = {"retentionTimeInMinutes": 30, "retentionSizeInMB": 70}
    quota = {"limitSize": 1 << 20, "limitTime": -1, "policy": "consumer_backlog_eviction"}
    set_on_topic(rig, topic, "messageTTL", is_global=True, messageTTL=20)
    set_on_topic(rig, topic, "retention", retention, is_global=True)
    set_on_topic(rig, topic, "backlogQuota", quota, is_global=True)
    expected = Limits(
        ttl=timedelta(seconds=20),
        quota_size=1 << 20,
        quota_size_policy="consumer_backlog_eviction",
        retention_age=timedelta(minutes=30),
        retention_size=70 << 20,
    )
    expiry = "subscriptionExpirationTime"
    if rig.admin.get(f"{topic_path(topic)}/{expiry}").is_success:  # older brokers lack it
        set_on_topic(rig, topic, expiry, is_global=True, subscriptionExpirationTime=45)
        expected = replace(expected, subscription_expiry=timedelta(minutes=45))
    wait_until(lambda: limits_of(rig, topic) == expected)
    assert "message TTL in 20s" in rig.cli("plan", topic).text
    assert [each["level"] for each in faults(rig, expect=3) if each["check"] == "ttl"] == ["risk"]

    assert ("--global" in fix_ttl(rig)) != merges_global_policies()

    if not merges_global_policies():  # so the namespace's is back whenever the topic loads
        wait_until(lambda: limits_of(rig, topic) == replace(expected, ttl=timedelta(seconds=9000)))
        assert " namespaces " in fix_ttl(rig)
    wait_until(lambda: limits_of(rig, topic) == replace(expected, ttl=None))


def test_a_global_retention_does_not_count_where_any_local_policy_ends_it(rig):
    topic = rig.topic(held=False)
    forever = {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}
    set_on_topic(rig, topic, "retention", forever, is_global=True)
    ledger, _ = rig.ledger(topic)

    set_on_topic(rig, topic, "maxProducers", 100, is_global=False)
    rig.admin.post(f"{topic_path(topic)}/trim").raise_for_status()

    if merges_global_policies():
        assert ledger in rig.hot_ledgers(topic)
        assert limits_of(rig, topic) == Limits()
    else:
        rig.wait_until_trimmed(topic, ledger)
        assert limits_of(rig, topic) == Limits(retention_age=timedelta(), retention_size=0)


@pytest.mark.parametrize("is_global", [True, False], ids=["global", "local"])
def test_a_ttl_that_is_turned_off_counts_while_the_broker_may_still_apply_it(rig, is_global):
    topic = rig.topic()
    hour = {"retentionTimeInMinutes": 60, "retentionSizeInMB": -1}
    set_on_topic(rig, topic, "messageTTL", is_global=is_global, messageTTL=0)
    set_namespace(rig, "messageTTL", 1)
    rig.publish(topic)
    published_at = now_millis()
    wait_until(lambda: now_millis() > published_at + 2000)

    set_on_topic(rig, topic, "retention", hour, is_global=not is_global)  # which checks the TTL

    if merges_global_policies():
        assert limits_of(rig, topic).ttl is None
    else:
        wait_until(lambda: hold_position(rig, topic)[1] == 9, what="the messages to expire")
        assert limits_of(rig, topic).ttl == timedelta(seconds=1)


def test_without_brokers_conf_the_same_limits_take_no_more_requests(rig, monkeypatch):
    topic = rig.topic(held=False)
    get, asked = Rest.get, []

    def as_tenant_admin(rest, path, purpose):
        if path.startswith("brokers/configuration"):
            raise AccessDeniedError("only a superuser may")
        asked.append(path)
        return get(rest, path, purpose)

    monkeypatch.setattr(Rest, "get", as_tenant_admin)
    # Where topics cannot have a subscription expiry, only the broker's own settings tell it.
    is_offered = rig.admin.get(f"{topic_path(topic)}/subscriptionExpirationTime").is_success
    unknown = frozenset([] if is_offered else ["subscription_expiry"])
    expected = Limits(retention_age=timedelta(), retention_size=0, unknown=unknown)
    assert limits_of(rig, topic) == expected
    assert len([path for path in asked if path.startswith("persistent/")]) <= 7

    for is_global, seconds in (True, 20), (False, 30):
        set_on_topic(rig, topic, "messageTTL", is_global=is_global, messageTTL=seconds)
        in_effect = seconds if merges_global_policies() else 20
        assert limits_of(rig, topic).ttl == timedelta(seconds=in_effect)


def test_restore_refuses_a_target_whose_global_ttl_would_expire_the_messages(rig):
    rig.retain()
    topic, target = rig.topic(), rig.topic("target", held=False)
    rig.ledger(topic)
    rig.run(topic)
    set_on_topic(rig, target, "messageTTL", is_global=True, messageTTL=20)

    refusal = rig.cli("restore", topic, "--into", target, expect=2)

    assert "message TTL of 20s" in refusal.text


@pytest.fixture
def old_stats(monkeypatch):
    """As Pulsar 3.0.0 to 3.0.5, 3.1 and 3.2 send them."""
    parse = replies.partition_stats

    def without_quotas(stats):
        return parse({k: v for k, v in stats.items() if not k.startswith("backlogQuotaLimit")})

    monkeypatch.setattr(replies, "partition_stats", without_quotas)


@pytest.mark.usefixtures("old_stats")
def test_where_stats_lack_the_quotas_the_policies_are_asked(rig):
    rig.retain()
    rig.policy(hold=True)
    topic = rig.topic(held=False)
    assert limits_of(rig, topic) == Limits()
    _, sent = rig.ledger(topic, 30, size=1000)
    set_quota(rig, "producer_exception", size=20_000)
    backlogs = []

    def note_backlog(moment, name, _arguments):
        if (moment, name) == ("after", "hold"):
            stats = rig.admin.get(f"{topic_path(topic)}/stats").json()
            backlogs.append(stats["subscriptions"][hold_name(rig)]["msgBacklog"])

    run_with(rig, note_backlog)

    assert limits_of(rig, topic) == Limits(
        quota_size=20_000, quota_size_policy="producer_exception"
    )
    assert backlogs == [0]
    assert rig.values(topic, "--cold-only") == sent
    lift_quotas(rig)


@pytest.mark.usefixtures("old_stats")
def test_a_quota_that_neither_stats_nor_policies_show_is_unknown(make_rig, secured_pulsar):
    rig = make_rig(secured_pulsar)
    secured_pulsar.grant(rig.namespace, "archiver", "consume")
    use_token(rig, secured_pulsar.token("archiver"))

    assert "quota" in limits_of(rig, rig.topic(held=False)).unknown
