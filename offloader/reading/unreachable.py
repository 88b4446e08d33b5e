"""Messages that a read asks for and cannot reach, because Pulsar keeps them somewhere else.

They are in a scalable topic, in a v1 namespace, or on the cluster that a topic was migrated to.
"""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

from offloader.broker import Broker
from offloader.broker.errors import WillNotLoadError
from offloader.broker.model import LedgerList
from offloader.errors import AccessDeniedError, UnknownTopicError, UsageError
from offloader.policy.patterns import Pattern
from offloader.reading.read_request import ReadRequest
from offloader.reading.tiers import PartitionSource, Tiers, group_by
from offloader.topics import Topic, is_v1_namespace

log = logging.getLogger(__name__)

_LOOK_AGAIN_SECONDS = 10.0
_MOST_NAMED = 5
_NOT_READ = "so its later messages are not read"


class UnreachableTopics:
    """Look before reading and check afterwards, so that the error follows all that can be read."""

    def __init__(self, tiers: Tiers, request: ReadRequest) -> None:
        self._tiers = tiers
        self._request = request
        self._cold_only = tiers.format_option("cold_only", True)
        self._look_at = 0.0
        self._warned: set[str] = set()
        self._problem = ""
        self._was_seen_migrated = cache(partial(_was_seen_migrated, tiers))

    @property
    def is_due(self) -> bool:
        """Whether a read that waits for messages should look again."""
        return bool(self._problem) or time.monotonic() >= self._look_at

    def look(self, sources: Sequence[PartitionSource]) -> bool:
        """Whether `check` will raise."""
        if (broker := self._tiers.broker) and not (self._problem or self._request.stops_at_id):
            migrated = list(self._migrated(broker, sources))
            others = dict.fromkeys(self._of_other_kinds(broker, sources))
            remedy = f"Narrow the pattern, or read the archive alone with {self._cold_only}."
            self._problem = _describe(list(others), remedy) + self._describe_migrated(migrated)
            self._look_at = time.monotonic() + _LOOK_AGAIN_SECONDS
        return bool(self._problem)

    def check(self) -> None:
        if self._problem:
            raise UsageError(self._problem.strip())

    def require_none(self, sources: Sequence[PartitionSource]) -> None:
        """For a read that is planned whole before any of it is given."""
        self.look(sources)
        self.check()

    def _describe_migrated(self, found: Sequence[str]) -> str:
        if not self._request.stops_at_latest:
            return _describe(
                found,
                f"For the messages before that, use {self._cold_only} once a run has copied them, "
                f"or end the read with {self._tiers.format_option('end', 'latest')}.",
            )
        for each in found:
            self._warn(f"{each}.")
        return ""

    def _of_other_kinds(self, broker: Broker, sources: Sequence[PartitionSource]) -> Iterator[str]:
        admin, found = broker.admin, {source.partition.base for source in sources}
        for pattern in (each.base for each in self._request.names if isinstance(each, Pattern)):
            for tenant, namespace in pattern.namespaces(admin.tenants, admin.namespaces):
                if is_v1_namespace(namespace):
                    yield f"{tenant}/{namespace} is a v1 namespace, which offloader cannot read"
                    continue
                for topic in admin.scalable_topics_in(tenant, namespace):
                    if pattern.matches(topic) and topic not in found:
                        yield f"{topic} is a scalable topic, which offloader cannot read"

    def _migrated(self, broker: Broker, sources: Sequence[PartitionSource]) -> Iterator[str]:
        admin = broker.admin

        def listing_of(source: PartitionSource) -> LedgerList | None:
            with suppress(UnknownTopicError):
                if source.is_on_broker:
                    return admin.ledgers(source.partition)
            return None

        @cache
        def scalable_in(tenant: str, namespace: str) -> list[Topic] | None:
            with suppress(AccessDeniedError):
                return admin.scalable_topics_in(tenant, namespace)
            return None

        is_migrating = cache(partial(_is_migrating, broker))
        listings, before = self._tiers.for_each(sources, listing_of), self._request.selection.before
        for topic, own in group_by(sources, lambda each: each.partition.base).items():
            live = list(filter(None, map(listings.get, own)))
            # Pulsar deletes a migrated topic once its subscriptions have drained it.
            is_gone = not live and not isinstance(self._request.generation, int)
            if not (is_gone or any(each.terminated_at for each in live)):
                continue
            if before is not None and before <= self._last_known_time(own, live):
                continue
            namespace = topic.tenant, topic.namespace
            has_left: bool | None = any(each.migrated for each in live)
            if is_gone:
                newest = max(each.number for each in own)
                of_newest = (each for each in own if each.number == newest)
                was_seen = any(self._tiers.pool.map(self._was_seen_migrated, of_newest))
                has_left = was_seen or is_migrating(*namespace)
            if has_left:
                yield f"{topic} was migrated to another cluster, {_NOT_READ}"
            elif topic in (scalable_in(*namespace) or ()):
                yield f"{topic} was migrated to a scalable topic, {_NOT_READ}"
            elif scalable_in(*namespace) is None:
                yield (
                    f"{topic} has ended on this broker, and it takes `consume` on its namespace to "
                    "tell whether it was migrated and goes on elsewhere"
                )
            elif has_left is None:
                self._warn(
                    f"{topic} was deleted from this cluster. If a migration did that, which only "
                    "a superuser can see, its later messages are on the other cluster."
                )

    def _last_known_time(
        self, sources: Sequence[PartitionSource], live: Sequence[LedgerList]
    ) -> int:
        """The last time when the topic was surely here. Pulsar does not record when it left."""
        heads = filter(None, (source.find_head(self._tiers.catalog) for source in sources))
        newest = [segment for head in heads for segment in head.recent[-2:]]
        # A producer's clock can be wrong, and a terminated ledger closes only at its copy.
        published = [min(each.max_publish_time or 0, each.closed_by) for each in newest]
        closed = [ledger.closed_at for each in live for ledger in each.ledgers[:-1]]
        return max(filter(None, (*published, *closed)), default=0)

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            log.warning("%s", text)


def _was_seen_migrated(tiers: Tiers, source: PartitionSource) -> bool:
    head = source.find_head(tiers.catalog)
    return bool(head and head.migrated)


def _is_migrating(broker: Broker, tenant: str, namespace: str) -> bool | None:
    """None if nothing tells. A role that cannot read the flags goes by the other topics."""
    admin = broker.admin
    if (is_flagged := admin.is_migrating(tenant, namespace)) is not None:
        return is_flagged
    with suppress(AccessDeniedError):
        for partition in admin.partitions_in(tenant, namespace):
            try:
                if admin.ledgers(partition).migrated:
                    return True
                if not admin.state(partition).terminated:
                    return False
            except WillNotLoadError:
                return True
            except UnknownTopicError:
                continue
    return None


def _describe(found: Sequence[str], remedy: str) -> str:
    if not found:
        return ""
    more = f"; and {len(found) - _MOST_NAMED:,} more" if len(found) > _MOST_NAMED else ""
    return f"{'; '.join(found[:_MOST_NAMED])}{more}. {remedy} "
