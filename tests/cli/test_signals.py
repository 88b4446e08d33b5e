"""A signal to stop ends a command without waiting for whatever it is stuck on."""

import signal
from contextlib import contextmanager

import pytest

from offloader.units import now_millis
from offloader.wire.commands_pb2 import Command
from tests.support.fault_proxy import Fault
from tests.support.topics import wait_until

# With timeouts this long, a command that waited for one would fail the test on any machine.
PATIENT = {"timeout": "10m"}


def stop(process, number):
    process.send_signal(number)
    _, errors = process.communicate(timeout=20)
    assert process.returncode == 128 + number, errors
    assert errors.splitlines()[-1].endswith(f"Stopped by {number.name}."), errors
    assert "Traceback" not in errors


@pytest.mark.parametrize(
    ("command", "method", "key", "number"),
    [
        ("run", "GET", "/heads/", signal.SIGINT),
        ("run", "PUT", "/data/", signal.SIGTERM),
        ("read", "GET", "/data/", signal.SIGTERM),
    ],
)
def test_while_the_store_stalls(make_rig, minio, proxy, command, method, key, number):
    rig = make_rig(store=minio)
    rig.configure(store={"endpoint_url": proxy.url} | PATIENT)
    topic = rig.topic()
    _, sent = rig.ledger(topic)
    rig.run()
    sent += rig.ledger(topic)[1]
    rule = proxy.inject(Fault.STALL, method=method, key=key)

    with rig.spawn(command, topic) as process:
        wait_until(lambda: rule.fired)
        stop(process, number)

    proxy.heal()
    wait_until(lambda: rig.run()["partitions"], what="the lease")
    assert rig.values(topic, "--cold-only") == sent


@pytest.mark.parametrize(("command", "number"), [("run", signal.SIGINT), ("read", signal.SIGTERM)])
def test_while_the_broker_stalls(rig, broker_proxy, command, number):
    topic = rig.topic()
    _, sent = rig.ledger(topic)
    rig.configure(pulsar={"service_url": broker_proxy.service_url} | PATIENT)
    dropped = []

    def go_silent_at_the_first_message(frame):
        if dropped or frame.command.type == Command.MESSAGE:
            return dropped.append(frame)
        return frame

    broker_proxy.rewrite = go_silent_at_the_first_message
    with rig.spawn(command, topic) as process:
        wait_until(lambda: dropped)
        stop(process, number)

    broker_proxy.rewrite = lambda frame: frame
    wait_until(lambda: rig.run()["partitions"], what="the lease")
    assert rig.values(topic, "--cold-only") == sent


def test_holds_are_not_closed_one_by_one_on_a_broker_that_stalls(rig, broker_proxy):
    topic = rig.topic(partitions=12)
    for index in range(12):
        rig.publish(f"{topic}-partition-{index}", 1)
    rig.policy(seal_after="1s")
    published_at = now_millis()
    wait_until(lambda: now_millis() > published_at + 1000)
    rig.configure(pulsar={"service_url": broker_proxy.service_url} | PATIENT)
    dropped = []

    def go_silent_at_the_first_seal(frame):
        if dropped or frame.command.type == Command.CLOSE_CONSUMER:
            dropped.append(frame)
        # The broker's notice still gets through, so that the run tries to take the lease again.
        return frame if len(dropped) <= 1 else None

    broker_proxy.rewrite = go_silent_at_the_first_seal
    with rig.spawn("run") as process:
        wait_until(lambda: len(dropped) > 1)
        stop(process, signal.SIGTERM)


@contextmanager
def hangups(handler):
    """What a child inherits, however the tests were started."""
    previous = signal.signal(signal.SIGHUP, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, previous)


@pytest.mark.parametrize(
    ("inherited", "stopped_by"),
    [(signal.SIG_DFL, signal.SIGHUP), (signal.SIG_IGN, signal.SIGTERM)],
    ids=["in a terminal", "under nohup"],
)
def test_a_hangup_stops_a_read_and_leaves_no_draft_unless_it_is_ignored(
    make_rig, minio, proxy, inherited, stopped_by
):
    rig = make_rig(store=minio)
    rig.configure(store={"endpoint_url": proxy.url} | PATIENT)
    topic, folder = rig.topic(), rig.folder / "out"
    folder.mkdir()
    rig.ledger(topic)
    rig.run()
    rule = proxy.inject(Fault.STALL, method="GET", key="/data/")

    with hangups(inherited), rig.spawn("read", topic, "-o", folder / "all.jsonl") as process:
        wait_until(lambda: rule.fired and list(folder.iterdir()))
        if stopped_by != signal.SIGHUP:
            process.send_signal(signal.SIGHUP)
        stop(process, stopped_by)

    assert list(folder.iterdir()) == []


@pytest.mark.heavy
@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_hangup_stops_a_gateway_in_good_order(rig, start_gateway, workers):
    rig.topic()
    rig.run()
    with hangups(signal.SIG_DFL):
        gateway = start_gateway(rig, "--workers", workers)
    gateway.process.send_signal(signal.SIGHUP)
    assert gateway.process.wait(60) == 0
