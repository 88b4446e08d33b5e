"""The way in to a Pulsar cluster."""

import threading
from collections.abc import Mapping
from functools import partial
from typing import Self

from offloader.broker.admin.backlog_scan import BacklogScan, scan_backlog
from offloader.broker.admin.client import Admin
from offloader.broker.admin.inspection import Inspector
from offloader.broker.admin.metadata import ClusterMetadata
from offloader.broker.admin.policy_lookup import PolicyFinder
from offloader.broker.admin.provisioning import Provisioning
from offloader.broker.admin.rest import Rest
from offloader.broker.auth.credentials import Credentials
from offloader.broker.binary.pool import ConnectionPool
from offloader.broker.binary.producer import Producer
from offloader.broker.binary.schemas import fetch_schema, register_schema
from offloader.broker.consumers.hold import Hold
from offloader.broker.consumers.inheritance import Inheritance, PolicyEvents
from offloader.broker.consumers.shared_prefetch import SharedPrefetch
from offloader.broker.consumers.stream import EntryStream
from offloader.broker.consumers.topic_policies import (
    SYSTEM_TOPIC,
    TopicPolicies,
    read_topic_policies,
)
from offloader.broker.model import Schema
from offloader.config import PulsarSettings
from offloader.positions import EARLIEST, Position
from offloader.topics import Topic

DEFAULT_PREFETCH_BYTES = 16 << 20


class Broker:
    """Thread-safe. It connects on first use, and every call retries by itself."""

    def __init__(self, settings: PulsarSettings) -> None:
        self._settings = settings
        self.service_url = settings.service_url
        self._closed = threading.Event()
        self._credentials = Credentials(settings)
        self._rest = Rest(settings, self._credentials, self._closed)
        self._connections = ConnectionPool(settings, self._credentials, self._closed)
        policies = PolicyFinder(self._rest)
        self.admin = Admin(self._rest, policies, settings.cluster)
        self.inspector = Inspector(self._rest, policies, self._credentials)
        self.provisioning = Provisioning(self._rest)
        self.metadata = ClusterMetadata(self._rest)
        self.inheritance = Inheritance(policies, self._policy_events)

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

    def connect(self) -> None:
        """Raises unless the binary port accepts these credentials. Other calls do not need it."""
        self._connections.call("connect", self._connections.to_service)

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
        shared: SharedPrefetch | None = None,
        stop: Position | None = None,
    ) -> EntryStream:
        """The entries from the one that holds `start`, or from the first that the broker has.

        With `through`, it reads what that durable subscription keeps, and acknowledges nothing.
        """
        return EntryStream(
            self._connections,
            self.admin,
            partition,
            start,
            name_prefix=self._settings.subscription_prefix,
            prefetch_bytes=prefetch_bytes,
            through=through,
            compacted=compacted,
            shared=shared,
            stop=stop,
        )

    def scan(self, partition: Topic, start: Position) -> BacklogScan | None:
        """What the broker reads from `start` in one request. None if that proves nothing."""
        with self.read(partition, start) as stream:
            if (name := stream.subscription) is None:
                return None
            return scan_backlog(self._rest, partition, name, start)

    def topic_policies(self, tenant: str, namespace: str) -> dict[Topic, TopicPolicies]:
        """Of the topics that have any. Raises UnknownTopicError without a system topic."""
        found: dict[Topic, TopicPolicies] = {}
        for partition in self._system_partitions(tenant, namespace):
            with self.read(partition, EARLIEST, compacted=True) as stream:
                found |= read_topic_policies(partition, stream, partial(self.schema, partition))
        return found

    def producer(self, partition: Topic, name: str, schema: Schema | None = None) -> Producer:
        """On a connection of its own, which its `close` ends. It may create a missing topic."""
        return Producer(self._settings, self._credentials, self._closed, partition, name, schema)

    def register_schema(self, partition: Topic, schema: Schema) -> bytes:
        """The version that it has on this topic. Registering it again changes nothing."""
        return register_schema(self._connections, partition, schema)

    def schema(self, topic: Topic, version: bytes) -> Schema | None:
        """None if it is missing."""
        return fetch_schema(self._connections, topic, version)

    def _policy_events(self, tenant: str, namespace: str) -> PolicyEvents:
        named = self.topic_policies(tenant, namespace)
        states = map(self.admin.state, self._system_partitions(tenant, namespace))
        last = (state.ledgers[-1] for state in states)
        return PolicyEvents(named, ",".join(f"{each.id}:{each.entries}" for each in last))

    def _system_partitions(self, tenant: str, namespace: str) -> list[Topic]:
        events = Topic(tenant, namespace, SYSTEM_TOPIC)
        return [events.partition(n) for n in range(self.admin.partition_count(events))] or [events]
