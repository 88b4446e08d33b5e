"""The Kafka port: which requests it answers, and its connections."""

import ipaddress
import socket
import ssl

from offloader.config import Config
from offloader.gateway.kafka.calls import Client, Node
from offloader.gateway.kafka.connection import Connection
from offloader.gateway.kafka.dispatch import Handlers
from offloader.gateway.listener import Listener
from offloader.gateway.services import Services


class KafkaServer:
    def __init__(self, config: Config, listener: Listener, services: Services) -> None:
        self._listener = listener
        self._advertised = config.gateway.kafka_advertised_address
        self._connections: set[Connection] = set()
        self._handlers = Handlers(
            [
                # One line for each part.
            ]
        )

    @property
    def connections(self) -> int:
        return len(self._connections)

    async def take(self, accepted: socket.socket, peer: str, tls: ssl.SSLContext | None) -> None:
        """Until either side leaves. Raises why, if the gateway ended it."""
        own_ip = ipaddress.ip_address(accepted.getsockname()[0])
        host = own_ip if self._listener.ip.is_unspecified else self._listener.host
        node = Node.at(self._advertised or f"{host}:{self._listener.port}")
        client = Client(peer, node, is_private=tls is not None or own_ip.is_loopback)
        connection = Connection(client, self._handlers)
        self._connections.add(connection)
        try:
            await connection.run(accepted, tls)
        finally:
            self._connections.discard(connection)

    def stop(self) -> None:
        for connection in self._connections:
            connection.stop()
