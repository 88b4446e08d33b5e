"""The way in to a Pulsar cluster."""

import threading
from collections.abc import Mapping
from typing import Self

from offloader.broker.admin.client import Admin
from offloader.broker.admin.provisioning import Provisioning
from offloader.broker.admin.rest import Rest
from offloader.broker.auth.credentials import Credentials
from offloader.broker.backlog_scan import scan_backlog
from offloader.broker.binary.pool import Connections
from offloader.broker.binary.producer import Producer, register_schema
from offloader.broker.binary.refusals import RefusedError, is_lost_in_bookkeeper
from offloader.broker.binary.stream import EntryStream
from offloader.broker.hold import Hold
from offloader.broker.model import Schema
from offloader.config import PulsarSettings
from offloader.positions import EARLIEST, Position
from offloader.topics import Topic
from offloader.wire import commands_pb2 as pb

DEFAULT_PREFETCH_BYTES = 16 << 20
_VERSION_BYTES = 8


class Broker:
    """Thread-safe. It connects on first use, and every call retries by itself."""

    def __init__(self, settings: PulsarSettings) -> None:
        self._settings = settings
        self.service_url = settings.service_url
        self._subscription_prefix = settings.subscription_prefix
        self._closed = threading.Event()
        self._credentials = Credentials(settings)
        self._rest = Rest(settings, self._credentials, self._closed)
        self._connections = Connections(settings, self._credentials, self._closed)
        self.admin = Admin(self._rest, settings.cluster)
        self.provisioning = Provisioning(self._rest)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Calls that wait in other threads end with ClosedError."""
        self._closed.set()
        self._connections.close()
        self._rest.close()
        self._credentials.close()

    def hold(
        self, partition: Topic, name: str, labels: Mapping[str, str], *, at_latest: bool
    ) -> Hold:
        """Connect to the subscription `name`. `labels` and `at_latest` apply if it is new."""
        return Hold(self._connections, self.admin, partition, name, labels, at_latest=at_latest)

    def read(
        self,
        partition: Topic,
        start: Position,
        *,
        prefetch_bytes: int = DEFAULT_PREFETCH_BYTES,
        through: str | None = None,
        compacted: bool = False,
    ) -> EntryStream:
        """The entries from the one that holds `start`, or from the first that the broker has.

        With `through`, it reads what that durable subscription keeps, and acknowledges nothing.
        """
        return EntryStream(
            self._connections,
            self.admin,
            partition,
            start,
            name_prefix=self._subscription_prefix,
            prefetch_bytes=prefetch_bytes,
            through=through,
            compacted=compacted,
        )

    def readable_through(self, partition: Topic, start: Position) -> Position:
        """How far from `start` one scan proves every entry readable. EARLIEST if it proves none."""
        with self.read(partition, start) as stream:
            if (name := stream.subscription) is None:
                return EARLIEST
            return scan_backlog(self._rest, partition, name, start, self.admin.ledgers)

    def producer(self, partition: Topic, name: str, schema: Schema | None = None) -> Producer:
        """On a connection of its own, which its `close` ends. It may create a missing topic."""
        return Producer(self._settings, self._credentials, self._closed, partition, name, schema)

    def register_schema(self, partition: Topic, schema: Schema) -> bytes:
        """The version that it has on this topic. Registering it again changes nothing."""
        return register_schema(self._connections, partition, schema)

    def schema(self, topic: Topic, version: bytes) -> Schema | None:
        """The exact bytes of a schema, which the admin API would rewrite. None if it is missing."""
        if len(version) < _VERSION_BYTES:
            # A producer can put anything there, and the broker would drop the connection.
            return None

        def attempt(timeout: float) -> Schema | None:
            request = pb.GetSchema(topic=topic.url.encode(), version=version)
            connection = self._connections.to_service(timeout)
            try:
                found = connection.request(pb.Command.GET_SCHEMA, request, timeout).schema
            except RefusedError as refusal:
                if refusal.code == pb.TOPIC_NOT_FOUND or is_lost_in_bookkeeper(str(refusal)):
                    return None
                raise
            properties = tuple((_text(item.key), _text(item.value)) for item in found.properties)
            return Schema(version, _text(found.name), found.type, found.data, properties)

        return self._connections.call(f"fetch schema {version.hex()} of {topic}", attempt)


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
