"""Two brokers and three bookies with Pulsar's own timers, some of which die at the worst time."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pulsar
import pytest

from tests.support.topics import topic_path, wait_until

pytestmark = [pytest.mark.xdist_group("stock_cluster"), pytest.mark.timeout(600)]

TRIM_SECONDS = 200  # a release is stored within 60 s, and the broker trims every 120 s
FAILOVER_SECONDS = 180  # a dead broker keeps its topics until its 30 s session has expired


@pytest.fixture
def rig(make_rig, cluster):
    return make_rig(cluster, operation_timeout_seconds=FAILOVER_SECONDS)


@pytest.fixture
def topic(rig, cluster):
    """Held, and served by the broker that the configuration does not name."""
    topic = rig.topic()
    cluster.move(topic, to=cluster.brokers[1])
    return topic


def keep_a_witness(rig, topic):
    """Keeps everything at the broker, so that a stock reader can say what the topic was."""
    path = f"{topic_path(topic)}/subscription/witness"
    rig.admin.put(path, json={"ledgerId": -1, "entryId": -1}).raise_for_status()


def victim(kind, rig, cluster, topic, ledger):
    if kind == "broker":
        return cluster.owner(topic)
    stats = rig.admin.get(f"{topic_path(topic)}/internalStats?metadata=true").json()
    [metadata] = [each["metadata"] for each in stats["ledgers"] if each["ledgerId"] == ledger]
    return next(each for each in cluster.bookies if re.search(rf":{each.port}\b", metadata))


def assert_archived_exactly(rig, topic):
    archived = rig.read(topic, cold_only=True)
    assert archived == rig.read_stock(topic)
    rig.cli("verify", "--deep")
    assert rig.cli("run", "--quiet").text == ""
    return [message["data"] for message in archived]


def test_history_outlives_the_brokers_own_trimming_and_topic_deletion(rig):
    topic, idle = rig.topic(partitions=2), rig.topic("idle")
    partitions = [f"{topic}-partition-{index}" for index in range(2)]
    sent = [rig.publish(each, 300, batch=10) for each in partitions]
    first = [rig.hot_ledgers(each)[0] for each in partitions]
    unheld = f"{rig.namespace}/unheld"
    rig.policy(seal_after="0s", exclude=[unheld])
    rig.topic("unheld", held=False)
    assert rig.run()["messages"] == 600
    rig.policy(exclude=[unheld])
    for values, partition in zip(sent, partitions, strict=True):
        values += rig.publish(partition, 5)

    def is_tidied():
        names = rig.admin.get(f"/admin/v2/persistent/{rig.namespace}").json()
        oldest = [rig.hot_ledgers(each)[0] for each in partitions]
        return f"persistent://{unheld}" not in names and min(oldest) > max(first)

    wait_until(is_tidied, timeout=TRIM_SECONDS, interval=1)

    assert [rig.values(each) for each in partitions] == sent
    assert rig.cursors(idle)
    rig.admin.put(f"/admin/v2/namespaces/{rig.namespace}/unload").raise_for_status()
    assert rig.cli("run", "--quiet").text == ""


@pytest.mark.parametrize("kind", ["bookie", "broker"])
def test_a_death_while_a_ledger_is_written_loses_no_acknowledged_message(rig, cluster, topic, kind):
    keep_a_witness(rig, topic)
    _, sent = rig.ledger(topic, 50)
    rig.run()  # a crash can take back its release
    producer = rig.client.create_producer(
        f"persistent://{topic}", send_timeout_millis=0, max_pending_messages=0
    )
    dying = victim(kind, rig, cluster, topic, rig.hot_ledgers(topic)[-1])
    receipts = []
    for number in range(2000):
        sent.append(b"%d" % number)
        producer.send_async(sent[-1], lambda result, _id: receipts.append(result))
        if number == 1000:
            wait_until(lambda: receipts, interval=0)
            dying.kill()
    wait_until(lambda: len(receipts) == 2000, timeout=FAILOVER_SECONDS)
    assert set(receipts) == {pulsar.Result.Ok}
    rig.seal(topic)

    rig.run()

    # A message whose receipt died with the broker is sent again, and is in the topic twice.
    assert list(dict.fromkeys(assert_archived_exactly(rig, topic))) == sent


@pytest.mark.parametrize("kind", ["bookie", "broker"])
def test_a_run_carries_on_through_a_death_while_a_ledger_is_copied(rig, cluster, topic, kind):
    keep_a_witness(rig, topic)
    ledger, sent = rig.ledger(topic, 2000, size=200)
    dying = victim(kind, rig, cluster, topic, ledger)
    rate = {"dispatchThrottlingRateInMsg": 200, "dispatchThrottlingRateInByte": -1}
    path = f"/admin/v2/namespaces/{rig.namespace}/dispatchRate"
    rig.admin.post(path, json=rate | {"ratePeriodInSecond": 1}).raise_for_status()

    def delivered():
        return rig.admin.get(f"{topic_path(topic)}/stats").json()["msgOutCounter"]

    with rig.spawn("run", "--json") as run, ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(run.communicate, timeout=FAILOVER_SECONDS * 2)
        assert wait_until(delivered) < len(sent) / 2
        dying.kill()
        out, err = outcome.result()

    assert run.returncode == 0, err + out
    assert json.loads(out)["messages"] == len(sent)
    rig.admin.delete(path).raise_for_status()
    assert assert_archived_exactly(rig, topic) == sent
