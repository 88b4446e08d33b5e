"""`plan` shows what a run will do, with costs and margins that follow from the real figures."""

import time
from datetime import UTC, datetime

import pytest

from tests.support.operating import decisions, namespace_path, set_quota
from tests.support.topics import internal_stats, wait_until

GB = 2**30


def sizes(rig, topic):
    """Of each ledger, the open one last."""
    stats = internal_stats(rig.admin, topic)
    return [*(each["size"] for each in stats["ledgers"][:-1]), stats["currentLedgerSize"]]


@pytest.mark.usefixtures("on_localstack")
def test_plan_changes_nothing_and_gives_reasons(rig):
    rig.retain()
    topic = rig.topic(held=False)
    closed, _ = rig.ledger(topic)
    rig.publish(topic)
    ledgers = rig.hot_ledgers(topic)

    planned = decisions(rig)

    assert planned[closed]["action"] == "offload"
    assert "older_than is 0s" in planned[closed]["reason"]
    assert (planned[ledgers[-1]]["action"], planned[ledgers[-1]]["reason"]) == (
        "keep",
        "still open",
    )
    assert "The broker will free 0 B. Retention" in rig.cli("plan").text
    assert rig.objects() == {}
    assert rig.hot_ledgers(topic) == ledgers
    wait_until(lambda: rig.cursors(topic) == {})


@pytest.mark.usefixtures("on_localstack")
def test_young_ledgers_stay_held_until_they_are_due(rig):
    rig.policy(older_than="1h")
    topic = rig.topic()
    ledger, sent = rig.ledger(topic)

    assert rig.run()["ledgers"] == 0
    assert decisions(rig)[ledger]["action"] == "keep"
    assert decisions(rig, "--at", "in 61min")[ledger]["action"] == "offload"
    assert f"ledger {ledger} is due at" in rig.cli("policy", "explain", topic).text
    assert [message["data"] for message in rig.read_stock(topic)] == sent


def test_a_first_run_does_what_plan_has_shown(rig):
    rig.retain()
    rig.configure(run={"max_seals": 1})
    rig.policy(older_than=None, size_over="15KB", seal_after="0s")
    topic = rig.topic(partitions=2, held=False)
    for index, ledgers in enumerate([3, 2]):
        for _ in range(ledgers):
            rig.ledger(f"{topic}-partition-{index}", 10, size=1000)
        rig.publish(f"{topic}-partition-{index}", 1)

    shown = [
        (
            [each["ledger"] for each in partition["ledgers"] if each["action"] == "offload"],
            sum(each["release"] for each in partition["ledgers"]),
            partition["ledgers"][-1]["action"] == "seal",
        )
        for partition in rig.cli("plan", topic, "--json").json["partitions"]
    ]
    results = rig.run()["partitions"]
    done = [(each["offloaded"], each["released"], each["sealed"]) for each in results]

    assert done == shown
    assert [(released, sealed) for _, released, sealed in done] == [(2, True), (1, False)]


def test_costs_follow_from_sizes_and_prices(rig):
    # A byte costs 2 on each of 3 bookies and 5 in the bucket, and a write costs 7.
    prices = {"bookie_gb_month": 2 * GB, "replicas": 3, "bucket_gb_month": 5 * GB}
    rig.configure(prices=prices | {"per_1000_writes": 7000})
    topic = rig.topic()
    first, _ = rig.ledger(topic, 50, size=2000)
    archived = sizes(rig, topic)[0]
    rig.run()
    rig.wait_until_trimmed(topic, first)
    [stored] = [len(rig.get(key)) for key in rig.objects("data/")]
    rig.ledger(topic, 30, size=2000)
    rig.publish(topic, 5, size=2000)
    due, still_open = sizes(rig, topic)

    plan = rig.cli("plan", topic, "--json").json
    assert plan["totals"]["bytes_to_move"] == plan["totals"]["bytes_freed"] == due
    cost = plan["monthly_cost"]
    assert cost["now"] == pytest.approx({"bookies": 6 * (due + still_open), "bucket": 5 * stored})
    assert cost["after"] == pytest.approx(
        {"bookies": 6 * still_open, "bucket": 5 * (stored + due * stored / archived)}
    )
    assert cost["without_offloading"] == pytest.approx(6 * (archived + due + still_open))
    assert cost["writes"] == pytest.approx(3 * 7)  # the segment, and two for the catalog

    rig.retain()
    kept = wait_until(
        lambda: (p := rig.cli("plan", topic, "--json").json)["totals"]["bytes_freed"] == 0 and p
    )
    assert kept["monthly_cost"]["after"]["bookies"] == pytest.approx(6 * (due + still_open))


def test_margins_follow_from_the_limits_and_the_oldest_message(rig):
    place = namespace_path(rig)
    rig.admin.post(f"{place}/messageTTL", json=10 * 3600).raise_for_status()
    rig.admin.post(f"{place}/subscriptionExpirationTime", json=20 * 60).raise_for_status()
    set_quota(rig, place, "message_age", limitTime=8 * 3600)
    began = time.time()
    topic = rig.topic()
    rig.publish(topic, 10, size=1000)
    [held] = sizes(rig, topic)
    set_quota(rig, place, limitSize=4 * held)
    slack = time.time() - began + 1
    at = datetime.fromtimestamp(int(began) + 3600, UTC).isoformat()

    def margins():
        [partition] = rig.cli("plan", topic, "--at", at, "--json").json["partitions"]
        return "quota_size" in partition["margin_seconds"] and partition["margin_seconds"]

    # A quarter of the size quota took an hour to fill, so the rest takes three.
    hours = {"ttl": 9, "quota_age": 7, "quota_size": 3, "subscription_expiry": 20}
    expected = {limit: left * 3600 for limit, left in hours.items()}
    assert wait_until(margins) == pytest.approx(expected, abs=3 * slack)
