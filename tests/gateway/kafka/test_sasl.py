"""How a token is taken from a client. The gateway's own token of --cold-only is the judge."""

import asyncio
import time
from datetime import timedelta
from unittest.mock import Mock

import jwt
import pytest
from kio.schema.errors import ErrorCode
from kio.schema.sasl_authenticate.v2 import SaslAuthenticateRequest
from kio.schema.sasl_handshake.v1 import SaslHandshakeRequest

from offloader.gateway.kafka.access import Access, Gatekeeper, NotAuthenticatedError
from offloader.gateway.kafka.sasl import Sasl
from offloader.gateway.pulsar.cold_only import NoBroker


class Exchange:
    def __init__(self, token="secret", *, is_private=True):
        self.access = Access(Gatekeeper(NoBroker(lambda: token, Mock())))
        self.sasl = Sasl(self.access, is_private=is_private)

    def handshake(self, mechanism):
        return asyncio.run(self.sasl.handshake(SaslHandshakeRequest(mechanism=mechanism), 1))

    def authenticate(self, message):
        return asyncio.run(self.sasl.authenticate(SaslAuthenticateRequest(auth_bytes=message)))


@pytest.mark.parametrize(
    ("mechanism", "message"),
    [
        pytest.param("PLAIN", b"\0public/default\0token:secret", id="as-for-kop"),
        pytest.param("PLAIN", b"me\0me\0secret", id="bare"),
        pytest.param("PLAIN", b"\0me\0secret\n", id="read-from-a-file"),
        pytest.param("OAUTHBEARER", b"n,,\1auth=Bearer secret\1\1", id="bearer"),
        pytest.param("OAUTHBEARER", b"n,a=me,\1host=h\1auth=bearer secret\1k=v\1\1", id="extended"),
    ],
)
def test_each_way_of_showing_the_token_is_accepted(mechanism, message):
    exchange = Exchange()

    assert exchange.handshake(mechanism).error_code == ErrorCode.none
    assert exchange.authenticate(message).error_code == ErrorCode.none
    assert exchange.access.is_admitted
    assert exchange.sasl.refusal is None


@pytest.mark.parametrize(
    ("mechanism", "message"),
    [
        pytest.param("PLAIN", b"\0me\0token:secret-not", id="wrong"),
        pytest.param("PLAIN", b"\0secret\0", id="as-the-name"),
        pytest.param("PLAIN", b"secret", id="alone"),
        pytest.param("PLAIN", b"\0me\0\xff\xfesecret", id="not-text"),
        pytest.param("OAUTHBEARER", b"\0me\0secret", id="other-mechanism"),
        pytest.param("OAUTHBEARER", b"", id="empty"),
    ],
)
def test_anything_else_is_refused_and_not_quoted(mechanism, message):
    exchange = Exchange()
    exchange.handshake(mechanism)

    reply = exchange.authenticate(message)

    assert reply.error_code == ErrorCode.sasl_authentication_failed
    assert reply.error_message == exchange.sasl.refusal
    assert "secret" not in reply.error_message
    with pytest.raises(NotAuthenticatedError):
        asyncio.run(exchange.access.admit())


def test_in_the_clear_a_token_is_neither_asked_for_nor_taken():
    exchange = Exchange(is_private=False)

    reply = exchange.handshake("PLAIN")

    assert (reply.error_code, reply.mechanisms) == (ErrorCode.unsupported_sasl_mechanism, ())
    assert "gateway.cert_file" in exchange.sasl.refusal
    assert exchange.authenticate(b"\0me\0secret").error_code == ErrorCode.illegal_sasl_state
    assert not exchange.access.is_admitted


def test_a_client_of_another_mechanism_is_told_which_there_are():
    reply = Exchange().handshake("SCRAM-SHA-512")

    assert reply.error_code == ErrorCode.unsupported_sasl_mechanism
    assert reply.mechanisms == ("PLAIN", "OAUTHBEARER")


@pytest.mark.parametrize(
    ("claims", "seconds"),
    [
        pytest.param({"exp": 1_600}, 600, id="ahead"),
        pytest.param({"exp": 900}, 1, id="past-by-our-clock"),
        pytest.param({"exp": 10**30}, 86_400, id="far"),
        pytest.param({"exp": float("inf")}, 0, id="infinite"),
        pytest.param({"exp": "soon"}, 0, id="text"),
        pytest.param({}, 0, id="none"),
    ],
)
def test_a_session_lasts_as_long_as_its_token(monkeypatch, claims, seconds):
    token = jwt.encode(claims, "k" * 32)
    exchange = Exchange(token)
    exchange.handshake("PLAIN")

    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: 1_000.0)
        reply = exchange.authenticate(f"\0me\0{token}".encode())

    assert reply.session_lifetime == timedelta(seconds=seconds)
