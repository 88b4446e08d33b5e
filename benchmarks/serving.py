"""A gateway in a process of its own."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import pulsar

from localstack.process import LOOPBACK, free_port


@dataclass(frozen=True)
class Gateway:
    url: str
    process: psutil.Process
    metrics_port: int

    def client(self) -> pulsar.Client:
        return pulsar.Client(self.url, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))

    def metric(self, name: str) -> float:
        text = httpx.get(f"http://{LOOPBACK}:{self.metrics_port}/metrics", trust_env=False).text
        return float(re.findall(f"^offloader_gateway_{name} (.+)$", text, re.MULTILINE)[0])


@contextmanager
def serving(config: Path, *arguments: str, **settings: object) -> Iterator[Gateway]:
    """The settings are those under `gateway`."""
    command = [sys.executable, "-m", "offloader", "--config", str(config), "serve", "--listen", "0"]
    port = free_port()
    environment = {f"OFFLOADER_GATEWAY__{key.upper()}": str(to) for key, to in settings.items()}
    environment |= os.environ | {"OFFLOADER_METRICS__LISTEN": str(port)}
    with subprocess.Popen(
        [*command, *arguments], stdout=subprocess.PIPE, text=True, env=environment
    ) as process:
        try:
            assert process.stdout is not None
            yield Gateway(process.stdout.readline().split()[-1], psutil.Process(process.pid), port)
        finally:
            process.terminate()
