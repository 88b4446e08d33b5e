"""One of the processes of `serve --workers`. To all but its parent it is a replica like any other.

It tells its parent how it is through a pipe, and stops once that closes. So it also stops when the
parent is killed.
"""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, NamedTuple

from prometheus_client import Metric

from offloader.config import Config
from offloader.errors import OffloaderError
from offloader.gateway.health import Health

if TYPE_CHECKING:
    from offloader.gateway.server import Gateway

_SECONDS_BETWEEN_HEARTBEATS = 1.0
LONGEST_STOP_SECONDS = 25.0


class WorkerJob(NamedTuple):
    """What a worker is started with. It is pickled."""

    config: Config
    cold_only: bool
    logging: Callable[[], AbstractContextManager[None]]


class Heartbeat(NamedTuple):
    addresses: dict[str, str]
    health: Health
    metrics: list[Metric]


def work(job: WorkerJob, parent: Connection) -> None:
    """The parent is sent heartbeats, or else the error that kept it from starting."""
    for number in (signal.SIGINT, signal.SIGHUP):  # What a terminal sends is for the parent.
        signal.signal(number, signal.SIG_IGN)
    # Only here, so that the parent does without Arrow and boto3.
    from offloader.gateway.processes.single import run_to_the_end
    from offloader.gateway.server import open_gateway

    def on_ready(stop: Callable[[], object]) -> None:
        arguments = gateway, parent, stop
        threading.Thread(target=_send_heartbeats, args=arguments, daemon=True).start()

    try:
        with job.logging(), open_gateway(job.config, cold_only=job.cold_only) as gateway:
            run_to_the_end(gateway, [signal.SIGTERM], on_ready)
    except OffloaderError as error:
        plain = OffloaderError(str(error))  # Not every kind can be unpickled.
        plain.exit_code = error.exit_code
        with suppress(OSError):
            parent.send(plain)


def _send_heartbeats(gateway: "Gateway", parent: Connection, stop: Callable[[], object]) -> None:
    registry = gateway.services.metrics.registry
    with suppress(OSError):
        while True:
            parent.send(Heartbeat(gateway.addresses, gateway.health(), list(registry.collect())))
            if parent.poll(_SECONDS_BETWEEN_HEARTBEATS):
                break
    with suppress(RuntimeError):  # It has stopped already.
        stop()
    time.sleep(LONGEST_STOP_SECONDS)
    os._exit(1)  # It is stuck, and there may be no parent left to kill it.
