"""How long a broker that fails is waited for, and that closing ends any wait."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from offloader.broker import ClosedError
from offloader.errors import BrokerUnavailableError, UsageError
from offloader.positions import EARLIEST, Position
from offloader.wire.commands_pb2 import Command
from tests.support.brokers import new_partition, numbered, publish, receive
from tests.support.http_stub import HttpStub
from tests.support.stack import create_namespace, stock_client
from tests.support.topics import wait_until

# A call that waited this out would fail its test by pytest's own timeout.
FOR_EVER = "10m"


@pytest.fixture
def nobody():
    """A port of ours on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{reserved.getsockname()[1]}"
        yield SimpleNamespace(host=host, service_url=f"pulsar://{host}", admin_url=f"http://{host}")


def test_a_broker_that_never_answered_is_not_waited_for(open_broker, nobody, partition):
    broker = open_broker(nobody, timeout=FOR_EVER)
    with pytest.raises(BrokerUnavailableError, match=f"{nobody.host}.*refused.*admin_url"):
        broker.admin.state(partition)
    with pytest.raises(BrokerUnavailableError, match=f"{nobody.host}.*refused.*service_url"):
        broker.read(partition, EARLIEST)


def test_the_wrong_port_or_path_is_named(open_broker, pulsar_urls, partition):
    web_port = pulsar_urls.admin_url.replace("http", "pulsar")
    broker = open_broker(pulsar_urls, service_url=web_port, admin_url=f"{pulsar_urls.admin_url}/x")
    with pytest.raises(BrokerUnavailableError, match="does not speak Pulsar's protocol"):
        broker.read(partition, EARLIEST)
    with pytest.raises(UsageError, match="admin_url"):
        broker.admin.partitions_in(partition.tenant, "ns")


def test_any_one_of_several_service_hosts_is_enough(open_broker, pulsar_urls, nobody, partition):
    hosts = f"{nobody.service_url},{pulsar_urls.service_url.removeprefix('pulsar://')}"
    stream = open_broker(pulsar_urls, service_url=hosts).read(partition, EARLIEST)
    assert stream.last_position() is None


def test_the_listener_name_goes_with_the_lookup(open_broker, broker_proxy, partition):
    broker = open_broker(broker_proxy, listener_name="outside", timeout="5s")
    with pytest.raises(UsageError, match=r"outside.*listener_name"):
        broker.read(partition, EARLIEST)
    assert broker_proxy.sent(Command.LOOKUP)[0].lookup.listener_name == "outside"


def test_transient_errors_are_retried(open_broker, nobody):
    answers = iter([(503, {}), (500, {}), (429, {}), (200, ["acme"])])
    with HttpStub(lambda _: next(answers)) as stub:
        assert open_broker(nobody, admin_url=stub.url).admin.tenants() == ["acme"]


def test_a_dead_owner_is_waited_out_for_longer_than_the_timeout(open_broker, nobody):
    def answer(_request):
        if time.monotonic() < failover_at:
            return 307, {}, {"Location": nobody.admin_url}
        return 200, ["acme"]

    with HttpStub(answer) as stub:
        admin = open_broker(nobody, admin_url=stub.url, timeout="2s").admin
        failover_at = time.monotonic() + 3.5
        assert admin.tenants() == ["acme"]


def test_once_the_timeout_is_spent_calls_try_once_until_one_works(open_broker, nobody):
    answer = 503, {"reason": "Starting"}
    with HttpStub(lambda _: answer) as stub:
        admin = open_broker(nobody, admin_url=stub.url, timeout="2s").admin
        with pytest.raises(BrokerUnavailableError, match="Starting"):
            admin.tenants()
        assert len(stub.requests) > 1
        stub.requests.clear()
        for _ in range(20):
            with pytest.raises(BrokerUnavailableError):
                admin.tenants()
        assert len(stub.requests) == 20
        answer = 200, ["acme"]
        assert admin.tenants() == ["acme"]


def test_a_silent_broker_is_soon_left_alone(open_broker, broker_proxy, partition):
    broker_proxy.rewrite = lambda _: None
    broker = open_broker(broker_proxy, timeout="1s")
    for _ in range(50):
        with pytest.raises(BrokerUnavailableError, match="answer"):
            broker.read(partition, EARLIEST)
    assert len(broker_proxy.sent(Command.CONNECT)) <= 4


def test_a_dead_peer_is_noticed_and_replaced(open_broker, broker_proxy, pulsar_client, partition):
    stream = open_broker(broker_proxy, timeout="2s").read(partition, EARLIEST)
    broker_proxy.mute()
    publish(pulsar_client, partition, [b"one"])
    assert receive(stream, 1)[0].data.endswith(b"one")


def test_a_release_whose_receipt_is_lost_is_repeated(
    open_broker, broker_proxy, pulsar_client, partition
):
    hold = open_broker(broker_proxy).hold(partition, "hold", {}, at_latest=False)
    publish(pulsar_client, partition, numbered(3))

    def lose_the_first_receipt(frame):
        if frame.command.type == Command.ACK_RESPONSE and len(broker_proxy.sent(Command.ACK)) == 1:
            return broker_proxy.cut()
        return frame

    broker_proxy.rewrite = lose_the_first_receipt
    through = Position(hold.position().ledger, 1)
    assert hold.release(through, {}) == through
    assert len(broker_proxy.sent(Command.ACK)) == 2


def test_closing_ends_calls_that_wait(open_broker, broker_proxy, partition):
    finished = threading.Event()

    def hang_or_fail(request):
        if "tenants" in request.path:
            finished.wait()
        return 503, {}

    with HttpStub(hang_or_fail) as stub, ThreadPoolExecutor() as pool:
        broker = open_broker(broker_proxy, admin_url=stub.url, timeout=FOR_EVER)
        stream = broker.read(partition, EARLIEST)
        broker_proxy.rewrite = lambda _: None
        calls = [
            pool.submit(stream.receive, float("inf")),
            pool.submit(stream.last_position),
            pool.submit(broker.admin.tenants),
            pool.submit(broker.admin.version),
        ]
        wait_until(lambda: len({request.path for request in stub.requests}) == 2)
        wait_until(lambda: broker_proxy.sent(Command.GET_LAST_MESSAGE_ID))
        broker.close()
        try:
            assert [type(call.exception(60)) for call in calls] == [ClosedError] * 4
        finally:
            finished.set()


def test_a_read_and_a_hold_outlast_a_restart(open_broker, own_pulsar):
    partition = new_partition(own_pulsar.admin, create_namespace(own_pulsar.admin))
    broker = open_broker(own_pulsar, timeout="4m")
    hold = broker.hold(partition, "hold", {}, at_latest=False)
    client = stock_client(own_pulsar.service_url)
    publish(client, partition, numbered(300, size=1000))
    client.close()
    created_at = broker.admin.state(partition).created_at
    stream = broker.read(partition, EARLIEST, prefetch_bytes=20_000)
    entries = receive(stream, 50)

    own_pulsar.stop()
    own_pulsar.launch()
    entries += receive(stream, 300 - len(entries))
    assert [entry.entry for entry in entries] == list(range(300))
    assert hold.release(entries[100].position, {}) == entries[100].position
    assert broker.admin.state(partition).created_at == created_at
