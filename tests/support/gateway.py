"""The gateway as a process, and twin topics to hold it to its standard.

Twins have the same entries, byte for byte. The broker keeps one whole and has deleted the history
of the other, which clients then read through the gateway. Only ledger ids and names differ.
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field

import httpx
import pytest

from localstack.process import free_port
from offloader.broker import Broker
from offloader.config import load_config
from offloader.positions import EARLIEST
from offloader.topics import Topic
from tests.support import topics
from tests.support.raw_producer import send_raw
from tests.support.stack import stock_client, unique_name


class Gateway:
    """`offloader serve` for a rig. It keeps its ports over a restart."""

    def __init__(self, rig, *arguments, environment=None, config=None):
        self.port, self._metrics_port = free_port(), free_port()
        self.log = rig.folder / f"{unique_name('gateway')}.log"
        self._command = [sys.executable, "-m", "offloader", "--config", config or rig.config_path]
        self._command += ["serve", "--listen", str(self.port), *arguments]
        self._environment = {"OFFLOADER_METRICS__LISTEN": str(self._metrics_port)}
        self._environment |= environment or {}
        self._has_admin_port = (
            "--admin-listen" in arguments or "OFFLOADER_GATEWAY__ADMIN_LISTEN" in self._environment
        )
        self.kafka = None
        self._has_kafka_port = "--kafka-listen" in arguments
        self.process = self.url = self.second_line = None

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self._command,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=os.environ | self._environment,
            )
        with self.process.stdout as output:
            greeting = output.readline()
            self.second_line = output.readline() if self._has_admin_port else None
            self.kafka = output.readline().split(" ")[-1].strip() if self._has_kafka_port else None
        assert greeting.startswith("Serving at "), self.log.read_text()
        self.url = greeting.split()[-1]
        return self

    def stop(self):
        """With SIGTERM. Returns the exit code."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def get(self, path):
        return httpx.get(f"http://127.0.0.1:{self._metrics_port}{path}", trust_env=False)

    def metric(self, name):
        """As in `metric('failures_total{error="GapError"}')`. 0 if it is not there."""
        pattern = f"^offloader_gateway_{re.escape(name)} (.+)$"
        found = re.search(pattern, self.get("/metrics").text, re.MULTILINE)
        return float(found[1]) if found else 0

    def wait_for_log(self, text):
        topics.wait_until(lambda: text in self.log.read_text(), what=f"the log to say {text!r}")


@dataclass
class Twins:
    """`whole` and `trimmed` are full names. Publish to `whole`, then call `cool` or `mirror`."""

    rig: object
    whole: str
    trimmed: str
    partitions: int
    ledgers: dict = field(default_factory=dict)  # a ledger of `trimmed` -> its twin in `whole`
    _mirrored: dict = field(default_factory=dict)

    def publish(self, count=10, **options):
        """As `Rig.publish`, to `whole`."""
        return self.rig.publish(self.whole.removeprefix("persistent://"), count, **options)

    def mirror(self):
        """Give `trimmed` the entries that `whole` has gained. They stay hot."""
        with Broker(load_config(self.rig.config_path).pulsar) as broker:
            for whole, trimmed in self.pairs():
                entries = self._new_entries(broker, whole)
                send_raw(self.rig, trimmed, entries)
                if entries:
                    self.ledgers[self.rig.hot_ledgers(trimmed)[-1]] = entries[-1].ledger

    def seal(self):
        """Mirror, and close a ledger of each partition."""
        self.mirror()
        for pair in self.pairs():
            for partition in pair:
                self.rig.seal(partition)

    def cool(self):
        """Seal, offload `trimmed`, and wait until the broker has nothing left of it."""
        self.seal()
        self.rig.run(self.trimmed)
        for _, trimmed in self.pairs():
            topics.wait_until(lambda: len(self.rig.hot_ledgers(trimmed)) == 1)  # noqa: B023

    def in_whole(self, ledger):
        """A ledger id of either twin, as `whole` has it."""
        return self.ledgers.get(ledger, ledger)

    def in_trimmed(self, ledger):
        return {whole: trimmed for trimmed, whole in self.ledgers.items()}.get(ledger, ledger)

    def pairs(self):
        names = Topic.parse(self.whole), Topic.parse(self.trimmed)
        indexes = range(self.partitions) or [-1]
        return [tuple(name.partition(index) for name in names) for index in indexes]

    def _new_entries(self, broker, partition):
        start, entries = self._mirrored.get(partition, EARLIEST), []
        with broker.read(partition, start) as stream:
            last = stream.last_position()
            while last and start <= last:
                entries += stream.receive(30)
                start = entries[-1].position.next_entry()
        self._mirrored[partition] = start
        return entries


def create_twins(rig, name="orders", *, partitions=0):
    """Both empty. A subscription that never acknowledges keeps `whole` as it is."""
    whole = rig.topic(f"{name}-whole", partitions=partitions, held=False)
    rig.admin.put(f"{topics.topic_path(whole)}/subscription/keep").raise_for_status()
    trimmed = rig.topic(f"{name}-trimmed", partitions=partitions)
    return Twins(rig, f"persistent://{whole}", f"persistent://{trimmed}", partitions)


@pytest.fixture
def start_gateway():
    """`start_gateway(rig, "--cold-only")`. The rig must have had a run. No bug may be logged."""
    started = []

    def start(rig, *arguments, **options):
        started.append(Gateway(rig, *arguments, **options))
        return started[-1].start()

    yield start
    for gateway in started:
        gateway.kill()
        print(log := gateway.log.read_text())
        assert "Traceback" not in log


@pytest.fixture
def start_kafka_gateway(start_gateway):
    """As `start_gateway`. The gateway's `kafka` is its entry in `bootstrap.servers`."""

    def start(rig, *arguments, **options):
        return start_gateway(rig, "--kafka-listen", str(free_port()), *arguments, **options)

    return start


@pytest.fixture
def connect():
    """`connect(url, **options)` gives a stock Python client, closed after the test."""
    with ExitStack() as clients:

        def open_client(url, **options):
            client = stock_client(url, **options)
            clients.callback(client.shutdown)
            return client

        yield open_client
