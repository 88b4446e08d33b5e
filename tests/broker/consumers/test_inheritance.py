"""Among many topics, each still gets its own limits, and only those with a policy are asked."""

from datetime import timedelta

import pytest

from localstack.programs import pulsar_version
from offloader.broker import Broker
from offloader.broker.admin.policy_lookup import PolicyFinder
from offloader.broker.admin.rest import Rest
from offloader.broker.consumers import inheritance
from offloader.broker.consumers.topic_policies import SYSTEM_TOPIC
from offloader.errors import AccessDeniedError
from offloader.jobs.parallel import ParallelMap
from offloader.jobs.topic_state import survey
from offloader.policy.files import load_policies
from offloader.topics import Topic
from tests.broker.admin.test_policy_lookup import limits_of, merges_global_policies, set_on_topic
from tests.support.mishaps import set_namespace
from tests.support.topics import (
    compact,
    internal_stats,
    ledger_ids,
    topic_path,
    wait_until,
    wait_until_trimmed,
)


def surveyed_limits(rig):
    with rig.context() as context:
        _, topics = survey(context, load_policies(context.config.policies), [], ParallelMap())
    return {topic.name.name: topic.limits for topic in topics}


def ttls(rig):
    return {
        name: limits.ttl // timedelta(seconds=1) for name, limits in surveyed_limits(rig).items()
    }


@pytest.fixture
def asked(monkeypatch):
    """The topics whose TTL the admin API is asked for."""
    names, exchange = set(), Rest.exchange

    def noting(rest, method, path, *more):
        if "/messageTTL" in path:
            names.add(path.split("/")[3])
        return exchange(rest, method, path, *more)

    monkeypatch.setattr(Rest, "exchange", noting)
    return names


@pytest.fixture
def topics(rig, monkeypatch):
    monkeypatch.setattr(inheritance, "_MOST_SECONDS", float("inf"))  # for a busy machine
    made = {name: rig.topic(name, held=False) for name in ("local", "global", "plain")}
    made["split"] = rig.topic("split", partitions=2, held=False)
    set_namespace(rig, "messageTTL", 9000)
    rig.run()  # A topic that no run has met is always asked about.
    set_on_topic(rig, made["local"], "messageTTL", is_global=False, messageTTL=100)
    set_on_topic(rig, made["global"], "messageTTL", is_global=True, messageTTL=200)
    return made


def test_a_policy_of_its_own_is_found_as_soon_as_it_is_set(rig, topics, asked):
    wait_until(lambda: ttls(rig) == {"local": 100, "global": 200, "plain": 9000, "split": 9000})
    rig.run()
    asked.clear()
    ttls(rig)
    assert asked == ({"local", "global"} if merges_global_policies() else set(topics))

    set_on_topic(rig, topics["split"], "messageTTL", is_global=False, messageTTL=300)

    assert ttls(rig)["split"] == 300
    partitions = topics | {"split": f"{topics['split']}-partition-0"}
    assert surveyed_limits(rig) == {name: limits_of(rig, each) for name, each in partitions.items()}


@pytest.mark.heavy
def test_a_policy_is_found_once_only_the_compacted_ledger_has_it(rig, topics):
    events = f"persistent://{rig.namespace}/{SYSTEM_TOPIC}"
    compact(rig.admin, events)
    last = ledger_ids(rig.admin, events)[-1]
    rig.admin.put(f"{topic_path(events)}/unload").raise_for_status()
    wait_until_trimmed(rig.admin, events, last)

    with rig.context() as context:
        named = context.broker.topic_policies(*rig.namespace.split("/"))
    assert {each.name for each in named} == {"local", "global"}
    assert ttls(rig) == {"local": 100, "global": 200, "plain": 9000, "split": 9000}
    wait_until(lambda: "offloader" not in str(internal_stats(rig.admin, events)["cursors"]))


@pytest.mark.heavy
@pytest.mark.parametrize("is_first_run", [False, True], ids=["seen-before", "never-seen"])
@pytest.mark.parametrize("how", ["/truncate", "?force=true"], ids=["truncated", "deleted"])
def test_a_policy_that_only_the_brokers_memory_has_is_found(rig, topics, asked, how, is_first_run):
    events = f"persistent://{rig.namespace}/{SYSTEM_TOPIC}"
    if is_first_run:
        rig.delete(*rig.objects("cluster/"))
    else:
        rig.run()
    rig.admin.delete(topic_path(events) + how).raise_for_status()
    set_on_topic(rig, topics["split"], "messageTTL", is_global=False, messageTTL=300)
    compact(rig.admin, events)
    with rig.context() as context:
        named = context.broker.topic_policies(*rig.namespace.split("/"))
    assert [each.name for each in named] == ["split"]

    for _ in range(2):  # What a run saves must keep the next one asking.
        rig.run()
        asked.clear()
        assert ttls(rig) == {"local": 100, "global": 200, "plain": 9000, "split": 300}
        assert ("plain" not in asked) == merges_global_policies()


@pytest.mark.heavy
@pytest.mark.parametrize("how", ["/truncate", "?force=true"], ids=["truncated", "deleted"])
def test_a_policy_that_was_set_and_destroyed_between_two_runs_is_found(rig, topics, how):
    events = f"persistent://{rig.namespace}/{SYSTEM_TOPIC}"
    rig.run()
    set_on_topic(rig, topics["plain"], "messageTTL", is_global=False, messageTTL=400)
    rig.admin.delete(topic_path(events) + how).raise_for_status()
    set_on_topic(rig, topics["split"], "messageTTL", is_global=False, messageTTL=300)
    compact(rig.admin, events)

    rig.run(topics["split"])  # What this saves must not speak for the others.
    for _ in range(2):
        assert ttls(rig) == {"local": 100, "global": 200, "plain": 400, "split": 300}
        rig.run()


@pytest.mark.skipif(pulsar_version().startswith("5."), reason="it refuses such a name")
def test_a_name_that_ends_in_a_space_keeps_its_policies_apart(rig):
    path = f"/admin/v2/persistent/{rig.namespace}/orders%20"
    rig.admin.put(path).raise_for_status()
    wait_until(lambda: rig.admin.post(f"{path}/messageTTL?messageTTL=100").is_success)

    with rig.context() as context:
        named = context.broker.topic_policies(*rig.namespace.split("/"))

    assert {topic.name: own.local for topic, own in named.items()} == {
        "orders ": {"messageTTL": 100}
    }


def test_looking_for_policies_does_not_create_the_system_topic(rig):
    with rig.context() as context:
        topic = Topic.parse(f"{rig.namespace}/none")
        assert context.broker.inheritance.unnamed_through(topic) is None
    path = f"/admin/v2/persistent/{rig.namespace}"
    assert rig.admin.get(path, params={"includeSystemTopic": True}).json() == []


def test_each_topic_is_asked_where_the_system_topic_cannot_tell(rig, topics, asked, monkeypatch):
    def refuse(*_):
        raise AccessDeniedError("No.")

    rig.run()  # Or all would be asked anyway, since policies have been set.
    of_broker, plugin = PolicyFinder.of_broker, {"topicPoliciesServiceClassName": "com.acme.Own"}
    for kind, name, replacement in (
        (Broker, "topic_policies", refuse),
        (PolicyFinder, "of_broker", lambda finder: of_broker(finder) | plugin),
    ):
        asked.clear()
        with monkeypatch.context() as patch:
            patch.setattr(kind, name, replacement)
            assert surveyed_limits(rig)["local"].ttl == timedelta(seconds=100)
        assert asked == set(topics)
