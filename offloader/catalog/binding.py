"""Tying an archive to one cluster, which its name alone cannot do.

Pulsar shows a tenant nothing that identifies a cluster. But the broker gives each namespace a
system topic, which outlives the others, so its creation time tells one cluster from the next.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress

from offloader.broker import UNKNOWN_TIME, Broker
from offloader.catalog.archive import Catalog
from offloader.catalog.generations import TopicRecord
from offloader.catalog.identity import (
    CLOCK_SKEW_MILLIS,
    UnclearGenerationError,
    is_live,
    live_partitions,
    namespace_created_at,
)
from offloader.catalog.manifest import ClusterIdentity, Manifest, edit_manifest
from offloader.errors import (
    AccessDeniedError,
    CorruptArchiveError,
    OffloaderError,
    UnknownTopicError,
    UsageError,
)
from offloader.topics import Topic

_MOST_NAMESPACES = 4


def check_cluster(catalog: Catalog, broker: Broker, manifest: Manifest) -> None:
    """Raises UsageError unless this broker's cluster may write to the archive."""
    manifest.check_writer(catalog.store.url, broker.admin.cluster_name())
    _ClusterCheck(catalog, broker).check(manifest.binding)


def bind_to_cluster(
    catalog: Catalog, broker: Broker, manifest: Manifest, topics: Iterable[Topic]
) -> Manifest:
    """`check_cluster`, and then note what will tell this cluster, by the topics' namespaces."""
    cluster, name = _ClusterCheck(catalog, broker), broker.admin.cluster_name()
    namespaces = sorted({f"{topic.tenant}/{topic.namespace}" for topic in topics})

    def bound(latest: Manifest | None) -> Manifest:
        latest = latest or manifest
        latest.check_writer(catalog.store.url, name)
        cluster.check(latest.binding)
        binding = cluster.renewed(latest.binding, namespaces) if namespaces else latest.binding
        return latest.changed(cluster=name or latest.cluster, binding=binding)

    return manifest if bound(manifest) == manifest else edit_manifest(catalog.store, bound)


class _ClusterCheck:
    """Compares the broker's cluster with the one that the manifest describes."""

    def __init__(self, catalog: Catalog, broker: Broker) -> None:
        self._catalog = catalog
        self._broker = broker
        self._address = hashlib.sha256(broker.service_url.encode()).hexdigest()
        self._times: dict[str, int | None] = {}

    def check(self, binding: ClusterIdentity | None) -> None:
        if binding and binding.address is None:
            return
        recorded = binding.namespaces if binding else {}
        if any(self._time_of(namespace) == time for namespace, time in recorded.items()):
            return
        gone = []
        for record in self._unended_records():
            if self._has_survived(record):
                return
            gone.append(record)
        if any(self._time_of(namespace) is not None for namespace in recorded):
            sign = "its namespaces are not those that earlier runs saw"
        elif binding and binding.address != self._address:
            sign = "earlier runs had another pulsar.service_url"
        elif topic := next(filter(self._is_older, gone), None):
            sign = f"its {topic.name} is too old to have been made after the archived one"
        else:
            return
        raise UsageError(
            f"The archive at {self._catalog.store.url} belongs to another cluster: this one has "
            f"none of its topics, and {sign}. Use another store.url. If this cluster replaces "
            "that one, or the namespaces were deleted, run `offloader init --rebind`."
        )

    def renewed(self, binding: ClusterIdentity | None, namespaces: list[str]) -> ClusterIdentity:
        # Those that were not asked about, or would not answer, stay as they are.
        asked = {name: time for name, time in self._times.items() if time is not None}
        times = (binding.namespaces if binding else {}) | asked
        times = {name: time for name, time in times.items() if time != UNKNOWN_TIME}
        for name in namespaces[:_MOST_NAMESPACES]:
            if name not in times and len(times) < _MOST_NAMESPACES and (t := self._time_of(name)):
                times[name] = t
        # Hosts may reach one cluster by different addresses, and must not rewrite it in turn.
        address = binding.address if binding and times else None
        return ClusterIdentity(namespaces=times, address=address or self._address)

    def _time_of(self, namespace: str) -> int | None:
        """None if the broker will not say."""
        if namespace not in self._times:
            self._times[namespace] = None
            with suppress(OffloaderError):
                self._times[namespace] = namespace_created_at(self._broker, namespace)
        return self._times[namespace]

    def _unended_records(self) -> Iterator[TopicRecord]:
        for topic in self._catalog.topics():
            with suppress(CorruptArchiveError):
                record = self._catalog.topic(topic)
                if record and record.generations and record.newest.ended_at is None:
                    yield record

    def _has_survived(self, record: TopicRecord) -> bool:
        with suppress(AccessDeniedError, CorruptArchiveError, UnclearGenerationError):
            live = live_partitions(self._broker, record.name)
            return is_live(self._catalog, self._broker, record, record.newest, live)
        return False

    def _is_older(self, record: TopicRecord) -> bool:
        """On one cluster, a topic that is made again has a later time and higher ledger ids."""
        for partition in record.partitions(record.newest):
            with suppress(AccessDeniedError, CorruptArchiveError, UnknownTopicError):
                live = self._broker.admin.ledgers(partition)
                head = self._catalog.partition(partition, record.newest.number).head
                closings = (segment.closed_at for segment in head.recent) if head else ()
                alive_at = max([record.newest.created_at[partition.index], *closings])
                if UNKNOWN_TIME < live.created_at < alive_at - CLOCK_SKEW_MILLIS:
                    return True
                if head and live.ledgers and live.ledgers[0].id <= head.frontier:
                    return True
        return False
