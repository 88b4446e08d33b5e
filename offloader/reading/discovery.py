"""From names and patterns to partitions, in either tier, at the start and as they appear."""

import time
from collections import defaultdict
from contextlib import suppress

from offloader.errors import UnknownTopicError
from offloader.policy.patterns import Pattern
from offloader.reading.read_request import ReadRequest, covers
from offloader.reading.tiers import PartitionSource, Tiers, find_sources
from offloader.reading.unreachable import UnreachableTopics
from offloader.topics import UNPARTITIONED, Topic

# On a large cluster, looking for new topics takes at most one part in this many of the time.
_LOOKING_SHARE = 5


class Discovery:
    """Finds a request's partitions, and checks its range against them."""

    def __init__(self, tiers: Tiers, request: ReadRequest, *, must_match: bool = True) -> None:
        """Without `must_match`, a pattern may match no topic yet."""
        self._tiers = tiers
        self.request = request
        self._known: dict[Topic, dict[int, PartitionSource]] = {}  # by generation
        self._generations: dict[Topic, set[int]] = {}
        self.sources = self._find(must_match)
        self._looked_at, self._pause = time.monotonic(), 0.0
        request.check(tiers, self.sources)

    def is_due(self, every_seconds: float) -> bool:
        """Whether a read that waits for messages should call `find_new`."""
        return time.monotonic() >= self._looked_at + max(every_seconds, self._pause)

    def find_new(self) -> list[PartitionSource]:
        """The partitions that have appeared. They are added to `sources`."""
        began = time.monotonic()
        found = self._find(must_match=False)
        self.sources += found
        self._looked_at = time.monotonic()
        self._pause = (self._looked_at - began) * _LOOKING_SHARE
        return found

    def _find(self, must_match: bool) -> list[PartitionSource]:
        found: list[PartitionSource] = []
        for name in self.request.names:
            if isinstance(name, Topic):
                found += self._named(name)
                continue
            matching = _matching(self._tiers, name)
            if must_match and not matching:
                UnreachableTopics(self._tiers, ReadRequest.of([name])).require_none([])
                raise UnknownTopicError(
                    f"No topic matches {name}. `offloader ls` lists what the archive has."
                )
            for sources in self._tiers.pool.map(self._matched, matching, matching.values()):
                found += [source for source in sources if name.matches(source.partition)]
        for source in found:
            topic, number = source.topic_generation
            if number not in self._generations.get(topic, {number}):
                raise source.made_again_error()
        return [source for source in found if self._note(source)]

    def _named(self, topic: Topic) -> list[PartitionSource]:
        broker = self._tiers.broker
        if broker and any(covers(topic, known) for known in self._known):
            live = [topic]
            with suppress(UnknownTopicError):
                if topic.index == UNPARTITIONED and (count := broker.admin.partition_count(topic)):
                    live = [topic.partition(index) for index in range(count)]
            if self._are_known(live):
                return []
        return find_sources(self._tiers, topic, self.request.generation)

    def _matched(self, topic: Topic, live: list[Topic]) -> list[PartitionSource]:
        if live and self._are_known(live):
            return []
        # It may have been deleted since it was listed.
        with suppress(UnknownTopicError):
            return find_sources(self._tiers, topic, self.request.generation)
        return []

    def _are_known(self, live: list[Topic]) -> bool:
        return all(
            any(known.is_on_broker for known in self._known.get(each, {}).values()) for each in live
        )

    def _note(self, source: PartitionSource) -> bool:
        """Remembers it, and tells whether it is new."""
        self._generations.setdefault(source.partition.base, set()).add(source.number)
        generations = self._known.setdefault(source.partition, {})
        known = generations.get(source.number)
        if known is None:
            generations[source.number] = source
        elif source.created_at not in (None, known.created_at):
            raise source.made_again_error()
        return known is None


def every_topic(tiers: Tiers) -> list[Topic]:
    return list(_matching(tiers, Pattern("*", "*", "*")))


def _matching(tiers: Tiers, pattern: Pattern) -> dict[Topic, list[Topic]]:
    """Topic -> those of its partitions that the broker lists."""
    topics: dict[Topic, list[Topic]] = defaultdict(list)
    topics |= {each: [] for each in tiers.catalog.topics() if pattern.base.matches(each)}
    if broker := tiers.broker:
        admin = broker.admin
        for namespace in pattern.namespaces(admin.tenants, admin.namespaces):
            for partition in filter(pattern.matches, admin.partitions_in(*namespace)):
                topics[partition.base].append(partition)
    return dict(sorted(topics.items()))
