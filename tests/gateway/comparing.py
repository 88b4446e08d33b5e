"""Runs a scenario on the whole topic at the broker, and on its trimmed twin at the gateway."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import pulsar
import pytest

from offloader.catalog import keys
from offloader.catalog.cursors import PROPERTY, StoredCursor
from offloader.topics import Topic
from tests.support.gateway import Gateway, Twins, create_twins
from tests.support.java import JavaId
from tests.support.replicas import THROUGH_REPLICAS, Replicas
from tests.support.rig import Rig, seen
from tests.support.stack import create_namespace, delete_namespace, stock_client, unique_name
from tests.support.topics import topic_path, wait_until

PATIENCE_MILLIS = 30_000
COLD, HOT = 60, 15  # how many messages `history` has of each
ALL = list(range(COLD + HOT))


@dataclass
class Side:
    """One topic and its clients. Every id that goes in or comes out is as `whole` has it."""

    twins: Twins
    topic: str
    client: pulsar.Client
    java: object

    def ledger(self, ledger):
        return ledger if self.topic == self.twins.whole else self.twins.in_trimmed(ledger)

    def id(self, message):
        ledger, entry, partition, batch_index = message["id"]
        return pulsar.MessageId(partition, self.ledger(ledger), entry, batch_index)

    def java_id(self, message):
        ledger, *rest = message["id"]
        return JavaId(self.ledger(ledger), *rest)

    def seen(self, message):
        """Of either client's message."""
        if not isinstance(message, pulsar.Message):
            ids = {name: getattr(message, name) for name in ("id", "first_chunk_id")}
            ids = {name: id_ and self._as_whole(id_) for name, id_ in ids.items()}
            return vars(replace(message, topic=_as_whole(message.topic), **ids))
        fields = seen(message)
        return fields | {"id": self._as_whole(fields["id"]), "topic": _as_whole(fields["topic"])}

    def drain(self, reader):
        if not isinstance(reader, pulsar.Reader):
            return [self.seen(message) for message in reader.drain()]
        messages = []
        while reader.has_message_available():
            messages.append(self.seen(reader.read_next(PATIENCE_MILLIS)))
        return messages

    def reader(self, start=pulsar.MessageId.earliest, **options):
        return self.client.create_reader(self.topic, start, **options)

    def subscribe(self, name, kind="Exclusive", **options):
        options = {"initial_position": pulsar.InitialPosition.Earliest} | options
        kind = getattr(pulsar.ConsumerType, kind)
        return self.client.subscribe(self.topic, name, consumer_type=kind, **options)

    def _as_whole(self, id_):
        return (self.twins.in_whole(id_[0]), *id_[1:])


def _as_whole(topic):
    return topic.replace("-trimmed", "-whole")


@dataclass
class Site:
    """A gateway, and clients of it and of its broker."""

    rig: Rig
    gateway: Gateway
    client: pulsar.Client
    java: object
    direct_java: object

    def sides(self, twins):
        return (
            Side(twins, twins.whole, self.rig.client, self.direct_java),
            Side(twins, twins.trimmed, self.client, self.java),
        )

    def compare(self, twins, scenario):
        """Returns what the scenario gave, which must be the same on both sides."""
        with ThreadPoolExecutor(2) as both:
            expected, found = both.map(scenario, self.sides(twins))
        assert found == expected, f"The gateway gave {found}\nand the broker {expected}"
        return found


def take(consumer, count):
    timeout = [PATIENCE_MILLIS] if isinstance(consumer, pulsar.Consumer) else []
    return [consumer.receive(*timeout) for _ in range(count)]


def poll(consumer, seconds=0.02):
    """A message, or None if there is none yet."""
    if not isinstance(consumer, pulsar.Consumer):
        return consumer.receive(seconds)
    try:
        return consumer.receive(int(seconds * 1000))
    except pulsar.Timeout:
        return None


def share(consumers, count):
    """Receive and acknowledge in turns until `count` have come. Gives (consumer, message)."""
    found = []

    def take_turns():
        for consumer in consumers:
            if message := poll(consumer):
                consumer.acknowledge(message)
                found.append((consumer, message))
        return len(found) >= count

    topic = consumers[0].topic() if isinstance(consumers[0], pulsar.Consumer) else "the topic"
    what = f"{count} messages of {topic}"
    wait_until(take_turns, interval=0, timeout=PATIENCE_MILLIS / 1000, what=what)
    return found


def cool(rig, topic, count=5):
    ledger, _ = rig.ledger(topic, count)
    rig.run(topic)
    rig.wait_until_trimmed(topic, ledger)


def read(reader, count):
    return numbers([reader.read_next(PATIENCE_MILLIS) for _ in range(count)])


def assert_nothing_comes(reader):
    with pytest.raises(pulsar.Timeout):
        reader.read_next(300)


def stored_cursor(rig, topic, subscription):
    key = keys.cursor(Topic.parse(topic), "durable", subscription)
    return StoredCursor.decode(key, rig.get(key))


def cold_property(rig, topic, subscription):
    """What says on the broker that it has a cold backlog, or None."""
    reply = rig.admin.get(f"{topic_path(topic)}/subscription/{subscription}/properties")
    return reply.raise_for_status().json().get(PROPERTY)


def numbers(messages):
    """Of messages from `Rig.publish`, as a client gave them or as `seen`."""
    properties = [
        each["properties"] if isinstance(each, dict) else each.properties for each in messages
    ]
    return [int((each() if callable(each) else each)["n"]) for each in properties]


@pytest.fixture(scope="package")
def site(tmp_path_factory, pulsar_urls, admin, pulsar_client, s3, jvm):
    folder = tmp_path_factory.mktemp("gateway")
    rig = Rig(folder, pulsar_urls, admin, pulsar_client, s3, create_namespace(admin))
    rig.run()
    gateway = (Replicas if os.environ.get(THROUGH_REPLICAS) else Gateway)(rig).start()
    client = stock_client(gateway.url)
    with (
        jvm.connect(gateway.url, transactions=True) as java,
        jvm.connect(pulsar_urls.service_url, transactions=True) as direct_java,
    ):
        yield Site(rig, gateway, client, java, direct_java)
    client.shutdown()
    gateway.kill()
    delete_namespace(admin, rig.namespace)
    assert "Traceback" not in gateway.log.read_text()


@pytest.fixture(scope="package")
def history(site):
    """Messages 0-39 in cold batches of 10, 40-59 cold and unbatched, and 60-74 hot. Read only."""
    site.rig._published = 0
    twins = create_twins(site.rig, "history")
    for _ in range(4):
        twins.publish(10, batch=10)  # A producer each, so that their times differ.
    twins.seal()
    twins.publish(20)
    twins.cool()
    twins.publish(5)
    twins.publish(10, batch=5)
    twins.mirror()
    return twins


@pytest.fixture
def twins(site):
    """Empty, and the next message to be published is number 0."""
    site.rig._published = 0
    return create_twins(site.rig, unique_name("twins"))


@pytest.fixture
def name():
    """For a subscription."""
    return unique_name("app")
