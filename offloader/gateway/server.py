"""The gateway as a whole: its ports, its limits, its health, and how it stops."""

import asyncio
import logging
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from offloader.config import Config, GatewaySettings
from offloader.errors import OffloaderError, UsageError
from offloader.extras import needing_extra
from offloader.files.rotating import SecretFile
from offloader.gateway.health import STUCK_SECONDS, Health
from offloader.gateway.listener import (
    DRAIN_SECONDS,
    HANDSHAKE_SECONDS,
    CertificateFiles,
    HangUpError,
    Listener,
    is_loopback,
)
from offloader.gateway.peers import Peers
from offloader.gateway.pulsar.cold_only import NoBroker
from offloader.gateway.pulsar.routes import Brokers, Cluster
from offloader.gateway.pulsar.server import PulsarServer
from offloader.gateway.services import Services
from offloader.gateway.subscriptions.registry import Subscriptions
from offloader.reading.tiers import open_tiers

if TYPE_CHECKING:
    from offloader.gateway.admin.server import AdminServer
    from offloader.gateway.kafka.server import KafkaServer

log = logging.getLogger(__name__)

_TICK_SECONDS = 1.0


class _Port(NamedTuple):
    listener: Listener
    take: Callable[[socket.socket, str, ssl.SSLContext | None], Awaitable[None]]
    """Serves a connection. If it ends that itself, it raises why."""
    connections: Callable[[], int]  # those that gateway.max_connections limits together


@contextmanager
def open_gateway(
    config: Config, *, cold_only: bool, own_token: str | None = None
) -> Iterator["Gateway"]:
    """Only a client in this very process has `own_token`, which means nothing to other gateways."""
    settings = config.gateway
    if cold_only and settings.admin_listen:
        raise UsageError(
            "The admin API is the broker's, and --cold-only has no broker. Leave out "
            "--admin-listen and gateway.admin_listen."
        )
    token = _cold_only_token(settings, own_token) if cold_only else None
    with ExitStack() as resources:

        def listen(address: str, setting: str, *, is_shared: bool) -> Listener:
            return resources.enter_context(closing(Listener(address, setting, is_shared=is_shared)))

        has_workers = settings.workers > 1
        for_clients = listen(settings.listen, "--listen", is_shared=has_workers)
        peer_listen = settings.peer_listen or f"{for_clients.host}:0"
        for_peers = listen(peer_listen, "gateway.peer_listen", is_shared=False)
        peers = Peers(for_peers, settings.peer_host, can_forward=own_token is None)
        tiers = resources.enter_context(open_tiers(config, cold_only=cold_only, is_checked=False))
        services = Services(tiers, settings, peers.me, peers.answers)
        resources.callback(services.close)
        cluster: Cluster = (
            NoBroker(token, services) if cold_only else Brokers(config.require_pulsar(), own_token)
        )
        gateway = Gateway(settings, for_clients, peers, cluster, services)
        if settings.admin_listen:
            for_admins = listen(settings.admin_listen, "--admin-listen", is_shared=has_workers)
            gateway.serve_admin_api(for_admins, config)
        if settings.kafka_listen:
            for_kafka = listen(settings.kafka_listen, "--kafka-listen", is_shared=has_workers)
            gateway.serve_kafka(for_kafka, settings)
        yield gateway


def _cold_only_token(settings: GatewaySettings, own_token: str | None) -> Callable[[], str] | None:
    if own_token:
        return lambda: own_token
    if settings.token_file:
        file = SecretFile(settings.token_file, "gateway.token_file")
        file.current()
        return file.current
    if token := settings.token.get_secret_value().strip() if settings.token else "":
        return lambda: token
    for listen in filter(None, [settings.listen, settings.peer_listen, settings.kafka_listen]):
        if not is_loopback(listen):
            raise UsageError(
                f"With no broker to check credentials, anybody who can reach {listen} could read "
                "the whole archive. Set gateway.token_file, or OFFLOADER_GATEWAY__TOKEN."
            )
    return None


class Gateway:
    def __init__(
        self,
        settings: GatewaySettings,
        listener: Listener,
        peers: Peers,
        cluster: Cluster,
        services: Services,
    ) -> None:
        self.services = services
        self._listener = listener
        self._certificate = None
        if settings.cert_file and settings.key_file:
            self._certificate = CertificateFiles(settings.cert_file, settings.key_file)
        self._cluster = cluster
        self._max_connections = settings.max_connections
        self._subscriptions = Subscriptions(services)
        self._pulsar = pulsar = PulsarServer(
            cluster, self._subscriptions, peers, has_admin_port=bool(settings.admin_listen)
        )
        self._admin: AdminServer | None = None
        self._kafka: KafkaServer | None = None
        self._open_kafka: Callable[[], KafkaServer] | None = None  # It needs the running loop.
        self._ports = [
            _Port(listener, pulsar.take, self._clients),
            _Port(peers.listener, pulsar.take_forwarded, self._clients),
        ]
        self.url = f"{'pulsar+ssl' if self._certificate else 'pulsar'}://{listener.address}"
        self.addresses = {"Serving": self.url}
        """What each port is for, and where it is."""
        self._ticked_at: float | None = None
        self._last_refusal = ""
        services.metrics.connections.set_function(self._clients)
        services.metrics.store_down.set_function(lambda: services.storage.watch.is_down)

    def serve_admin_api(self, listener: Listener, config: Config) -> None:
        from offloader.gateway.admin.server import AdminServer

        self._admin = admin = AdminServer(config, self._listener.port, self._subscriptions)
        self._ports.append(_Port(listener, admin.take, lambda: admin.connections))
        scheme = "https" if self._certificate else "http"
        self.addresses["Admin API"] = f"{scheme}://{listener.address}"

    def serve_kafka(self, listener: Listener, settings: GatewaySettings) -> None:
        with needing_extra("kafka", "kio"):
            from offloader.gateway.kafka.server import KafkaServer

        self._open_kafka = partial(KafkaServer, settings, listener, self._cluster, self.services)
        self.addresses["Kafka API"] = listener.address

    def health(self) -> Health:
        """For any thread."""
        if self.services.is_draining:
            return Health.STOPPING
        if self._ticked_at is None:
            return Health.STARTING
        is_stuck = time.monotonic() - self._ticked_at > STUCK_SECONDS
        return Health.STUCK if is_stuck else Health.SERVING

    async def run(self, stop: asyncio.Event, on_ready: Callable[[], None]) -> None:
        watch = self.services.storage.watch
        await watch.open()
        if self._open_kafka:
            self._kafka = kafka = self._open_kafka()
            self._ports.append(_Port(kafka.listener, kafka.take, self._clients))
        chores = [*map(self._accept, self._ports), self._tick(), watch.run()]
        async with asyncio.TaskGroup() as group:
            running = [group.create_task(chore) for chore in chores]
            self._ticked_at = time.monotonic()
            on_ready()
            await stop.wait()
            for chore in running:
                chore.cancel()
        for port in self._ports:
            port.listener.close()
        giving_up = asyncio.create_task(watch.give_up_if_down())
        await asyncio.gather(self._drain(), *([self._admin.drain()] if self._admin else []))
        giving_up.cancel()
        if self._kafka:
            self._kafka.close()

    def _clients(self) -> int:
        return self._pulsar.connections + (self._kafka.connections if self._kafka else 0)

    async def _accept(self, port: _Port) -> None:
        while True:
            try:
                accepted, peer = await port.listener.accept()
            except OSError as error:
                log.error("Cannot accept a connection: %s.", error.strerror)
                await asyncio.sleep(_TICK_SECONDS)
                continue
            if port.connections() >= self._max_connections:
                accepted.close()
                self._note_refusal(peer, "limit", "gateway.max_connections is reached.")
            else:
                tls = self._certificate.current() if self._certificate else None
                self.services.spawn(self._attend(peer, port.take(accepted, peer, tls)))
            # It counts from its task's first step, and a queue of them must not hold others up.
            await asyncio.sleep(0)

    async def _attend(self, peer: str, connection: Awaitable[None]) -> None:
        try:
            await connection
        except HangUpError as error:
            self._note_refusal(peer, error.reason, str(error))
        except TimeoutError:
            self._note_refusal(peer, "timeout", f"No handshake in {HANDSHAKE_SECONDS:.0f} s.")
        except ssl.SSLError as error:
            self._note_refusal(peer, "tls", f"The TLS handshake failed ({error.reason}).")
        except OffloaderError as error:
            self._note_refusal(peer, "broker", str(error))
        except OSError as error:
            log.debug("The connection from %s broke: %s", peer, error)
        except Exception as error:
            self.services.report(f"Closed the connection from {peer}", error)

    def _note_refusal(self, peer: str, reason: str, cause: str) -> None:
        """Of a flood with one reason, only the first in each tick is a warning."""
        self.services.metrics.refused_connections.labels(reason).inc()
        level = logging.DEBUG if reason == self._last_refusal else logging.WARNING
        self._last_refusal = reason
        log.log(level, "Closed the connection from %s. %s", peer, cause)

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self._subscriptions.tick()
            self.services.storage.loader.cache.forget_unused()
            self.services.metrics.forwarded_consumers.set(self._pulsar.forwarded_consumers)
            self._ticked_at, self._last_refusal = time.monotonic(), ""

    async def _drain(self) -> None:
        """Once the clients have gone, their subscriptions save what has been acknowledged."""
        log.info("Stopping.")
        self.services.is_draining = True
        if self._kafka:
            self._kafka.stop()
        await self._pulsar.drain()
        if self.services.tasks:
            await asyncio.wait(self.services.tasks, timeout=DRAIN_SECONDS)
