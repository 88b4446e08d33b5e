"""From names and patterns to partitions, in either tier, at the start and as they appear."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from offloader.errors import UnknownTopicError, UsageError
from offloader.policy.patterns import Pattern, is_literal
from offloader.reading.bounds import GenerationChoice
from offloader.reading.source import Source, Tiers, find_sources
from offloader.reading.unreachable import Reach
from offloader.topics import UNPARTITIONED, Topic

Name = Topic | Pattern


def parse_names(texts: str | Iterable[str]) -> tuple[Name, ...]:
    names = tuple(
        Topic.parse(text) if is_literal(text) else Pattern.parse(text)
        for text in ([texts] if isinstance(texts, str) else texts)
    )
    if not names:
        raise UsageError("Name at least one topic.")
    return names


def covers(name: Name, partition: Topic) -> bool:
    if isinstance(name, Pattern):
        return name.matches(partition)
    return name in (partition, partition.base)


def every_topic(tiers: Tiers) -> list[Topic]:
    return list(_matching(tiers, Pattern("*", "*", "*")))


class Discovery:
    def __init__(self, tiers: Tiers, names: Sequence[Name], generation: GenerationChoice) -> None:
        self._tiers = tiers
        self._names = names
        self._generation = generation
        self._known: dict[Topic, dict[int, Source]] = {}  # by generation
        self._generations: dict[Topic, set[int]] = {}

    def find_new(self, *, must_match: bool = False) -> list[Source]:
        """The partitions that no earlier call gave. A pattern may match none, unless it must."""
        found: list[Source] = []
        for name in self._names:
            if isinstance(name, Topic):
                found += self._named(name)
                continue
            matching = _matching(self._tiers, name)
            if must_match and not matching:
                Reach(self._tiers, [name]).require([])
                raise UnknownTopicError(
                    f"No topic matches {name}. `offloader ls` lists what the archive has."
                )
            for sources in self._tiers.pool.map(self._matched, matching, matching.values()):
                found += [source for source in sources if name.matches(source.partition)]
        for source in found:
            topic, number = source.topic_generation
            if number not in self._generations.get(topic, {number}):
                raise _made_again(source)
        return [source for source in found if self._note(source)]

    def _named(self, topic: Topic) -> list[Source]:
        broker = self._tiers.broker
        if broker and any(covers(topic, known) for known in self._known):
            live = [topic]
            with suppress(UnknownTopicError):
                if topic.index == UNPARTITIONED and (count := broker.admin.partition_count(topic)):
                    live = [topic.partition(index) for index in range(count)]
            if self._are_known(live):
                return []
        return find_sources(self._tiers, topic, self._generation)

    def _matched(self, topic: Topic, live: list[Topic]) -> list[Source]:
        if live and self._are_known(live):
            return []
        # It may have been deleted since it was listed.
        with suppress(UnknownTopicError):
            return find_sources(self._tiers, topic, self._generation)
        return []

    def _are_known(self, live: list[Topic]) -> bool:
        return all(
            any(known.created_at is not None for known in self._known.get(each, {}).values())
            for each in live
        )

    def _note(self, source: Source) -> bool:
        self._generations.setdefault(source.partition.base, set()).add(source.number)
        generations = self._known.setdefault(source.partition, {})
        known = generations.get(source.number)
        if known is None:
            generations[source.number] = source
        elif source.created_at not in (None, known.created_at):
            raise _made_again(source)
        return known is None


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


def _made_again(source: Source) -> UnknownTopicError:
    return UnknownTopicError(f"{source.partition} was deleted and made again while reading.")
