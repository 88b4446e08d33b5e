"""Taking, keeping and giving up the hold loses nothing, and harms no application needlessly."""

import time

import pytest

from offloader.errors import AccessDeniedError
from offloader.offload import partition
from offloader.topics import Topic
from offloader.units import now_millis
from tests.support.brokers import publish
from tests.support.interception import Crash, once, run_with
from tests.support.mishaps import (
    findings,
    head_of,
    hold_name,
    hold_position,
    lift_quotas,
    set_namespace,
    set_quota,
)
from tests.support.topics import topic_path, wait_until

WEEK = 7 * 24 * 60


@pytest.fixture
def rig(rig):
    yield rig
    lift_quotas(rig)


def holds(rig, topic):
    return [name for name in rig.cursors(topic) if "offloader-" in name and "reader" not in name]


def subscribe(rig, topic, name):
    return rig.client.subscribe(f"persistent://{topic}", name)


def drop_retention(rig):
    rig.retain(minutes=0, megabytes=0)


def trim(rig, topic):
    rig.admin.post(f"{topic_path(topic)}/trim").raise_for_status()


def crash():
    raise Crash


def test_a_burst_over_the_quota_is_accepted_where_retention_keeps_it(rig):
    rig.retain(minutes=WEEK)
    set_quota(rig, "producer_exception", size=5 << 20)
    topic, sent = rig.topic(), []
    consumer = subscribe(rig, topic, "application")

    def backlog_size():
        return rig.admin.get(f"{topic_path(topic)}/stats").json()["backlogSize"]

    for _ in range(4):
        sent += rig.publish(topic, 20, size=100_000)  # a new producer, which the broker checks
        consumer.acknowledge_cumulative([consumer.receive(30_000) for _ in range(20)][-1])
        wait_until(lambda: not backlog_size())
    consumer.close()
    rig.seal(topic)

    assert rig.run()["findings"] == []
    assert holds(rig, topic) == []
    assert "No hold: it could block producers" in rig.cli("status", topic).text
    assert [each["hold"] for each in rig.cli("plan", topic, "--json").json["partitions"]] == [False]
    assert rig.values(topic, "--cold-only") == sent


def test_where_it_must_hold_the_first_run_and_doctor_say_what_would_block(rig):
    rig.retain(minutes=24 * 60)
    rig.policy(older_than="1h")
    set_quota(rig, "producer_exception", size=5 << 20)
    topic = rig.topic(partitions=2, held=False)

    [warning] = findings(rig.run(), "warning")

    for text in warning, rig.cli("doctor").text:
        assert "a burst of over 2.5 MiB" in text
        assert "retention of 3d" in text
    assert holds(rig, f"{topic}-partition-1")
    assert rig.run()["findings"] == []


@pytest.mark.parametrize("crashes", [False, True])
def test_the_hold_goes_and_comes_back_with_retention_and_raises_no_gap(rig, crashes):
    set_quota(rig, "producer_exception", size=1 << 20)
    topic = rig.topic()
    ledger, sent = rig.ledger(topic)
    rig.run()
    rig.wait_until_trimmed(topic, ledger)
    rig.policy(older_than="1h")

    def run_and_unload(moment, step):
        if crashes:
            with pytest.raises(Crash):
                run_with(rig, once(moment, step, crash))
        else:
            rig.run()
        rig.seal(topic)  # which makes an empty ledger vanish

    rig.retain(minutes=WEEK)
    run_and_unload("after", "delete_subscription")
    assert rig.values(topic) == sent
    rig.run()
    assert (holds(rig, topic), head_of(rig, topic).hold) == ([], None)

    rig.retain(minutes=60)
    run_and_unload("before", "set_properties")
    rig.run()
    sent += rig.ledger(topic)[1]
    drop_retention(rig)
    trim(rig, topic)
    rig.policy()
    rig.run()
    assert rig.values(topic, "--cold-only") == sent


def test_a_hold_goes_only_after_what_retention_would_not_keep_is_cold(rig, monkeypatch):
    rig.policy(older_than=None, size_over="1GiB")
    topic = rig.topic()
    _, sent = rig.ledger(topic)
    rig.retain(minutes=WEEK)
    set_quota(rig, "producer_exception", size=1 << 20)
    monkeypatch.setattr(partition, "now_millis", lambda: now_millis() + WEEK * 45_000)

    assert rig.run()["ledgers"] == 1
    assert holds(rig, topic)
    rig.run()

    assert holds(rig, topic) == []
    assert rig.values(topic, "--cold-only") == sent


@pytest.mark.parametrize("limit", ["maxSubscriptionsPerTopic", "maxConsumersPerTopic"])
def test_no_hold_takes_a_topics_last_place(rig, limit):
    set_namespace(rig, limit, 2)
    rig.retain()
    topic = rig.topic(held=False)
    first = subscribe(rig, topic, "first")
    sent = [value for _ in range(3) for value in rig.ledger(topic)[1]]
    wait_until(first.is_connected)

    assert rig.run()["findings"] == []

    assert rig.values(topic, "--cold-only") == sent
    assert holds(rig, topic) == []
    drop_retention(rig)
    assert "too few subscriptions" in rig.cli("run", expect=3).text
    assert "too few subscriptions" in rig.cli("doctor", expect=3).text
    wait_until(lambda: len(rig.cursors(topic)) == 1)
    subscribe(rig, topic, "second").close()
    first.close()


def test_a_hold_in_the_last_place_is_drained_and_goes_once_retention_allows(rig):
    set_namespace(rig, "maxSubscriptionsPerTopic", 2)
    topic = rig.topic()
    subscribe(rig, topic, "first").close()
    ledgers = dict(rig.ledger(topic) for _ in range(3))

    [warning] = findings(rig.run(), "warning")

    assert "last subscription" in warning
    assert hold_position(rig, topic) >= (max(ledgers), 9)
    assert rig.values(topic, "--cold-only") == [v for each in ledgers.values() for v in each]
    rig.retain(minutes=WEEK)
    rig.publish(topic)
    rig.run()
    subscribe(rig, topic, "second").close()


def test_with_room_for_one_reader_ledgers_are_copied_in_turn(rig, monkeypatch):
    monkeypatch.setattr("offloader.broker.binary.consumer._SECONDS_FOR_ROOM", (0.2,))
    rig.configure(run={"readers": 3, "workers": 3})
    set_namespace(rig, "maxSubscriptionsPerTopic", 2)
    topic = rig.topic()
    sent = [value for _ in range(3) for value in rig.ledger(topic)[1]]

    def linger(moment, name, _arguments):
        if (moment, name) == ("after", "receive"):
            time.sleep(0.5)  # longer than the other copies wait for room

    report = run_with(rig, linger)

    assert report.exit_code == 0
    assert rig.values(topic, "--cold-only") == sent


@pytest.mark.parametrize("crash_at", [None, "take_back", "delete_subscription"])
def test_a_hold_under_a_former_prefix_is_handed_over(rig, crash_at):
    rig.policy(older_than="1d")
    topic = rig.topic()
    ledger, sent = rig.ledger(topic)
    rig.configure(pulsar={"subscription_prefix": "new-"})
    if crash_at:
        with pytest.raises(Crash):
            run_with(rig, once("before", crash_at, crash))

    assert rig.run()["findings"] == []

    assert holds(rig, topic) == [hold_name(rig)]
    assert hold_position(rig, topic) < (ledger, 0)
    rig.policy()
    rig.run()
    rig.wait_until_trimmed(topic, ledger)
    assert rig.values(topic) == sent


def test_plan_agrees_with_run_where_a_former_hold_cannot_be_deleted(rig):
    def deny():
        raise AccessDeniedError("Not allowed.")

    def releases(expect):
        plan = rig.cli("plan", "--json", expect=expect).json
        released = [each["ledger"] for each in plan["partitions"][0]["ledgers"] if each["release"]]
        return released, [each["code"] for each in plan["findings"]]

    topic, former = rig.topic(), hold_name(rig)
    ledger, _ = rig.ledger(topic)
    rig.configure(pulsar={"subscription_prefix": "new-"})
    assert releases(expect=0) == ([ledger], [])

    report = run_with(rig, once("before", "delete_subscription", deny))

    assert [each.code for each in report.findings] == ["stray-hold"]
    assert hold_position(rig, topic) >= (ledger, 9)
    assert releases(expect=3) == ([], ["stray-hold"])
    assert f"--subscription {former}" in rig.cli("status", expect=3).text
    rig.run()
    assert releases(expect=0) == ([], [])


def test_unhold_finds_a_hold_under_a_former_prefix(rig):
    topic = rig.topic()
    rig.configure(pulsar={"subscription_prefix": "new-"})
    rig.policy(enabled=False)
    assert "still has our hold" in rig.cli("run", expect=3).text

    rig.cli("unhold", topic)

    assert holds(rig, topic) == []


def test_a_start_that_was_deleted_unseen_is_a_gap_only_in_a_new_topic(rig, make_rig, monkeypatch):
    rig.run()
    covers_it_later = make_rig(namespace=rig.namespace)
    covers_it_later.policy(exclude=["ord*"])
    covers_it_later.run()
    topic = rig.topic(held=False)
    [ledger] = rig.hot_ledgers(topic)
    # As much as a ledger holds, so that it rolls over with no unload to reset the counters.
    publish(rig.client, Topic.parse(topic), [b""] * 50_000)
    rest = rig.publish(topic, 3)
    rig.wait_until_trimmed(topic, ledger)

    make_rig(namespace=rig.namespace).run()  # an archive that is younger than the topic
    covers_it_later.policy()
    covers_it_later.run()
    with monkeypatch.context() as runs_were_down:
        runs_were_down.setattr(partition, "now_millis", lambda: now_millis() + WEEK * 60_000)
        [loss] = findings(rig.run(expect=4), "loss")

    assert "the topic was new" in loss
    rig.cli("read", topic, expect=4)
    rig.seal(topic)
    rig.cli("gaps", "ack", topic)
    rig.run()
    assert rig.values(topic, "--cold-only", "--skip-gaps") == rest
    assert "No damage" in rig.cli("verify").text


def test_only_the_run_that_takes_a_hold_says_so(rig):
    rig.topic(partitions=2, held=False)

    assert "Took the hold on 2 partitions." in rig.cli("run").text
    assert "Took the hold" not in rig.cli("run").text
