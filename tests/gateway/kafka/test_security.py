"""No request on the Kafka port gives a client more than the broker would."""

import time
from contextlib import ExitStack
from datetime import timedelta

import pytest
from kio.schema.errors import ErrorCode
from kio.schema.fetch.v11.request import FetchPartition, FetchRequest, FetchTopic
from kio.schema.list_offsets.v5.request import (
    ListOffsetsPartition,
    ListOffsetsRequest,
    ListOffsetsTopic,
)
from kio.schema.metadata.v7.request import MetadataRequest, MetadataRequestTopic
from kio.schema.sasl_authenticate.v1 import SaslAuthenticateRequest
from kio.schema.sasl_handshake.v0 import SaslHandshakeRequest as OldHandshake
from kio.schema.sasl_handshake.v1 import SaslHandshakeRequest

from offloader.gateway.kafka.access import TRUST_SECONDS
from tests.support.gateway import Gateway
from tests.support.kafka import RawKafka, frame_of, response_in
from tests.support.secured_rig import secured_rig
from tests.support.stack import create_namespace, unique_name
from tests.support.topics import create_topic, wait_until

pytestmark = pytest.mark.heavy

DENIED = ErrorCode.topic_authorization_failed
ALL_TOPICS = MetadataRequest(topics=None)


@pytest.fixture
def orders(secured):
    return f"{secured.namespace}/orders"


@pytest.fixture(scope="module")
def gateway(secured):
    gateway = Gateway(secured, "--kafka-listen", "0", "-vv").start()
    yield gateway
    gateway.kill()
    assert "Traceback" not in gateway.log.read_text()
    stored = b"".join(map(secured.get, secured.objects("gateway/")))
    assert b"eyJ" not in gateway.log.read_bytes() + stored  # how every token starts


@pytest.fixture
def sign_in(gateway):
    with ExitStack() as clients:

        def connect(token, to=gateway):
            client = clients.enter_context(RawKafka(to.kafka))
            client.ask(SaslHandshakeRequest(mechanism="PLAIN"))
            reply = client.ask(SaslAuthenticateRequest(auth_bytes=f"\0me\0{token}".encode()))
            assert reply.error_code == ErrorCode.none
            return client

        yield connect


def fetch_request(topic, offset=0, wait=0):
    partition = FetchPartition(partition=0, fetch_offset=offset, partition_max_bytes=1 << 20)
    return FetchRequest(
        max_wait=timedelta(seconds=wait),
        min_bytes=1,
        topics=(FetchTopic(topic=topic, partitions=(partition,)),),
        forgotten_topics_data=(),
    )


def outcome(response):
    [found] = response.responses[0].partitions
    return found.error_code, found.high_watermark, bool(found.records)


def fetch(client, topic):
    return outcome(client.ask(fetch_request(topic)))


def wait_for_records(client, topic):
    wait_until(lambda: fetch(client, topic) == (ErrorCode.none, 10, True))


def test_a_stranger_cannot_tell_a_topic_from_none(secured_pulsar, sign_in, orders):
    app, stranger = (sign_in(secured_pulsar.token(role)) for role in ("app", "stranger"))
    wait_for_records(app, orders)
    assert orders in [topic.name for topic in app.ask(ALL_TOPICS).topics]

    assert stranger.ask(ALL_TOPICS).topics == ()
    for name in orders, orders.replace("/", ".."), f"{orders}-that-is-not-there":
        assert fetch(stranger, name) == (DENIED, -1, False)
        [topic] = stranger.ask(MetadataRequest(topics=(MetadataRequestTopic(name=name),))).topics
        assert (topic.error_code, topic.partitions) == (DENIED, ())
        end = ListOffsetsTopic(
            name=name, partitions=(ListOffsetsPartition(partition_index=0, timestamp=-1),)
        )
        reply = stranger.ask(ListOffsetsRequest(replica_id=-1, isolation_level=0, topics=(end,)))
        assert [(each.error_code, each.offset) for each in reply.topics[0].partitions] == [
            (DENIED, -1)
        ]


def test_a_gateway_that_is_no_superuser_lists_the_namespaces_that_its_role_may(
    secured, secured_pulsar, sign_in, orders
):
    elsewhere = f"{create_namespace(secured_pulsar.admin)}/orders"
    unarchived = f"{secured.namespace}/unarchived"
    create_topic(secured_pulsar.admin, elsewhere)
    create_topic(secured_pulsar.admin, unarchived, partitions=2)

    listed = sign_in(secured_pulsar.admin_token).ask(ALL_TOPICS).topics

    counts = {topic.name: len(topic.partitions) for topic in listed}
    assert (counts[orders], counts[unarchived], elsewhere in counts) == (1, 2, False)


def test_a_gateway_whose_own_token_is_refused_gives_no_empty_listing(
    secured_pulsar, s3, start_kafka_gateway, sign_in, tmp_path
):
    (file := tmp_path / "token").write_text(secured_pulsar.token("archiver"))
    with secured_rig(tmp_path, secured_pulsar, s3) as rig:
        rig.run()
        urls = {"service_url": secured_pulsar.service_url, "admin_url": secured_pulsar.admin_url}
        rig.configure(pulsar=urls | {"tls": {}, "token_file": str(file)})
        gateway = start_kafka_gateway(rig)
        client = sign_in(secured_pulsar.token("app"), gateway)
        assert client.ask(ALL_TOPICS) is not None

        file.write_text(secured_pulsar.token("archiver", expires_in=timedelta(seconds=-60)))

        wait_until(lambda: client.ask(ALL_TOPICS) is None)
        gateway.wait_for_log("Check the credentials")


def test_a_client_without_sasl_does_not_borrow_the_gateways_certificate(gateway, orders):
    with RawKafka(gateway.kafka) as client:
        assert client.ask(fetch_request(orders)) is None
    gateway.wait_for_log("the client does not use SASL")


@pytest.mark.parametrize(("role", "answer"), [("app", b""), (None, None)], ids=["right", "wrong"])
def test_after_the_oldest_handshake_the_token_comes_bare(
    gateway, secured_pulsar, orders, role, answer
):
    with RawKafka(gateway.kafka) as client:
        assert client.ask(OldHandshake(mechanism="PLAIN")).error_code == ErrorCode.none
        client.send(f"\0me\0{secured_pulsar.token(role) if role else 'eyJ'}".encode())
        assert client.receive() == answer
        if role:
            wait_for_records(client, orders)


def test_a_revocation_ends_cached_records_and_a_long_poll(secured, secured_pulsar, sign_in):
    topic, role = secured.topic("live"), unique_name("leaver")
    secured.publish(topic, 10)
    secured_pulsar.grant(secured.namespace, role, "consume")
    client = sign_in(secured_pulsar.token(role))
    wait_for_records(client, topic)
    client.send(frame_of(waiting := fetch_request(topic, 10, wait=30)))

    secured_pulsar.revoke(secured.namespace, role)
    time.sleep(TRUST_SECONDS + 0.1)
    secured.publish(topic, 1)

    assert not outcome(response_in(client.receive(), waiting))[2]
    assert fetch(client, topic) == (DENIED, -1, False)


def test_a_connection_ends_with_its_token(secured_pulsar, sign_in, orders):
    token = secured_pulsar.token("app", expires_in=timedelta(seconds=15))
    expired_by = time.time() + 16
    client = sign_in(token)

    time.sleep(max(0, expired_by + TRUST_SECONDS - time.time()))

    assert client.ask(fetch_request(orders)) is None


def test_with_no_broker_the_gateways_token_opens_the_archive_until_it_is_replaced(
    secured, orders, start_kafka_gateway, sign_in, tmp_path
):
    (file := tmp_path / "token").write_text("first")
    environment = {"OFFLOADER_GATEWAY__TOKEN_FILE": str(file)}
    gateway = start_kafka_gateway(secured, "--cold-only", environment=environment)
    client = sign_in("first", gateway)
    wait_for_records(client, orders)
    with RawKafka(gateway.kafka) as anonymous:
        assert anonymous.ask(ALL_TOPICS) is None

    file.write_text("the second")

    wait_until(lambda: client.ask(ALL_TOPICS) is None)
    wait_for_records(sign_in("the second", gateway), orders)
