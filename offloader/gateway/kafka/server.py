"""The Kafka port: which requests it answers, and its connections."""

import ipaddress
import socket
import ssl
from contextlib import closing

from offloader.config import GatewaySettings
from offloader.gateway.kafka.access import Access, Gatekeeper, NotAuthenticatedError
from offloader.gateway.kafka.budgets import Budget, Share
from offloader.gateway.kafka.calls import Client, Node
from offloader.gateway.kafka.connection import Connection
from offloader.gateway.kafka.directory import Directory
from offloader.gateway.kafka.dispatch import Handlers
from offloader.gateway.kafka.failures import Failures
from offloader.gateway.kafka.fetch import Fetch
from offloader.gateway.kafka.groups.apis import group_apis
from offloader.gateway.kafka.groups.registry import Groups
from offloader.gateway.kafka.list_offsets import ListOffsets
from offloader.gateway.kafka.metadata import Metadata
from offloader.gateway.kafka.partitions import Partitions
from offloader.gateway.kafka.sasl import Sasl
from offloader.gateway.kafka.writes import REFUSALS
from offloader.gateway.listener import HangUpError, Listener
from offloader.gateway.offsets.logs import OffsetLogs
from offloader.gateway.pulsar.routes import Cluster
from offloader.gateway.services import Services
from offloader.gateway.threads import Threads

_REQUEST_BYTES = 256 << 20
_RESPONSE_BYTES = 128 << 20


class KafkaServer:
    def __init__(
        self, settings: GatewaySettings, listener: Listener, cluster: Cluster, services: Services
    ) -> None:
        self.listener = listener
        self._advertised = settings.kafka_advertised_address
        self._gatekeeper = Gatekeeper(cluster)
        self._connections: set[Connection] = set()
        self._for_requests, self._for_responses = Budget(_REQUEST_BYTES), Budget(_RESPONSE_BYTES)
        services.metrics.kafka_waiting_bytes.set_function(lambda: self._for_responses.used)
        self._directory, self._logs = Directory(services.storage), OffsetLogs(services)
        partitions, failures = Partitions(self._directory, self._logs), Failures(services)
        others = [Node.at(address) for address in settings.kafka_replicas]
        archive_url = services.storage.tiers.catalog.store.url
        self._group_threads = Threads("gateway-groups")
        self._groups = Groups(services, self._directory, failures, self._group_threads)
        apis = [
            *Metadata(self._directory, failures, others, archive_url).apis,
            *ListOffsets(partitions, failures).apis,
            *group_apis(self._groups),
            *Fetch(partitions, failures).apis,
            *REFUSALS,
        ]
        self._handlers = Handlers(apis, services.metrics)

    @property
    def connections(self) -> int:
        return len(self._connections)

    async def take(self, accepted: socket.socket, peer: str, tls: ssl.SSLContext | None) -> None:
        """Until either side leaves. Raises why, if the gateway ended it."""
        own_ip = ipaddress.ip_address(accepted.getsockname()[0])
        host = own_ip if self.listener.ip.is_unspecified else self.listener.host
        node = Node.at(self._advertised or f"{host}:{self.listener.port}")
        with closing(Access(self._gatekeeper)) as access:
            sasl = Sasl(access, is_private=tls is not None or own_ip.is_loopback)
            client = Client(peer, node, access, sasl, Share(self._for_responses))
            connection = Connection(client, self._handlers, self._for_requests)
            self._connections.add(connection)
            try:
                await connection.run(accepted, tls)
            except NotAuthenticatedError as error:
                raise HangUpError("credentials", str(error)) from error
            finally:
                self._connections.discard(connection)

    def stop(self) -> None:
        """Clients go on at another gateway, once their commits have been answered."""
        for connection in self._connections:
            connection.stop()
        self._groups.stop()
        self._logs.close()  # The gateway would wait for their tasks.

    def close(self) -> None:
        self._directory.close()
        self._group_threads.close()
