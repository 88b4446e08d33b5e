"""The gateway as a whole: its ports, its limits, its health, and how it stops."""

import asyncio
import logging
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from offloader.config import Config, GatewaySettings
from offloader.errors import OffloaderError, UsageError
from offloader.extras import needing_extra
from offloader.files.rotating import SecretFile
from offloader.gateway.health import STUCK_SECONDS, Health
from offloader.gateway.listener import CertificateFiles, HangUpError, Listener, is_loopback
from offloader.gateway.peers import Peers
from offloader.gateway.pulsar.cold_only import NoBroker
from offloader.gateway.pulsar.link import FrozenPeerError
from offloader.gateway.pulsar.lookups import UnknownBrokerError
from offloader.gateway.pulsar.relay import HANDSHAKE_SECONDS, Relay
from offloader.gateway.pulsar.routes import Brokers, Cluster
from offloader.gateway.services import Services
from offloader.gateway.subscriptions.registry import Subscriptions
from offloader.reading.tiers import open_tiers
from offloader.wire.frames import MalformedFrameError

if TYPE_CHECKING:
    from offloader.gateway.admin.server import AdminServer
    from offloader.gateway.kafka.server import KafkaServer

log = logging.getLogger(__name__)

_TICK_SECONDS = 1.0
_ACK_GROUPING_SECONDS = 0.25  # Clients send their acknowledgements every 100 ms.
_DRAIN_SECONDS = 10.0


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
        self._peers = peers
        self._certificate = None
        if settings.cert_file and settings.key_file:
            self._certificate = CertificateFiles(settings.cert_file, settings.key_file)
        self._cluster = cluster
        self._max_connections = settings.max_connections
        self._subscriptions = Subscriptions(services)
        self._relays: set[Relay] = set()
        self._admin_ports: dict[Listener, AdminServer] = {}
        self._open_kafka: Callable[[], KafkaServer] | None = None  # It needs the running loop.
        self._kafka_ports: dict[Listener, KafkaServer] = {}
        self.addresses = {"Serving": self.url}
        """What each port is for, and where it is."""
        self._ticked_at: float | None = None
        self._last_refusal = ""
        services.metrics.connections.set_function(lambda: self._connections)
        services.metrics.store_down.set_function(lambda: services.storage.watch.is_down)

    @property
    def url(self) -> str:
        scheme = "pulsar+ssl" if self._certificate else "pulsar"
        return f"{scheme}://{self._listener.host}:{self._listener.port}"

    @property
    def _connections(self) -> int:
        return len(self._relays) + sum(each.connections for each in self._kafka_ports.values())

    def serve_admin_api(self, listener: Listener, config: Config) -> None:
        from offloader.gateway.admin.server import AdminServer

        admin = AdminServer(config, self._listener.port, self._subscriptions)
        self._admin_ports[listener] = admin
        scheme = "https" if self._certificate else "http"
        self.addresses["Admin API"] = f"{scheme}://{listener.host}:{listener.port}"

    def serve_kafka(self, listener: Listener, settings: GatewaySettings) -> None:
        with needing_extra("kafka", "kio"):
            from offloader.gateway.kafka.server import KafkaServer

        self._open_kafka = partial(KafkaServer, settings, listener, self._cluster, self.services)
        self.addresses["Kafka API"] = f"{listener.host}:{listener.port}"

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
            kafka = self._open_kafka()
            self._kafka_ports = {kafka.listener: kafka}
        listeners = self._listener, self._peers.listener, *self._admin_ports, *self._kafka_ports
        chores = [*map(self._accept, listeners), self._tick(), watch.run()]
        async with asyncio.TaskGroup() as group:
            running = [group.create_task(chore) for chore in chores]
            self._ticked_at = time.monotonic()
            on_ready()
            await stop.wait()
            for chore in running:
                chore.cancel()
        for listener in listeners:
            listener.close()
        giving_up = asyncio.create_task(watch.give_up_if_down())
        await asyncio.gather(self._drain(), *(each.drain() for each in self._admin_ports.values()))
        giving_up.cancel()
        for kafka in self._kafka_ports.values():
            kafka.close()

    async def _accept(self, listener: Listener) -> None:
        is_for_peers, admin = listener is self._peers.listener, self._admin_ports.get(listener)
        # What another gateway has forwarded is not forwarded again.
        peers = None if is_for_peers else self._peers
        # For those who come from an HTTP lookup, be it by way of another gateway.
        reaches_all = self.services.has_broker and (is_for_peers or bool(self._admin_ports))
        while True:
            try:
                accepted, peer = await listener.accept()
            except OSError as error:
                log.error("Cannot accept a connection: %s.", error.strerror)
                await asyncio.sleep(_TICK_SECONDS)
                continue
            tls = self._certificate.current() if self._certificate else None
            if (admin.connections if admin else self._connections) >= self._max_connections:
                accepted.close()
                self._note_refusal(peer, "limit", "gateway.max_connections is reached.")
            elif admin:
                self.services.spawn(admin.take(accepted, tls))
            elif kafka := self._kafka_ports.get(listener):
                self.services.spawn(self._attend(peer, kafka.take(accepted, peer, tls)))
            else:
                relay = Relay(
                    self._cluster, self._subscriptions, peers=peers, reaches_all_brokers=reaches_all
                )
                self._relays.add(relay)
                tls = self._peers.tls if is_for_peers else tls
                self.services.spawn(self._attend(peer, self._relay(relay, accepted, tls)))
            await asyncio.sleep(0)  # A queue of connections must not keep the others waiting.

    async def _relay(
        self, relay: Relay, accepted: socket.socket, tls: ssl.SSLContext | None
    ) -> None:
        try:
            await relay.run(accepted, tls)
        finally:
            self._relays.discard(relay)

    async def _attend(self, peer: str, connection: Awaitable[None]) -> None:
        try:
            await connection
        except HangUpError as error:
            self._note_refusal(peer, error.reason, str(error))
        except TimeoutError:
            self._note_refusal(peer, "timeout", f"No handshake in {HANDSHAKE_SECONDS:.0f} s.")
        except ssl.SSLError as error:
            self._note_refusal(peer, "tls", f"The TLS handshake failed ({error.reason}).")
        except MalformedFrameError as error:
            self._note_refusal(peer, "garbage", f"It does not speak Pulsar's protocol: {error}.")
        except FrozenPeerError as error:
            self._note_refusal(peer, "frozen", str(error))
        except UnknownBrokerError as error:
            self._note_refusal(peer, "unknown_broker", str(error))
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
            forwarded = sum(relay.forwarded_consumers for relay in self._relays)
            self.services.metrics.forwarded_consumers.set(forwarded)
            self._ticked_at, self._last_refusal = time.monotonic(), ""

    async def _drain(self) -> None:
        """Producers get their receipts, and subscriptions save what has been acknowledged."""
        log.info("Stopping.")
        self.services.is_draining = True
        for kafka in self._kafka_ports.values():
            kafka.stop()
        if self._relays:
            await asyncio.sleep(_ACK_GROUPING_SECONDS)
        for relay in self._relays:
            relay.stop_listening()
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                while any(relay.is_busy for relay in self._relays):
                    await asyncio.sleep(0.01)
        for relay in self._relays:
            relay.close()
        if self.services.tasks:
            await asyncio.wait(self.services.tasks, timeout=_DRAIN_SECONDS)
