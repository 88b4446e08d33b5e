"""Recovering topics and namespaces that were deleted."""

from time import sleep

import pytest

from localstack.programs import pulsar_version
from offloader.broker.admin import known_policies
from offloader.topics import Topic
from tests.restore.recovery.recovering import (
    backlog,
    get,
    lose_namespace,
    namespace_path,
    next_values,
    post,
    recover,
    saved_states,
    subscribe,
)
from tests.restore.restoring import archive, exists, set_policy
from tests.support.entry_shapes import batch, item, plain
from tests.support.operating import set_quota
from tests.support.raw_producer import send_raw
from tests.support.topics import compact, create_topic, topic_path, wait_until

RATE = {"dispatchThrottlingRateInMsg": 900, "dispatchThrottlingRateInByte": 1 << 30}
QUOTA = {"limitSize": 1 << 30, "limitTime": 9000, "policy": "producer_exception"}
EVERY_POLICY = {
    "persistence": {"bookkeeperEnsemble": 1, "bookkeeperWriteQuorum": 1, "bookkeeperAckQuorum": 1},
    "retention": {"retentionTimeInMinutes": 6000, "retentionSizeInMB": 6000},
    "deduplication": True,
    "deduplicationSnapshotInterval": 77,
    "compactionThreshold": 1 << 29,
    "delayedDelivery": {"active": True, "tickTime": 700, "maxDeliveryDelayInMillis": 90_000},
    "dispatchRate": RATE | {"ratePeriodInSecond": 1},
    "subscriptionDispatchRate": RATE | {"ratePeriodInSecond": 2},
    "replicatorDispatchRate": RATE | {"ratePeriodInSecond": 3},
    "dispatchRateBySubscription": {"app": RATE | {"ratePeriodInSecond": 4}},
    "publishRate": {"publishThrottlingRateInMsg": 800, "publishThrottlingRateInByte": 1 << 30},
    "subscribeRate": {"subscribeThrottlingRatePerConsumer": 70, "ratePeriodInSecond": 5},
    "maxProducersPerTopic": 11,
    "maxConsumersPerTopic": 12,
    "maxConsumersPerSubscription": 13,
    "maxSubscriptionsPerTopic": 14,
    "maxUnackedMessagesPerConsumer": 15,
    "maxUnackedMessagesPerSubscription": 16,
    "maxMessageSize": 17_000,
    "maxTopicsPerNamespace": 18,
    "autoTopicCreation": {"allowAutoTopicCreation": False},
    "autoSubscriptionCreation": {"allowAutoSubscriptionCreation": True},
    "subscriptionTypesEnabled": ["Exclusive", "Shared"],
    "subscriptionAuthMode": "Prefix",
    "encryptionRequired": True,
    "dispatcherPauseOnAckStatePersistent": True,
    "schemaCompatibilityStrategy": "FORWARD",
    "schemaValidationEnforced": True,
    "isAllowAutoUpdateSchema": False,
    "subscriptionExpirationTime": 1900,
    "inactiveTopicPolicies": {
        "inactiveTopicDeleteMode": "delete_when_subscriptions_caught_up",
        "maxInactiveDurationSeconds": 2000,
        "deleteWhileInactive": True,
    },
    "messageTTL": 21_000,
    "destination_storage": QUOTA,
    "message_age": QUOTA,
    "replication": ["standalone"],
}


def test_subscriptions_resume_where_they_were_across_hidden_rows(rig):
    rig.retain()
    topic, gone = rig.topic(), item(b"", compacted_out=True)
    halves = {"uuid": b"u", "num_chunks_from_msg": 2, "total_chunk_msg_size": 2}
    chunks = [plain(b"c", chunk_id=index, **halves) for index in range(2)]
    entries = [plain(b"a"), batch([gone]), batch([gone, item(b"b")]), *chunks, batch([gone])]
    send_raw(rig, topic, entries)
    ledger = rig.seal(topic)
    rig.publish(topic, 2)
    for entry, name in enumerate(["first", "hidden", "thinned", "chunk", "in/chunk", "last"]):
        subscribe(rig, topic, name, (ledger, entry))
    subscribe(rig, topic, "hot", (rig.hot_ledgers(topic)[-1], 1))
    rig.run()
    post(rig, topic_path(topic), method="DELETE", force=True)
    assert "was deleted" in rig.cli("run", expect=4).text

    assert "Would recover 1 topic, with 7 subscriptions" in recover(rig, "--dry-run").text
    assert not exists(rig, topic)
    result = recover(rig)

    assert "lost at least 2 entries" in result.text
    assert max(map(len, result.out.splitlines())) <= 80
    expected = {"first": b"a", "hidden": b"b", "thinned": b"b", "chunk": b"cc", "in/chunk": b"cc"}
    assert next_values(rig, topic) == expected | {"last": None, "hot": None}
    chunked = rig.cursors(topic)["in%2Fchunk"]["markDeletePosition"]
    assert chunked.endswith(":1"), "before the first chunk"

    post(rig, f"{topic_path(topic)}/subscription/first/skip_all")
    assert "The recovery is finished" in recover(rig).text
    assert next_values(rig, topic)["first"] is None


@pytest.mark.heavy
def test_every_known_policy_comes_back_at_each_level(make_rig, own_pulsar):
    rig = make_rig(own_pulsar)
    # The broker here has no entry filter to name.
    assert set(known_policies.KNOWN) - set(EVERY_POLICY) == {"entryFilters"}
    local, everywhere = rig.topic("local", partitions=2), rig.topic("everywhere")
    rig.publish(everywhere)
    archive(rig, everywhere)
    subscribe(rig, local, "app")
    is_old, offered = pulsar_version().startswith("3.0."), dict(EVERY_POLICY)
    if is_old:
        del offered[known_policies.PAUSE_DISPATCH]

    with rig.context() as context:
        metadata = context.broker.metadata
        for name, value in offered.items():
            policy = known_policies.KNOWN[name]
            if policy.of_namespace:
                metadata.set_namespace_policy(rig.namespace, name, value)
            if is_old and name == known_policies.SUBSCRIPTION_EXPIRY:
                continue
            if policy.of_topic or name == known_policies.RATES_BY_SUBSCRIPTION:
                metadata.set_topic_policy(Topic.parse(local), name, value)
        metadata.set_topic_policy(Topic.parse(everywhere), "messageTTL", 5000, is_global=True)
    rig.run(expect=None)
    before, state = get(rig, namespace_path(rig.namespace)), saved_states(rig)[-1]
    saved = state["policies"].keys() | state["topics"]["local"]["policies"].keys()
    assert saved == set(offered)
    lose_namespace(rig)

    assert recover(rig, "--json").json["findings"] == []

    assert get(rig, namespace_path(rig.namespace)) | {"properties": {}} == before
    with rig.context() as context:
        found = context.broker.topic_policies(*rig.namespace.split("/"))
    assert found[Topic.parse(local)].local == state["topics"]["local"]["policies"]
    assert found[Topic.parse(everywhere)].local == {}
    assert get(rig, f"{topic_path(everywhere)}/messageTTL", isGlobal=True) == 5000
    assert get(rig, f"{topic_path(local)}/maxProducers") == 11


@pytest.mark.heavy
def test_a_limit_that_would_take_a_restored_backlog_waits_for_its_consumers(make_rig, own_pulsar):
    rig = make_rig(own_pulsar)
    topic, forced = rig.topic(), rig.topic("forced")
    for each in (topic, forced):
        subscribe(rig, each, "app")
        rig.publish(each, 20, size=1500)
        archive(rig, each)
    set_policy(rig, "messageTTL", 240)
    set_quota(rig, topic_path(topic), policy="producer_exception", limitSize=5000)
    rig.run(expect=None)
    lose_namespace(rig)

    assert "orders is left without its TTL and size quota" in recover(rig).text

    assert get(rig, f"{topic_path(topic)}/messageTTL", applied=True) == 0
    assert get(rig, f"{namespace_path(rig.namespace)}/messageTTL") == 240
    rig.publish(topic, 1)
    assert "left without" in recover(rig).text
    assert len(backlog(rig, topic, "app", acknowledge=True)) == 21
    assert "orders is left without" not in recover(rig).text
    assert get(rig, f"{topic_path(topic)}/messageTTL", applied=True) == 240
    quotas = get(rig, f"{topic_path(topic)}/backlogQuotaMap")
    assert {kind: each["limitSize"] for kind, each in quotas.items()} == {
        "destination_storage": 5000
    }
    assert "The recovery is finished" in recover(rig, "--force-limits").text
    assert get(rig, f"{topic_path(forced)}/messageTTL", applied=True) == 240


@pytest.mark.heavy
def test_a_limit_that_waits_does_not_cost_the_topic_another_of_its_own(rig):
    topic = rig.topic()
    ttl = f"{topic_path(topic)}/messageTTL"
    subscribe(rig, topic, "app")
    rig.ledger(topic, 20, size=1500)
    post(rig, ttl, messageTTL=88_000)
    wait_until(lambda: get(rig, ttl))  # Or Pulsar 3.0 loses it to the next policy.
    set_quota(rig, topic_path(topic), policy="producer_exception", limitSize=5000)
    set_policy(rig, "messageTTL", 240)
    rig.run(expect=None)
    post(rig, topic_path(topic), method="DELETE", force=True)

    for _ in range(2):
        assert "left without its size quota," in rig.cli("restore", topic).text
    rig.cli("restore", topic, "--force-limits")

    assert get(rig, ttl, applied=True) == 88_000


@pytest.mark.heavy
@pytest.mark.parametrize("case", ["behind other messages", "subscribed by hand"])
def test_a_ttl_waits_for_every_restored_backlog(rig, case):
    topic = rig.topic()
    if case == "behind other messages":
        subscribe(rig, topic, "app")
    _, sent = rig.ledger(topic, 3)
    set_policy(rig, "messageTTL", 240)
    rig.run(expect=None)
    post(rig, topic_path(topic), method="DELETE", force=True)
    if case == "behind other messages":
        create_topic(rig.admin, topic)
        sent = rig.publish(topic, 2) + sent
    rig.cli("restore", topic, "--append", "--defer-limits")
    if case == "subscribed by hand":
        subscribe(rig, topic, "app")

    for _ in range(2):
        assert "left without its TTL" in rig.cli("restore", topic).text
    assert backlog(rig, topic, "app", acknowledge=True) == sent
    rig.publish(topic, 1)

    assert "The recovery is finished" in rig.cli("restore", topic).text
    assert get(rig, f"{topic_path(topic)}/messageTTL", applied=True) == 240


@pytest.mark.heavy
def test_a_deleted_topic_comes_back_only_by_name_and_its_neighbours_are_left_alone(rig):
    rig.retain()
    topic, neighbour = rig.topic(), rig.topic("neighbour")
    ledger, sent = rig.ledger(topic, 4)
    subscribe(rig, topic, "app", (ledger, 2))
    set_policy(rig, "maxProducersPerTopic", 5)
    rig.run()
    post(rig, topic_path(topic), method="DELETE", force=True)
    rig.run()
    post(rig, f"{namespace_path(rig.namespace)}/maxProducersPerTopic", method="DELETE")
    cursors = set(rig.cursors(neighbour))

    assert "orders is not in the saved state" in recover(rig).text
    assert not exists(rig, topic)
    rig.cli("restore", topic)

    assert next_values(rig, topic) == {"app": sent[2]}
    assert set(rig.cursors(neighbour)) == cursors
    assert get(rig, f"{namespace_path(rig.namespace)}/maxProducersPerTopic") is None
    assert rig.run("--treat-as", "new", topic)["findings"] == []


@pytest.mark.heavy
def test_a_topic_that_clients_made_first_is_refused_and_then_appended_to(make_rig, own_pulsar):
    rig = make_rig(own_pulsar)
    rig.retain()
    topic = rig.topic()
    ledger, sent = rig.ledger(topic, 4)
    subscribe(rig, topic, "app", (ledger, 3))
    rig.run()
    lose_namespace(rig)
    post(rig, namespace_path(rig.namespace), method="PUT")
    rig.retain(minutes=99, megabytes=-1)
    create_topic(rig.admin, topic)
    post(rig, f"{topic_path(topic)}/messageTTL", messageTTL=88_000)
    early = rig.publish(topic, 2)
    sleep(1)  # --as-of tells two states apart only if they are from different seconds.
    rig.cli("init", "--rebind")
    rig.run("--treat-as", "new", topic)

    hint = recover(rig).text
    assert "still has those topics" in hint
    assert "No state of" in recover(rig, "--as-of", "2020-01-01", expect=2).text
    time = hint.partition("before that is from ")[2].partition(". ")[0]
    assert "has other messages" in recover(rig, "--as-of", time, expect=2).text
    recover(rig, "--as-of", time, "--append", "--defer-limits")
    assert "its recovery is unfinished" in rig.cli("run").text
    recover(rig)

    assert backlog(rig, topic, "app") == early + sent
    assert get(rig, f"{namespace_path(rig.namespace)}/retention")["retentionTimeInMinutes"] == 99
    assert get(rig, f"{topic_path(topic)}/messageTTL") == 88_000


@pytest.mark.heavy
def test_a_compacted_topic_keeps_its_keys_and_a_terminated_one_stays_so(make_rig, own_pulsar):
    rig = make_rig(own_pulsar)
    table, ended = rig.topic("table"), rig.topic("ended")
    rig.publish(table, 20)
    compact(rig.admin, table)
    archive(rig, table)
    rig.publish(ended, 3)
    post(rig, f"{topic_path(ended)}/terminate")
    rig.run()
    lose_namespace(rig)

    recover(rig)

    wait_until(lambda: get(rig, f"{topic_path(table)}/compaction")["status"] == "SUCCESS")
    rig.wait_until_trimmed(table, rig.seal(table))
    assert len(rig.read_stock(table, is_read_compacted=True)) == 7
    assert get(rig, f"{topic_path(ended)}/internalStats")["state"] == "Terminated"


@pytest.mark.heavy
def test_a_gap_stops_its_own_topic_and_the_limits_until_it_is_skipped(make_rig, own_pulsar):
    rig = make_rig(own_pulsar)
    topic, sound = rig.topic(), rig.topic("sound")
    _, sent = rig.ledger(topic, 3)
    _, others = rig.ledger(sound, 3)
    rig.run()
    lost, _ = rig.ledger(topic, 3)
    post(rig, f"{topic_path(topic)}/truncate", method="DELETE")
    rig.wait_until_trimmed(topic, lost)
    rig.run(expect=4)
    sent += rig.ledger(topic, 3)[1]
    set_policy(rig, "encryptionRequired", True)
    rig.run(expect=4)
    lose_namespace(rig)

    assert "--skip-gaps" in recover(rig, "--dry-run", expect=4).text
    assert "is unfinished" in recover(rig, expect=4).text
    assert [each["data"] for each in rig.read_stock(sound)] == others
    recover(rig, "--skip-gaps")

    assert [each["data"] for each in rig.read_stock(topic)] == sent
    assert get(rig, namespace_path(rig.namespace))["encryption_required"]


@pytest.mark.heavy
def test_topics_can_be_recovered_one_by_one_with_runs_in_between(make_rig, own_pulsar):
    rig = make_rig(own_pulsar)
    rig.retain()
    urgent, topic = rig.topic("urgent"), rig.topic()
    ledger, sent = rig.ledger(topic, 3)
    subscribe(rig, topic, "app", (ledger, 1))
    rig.run()
    lose_namespace(rig)

    rig.cli("restore", urgent)
    rig.cli("init", "--rebind")
    rig.run(urgent, "--treat-as", "new")
    rig.run()
    assert list(saved_states(rig)[-1]["topics"]) == ["urgent"]
    recover(rig)

    assert next_values(rig, topic) == {"app": sent[1]}


@pytest.mark.heavy
def test_a_topic_that_is_lost_again_after_a_partial_recovery_gets_its_newest_history(
    make_rig, own_pulsar
):
    rig = make_rig(own_pulsar)
    rig.retain()
    topic, _ = rig.topic(), rig.topic("unwanted")
    _, sent = rig.ledger(topic, 2)
    rig.run()
    lose_namespace(rig)
    rig.cli("restore", topic)
    rig.cli("init", "--rebind")
    rig.seal(topic)
    sent += rig.ledger(topic, 2)[1]
    rig.run(topic, "--treat-as", "new")
    post(rig, topic_path(topic), method="DELETE", force=True)

    rig.cli("restore", topic)

    assert [each["data"] for each in rig.read_stock(topic)] == sent


def test_a_mistake_changes_nothing_on_a_living_cluster(rig):
    topic, other = rig.topic(), rig.topic("other", held=False)
    rig.policy(exclude=[other])
    subscribe(rig, other, "app")
    rig.ledger(topic, 2)
    set_policy(rig, "messageTTL", 5000)
    rig.run()
    assert "add --into" in rig.cli("restore", topic, expect=2).text
    post(rig, topic_path(topic), method="DELETE", force=True)
    create_topic(rig.admin, topic)
    subscribe(rig, topic, "app")
    before = get(rig, namespace_path(rig.namespace))

    assert "is not the topic that was archived" in recover(rig, expect=2).text

    assert get(rig, namespace_path(rig.namespace)) == before
    assert next_values(rig, topic) == {"app": None}
    post(rig, topic_path(topic), method="DELETE", force=True)
    post(rig, f"{namespace_path(rig.namespace)}/messageTTL", method="DELETE")
    assert "other is in use, and would come under" in recover(rig, expect=2).text
    assert not exists(rig, topic)


@pytest.mark.heavy
def test_it_says_what_will_not_be_as_it_was(rig):
    topic, other = rig.topic(), rig.topic("other", held=False)
    rig.policy(exclude=[other])
    rig.ledger(topic, 2)
    rig.run()
    for each in (topic, other):
        post(rig, topic_path(each), method="DELETE", force=True)
    rig.run()

    told = recover(rig, "--dry-run").text

    assert "other was not archived, and is not recovered" in told
    assert "orders comes back, though a run found it deleted" in told
    assert "orders has no retention policy" in told
    assert "schemas that no archived message uses" in told
    assert "no retention" not in recover(rig, "--dry-run", "--defer-limits").text
    rig.retain()
    assert "no retention" not in recover(rig, "--dry-run").text


@pytest.mark.heavy
def test_a_subscription_whose_backlog_has_left_the_archive_is_named(rig):
    topic = rig.topic()
    ledger, _ = rig.ledger(topic, 2)
    subscribe(rig, topic, "behind", (ledger, 1))
    subscribe(rig, topic, "level", (ledger, 2))
    rig.run()
    rig.cli("purge", topic, "--generation", 1, "--yes")
    post(rig, topic_path(topic), method="DELETE", force=True)

    told = recover(rig, "--dry-run").text

    assert "the subscription behind had not acknowledged" in told
    assert "level" not in told


@pytest.mark.heavy
def test_without_topic_policies_the_ttl_of_the_namespace_waits(make_rig, own_pulsar):
    own_pulsar.kill()
    own_pulsar.settings["topicLevelPoliciesEnabled"] = False
    own_pulsar.start()
    rig = make_rig(own_pulsar)
    topic, ttl = rig.topic(), f"{namespace_path(rig.namespace)}/messageTTL"
    subscribe(rig, topic, "app")
    _, sent = rig.ledger(topic, 3)
    post(rig, ttl, 240)
    rig.run(expect=None)
    lose_namespace(rig)

    recover(rig, "--defer-limits")
    assert "topic policies turned off" in recover(rig, expect=2).text

    assert get(rig, ttl) is None
    assert backlog(rig, topic, "app", acknowledge=True) == sent
    wait_until(lambda: next_values(rig, topic)["app"] is None)
    assert "The recovery is finished" in recover(rig).text
    assert get(rig, ttl) == 240


@pytest.mark.heavy
def test_an_archive_with_no_saved_state_gives_back_its_messages_and_says_what_it_lacks(
    make_rig, own_pulsar
):
    rig = make_rig(own_pulsar)
    topic = rig.topic()
    _, sent = rig.ledger(topic)
    rig.run()
    rig.delete(*rig.objects("cluster/"))
    lose_namespace(rig)

    assert "No run has saved the policies and subscriptions" in recover(rig, "--defer-limits").text

    assert [each["data"] for each in rig.read_stock(topic)] == sent


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["a/b/*", "--key", "k"], "--key needs --into"),
        (["a/b/c", "--from", "earliest"], "--from needs --into"),
        (["a", "--into", "b", "--permissions"], "--permissions is for a recovery"),
        (["a", "b", "--into", "c"], "--into takes one topic"),
        (["a/b/*", "--defer-limits", "--force-limits"], "Give either"),
        (["a/*"], "a pattern has three"),
        (["a/b/c-partition-1"], "takes whole topics"),
        (["a/*/*"], "No topic in the archive matches"),
    ],
)
def test_bad_input_is_named(rig, arguments, complaint):
    rig.cli("init")

    assert complaint in rig.cli("restore", *arguments, expect=2).text
