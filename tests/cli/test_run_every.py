"""`run --every`."""

import json
import signal
import socket
import threading
import warnings

import httpx
import psutil
from click.testing import CliRunner

from localstack.process import free_port
from offloader.cli.exits import Stopped
from offloader.cli.main import main
from tests.support.fault_proxy import Fault, FaultProxy
from tests.support.operating import value, values
from tests.support.topics import wait_until

SUCCESS = "last_success_timestamp_seconds"


def fetch(port, path):
    def answer():
        try:
            return httpx.get(f"http://127.0.0.1:{port}{path}", verify=False)
        except httpx.TransportError:
            return None

    return wait_until(answer)


def test_a_loop_rereads_its_files_survives_failures_and_logs_only_json(rig):
    port, topic = free_port(), rig.topic()
    _, sent = rig.ledger(topic)
    rig.configure(metrics={"listen": port})
    rig.policy(older_then="0s")

    def wait_for(name, wanted):
        wait_until(lambda: values(fetch(port, "/metrics").text, name) == [wanted], what=name)

    with rig.spawn("run", "--every", "1s", "--log-format", "json") as loop:
        wait_for("last_run_exit_code", 2)
        assert fetch(port, "/healthz").status_code == 503
        listening = [c for c in psutil.Process(loop.pid).net_connections() if c.status == "LISTEN"]
        assert [tuple(each.laddr) for each in listening] == [("127.0.0.1", port)]

        rig.policy()
        wait_for("offloaded_messages_total", 10)
        assert fetch(port, "/healthz").status_code == 200
        assert fetch(port, "/other").status_code == 404
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(b"not a request\r\n\r\n")
            assert b"400" in client.makefile("rb").read()

        rig.config_path.write_text("store: [")
        wait_for("last_run_exit_code", 2)
        assert value(fetch(port, "/metrics").text, SUCCESS) > 0
        rig.configure()
        wait_for("last_run_exit_code", 0)
        loop.terminate()
        _, errors = loop.communicate(timeout=60)

    messages = " ".join(json.loads(line)["message"] for line in errors.splitlines())
    for expected in ("older_then", "is cold", "offloader.yaml", "Stopped by SIGTERM"):
        assert expected in messages
    assert rig.values(topic) == sent


def test_a_signal_ends_the_wait_between_runs(rig):
    rig.topic(held=False)
    rig.configure(metrics={"textfile": "m.prom"})
    with rig.spawn("run", "--every", "1d") as loop:
        wait_until((rig.folder / "m.prom").exists)
        loop.send_signal(signal.SIGINT)
        assert loop.wait(60) == 130
    assert value((rig.folder / "m.prom").read_text(), "last_run_exit_code") == 0


def test_a_signal_ends_a_run_that_hangs_and_that_is_no_success(rig):
    rig.ledger(rig.topic())
    with FaultProxy(rig.s3.endpoint_url) as proxy:
        stall = proxy.inject(Fault.STALL, key="/data/", method="PUT")
        store = {"endpoint_url": proxy.url, "timeout": "10m"}
        rig.configure(store=store, metrics={"textfile": "m.prom"})
        with rig.spawn("run", "--every", "1s") as loop:
            wait_until(lambda: stall.fired)
            loop.terminate()
            assert loop.wait(60) == 143
    text = (rig.folder / "m.prom").read_text()
    assert (value(text, "last_run_exit_code"), value(text, SUCCESS)) == (143, 0)


def test_a_loop_that_cannot_start_says_why(rig):
    assert "1s or more" in rig.cli("run", "--every", "0s", expect=2).text
    with socket.create_server(("127.0.0.1", 0)) as taken:
        rig.configure(metrics={"listen": taken.getsockname()[1]})
        assert "Change metrics.listen" in rig.cli("run", "--every", "5m", expect=2).text


def test_usage_errors_warnings_and_crashes_are_json_too(rig, monkeypatch):
    refused = rig.cli("run", "--log-format", "json", "--evry", "5m", expect=2)
    assert "--evry" in json.loads(refused.err)["message"]

    def faulty(*_, **__):
        warnings.warn("a library's\nwarning", stacklevel=1)
        thread = threading.Thread(target=lambda: 1 / 0)
        thread.start()
        thread.join()
        raise next(failures)

    failures = iter([RuntimeError("a bug"), Stopped(signal.SIGTERM)])
    monkeypatch.setattr("offloader.offload.run.run", faulty)
    arguments = ["-c", str(rig.config_path), "run", "--every", "1s", "--log-format", "json"]
    outcome = CliRunner().invoke(main, arguments)
    logged = str([json.loads(line) for line in outcome.stderr.splitlines()])
    assert outcome.exit_code == 143
    for expected in ("a library", "ZeroDivisionError", "Unexpected RuntimeError: a bug"):
        assert expected in logged
