"""The parent of the workers: it starts them, replaces them, speaks for them and stops them."""

import logging
import multiprocessing
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import wait

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from offloader.config import GatewaySettings
from offloader.errors import OffloaderError, UsageError
from offloader.gateway.health import STUCK_SECONDS, Health, health_checks
from offloader.gateway.listener import Listener
from offloader.gateway.processes.totals import add_up
from offloader.gateway.processes.worker import LONGEST_STOP_SECONDS, Heartbeat, WorkerJob, work
from offloader.monitoring.server import serving_metrics

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_SECONDS_BETWEEN_STARTS = 3.0
_LONGEST_START_SECONDS = 300.0
_LAST_PORT = 65535
# A forked child would inherit the locks of the thread that serves metrics.
_PROCESSES = multiprocessing.get_context("spawn")


def serve_with_workers(job: WorkerJob, on_ready: Callable[[dict[str, str]], None]) -> None:
    """Until KeyboardInterrupt, which SIGTERM must raise too. Raises if the first start fails."""
    supervisor = _Supervisor(job)
    with ExitStack() as resources:
        if listen := job.config.metrics.listen:
            registry = CollectorRegistry()
            registry.register(supervisor)
            checks = health_checks(supervisor.health)
            resources.enter_context(serving_metrics(listen, registry, checks))
        resources.callback(supervisor.stop)
        with suppress(KeyboardInterrupt):
            on_ready(supervisor.start())
            supervisor.keep_running()


class _Worker:
    def __init__(self, job: WorkerJob) -> None:
        self.job = job
        self.heartbeat: Heartbeat | None = None
        self.failure: OffloaderError | None = None
        self.started_at = self._heard_at = time.monotonic()
        self.pipe, its_end = _PROCESSES.Pipe()
        with its_end:
            self.process = _PROCESSES.Process(target=work, args=(job, its_end))
            self.process.start()

    @property
    def has_ended(self) -> bool:
        return self.pipe.closed

    def listen(self) -> None:
        """Take in what it has sent. If it has died or is stuck, it has ended after this."""
        try:
            while self.pipe.poll():
                self._take(self.pipe.recv())
        except (EOFError, OSError):
            self.end(within=LONGEST_STOP_SECONDS)
            return
        limit = STUCK_SECONDS if self.heartbeat else _LONGEST_START_SECONDS
        is_silent = time.monotonic() - self._heard_at > limit
        if is_silent or (self.heartbeat and self.heartbeat.health is Health.STUCK):
            self.failure = OffloaderError(f"Worker {self.process.pid} stopped responding.")
            self.end(within=0)

    def end(self, *, within: float) -> None:
        self.pipe.close()
        self.process.join(within)
        self.process.kill()
        self.process.join()

    def why_it_ended(self) -> OffloaderError:
        code = self.process.exitcode or 0
        how = f"was killed by signal {-code}" if code < 0 else f"exited with {code}"
        return self.failure or OffloaderError(f"Worker {self.process.pid} {how}.")

    def _take(self, sent: Heartbeat | OffloaderError) -> None:
        self._heard_at = time.monotonic()
        if isinstance(sent, Heartbeat):
            self.heartbeat = sent
        else:
            self.failure = sent


class _Supervisor(Collector):
    """`health` and `collect` are called from other threads."""

    def __init__(self, job: WorkerJob) -> None:
        self._jobs = [
            job._replace(config=job.config.model_copy(update={"gateway": settings}))
            for settings in _settings_of_workers(job.config.gateway)
        ]
        self._workers: list[_Worker] = []
        self._is_stopping = False
        self._restarts = 0
        # What former workers counted. Prometheus would take a fall for a restart from zero.
        self._counted: list[Metric] = []
        self._lock = threading.Lock()

    def start(self) -> dict[str, str]:
        """Returns their addresses once all are serving."""
        for job in self._jobs:
            self._workers.append(_Worker(job))
        while len(heartbeats := self._heartbeats()) < len(self._workers):
            for worker in self._listen():
                raise worker.why_it_ended()
        return heartbeats[0].addresses

    def keep_running(self) -> None:
        while True:
            for worker in self._listen():
                log.error("%s Another takes its place.", worker.why_it_ended())
                self._retire(worker)
            for index, worker in enumerate(self._workers):
                is_due = time.monotonic() - worker.started_at >= _SECONDS_BETWEEN_STARTS
                if worker.has_ended and is_due:
                    self._workers[index] = _Worker(worker.job)

    def stop(self) -> None:
        self._is_stopping = True
        for worker in self._workers:
            worker.pipe.close()
        deadline = time.monotonic() + LONGEST_STOP_SECONDS
        for worker in self._workers:
            worker.end(within=max(0, deadline - time.monotonic()))

    def health(self) -> Health:
        """Never stuck, since it replaces a worker that is."""
        if self._is_stopping:
            return Health.STOPPING
        is_serving = any(heartbeat.health is Health.SERVING for heartbeat in self._heartbeats())
        return Health.SERVING if is_serving else Health.STARTING

    def collect(self) -> list[Metric]:
        with self._lock:
            heartbeats, counted = self._heartbeats(), self._counted
        own = [
            GaugeMetricFamily("offloader_gateway_workers", "Workers that are up.", len(heartbeats)),
            CounterMetricFamily(
                "offloader_gateway_worker_restarts", "Workers that ended.", self._restarts
            ),
        ]
        return add_up(
            [*own, *counted, *(each for heartbeat in heartbeats for each in heartbeat.metrics)]
        )

    def _heartbeats(self) -> list[Heartbeat]:
        return [heartbeat for worker in self._workers if (heartbeat := worker.heartbeat)]

    def _listen(self) -> list[_Worker]:
        """Returns those that have just ended."""
        running = [worker for worker in self._workers if not worker.has_ended]
        wait([worker.pipe for worker in running], _POLL_SECONDS)
        for worker in running:
            worker.listen()
        return [worker for worker in running if worker.has_ended]

    def _retire(self, worker: _Worker) -> None:
        with self._lock:
            metrics, worker.heartbeat = worker.heartbeat.metrics if worker.heartbeat else [], None
            self._counted = add_up([*self._counted, *(m for m in metrics if m.type == "counter")])
            self._restarts += 1


def _settings_of_workers(settings: GatewaySettings) -> list[GatewaySettings]:
    shared = settings.model_copy(update=_unused_addresses(settings))
    host, _, first = (settings.peer_listen or ":0").rpartition(":")
    if not int(first):
        return [shared] * settings.workers
    ports = range(int(first), int(first) + settings.workers)
    if ports[-1] > _LAST_PORT:
        raise UsageError(
            f"Each worker needs a peer port, and {ports[-1]} is none. Lower gateway.peer_listen."
        )
    return [shared.model_copy(update={"peer_listen": f"{host}:{port}"}) for port in ports]


def _unused_addresses(settings: GatewaySettings) -> dict[str, str]:
    """Workers would share a port with another `serve`, or between two protocols, without a word."""
    addresses = {}
    with ExitStack() as held:
        for name in "listen", "admin_listen", "kafka_listen":
            if listen := getattr(settings, name):
                option = f"--{name.replace('_', '-')}"
                addresses[name] = held.enter_context(closing(Listener(listen, option))).address
    return addresses
