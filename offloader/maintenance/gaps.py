"""Listing the recorded gaps, and acknowledging them. It needs no broker."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from offloader.catalog import Catalog, Gap, Head, PartitionCatalog, require_manifest
from offloader.catalog.manifest import upgrade
from offloader.errors import OffloaderError, UnknownTopicError
from offloader.findings import Finding, Level
from offloader.jobs.discovery import archived_topics, includes
from offloader.jobs.operator import operator
from offloader.jobs.parallel import ParallelMap
from offloader.policy.patterns import Pattern
from offloader.topics import UNPARTITIONED, Topic
from offloader.units import now_millis


class PartitionGap(NamedTuple):
    partition: Topic
    generation: int
    gap: Gap
    published: tuple[int | None, int]  # by `published_between`


def list_gaps(
    catalog: Catalog, patterns: Sequence[Pattern], parallel: ParallelMap
) -> list[PartitionGap]:
    return _collect(catalog, patterns, parallel, lambda _catalog, head: head.all_gaps)


def published_between(stored: PartitionCatalog, gap: Gap) -> tuple[int | None, int]:
    """About when the lost messages were, by the segments around them. None if none is before."""
    start = end = None
    with suppress(OffloaderError):  # A page that cannot be read must not hide the gap.
        start = next((each.max_publish_time for each in stored.newest_segments(gap.after)), None)
    with suppress(OffloaderError):
        end = next((each.min_publish_time for each in stored.segments(gap.before)), None)
    # Producers set these times, and one message can come hours late.
    start = start if start and start <= gap.found_at else None
    return start, end if end and end >= (start or 0) else gap.found_at


def gap_findings(head: Head) -> Iterator[Finding]:
    partition = Topic.parse(head.topic)
    for gap in head.open_gaps:
        text = f"{partition} has a gap: {gap}."
        remedy = "Runs exit 4 until `offloader gaps ack`. `offloader gaps list` shows every gap."
        yield Finding("gap", Level.LOSS, text, remedy, topic=partition)


def acknowledge_gaps(
    catalog: Catalog, patterns: Sequence[Pattern], parallel: ParallelMap
) -> list[PartitionGap]:
    """Returns those that were open. One that a run records meanwhile stays open."""
    signature = {"acknowledged_at": now_millis(), "acknowledged_by": operator()}

    def acknowledge(partition_catalog: PartitionCatalog, head: Head) -> list[Gap]:
        signed = {gap: gap.changed(**signature) for gap in head.open_gaps}
        _replace_gaps(partition_catalog, signed)
        return list(signed.values())

    return _collect(catalog, patterns, parallel, acknowledge)


def open_for_subscriptions(
    catalog: Catalog, patterns: Sequence[Pattern], parallel: ParallelMap
) -> list[PartitionGap]:
    """Acknowledge gaps and let subscriptions pass over them. Returns those that it changed."""
    now, name = now_millis(), operator()

    def opened(gap: Gap) -> Gap:
        if gap.acknowledged_at is None:
            gap = gap.changed(acknowledged_at=now, acknowledged_by=name)
        return gap if gap.is_passable else gap.changed(opened_at=now, opened_by=name)

    def open_all(partition_catalog: PartitionCatalog, head: Head) -> list[Gap]:
        changes = {gap: opened(gap) for gap in head.all_gaps if opened(gap) != gap}
        _replace_gaps(partition_catalog, changes)
        return list(changes.values())

    return _collect(catalog, patterns, parallel, open_all)


def _replace_gaps(partition_catalog: PartitionCatalog, changes: Mapping[Gap, Gap]) -> None:
    """Even those that another operator has acknowledged meanwhile. None is closed again."""
    if not changes:
        return
    upgrade(partition_catalog.store)
    new = {_identity(gap): changed for gap, changed in changes.items()}

    def replaced(gaps: Sequence[Gap]) -> tuple[Gap, ...]:
        return tuple(gap if gap.opened_at else new.get(_identity(gap), gap) for gap in gaps)

    partition_catalog.edit(
        lambda head: head.changed(
            gaps=replaced(head.gaps), partial_gaps=replaced(head.partial_gaps)
        )
    )


def _identity(gap: Gap) -> tuple[int, int, int]:
    return gap.after, gap.before, gap.found_at


def _collect(
    catalog: Catalog,
    patterns: Sequence[Pattern],
    parallel: ParallelMap,
    gaps_of: Callable[[PartitionCatalog, Head], Sequence[Gap]],
) -> list[PartitionGap]:
    def in_topic(topic: Topic) -> list[PartitionGap]:
        found = []
        for partition, generation in catalog.require_topic(topic).all_partitions():
            if includes(patterns, partition):
                with parallel.guard(partition):
                    stored = catalog.partition(partition, generation)
                    for gap in gaps_of(stored, stored.head) if stored.head else ():
                        published = published_between(stored, gap)
                        found.append(PartitionGap(partition, generation, gap, published))
        return found

    require_manifest(catalog.store)
    topics = archived_topics(catalog.topics(), patterns)
    for pattern in patterns:
        if pattern.index != UNPARTITIONED:
            records = map(catalog.require_topic, filter(pattern.base.matches, topics))
            generations = (generation for record in records for generation in record.generations)
            if not any(pattern.index in generation.created_at for generation in generations):
                raise UnknownTopicError(f"{pattern.base} has no partition {pattern.index}.")
    return [gap for gaps in parallel.map(in_topic, topics, lambda topic: topic) for gap in gaps]
