"""Real clients show their Pulsar token by SASL, over TLS, to a gateway of a secured broker."""

import time
from datetime import timedelta

import pytest

from tests.clients.kafka.history import History, Readers, by_partition
from tests.clients.witness import WitnessError
from tests.support.gateway import Gateway
from tests.support.secured_rig import gateway_certificate, secured_rig
from tests.support.stack import unique_name

_JAAS = "org.apache.kafka.common.security.{} required {};"


class Secured:
    def __init__(self, broker, history, gateway):
        self.broker = broker
        self.history = history
        self.gateway = gateway
        self.namespace = history.topic.rpartition("/")[0]

    def tls(self, client):
        ca_file, settings = str(self.broker.ca_file), {"security.protocol": "SASL_SSL"}
        if client.startswith("java"):
            return settings | {"ssl.truststore.type": "PEM", "ssl.truststore.location": ca_file}
        return settings | {"ssl.ca.location": ca_file}

    def plain(self, client, token):
        """As a user of KoP has it."""
        name, password = self.namespace, f"token:{token}"
        settings = self.tls(client) | {"sasl.mechanism": "PLAIN"}
        if client.startswith("java"):
            login = _JAAS.format(
                "plain.PlainLoginModule", f'username="{name}" password="{password}"'
            )
            return settings | {"sasl.jaas.config": login}
        return settings | {"sasl.username": name, "sasl.password": password}

    def bearer(self, client, file):
        """The client reads `file` again whenever its token is about to expire."""
        settings = self.tls(client) | {"sasl.mechanism": "OAUTHBEARER"}
        if client == "confluent":

            def read(_):
                expiry, token = file.read_text().split()
                return token, int(expiry) / 1000

            return settings | {"oauth_cb": read}
        module = "oauthbearer.OAuthBearerLoginModule"
        return settings | {
            "sasl.jaas.config": _JAAS.format(module, f'file="{file}"'),
            "sasl.login.callback.handler.class": "KafkaWitness$TokenFile",
            "sasl.login.refresh.window.factor": 0.5,
        }

    def write_token(self, file, seconds):
        """Returns when it expires."""
        expiry = time.time() + seconds
        token = self.broker.token("app", expires_in=timedelta(seconds=seconds))
        staged = file.with_suffix(".new")
        staged.write_text(f"{int(expiry * 1000)} {token}")
        staged.replace(file)
        return expiry


@pytest.fixture(scope="module")
def secured(tmp_path_factory, secured_pulsar, s3, jvm):
    with (
        secured_rig(tmp_path_factory.mktemp("secured"), secured_pulsar, s3) as rig,
        jvm.connect(secured_pulsar.service_url, token=secured_pulsar.admin_token) as java,
    ):
        rig.policy(seal_after="never")
        history = History(rig, java)
        history.publish(20)
        history.age()
        history.publish(20)
        certificate = gateway_certificate(secured_pulsar)
        gateway = Gateway(rig, "--kafka-listen", "0", "-vv", environment=certificate).start()
        yield Secured(secured_pulsar, history, gateway)
        gateway.kill()
    assert "Traceback" not in gateway.log.read_text()
    assert "eyJ" not in gateway.log.read_text()  # how every token starts


@pytest.fixture
def read_as(secured, consume):
    def start(client, settings):
        where = secured.gateway.kafka, secured.history.topic
        return Readers(consume(client, *where, unique_name("group"), settings))

    return start


@pytest.mark.parametrize("client", ["confluent", "java-3", "java-4", "kcat"])
def test_a_token_is_the_password(secured, read_as, client):
    reader = read_as(client, secured.plain(client, secured.broker.token("app")))

    reader.advance_to(len(secured.history))

    assert by_partition(reader.received) == secured.history.records


@pytest.mark.parametrize("client", ["confluent", "java-3", "java-4"])
def test_a_client_that_renews_its_token_outlives_the_first(secured, read_as, tmp_path, client):
    file = tmp_path / "token"
    expiry = secured.write_token(file, 30)
    reader = read_as(client, secured.bearer(client, file))
    secured.write_token(file, 3600)  # The client has read the first by now.

    reader.poll_until(lambda: time.time() > expiry + 6, "the first token to be long past")
    secured.history.publish(8)
    reader.advance_to(len(secured.history))

    assert by_partition(reader.received) == secured.history.records


def test_java_is_told_when_its_token_has_expired(secured, read_as):
    token = secured.broker.token("app", expires_in=timedelta(seconds=15))
    reader = read_as("java-4", secured.plain("java-4", token))

    with pytest.raises(WitnessError, match=r"SaslAuthenticationException.*may have expired"):
        reader.poll_until(lambda: False, "an error")


@pytest.mark.parametrize("client", ["confluent", "java-4"])
def test_a_client_is_told_when_its_permission_is_revoked(secured, read_as, client):
    role = unique_name("leaver")
    secured.broker.grant(secured.namespace, role, "consume")
    reader = read_as(client, secured.plain(client, secured.broker.token(role)))
    reader.advance_to(len(secured.history))

    secured.broker.revoke(secured.namespace, role)

    with pytest.raises(WitnessError, match=r"(?i)authoriz"):
        reader.poll_until(lambda: False, "an error")
