"""`serve --cold-only`: the bucket, with no broker at all."""

import re
import struct

import pulsar
import pytest
import yaml
from pulsar.schema import JsonSchema, Record, String

from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from tests.gateway.comparing import ALL, COLD, Side, numbers, share, take
from tests.gateway.raw_client import RawClient, connected
from tests.support.gateway import Gateway
from tests.support.stack import stock_client, unique_name

TOKEN = "open-sesame"
EARLIEST = pulsar.MessageId.earliest


@pytest.fixture(scope="module")
def gateway(site):
    config = site.rig.folder / "no-broker.yaml"
    config.write_text(yaml.safe_dump({"store": site.rig.settings["store"]}))
    environment = {"OFFLOADER_GATEWAY__TOKEN": TOKEN}
    gateway = Gateway(site.rig, "--cold-only", config=config, environment=environment).start()
    yield gateway
    gateway.kill()
    assert "Traceback" not in gateway.log.read_text()


@pytest.fixture(scope="module")
def cold(gateway, history, jvm):
    client = stock_client(gateway.url, authentication=pulsar.AuthenticationToken(TOKEN))
    with jvm.connect(gateway.url, token=TOKEN) as java:
        yield Side(history, history.trimmed, client, java)
    client.shutdown()


def test_readers_get_what_is_cold(site, history, cold):
    whole, _ = site.sides(history)
    for open_reader in (Side.reader, lambda side: side.java.reader(side.topic)):
        expected, reader = open_reader(whole), open_reader(cold)
        messages = whole.drain(expected)[:COLD]
        assert cold.drain(reader) == messages
        reader.seek(messages[20]["publish_time"])
        assert cold.drain(reader) == messages[20:]
        expected.close()
        reader.close()
    assert cold.java.read(cold.topic, "latest") == []
    assert numbers(cold.java.read(cold.topic, "latest", inclusive=True)) == [COLD - 1]


@pytest.mark.parametrize("kind", ["Exclusive", "Failover", "Shared", "KeyShared"])
def test_subscriptions_last_as_long_as_the_gateway(cold, kind):
    name = unique_name("app")
    consumer = cold.subscribe(name, kind)
    for message in take(consumer, 45):
        consumer.acknowledge(message)
    consumer.close()

    if kind == "Exclusive":
        consumers = [cold.subscribe(name, kind)]
        with pytest.raises(pulsar.ConsumerBusy):
            cold.subscribe(name, kind)
    else:
        consumers = [cold.subscribe(name, kind) for _ in range(2)]
    assert sorted(numbers(message for _, message in share(consumers, 15))) == ALL[45:COLD]


class Order(Record):
    item = String()


def schema_at(port, topic):
    with connected(port, TOKEN) as client:
        client.send(
            Command.GET_SCHEMA, pb.GetSchema(request_id=1, topic=topic.encode(), version=bytes(8))
        )
        return client.expect(Command.GET_SCHEMA_RESPONSE).schema


def test_partitions_schemas_patterns_and_later_runs(site, cold, gateway):
    rig = site.rig
    topic = rig.topic(unique_name("typed"), partitions=2)

    def offload(value):
        producer = rig.client.create_producer(f"{topic}-partition-1", schema=JsonSchema(Order))
        producer.send(Order(item=value))
        producer.close()
        rig.seal(f"{topic}-partition-1")
        rig.run(topic)

    offload("first")
    consumer = cold.client.subscribe(
        re.compile(f"persistent://{topic}.*"),
        "app",
        schema=JsonSchema(Order),
        initial_position=pulsar.InitialPosition.Earliest,
    )
    assert take(consumer, 1)[0].value().item == "first"
    assert len(cold.client.get_topic_partitions(topic)) == 2
    broker_port = int(rig.settings["pulsar"]["service_url"].rpartition(":")[2])
    assert schema_at(gateway.port, topic).data == schema_at(broker_port, topic).data != b""
    offload("second")
    assert take(consumer, 1)[0].value().item == "second"
    consumer.close()


def test_it_takes_no_messages_and_makes_no_topics(site, cold):
    with pytest.raises(pulsar.NotAllowedError):
        cold.client.create_producer(cold.topic)
    with pytest.raises(pulsar.TopicNotFound):
        cold.client.create_reader(f"{site.rig.namespace}/missing", EARLIEST)


def test_a_subscription_without_a_name_is_refused_as_at_a_broker(gateway, history):
    with connected(gateway.port, TOKEN) as client:
        client.subscribe(history.trimmed, "")
        assert client.expect(Command.ERROR).error == pb.NOT_ALLOWED


@pytest.mark.parametrize("token", [None, "wrong"])
def test_the_token_is_checked(gateway, token):
    with RawClient(gateway.port) as client:
        client.connect(token)
        assert client.expect(Command.ERROR).error == pb.AUTHENTICATION_ERROR
        assert client.receive() is None


def test_a_client_cannot_send_as_much_as_it_must_be_able_to_receive(gateway):
    with connected(gateway.port, TOKEN) as client:
        client.socket.sendall(struct.pack(">II", 6 << 20, 10))
        assert client.receive() is None


def test_off_loopback_it_needs_a_token(site, monkeypatch):
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("It would listen."))
    result = site.rig.cli("serve", "--cold-only", "--listen", "0.0.0.0:6660", expect=2)
    assert "gateway.token_file" in result.text
