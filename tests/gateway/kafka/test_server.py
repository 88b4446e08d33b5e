"""The Kafka port of a real gateway, as a stock client and one of single requests find it."""

import struct
import subprocess
import sys
import time
from contextlib import closing, suppress
from random import Random

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic
from kio.index import load_request_schema
from kio.schema.api_versions.v0 import ApiVersionsRequest
from kio.schema.api_versions.v3 import ApiVersionsRequest as NamingRequest
from kio.schema.errors import ErrorCode

from localstack.process import free_port
from tests.gateway.comparing import cool
from tests.gateway.kafka.asking import (
    damaged,
    fetch,
    fetched,
    list_offsets,
    metadata,
    random_entity,
)
from tests.support.fault_proxy import INTERNAL_ERROR, FaultProxy
from tests.support.gateway import Gateway
from tests.support.kafka import RawKafka, frame_of, response_in
from tests.support.mishaps import lose
from tests.support.rig import Rig
from tests.support.stack import create_namespace, delete_namespace
from tests.support.topics import create_topic, topic_path, wait_until

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def served(tmp_path_factory, pulsar_urls, admin, pulsar_client, s3):
    """A rig and its gateway. `orders` has five cold messages and three hot ones."""
    folder = tmp_path_factory.mktemp("kafka")
    rig = Rig(folder, pulsar_urls, admin, pulsar_client, s3, create_namespace(admin))
    cool(rig, topic := rig.topic())
    rig.publish(topic, 3)
    gateway = Gateway(rig, "--kafka-listen", "0").start()
    yield rig, gateway
    assert gateway.stop() == 0
    delete_namespace(admin, rig.namespace)
    assert "Traceback" not in gateway.log.read_text()


def consumer_of(servers, topic, **settings):
    settings |= {"bootstrap.servers": servers, "group.id": "g", "enable.auto.commit": False}
    consumer = Consumer(settings)
    consumer.assign([TopicPartition(topic, 0, 0)])
    return closing(consumer)


def numbers(consumer, count):
    """Of messages from `Rig.publish`."""
    messages = consumer.consume(count, 60)
    assert [each.error() for each in messages] == [None] * count
    return [int(dict(each.headers())["n"]) for each in messages]


@pytest.mark.parametrize("slash", ["/", ".."], ids=["slashes", "dots"])
def test_a_consumer_reads_cold_and_hot_under_either_name(served, slash):
    rig, gateway = served
    name = f"{rig.namespace}/orders".replace("/", slash)

    with consumer_of(gateway.kafka, name) as consumer:
        assert numbers(consumer, 8) == list(range(8))
        assert consumer.get_watermark_offsets(TopicPartition(name, 0), 60) == (0, 8)
        for millis, offset in (1_700_000_000_006, 6), (1_800_000_000_000, -1):
            [found] = consumer.offsets_for_times([TopicPartition(name, 0, millis)], 60)
            assert found.offset == offset


def test_metadata_has_pulsar_s_partitions_and_creates_no_topic(served):
    rig, gateway = served
    wide = rig.topic("wide", partitions=3, held=False)
    plain, missing = f"{rig.namespace}/orders", f"{rig.namespace}/missing"

    with RawKafka(gateway.kafka) as client:
        named = client.ask(metadata(wide, plain, missing, "no/such/namespace", "a/b")).topics
        listed = {each.name: len(each.partitions) for each in client.ask(metadata()).topics}
        beyond = client.ask(list_offsets(wide, -1, index=3)).topics[0].partitions[0]

    assert [(each.error_code.name, len(each.partitions)) for each in named] == [
        ("none", 3),
        ("none", 1),
        ("unknown_topic_or_partition", 0),
        ("unknown_topic_or_partition", 0),
        ("invalid_topic_exception", 0),
    ]
    assert (listed[wide], listed[plain], missing in listed) == (3, 1, False)
    assert beyond.error_code == ErrorCode.unknown_topic_or_partition


@pytest.mark.parametrize(
    ("software", "client_id"), [("kafka-python", "mine"), ("", "kafka-python-2.3.3")]
)
def test_kafka_python_is_listed_only_names_that_it_takes(served, software, client_id):
    rig, gateway = served
    plain = rig.namespace.replace("/", "-")
    create_topic(rig.admin, f"public/default/{plain}")

    with RawKafka(gateway.kafka) as client:
        client.ask(NamingRequest(client_software_name=software, client_software_version="1"))
        client.send(frame_of(metadata(), client_id=client_id))
        names = {each.name for each in response_in(client.receive(), metadata()).topics}
    rig.admin.delete(topic_path(f"public/default/{plain}")).raise_for_status()

    assert {plain, f"{rig.namespace}/orders".replace("/", "..")} <= names
    assert not any("/" in name for name in names)


def test_an_added_partition_is_soon_listed_and_read(served):
    rig, gateway = served
    topic = rig.topic("growing", partitions=2, held=False)

    def listed():
        return {each.name: len(each.partitions) for each in client.ask(metadata()).topics}[topic]

    with RawKafka(gateway.kafka) as client:
        assert listed() == 2
        rig.admin.post(f"{topic_path(topic)}/partitions", json=3).raise_for_status()
        time.sleep(1)  # for which any count will do

        assert listed() == 3
        [added] = client.ask(list_offsets(topic, -1, index=2)).topics[0].partitions
        assert (added.error_code, added.offset) == (ErrorCode.none, 0)


@pytest.mark.parametrize("is_idempotent", [False, True], ids=["plain", "idempotent"])
def test_a_producer_is_refused_for_good(served, is_idempotent):
    rig, gateway = served
    producer = Producer({"bootstrap.servers": gateway.kafka, "enable.idempotence": is_idempotent})
    errors = []

    producer.produce(f"{rig.namespace}/orders", b"new", on_delivery=lambda e, _: errors.append(e))

    assert producer.flush(60) == 0
    assert [error.code() for error in errors] == [KafkaError.POLICY_VIOLATION]


def test_an_admin_is_told_that_it_is_read_only(served):
    rig, gateway = served
    admin, name = AdminClient({"bootstrap.servers": gateway.kafka}), f"{rig.namespace}/orders"

    for asked in (
        admin.create_topics([NewTopic(name)]),
        admin.create_partitions([NewPartitions(name, 2)]),
    ):
        with pytest.raises(KafkaException, match="read-only"):
            asked[name].result(60)
    with pytest.raises(KafkaException, match="POLICY_VIOLATION"):
        admin.delete_topics([name])[name].result(60)


def test_a_client_that_is_too_new_is_told_the_versions(served):
    with RawKafka(served[1].kafka) as client:
        client.send(struct.pack(">hhi", ApiVersionsRequest.__api_key__, 99, 1) + b"anything")
        refusal = response_in(client.receive(), ApiVersionsRequest())

        assert refusal.error_code == ErrorCode.unsupported_version
        assert refusal.api_keys == client.ask(ApiVersionsRequest()).api_keys


def test_random_and_damaged_requests_of_every_version_meet_no_bug(served):
    rig, gateway = served
    random, names = Random(19), [f"{rig.namespace}/orders", f"{rig.namespace}/missing"]
    with RawKafka(gateway.kafka) as client:
        offered = client.ask(ApiVersionsRequest()).api_keys

    for api in offered:
        for version in range(api.min_version, api.max_version + 1):
            for _ in range(4):
                request = random_entity(load_request_schema(api.api_key, version), random, names)
                with RawKafka(gateway.kafka) as client:
                    is_unanswered = getattr(request, "acks", None) == 0
                    assert (client.ask(request) is None) == is_unanswered, request
                with RawKafka(gateway.kafka) as client, suppress(TimeoutError):
                    client.send(damaged(frame_of(request), random))
                    client.socket.settimeout(0.2)  # It may now ask to wait for long.
                    client.receive()

    assert "Traceback" not in gateway.log.read_text()
    wait_until(lambda: gateway.metric("connections") == gateway.metric("kafka_waiting_bytes") == 0)


def test_a_consumer_is_told_of_a_gap_and_does_not_pass_it(rig, start_kafka_gateway):
    cool(rig, topic := rig.topic())
    lose(rig, topic)
    rig.publish(topic, 1)
    gateway = start_kafka_gateway(rig)

    with consumer_of(gateway.kafka, topic, **{"auto.offset.reset": "latest"}) as consumer:
        assert numbers(consumer, 5) == list(range(5))
        for _ in range(2):
            assert consumer.poll(60).error().code() == KafkaError.INVALID_MSG
    gateway.wait_for_log("gap")
    assert gateway.metric('kafka_errors_total{code="corrupt_message"}') >= 2


def test_a_consumer_waits_out_an_outage_of_the_store(rig, s3, start_kafka_gateway):
    cool(rig, topic := rig.topic())
    with FaultProxy(s3.endpoint_url) as proxy:
        rig.configure(store={"endpoint_url": proxy.url, "timeout": "2s"})
        gateway = start_kafka_gateway(rig)
        proxy.inject(INTERNAL_ERROR)
        with consumer_of(gateway.kafka, topic, **{"enable.partition.eof": True}) as consumer:
            wait_until(lambda: gateway.metric('kafka_errors_total{code="kafka_storage_error"}'))
            proxy.heal()

            assert numbers(consumer, 5) == list(range(5))


def test_a_consumer_goes_on_at_a_replica_that_it_was_only_told_of(rig, start_gateway):
    cool(rig, topic := rig.topic())
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    rig.configure(gateway={"kafka_replicas": addresses})
    first = start_gateway(rig, "--kafka-listen", addresses[0])

    with consumer_of(first.kafka, topic, **{"metadata.recovery.strategy": "none"}) as consumer:
        assert numbers(consumer, 5) == list(range(5))
        start_gateway(rig, "--kafka-listen", addresses[1], "--workers", "2")
        assert first.stop() == 0
        rig.publish(topic, 2)

        assert numbers(consumer, 2) == [5, 6]


def test_cold_only_lists_and_serves_a_topic_that_the_broker_no_longer_has(rig, start_kafka_gateway):
    cool(rig, topic := rig.topic())
    rig.admin.delete(topic_path(topic), params={"force": True}).raise_for_status()

    with RawKafka(start_kafka_gateway(rig, "--cold-only").kafka) as client:
        assert [each.name for each in client.ask(metadata()).topics] == [topic]
        [answer] = fetched(client.ask(fetch((topic, 0, 0))))

    assert (answer.error_code, answer.high_watermark) == (ErrorCode.none, 5)


def test_cold_only_needs_a_token_for_a_kafka_port_beyond_loopback(rig):
    result = rig.cli("serve", "--cold-only", "--kafka-listen", "0.0.0.0:0", expect=2)

    assert "gateway.token_file" in result.text


def test_only_the_kafka_port_needs_its_extra(rig):
    rig.run()
    program = "import sys; sys.modules['kio'] = None; from offloader.cli.main import main; main()"
    serve = [sys.executable, "-c", program, "--config", rig.config_path, "serve", "--listen", "0"]

    refused = subprocess.run([*serve, "--kafka-listen", "0"], capture_output=True, text=True)
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as plain:
        greeting = plain.stdout.readline()
        plain.terminate()

    assert (refused.returncode, "This needs kio" in refused.stderr) == (2, True)
    assert greeting.startswith("Serving at ")
