"""Messages that a read asks for and cannot reach, because Pulsar keeps them somewhere else.

They are in a scalable topic, in a v1 namespace, or on the cluster that a topic was migrated to.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache

from offloader.broker import Broker
from offloader.broker.facts import LedgerList
from offloader.errors import AccessDeniedError, UnknownTopicError, UsageError
from offloader.policy.patterns import Pattern
from offloader.positions import LATEST
from offloader.reading.bounds import Bound, GenerationChoice
from offloader.reading.source import Source, Tiers
from offloader.topics import Topic, is_v1_namespace

log = logging.getLogger(__name__)

_LOOK_AGAIN_SECONDS = 10.0
_MOST_NAMED = 5


class Reach:
    """Look before reading and check afterwards, so that the error follows all that can be read."""

    def __init__(
        self,
        tiers: Tiers,
        names: Sequence[Topic | Pattern],
        generation: GenerationChoice = None,
        end: Bound = Bound(),  # noqa: B008 (immutable)
    ) -> None:
        self._tiers = tiers
        self._patterns = [name.base for name in names if isinstance(name, Pattern)]
        self._wants_newest = not isinstance(generation, int)
        self._end = end
        self._look_at = 0.0
        self._warned: set[str] = set()
        self._problem = ""

    @property
    def is_due(self) -> bool:
        """Whether a read that waits for messages should look again."""
        return bool(self._problem) or time.monotonic() >= self._look_at

    def look(self, sources: Sequence[Source]) -> bool:
        """Whether `check` will raise."""
        if (broker := self._tiers.broker) and not (self._problem or self._end.is_message_id):
            migrated = dict(self._migrated(broker, sources))
            self._problem = _describe(
                list(dict.fromkeys(self._unreadable(broker, {s.partition.base for s in sources}))),
                "Narrow the pattern, or read the archive alone with --cold-only.",
            ) + self._describe_migrated(list(migrated.values()))
            self._look_at = time.monotonic() + _LOOK_AGAIN_SECONDS
        return bool(self._problem)

    def check(self) -> None:
        if self._problem:
            raise UsageError(self._problem.strip())

    def require(self, sources: Sequence[Source]) -> None:
        """For a read that is planned whole before any of it is given."""
        self.look(sources)
        self.check()

    def _describe_migrated(self, found: Sequence[str]) -> str:
        if self._end.position != LATEST:
            return _describe(
                found,
                "For the messages before that, use --cold-only once a run has copied them, or "
                "end the read with --to latest.",
            )
        for each in found:
            self._warn(f"{each}.")
        return ""

    def _unreadable(self, broker: Broker, found: set[Topic]) -> Iterator[str]:
        admin = broker.admin
        for pattern in self._patterns:
            for tenant, namespace in pattern.namespaces(admin.tenants, admin.namespaces):
                if is_v1_namespace(namespace):
                    yield f"{tenant}/{namespace} is a v1 namespace, which offloader cannot read"
                    continue
                for topic in self._scalable_in(broker, tenant, namespace):
                    if pattern.matches(topic) and topic not in found:
                        yield f"{topic} is a scalable topic, which offloader cannot read"

    def _migrated(self, broker: Broker, sources: Sequence[Source]) -> Iterator[tuple[Topic, str]]:
        def listing_of(source: Source) -> LedgerList | None:
            with suppress(UnknownTopicError):
                if source.created_at is not None:
                    return broker.admin.ledgers(source.partition)
            return None

        @cache
        def scalable_in(tenant: str, namespace: str) -> list[Topic]:
            return self._scalable_in(broker, tenant, namespace)

        is_migrating = cache(broker.admin.is_migrating)
        listings = dict(zip(sources, self._tiers.pool.map(listing_of, sources), strict=True))
        topics: dict[Topic, list[Source]] = defaultdict(list)
        for source in sources:
            topics[source.partition.base].append(source)
        for topic, own in topics.items():
            live = list(filter(None, map(listings.get, own)))
            # Pulsar deletes a migrated topic once its subscriptions have drained it.
            is_gone = not live and self._wants_newest
            if not (is_gone or any(each.terminated_at for each in live)):
                continue
            if any(each.migrated for each in live) or (
                is_gone and is_migrating(topic.tenant, topic.namespace)
            ):
                where = "another cluster"
            elif topic in scalable_in(topic.tenant, topic.namespace):
                where = "a scalable topic"
            else:
                continue
            if self._end.time is None or self._end.time > self._last_known_time(own, live):
                yield topic, f"{topic} was migrated to {where}, so its later messages are not read"

    def _last_known_time(self, sources: Sequence[Source], live: Sequence[LedgerList]) -> int:
        """At which the topic was still here. Pulsar does not record when it left."""
        catalogs = (source.find_catalog(self._tiers.catalog) for source in sources)
        published = [each.head.totals.max_publish_time for each in catalogs if each and each.head]
        closed = [ledger.closed_at for each in live for ledger in each.ledgers[:-1]]
        return max(filter(None, (*published, *closed)), default=0)

    def _scalable_in(self, broker: Broker, tenant: str, namespace: str) -> list[Topic]:
        try:
            return broker.admin.scalable_topics_in(tenant, namespace)
        except AccessDeniedError:
            self._warn(
                f"This role may not list the scalable topics of {tenant}/{namespace}. "
                "If a topic has become one, its later messages are not read."
            )
            return []

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            log.warning("%s", text)


def _describe(found: Sequence[str], remedy: str) -> str:
    if not found:
        return ""
    more = f"; and {len(found) - _MOST_NAMED:,} more" if len(found) > _MOST_NAMED else ""
    return f"{'; '.join(found[:_MOST_NAMED])}{more}. {remedy} "
