"""The broker decides who may read, by the client's own credentials."""

from contextlib import closing
from datetime import timedelta

import pulsar
import pytest

from offloader.config import load_config
from offloader.gateway.embedded import EmbeddedGateway
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from offloader.wire.entries import parse_entry
from tests.gateway.comparing import numbers, take
from tests.gateway.raw_client import RawClient, connected
from tests.support.gateway import Gateway
from tests.support.rig import drain
from tests.support.secured_rig import gateway_certificate
from tests.support.stack import create_namespace, unique_name

EARLIEST = pulsar.MessageId.earliest


@pytest.fixture(scope="module")
def gateway(secured):
    gateway = Gateway(secured, "-vv").start()
    yield gateway
    gateway.kill()
    assert "Traceback" not in gateway.log.read_text()
    assert "eyJ" not in gateway.log.read_text()  # how every token starts


@pytest.fixture
def topic(secured):
    return f"persistent://{secured.namespace}/orders"


def test_tls_on_both_sides(secured, secured_pulsar, topic, start_gateway, connect, jvm):
    gateway = start_gateway(secured, environment=gateway_certificate(secured_pulsar))
    token, ca_file = secured_pulsar.token("app"), str(secured_pulsar.ca_file)

    assert gateway.url.startswith("pulsar+ssl://")
    client = connect(
        gateway.url,
        authentication=pulsar.AuthenticationToken(token),
        tls_trust_certs_file_path=ca_file,
        tls_validate_hostname=True,
    )
    assert numbers(drain(client.create_reader(topic, EARLIEST))) == list(range(10))
    with jvm.connect(gateway.url, token=token, ca_file=ca_file) as java:
        assert [message.index for message in java.read(topic)] == list(range(10))
    with RawClient(gateway.port) as plain:
        plain.connect(token)
        assert plain.receive() is None


@pytest.mark.parametrize("method", ["none", "token", "tls"])
def test_a_client_never_borrows_the_gateways_identity(gateway, method):
    with RawClient(gateway.port) as client:
        client.connect(auth_method=method, auth_data=b"")
        assert client.expect(Command.ERROR).error == pb.AUTHENTICATION_ERROR
        assert client.receive() is None


def test_a_role_without_permission_gets_nothing(gateway, secured_pulsar, topic):
    sent_before = gateway.metric("cold_entries_total")
    with connected(gateway.port, secured_pulsar.token("stranger")) as client:
        # The SUCCESS of another request with the same id is not the broker's consent.
        client.send(Command.CLOSE_CONSUMER, pb.ConsumerRequest(consumer_id=9, request_id=1))
        client.subscribe(topic, "stranger", request_id=1)
        client.permit(100)
        replies = {reply.type: reply for reply in (client.receive().command for _ in range(2))}
        assert replies[Command.ERROR].error.error == pb.AUTHORIZATION_ERROR
        client.permit(100)
        client.send(Command.GET_LAST_MESSAGE_ID, pb.ConsumerRequest(consumer_id=1, request_id=2))
        client.expect(Command.ERROR)
    assert gateway.metric("cold_entries_total") == sent_before


def test_an_accepted_consumer_id_opens_no_other_subscription(gateway, secured_pulsar, topic):
    with connected(gateway.port, secured_pulsar.token("app")) as client:
        client.subscribe(topic, unique_name("app"))
        client.expect(Command.SUCCESS)
        client.subscribe(topic, unique_name("other"), request_id=2)
        assert client.expect(Command.ERROR).request_id == 2


def test_cold_data_ends_when_permission_does(gateway, secured, secured_pulsar, topic):
    secured_pulsar.grant(secured.namespace, "leaver", "consume")
    with connected(gateway.port, secured_pulsar.token("leaver")) as client:
        client.subscribe(topic, "leaver")
        client.expect(Command.SUCCESS)
        client.permit(1)
        # This client did not ask for the broker's own metadata.
        assert parse_entry(client.receive().payload).broker_metadata is None

        path = f"/admin/v2/namespaces/{secured.namespace}/permissions/leaver"
        secured.admin.delete(path).raise_for_status()
        client.expect(Command.CLOSE_CONSUMER)
        client.permit(5)
        client.send(Command.PING, pb.Empty())
        client.expect(Command.PONG)


def test_an_expired_token_must_be_renewed(gateway, secured_pulsar, topic):
    token = secured_pulsar.token("app", expires_in=timedelta(seconds=3))
    with connected(gateway.port, token, features=pb.Features(auth_refresh=True)) as client:
        client.subscribe(topic, unique_name("app"))
        client.expect(Command.SUCCESS)

        client.expect(Command.AUTH_CHALLENGE)
        stale = pb.AuthData(method="token", data=token.encode())
        client.send(Command.AUTH_RESPONSE, pb.Auth(data=stale))

        assert client.expect(Command.ERROR).error == pb.AUTHENTICATION_ERROR
        assert client.receive() is None


def test_a_program_subscribes_with_its_certificate_and_shares_that_with_nobody(secured, topic):
    with secured.connect() as client:
        consumer = client.subscribe(topic, "own", initial_position=pulsar.InitialPosition.Earliest)
        assert numbers(take(consumer, 10)) == list(range(10))

    with closing(EmbeddedGateway(load_config(secured.config_path), cold_only=False)) as embedded:
        for method in "tls", "token":
            with RawClient(int(embedded.url.rpartition(":")[2])) as neighbour:
                neighbour.connect(auth_method=method, auth_data=b"")
                assert neighbour.expect(Command.ERROR).error == pb.AUTHENTICATION_ERROR


def test_a_forwarded_consumer_is_judged_by_its_own_credentials(
    gateway, secured, secured_pulsar, topic, start_gateway
):
    name, shared = unique_name("app"), {"type": pb.Subscribe.SHARED}
    token = secured_pulsar.token("app", expires_in=timedelta(seconds=8))
    other = start_gateway(secured)
    with (
        connected(gateway.port, secured_pulsar.token("app")) as first,
        connected(other.port, secured_pulsar.token("stranger")) as stranger,
        connected(other.port, token, features=pb.Features(auth_refresh=True)) as forwarded,
    ):
        for client in first, forwarded:
            client.subscribe(topic, name, **shared)
            client.expect(Command.SUCCESS)
        stranger.subscribe(topic, name, **shared)
        assert stranger.expect(Command.ERROR).error == pb.AUTHORIZATION_ERROR

        for _ in ("its own", "the owner's to the service URL", "the owner's to the topic"):
            forwarded.expect(Command.AUTH_CHALLENGE)
            renewed = pb.AuthData(method="token", data=secured_pulsar.token("app").encode())
            forwarded.send(Command.AUTH_RESPONSE, pb.Auth(data=renewed))
        forwarded.permit(1)
        assert forwarded.expect(Command.MESSAGE).id.entry == 0


def test_a_topic_on_which_the_gateway_has_no_rights_passes_through(
    gateway, secured_pulsar, connect
):
    namespace = create_namespace(secured_pulsar.admin)
    secured_pulsar.grant(namespace, "owner", "produce", "consume")
    topic = f"{namespace}/private"
    client = connect(
        gateway.url, authentication=pulsar.AuthenticationToken(secured_pulsar.token("owner"))
    )
    consumer = client.subscribe(topic, "app", initial_position=pulsar.InitialPosition.Earliest)
    client.create_producer(topic).send(b"mine")

    assert consumer.receive(30_000).data() == b"mine"
    assert [each["data"] for each in drain(client.create_reader(topic, EARLIEST))] == [b"mine"]
