"""`serve --workers`: several replicas behind one port, and a parent that looks after them."""

import json
import os
import re
import signal
import socket
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest

from localstack.process import free_port
from tests.gateway.comparing import ALL, Side, numbers, share, stored_cursor, take
from tests.support.gateway import Gateway
from tests.support.operating import DEPLOY
from tests.support.stack import unique_name
from tests.support.topics import wait_until


def two_free_ports():
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", (port := free_port()) + 1)):
            return port


def workers_of(gateway):
    pid = gateway.process.pid
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return {int(each) for each in children if "spawn_main" in command_of(each)}


def command_of(pid):
    """Empty once it has ended, even if nobody has waited for it."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/cmdline").read_text()
    return ""


@pytest.fixture(scope="module")
def peer_port():
    return two_free_ports()


@pytest.fixture(scope="module")
def admin_port():
    return free_port()


@pytest.fixture(scope="module")
def shared_gateway(site, peer_port, admin_port):
    environment = {
        "OFFLOADER_GATEWAY__PEER_LISTEN": str(peer_port),
        "OFFLOADER_GATEWAY__ADMIN_LISTEN": str(admin_port),
    }
    gateway = Gateway(site.rig, "--workers", "2", "--log-format", "json", environment=environment)
    yield gateway.start()
    gateway.kill()
    logged = [json.loads(line) for line in gateway.log.read_text().splitlines()]
    assert not [each for each in logged if "traceback" in each]


@pytest.fixture
def gateway(shared_gateway):
    if shared_gateway.process.poll() is not None:
        shared_gateway.start()
    return shared_gateway


def test_workers_share_a_subscription_and_add_up_their_metrics(
    site, history, gateway, peer_port, connect
):
    name, consumers = unique_name("shared"), []

    def one_more_is_forwarded():
        side = Side(history, history.trimmed, connect(gateway.url), None)
        consumers.append(side.subscribe(name, "Shared", receiver_queue_size=1))
        wait_until(lambda: gateway.metric("consumers") == len(consumers))
        return gateway.metric("forwarded_consumers")

    wait_until(one_more_is_forwarded)
    wait_until(lambda: gateway.metric("owned_subscriptions") == 1)
    assert stored_cursor(site.rig, history.trimmed, name).owner.port in (peer_port, peer_port + 1)
    assert sorted(numbers(message for _, message in share(consumers, len(ALL)))) == ALL
    wait_until(lambda: gateway.metric("cold_entries_total") == 24)


def test_the_parent_prints_the_admin_url(gateway, admin_port):
    assert gateway.second_line == f"Admin API at http://127.0.0.1:{admin_port}\n"


def test_the_ports_are_not_shared_with_another_serve(site, gateway, admin_port):
    version = httpx.get(f"http://127.0.0.1:{admin_port}/admin/v2/brokers/version", trust_env=False)
    assert version.is_success

    for ports in (["--listen", gateway.port], ["--listen", 0, "--admin-listen", admin_port]):
        refused = site.rig.cli("serve", *ports, "--workers", 2, expect=2)
        assert f"Change {ports[-2]}" in refused.text


def test_a_worker_that_dies_is_replaced_and_its_counts_are_kept(history, gateway, connect):
    side = Side(history, history.trimmed, connect(gateway.url), None)
    assert numbers(side.drain(side.reader())) == ALL
    sent = wait_until(lambda: gateway.metric("cold_entries_total"))
    before = workers_of(gateway)

    for pid in before:
        os.kill(pid, signal.SIGKILL)

    wait_until(lambda: gateway.metric("worker_restarts_total") == 2)
    assert gateway.metric("cold_entries_total") >= sent
    assert gateway.get("/livez").status_code == 200
    wait_until(lambda: gateway.metric("workers") == 2)
    assert gateway.get("/readyz").status_code == 200
    assert len(workers_of(gateway) - before) == 2
    assert "was killed by signal 9" in gateway.log.read_text()
    assert numbers(side.drain(side.reader())) == ALL


def test_the_docs_name_every_metric_and_alert_and_alerts_use_real_metrics(gateway):
    docs = (DEPLOY.parent / "docs/gateway-operating.md").read_text()
    rules = (DEPLOY / "prometheus/gateway-alerts.yaml").read_text()
    names = re.findall(r"# TYPE offloader_gateway_(\w+)", gateway.get("/metrics").text)
    served = {name for name in names if not name.endswith("_created")}

    assert set(re.findall(r"offloader_gateway_(\w+)", rules)) <= served
    assert [
        name for name in [*served, *re.findall(r"alert: (\w+)", rules)] if f"`{name}" not in docs
    ] == []


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_however_the_parent_ends_its_workers_save_and_end(site, history, gateway, connect, ending):
    name, workers = unique_name("drained"), workers_of(gateway)
    consumer = Side(history, history.trimmed, connect(gateway.url), None).subscribe(name)
    take(consumer, 1)
    assert stored_cursor(site.rig, history.trimmed, name).owner

    if ending == "stop":
        assert gateway.stop() == 0
    else:
        gateway.kill()
        wait_until(lambda: not any(map(command_of, workers)))

    assert len(workers) == 2
    assert not any(map(command_of, workers))
    assert stored_cursor(site.rig, history.trimmed, name).owner is None


@pytest.mark.parametrize("option", ["--admin-listen", "--kafka-listen"])
def test_workers_do_not_share_one_port_between_two_protocols(site, option):
    port = free_port()
    failed = site.rig.cli("serve", "--listen", port, option, port, "--workers", 2, expect=2)
    assert f"Change {option}" in " ".join(failed.text.split())


def test_a_worker_that_cannot_start_ends_the_command_with_its_error(site, monkeypatch):
    with ExitStack() as ports:
        first = two_free_ports()
        for port in (first, first + 1):
            ports.enter_context(socket.create_server(("127.0.0.1", port)))
        monkeypatch.setenv("OFFLOADER_GATEWAY__PEER_LISTEN", str(first))
        failed = site.rig.cli("serve", "--listen", 0, "--workers", 2, expect=2)
    assert "Change gateway.peer_listen" in failed.text


def test_workers_are_refused_where_the_store_cannot_decide_between_their_writes(rig):
    rig.configure(store={"single_writer": True})
    refused = rig.cli("serve", "--listen", 0, "--workers", 2, expect=2)
    assert "store.single_writer" in refused.text
