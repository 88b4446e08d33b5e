"""Tokens, TLS and permissions, on both ports of a secured broker."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pulsar
import pytest

from localstack.certificates import Authority
from localstack.programs import pulsar_major
from offloader.broker import EntryKind
from offloader.errors import AccessDeniedError, UsageError
from offloader.positions import EARLIEST
from offloader.units import now_millis
from offloader.wire.entries import parse_entry
from tests.support.brokers import new_partition, numbered, publish, receive
from tests.support.oauth import Issuer
from tests.support.stack import create_namespace, stock_client
from tests.support.topics import wait_until

ROLE = "archivist"
SENT = numbered(200, size=5000)


@pytest.fixture
def partition(secured_pulsar):
    """Holds SENT. ROLE may only consume it."""
    namespace = create_namespace(secured_pulsar.admin)
    secured_pulsar.grant(namespace, ROLE, "consume")
    partition = new_partition(secured_pulsar.admin, namespace)
    token = pulsar.AuthenticationToken(secured_pulsar.admin_token)
    client = stock_client(secured_pulsar.service_url, authentication=token)
    publish(client, partition, SENT)
    client.close()
    return partition


@pytest.fixture
def over_tls(open_broker, secured_pulsar):
    def connect(*, tls=(), host="127.0.0.1", **settings):
        return open_broker(
            secured_pulsar,
            service_url=secured_pulsar.tls_service_url.replace("127.0.0.1", host),
            admin_url=secured_pulsar.tls_admin_url.replace("127.0.0.1", host),
            tls={"ca_file": secured_pulsar.ca_file, **dict(tls)},
            **settings,
        )

    return connect


def on_both_ports(broker, partition):
    return lambda: broker.admin.state(partition), lambda: broker.read(partition, EARLIEST)


@pytest.mark.parametrize("kind", ["token", "token over TLS", "OAuth2", "mutual TLS"])
def test_consume_permission_is_enough(open_broker, over_tls, secured_pulsar, partition, kind):
    token = secured_pulsar.token(ROLE)
    with Issuer(lambda: token) as issuer:
        broker = {
            "token": lambda: open_broker(secured_pulsar, token=token),
            "token over TLS": lambda: over_tls(token=token),
            "OAuth2": lambda: over_tls(oauth2=issuer.settings()),
            "mutual TLS": lambda: over_tls(tls=secured_pulsar.authority.issue(ROLE)._asdict()),
        }[kind]()
        assert broker.admin.partitions_in(partition.tenant, "ns") == [partition]
        assert broker.admin.partition_count(partition) == 0
        # From Pulsar 5 on, listing the clusters takes a superuser.
        assert broker.admin.cluster_name() == ("standalone" if pulsar_major() < 5 else None)
        assert broker.schema(partition, bytes(8)) is None
        with broker.hold(partition, "hold", {"archive": "ours"}, at_latest=False) as hold:
            entries = receive(broker.read(partition, EARLIEST), len(SENT))
            last = entries[-1]
            assert hold.release(last.position, {}) == last.position
        assert [parse_entry(entry.data).payload for entry in entries] == SENT
        assert parse_entry(last.data).broker_metadata
        assert broker.admin.state(partition).cursors["hold"].mark_delete == last.position
        assert list(broker.admin.explain(partition, last.ledger, [0])) == [(0, EntryKind.DATA)]
        assert broker.admin.delete_subscription(partition, "hold")


def test_what_consume_permission_cannot_see_is_unknown(over_tls, secured_pulsar, partition):
    secured_pulsar.admin.post(
        f"/admin/v2/namespaces/{partition.tenant}/ns/backlogQuota",
        json={"limitSize": 10**9, "policy": "producer_exception"},
    ).raise_for_status()
    admin = over_tls(token=secured_pulsar.token(ROLE)).admin
    wait_until(lambda: admin.stats(partition).quota_size)
    limits = admin.limits(partition)
    assert limits.unknown == {"ttl", "quota_policy", "subscription_expiry", "retention"}
    assert (limits.quota_size, limits.quota_size_policy) == (10**9, None)
    for call in admin.tenants, lambda: admin.unload(partition):
        with pytest.raises(AccessDeniedError):
            call()


@pytest.mark.parametrize("flaw", ["missing", "garbled", "expired", "another role"])
def test_a_bad_token_is_denied_and_not_shown(over_tls, secured_pulsar, partition, flaw):
    token = {
        "missing": None,
        "garbled": "not.a.token",
        "expired": secured_pulsar.token(ROLE, expires_in=timedelta(hours=-1)),
        "another role": secured_pulsar.token("stranger"),
    }[flaw]
    for call in on_both_ports(over_tls(token=token), partition):
        with pytest.raises(AccessDeniedError) as raised:
            call()
        assert not token or token not in str(raised.value)


def test_the_brokers_certificate_is_checked(over_tls, secured_pulsar, partition, tmp_path):
    token = secured_pulsar.token(ROLE)
    for broker in [
        over_tls(token=token, tls={"ca_file": Authority(tmp_path).ca_file}),
        over_tls(token=token, tls={"ca_file": None}),
        over_tls(token=token, host="localhost"),
    ]:
        for call in on_both_ports(broker, partition):
            with pytest.raises(UsageError, match=r"certificate.*is not trusted"):
                call()


def test_brokers_may_share_a_certificate_of_another_host(
    over_tls, secured_pulsar, partition, tmp_path
):
    def calls(**tls):
        broker = over_tls(token=secured_pulsar.token(ROLE), host="localhost", tls=tls)
        return on_both_ports(broker, partition)

    for state, read in (calls(server_name="127.0.0.1"), calls(verify_hostname=False)):
        assert state().ledgers
        assert receive(read(), 1)
    stranger = Authority(tmp_path).ca_file
    for call in [*calls(server_name="other"), *calls(verify_hostname=False, ca_file=stranger)]:
        with pytest.raises(UsageError, match=r"is not trusted.*pulsar\.tls\.server_name"):
            call()


def test_a_certificate_from_another_authority_is_denied(over_tls, partition, tmp_path):
    broker = over_tls(tls=Authority(tmp_path).issue(ROLE)._asdict())
    for call in on_both_ports(broker, partition):
        with pytest.raises(AccessDeniedError):
            call()


def test_rotated_certificates_are_picked_up(over_tls, secured_pulsar, partition):
    in_use, renewed = map(secured_pulsar.authority.issue, ("stranger", ROLE))
    broker = over_tls(tls=in_use._asdict())
    shutil.copy(renewed.cert_file, in_use.cert_file)
    with pytest.raises(UsageError, match="key must match"):
        broker.admin.state(partition)

    in_use = secured_pulsar.authority.issue("stranger")
    broker = over_tls(tls=in_use._asdict())
    for file, replacement in zip(in_use, renewed, strict=True):
        with pytest.raises(AccessDeniedError):
            broker.admin.state(partition)
        shutil.copy(replacement, file)
    for call in on_both_ports(broker, partition):
        assert call()


@pytest.mark.parametrize("source", ["token file", "OAuth2"])
def test_a_stream_outlives_its_first_token(over_tls, secured_pulsar, partition, tmp_path, source):
    def readers():
        return set(broker.admin.stats(partition).subscriptions)

    lifetime, lasting = 4, secured_pulsar.token(ROLE)
    tokens = [secured_pulsar.token(ROLE, expires_in=timedelta(seconds=lifetime))]
    checked_by = now_millis() + (lifetime + 2.5) * 1000
    file = tmp_path / "token"
    file.write_text(tokens[0])
    with Issuer(lambda: tokens[-1], lifetime=lifetime) as issuer:
        settings = {"token_file": file} if source == "token file" else {"oauth2": issuer.settings()}
        broker = over_tls(**settings)
        stream = broker.read(partition, EARLIEST, prefetch_bytes=20_000)
        tokens.append(lasting)
        file.write_text(lasting)
        entries = receive(stream, 1)
        before = readers()
        wait_until(lambda: now_millis() > checked_by)
        entries += receive(stream, len(SENT) - len(entries))
        assert [parse_entry(entry.data).payload for entry in entries] == SENT
        assert readers() == before


def test_threads_share_one_tls_connection(over_tls, secured_pulsar, partition):
    broker = over_tls(token=secured_pulsar.token(ROLE))

    def read(_):
        with broker.read(partition, EARLIEST, prefetch_bytes=50_000) as stream:
            return [parse_entry(entry.data).payload for entry in receive(stream, len(SENT))]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(read, range(8))) == [SENT] * 8


def test_readers_take_the_subscription_prefix(over_tls, secured_pulsar, partition):
    secured_pulsar.admin.post(
        f"/admin/v2/namespaces/{partition.tenant}/ns/subscriptionAuthMode", json="Prefix"
    ).raise_for_status()
    token = secured_pulsar.token(ROLE)
    with pytest.raises(AccessDeniedError, match="subscription_prefix"):
        over_tls(token=token).read(partition, EARLIEST)
    assert receive(over_tls(token=token, subscription_prefix=ROLE).read(partition, EARLIEST), 1)
