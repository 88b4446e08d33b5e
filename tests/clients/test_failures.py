"""Every client reads one history through a load balancer, while gateways and brokers are killed.

A kill makes a broker deliver again what was not yet acknowledged, so repeats are allowed where a
broker would have them: nothing may be missing, and no key's messages may first come out of order.
"""

import time
from collections import defaultdict

import pulsar
import pytest

from tests.clients.flink_cluster import Job, rows_of
from tests.clients.go_client import GoClient
from tests.clients.twins import Twin
from tests.gateway.comparing import numbers, poll
from tests.support.replicas import Replicas
from tests.support.topics import wait_until

COLD, ALL = 500, 600


@pytest.fixture(autouse=True)
def quiet_gateway():
    """These tests have gateways of their own."""


@pytest.fixture
def twin(two_brokers, make_rig, jvm):
    rig = make_rig(two_brokers)
    rig.run()
    replicas = Replicas(rig).start()
    with jvm.connect(two_brokers.service_url) as java:
        yield Twin(rig, java, replicas)
    replicas.kill()
    print(replicas.log.read_text())
    assert "Traceback" not in replicas.log.read_text()


class Group:
    """The consumers of one subscription, or one reader, and the numbers that they have had."""

    def __init__(self, *steps):
        self.steps = steps
        self.received = []

    def advance(self, most):
        for step in self.steps if len(set(self.received)) < most else ():
            self.received += step()

    def first_times(self):
        return list(dict.fromkeys(self.received))


def python_consumer(client, topic, kind):
    consumer = client.subscribe(
        topic,
        kind,
        consumer_type=getattr(pulsar.ConsumerType, kind.replace("_", "")),
        initial_position=pulsar.InitialPosition.Earliest,
        receiver_queue_size=2,
    )

    def step():
        if message := poll(consumer, 0.002):
            consumer.acknowledge(message)
        return numbers([message] if message else [])

    return step


def java_consumer(java, topic, kind):
    consumer, received = java.subscribe(topic, kind, kind, queue=2, receipts=False), []

    def step():
        if message := consumer.receive(0.002):
            consumer.acknowledge(len(received))
            received.append(message)
        return numbers([message] if message else [])

    return step


def go_consumer(go, topic, kind):
    consumer = go.subscribe(topic, kind, kind, queue=2, grouped=True)

    def step():
        if message := consumer.poll(0.002):
            consumer.ack(message)
        return numbers([message] if message else [])

    return step


def reading(read_next):
    def step():
        try:
            return numbers(filter(None, [read_next()]))
        except pulsar.Timeout:
            return []

    return step


def test_nothing_is_lost_as_each_gateway_and_the_broker_are_killed(
    twin, two_brokers, connect, jvm, go_witness, flink_cluster
):
    history = twin.history()
    topic, url = history.topic, twin.url
    two_brokers.move(topic, to=two_brokers.brokers[1])  # The service URL is the first's.
    history.publish(COLD)
    history.age()
    history.publish(ALL - COLD)
    python, java, go = connect(url), jvm.connect(url), GoClient(go_witness, url)
    openers = [(python_consumer, python), (java_consumer, java), (go_consumer, go)]
    groups = {
        kind: Group(*(subscribe(client, topic, kind) for subscribe, client in openers))
        for kind in ("Shared", "Key_Shared", "Failover")
    }
    groups["Exclusive"] = Group(go_consumer(go, topic, "Exclusive"))
    in_python = python.create_reader(topic, pulsar.MessageId.earliest, receiver_queue_size=2)
    # With a longer queue, Go's Reader drops a message when it reconnects, as test_go_readers shows.
    in_java, in_go = java.reader(topic), go.reader(topic, queue=1)
    readers = {
        "python": Group(reading(lambda: in_python.read_next(2))),
        "java": Group(reading(lambda: in_java.read_next(0.002))),
        "go": Group(reading(lambda: in_go.poll(0.002))),
    }
    everybody = groups | readers
    job = Job(flink_cluster, url, topic, "flink", bounded=False)
    job.wait_for_rows(1)

    def advance_to(count):
        def behind():
            return {name for name, each in everybody.items() if len(set(each.received)) < count}

        def has_arrived():
            for group in everybody.values():
                group.advance(count)
            return not behind()

        try:
            wait_until(has_arrived, timeout=120, interval=0)
        except AssertionError:
            lacks = {name: set(range(count)) - set(everybody[name].received) for name in behind()}
            pytest.fail(f"These are missing from the first {count}: {lacks}")

    advance_to(100)
    for gateway, count in zip(twin.gateway.gateways, (200, 300), strict=True):
        gateway.kill()
        killed_at = time.monotonic()
        advance_to(count - 80)
        print(f"All carried on within {time.monotonic() - killed_at:.1f} s of a gateway's death.")
        gateway.start()
        advance_to(count)
    two_brokers.brokers[1].kill()
    two_brokers.brokers[1].start()
    advance_to(ALL)

    for name, reader in readers.items():
        assert reader.received == list(range(ALL)), name
    for kind in "Exclusive", "Failover":
        assert groups[kind].first_times() == list(range(ALL)), kind
    by_key = defaultdict(list)
    for number in groups["Key_Shared"].first_times():
        by_key[number % 7].append(number)
    assert by_key == {key: list(range(key, ALL, 7)) for key in range(7)}
    assert list(dict.fromkeys(job.wait_for_rows(ALL).rows)) == rows_of(history.messages)
    job.cancel()
    java.close()
