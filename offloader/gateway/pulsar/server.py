"""The ports that speak Pulsar's protocol: that of the clients, and that of other gateways."""

import asyncio
import socket
import ssl
from contextlib import suppress

from offloader.gateway.listener import DRAIN_SECONDS, HangUpError
from offloader.gateway.peers import Peers
from offloader.gateway.pulsar.relay import Relay
from offloader.gateway.pulsar.routes import Cluster
from offloader.gateway.subscriptions.registry import Subscriptions
from offloader.wire.frames import MalformedFrameError

_ACK_GROUPING_SECONDS = 0.25  # Clients send their acknowledgements every 100 ms.


class PulsarServer:
    def __init__(
        self, cluster: Cluster, subscriptions: Subscriptions, peers: Peers, *, has_admin_port: bool
    ) -> None:
        self._cluster = cluster
        self._subscriptions = subscriptions
        self._peers = peers
        self._has_admin_port = has_admin_port
        self._relays: set[Relay] = set()

    @property
    def connections(self) -> int:
        return len(self._relays)

    @property
    def forwarded_consumers(self) -> int:
        return sum(relay.forwarded_consumers for relay in self._relays)

    async def take(self, accepted: socket.socket, _peer: str, tls: ssl.SSLContext | None) -> None:
        """A client may come from an HTTP lookup at the admin port, and so name no broker."""
        await self._relay(accepted, tls, self._peers, reaches_all_brokers=self._has_admin_port)

    async def take_forwarded(
        self, accepted: socket.socket, _peer: str, _tls: ssl.SSLContext | None
    ) -> None:
        """It is not forwarded again. The other gateway may have an admin port."""
        has_broker = self._subscriptions.services.has_broker
        await self._relay(accepted, self._peers.tls, None, reaches_all_brokers=has_broker)

    async def drain(self) -> None:
        """Producers get their receipts, and subscriptions the acknowledgements on their way."""
        if self._relays:
            await asyncio.sleep(_ACK_GROUPING_SECONDS)
        for relay in self._relays:
            relay.stop_listening()
        with suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_SECONDS):
                while any(relay.is_busy for relay in self._relays):
                    await asyncio.sleep(0.01)
        for relay in self._relays:
            relay.close()

    async def _relay(
        self,
        accepted: socket.socket,
        tls: ssl.SSLContext | None,
        peers: Peers | None,
        *,
        reaches_all_brokers: bool,
    ) -> None:
        relay = Relay(
            self._cluster, self._subscriptions, peers=peers, reaches_all_brokers=reaches_all_brokers
        )
        self._relays.add(relay)
        try:
            await relay.run(accepted, tls)
        except MalformedFrameError as error:
            cause = f"It does not speak Pulsar's protocol: {error}."
            raise HangUpError("garbage", cause) from error
        finally:
            self._relays.discard(relay)
