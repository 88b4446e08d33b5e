"""Deleting a topic's cold data on request."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, takewhile

from offloader.catalog import Catalog, Generation, PartitionCatalog, Segment, Totals, keys
from offloader.catalog.deletions import DeletionReason, delete_oldest, sweep
from offloader.errors import AccessDeniedError, OffloaderError, UnknownTopicError
from offloader.jobs.findings import Finding, Level
from offloader.jobs.operator import operator
from offloader.topics import UNPARTITIONED, Topic
from offloader.units import now_millis


@dataclass(frozen=True)
class Purge:
    """What is to go from one partition. Whatever is committed after this was planned stays."""

    home: PartitionCatalog
    generation: Generation
    segments: list[Segment]
    spared: int  # segments that stay, although they have messages from before the time

    @property
    def totals(self) -> Totals:
        return Totals.of(self.segments)


def plan_purge(
    catalog: Catalog, topic: Topic, generation: int | None, before: int | None
) -> list[Purge]:
    """Of every generation, unless one is given."""
    record = catalog.require_topic(topic)
    generations = record.generations if generation is None else [record.generation(generation)]
    purges = [
        _plan(catalog.partition(partition, each.number), each, before)
        for each in generations
        for partition in record.partitions(each)
        if topic.index in (UNPARTITIONED, partition.index)
    ]
    if not purges:
        raise UnknownTopicError(f"{topic.base} has no partition {topic.index} in the archive.")
    return purges


def carry_out(purges: Sequence[Purge], before: int | None) -> None:
    """Raises if it had to leave segments that were shown."""
    warrant = DeletionReason(reason="purge", by=operator(), at=now_millis(), before=before)
    for purge in purges:
        purge.home.load()  # the confirmation may have taken a while
        # A repair may since have put a segment among those that were shown.
        shown = {segment.checksum for segment in purge.segments}
        segments = _leading(purge.home, shown)
        if segments:
            delete_oldest(purge.home, purge.generation, segments, warrant)
        else:
            sweep(purge.home)
        head = purge.home.head
        if purge.segments and head and head.expired_through < purge.segments[-1].ledger:
            raise OffloaderError(
                f"{purge.home.partition} was repaired after this purge was planned, so it stopped "
                "at the first segment that changed. Run it again."
            )


def delete_cursors(catalog: Catalog, topic: Topic) -> list[Finding]:
    """What gateways keep of its subscriptions, once the whole topic has been purged."""
    store, folder = catalog.store, keys.topic_cursors(topic)
    try:
        store.delete([each.key for each in store.list(folder)])
    except AccessDeniedError as error:
        text = f"The cursors under {store.url}/{folder} remain. They hold no message. {error}"
        return [Finding(Level.WARNING, text)]
    return []


def leftovers(purges: Sequence[Purge]) -> list[str]:
    """The folders that still have segments in them, whether the catalog lists those or not."""
    homes = [purge.home for purge in purges]
    return [f"{h.store.url}/{h.keys.segments}" for h in homes if any(h.stored_ledgers())]


def _leading(home: PartitionCatalog, checksums: set[str]) -> list[Segment]:
    stored = home.compacted_and_segments()
    return list(takewhile(lambda segment: segment.checksum in checksums, stored))


def _plan(home: PartitionCatalog, generation: Generation, before: int | None) -> Purge:
    if before is None:
        return Purge(home, generation, list(home.compacted_and_segments()), spared=0)

    def is_wholly_before(segment: Segment) -> bool:
        latest = segment.max_publish_time
        return (segment.closed_by if latest is None else latest) < before

    segments = list(takewhile(is_wholly_before, home.compacted_and_segments()))
    rest = home.segments(segments[-1].ledger + 1 if segments else -1, until=before - 1)
    if not segments and home.head and home.head.compacted:
        rest = chain([home.head.compacted], rest)
    # A time range also yields every segment that 0.1.0 listed, whatever its times.
    spared = sum(1 for each in rest if each.messages and (each.min_publish_time or 0) < before)
    return Purge(home, generation, segments, spared)
