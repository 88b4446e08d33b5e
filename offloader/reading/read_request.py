"""Which messages a user asks for. Every way of reading makes one of these, once."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa

from offloader.errors import UsageError
from offloader.policy.patterns import Pattern, is_literal
from offloader.positions import EARLIEST, LATEST, Position
from offloader.reading.bounds import GenerationChoice, as_bound, parse_generation
from offloader.reading.ends import end_of
from offloader.reading.keys import Key, KeyFilter
from offloader.reading.properties import Properties, PropertyFilter
from offloader.reading.selection import Selection, Skip
from offloader.reading.tiers import PartitionSource, Tiers
from offloader.topics import UNPARTITIONED, Topic

Name = Topic | Pattern


@dataclass(frozen=True)
class ReadRequest:
    names: tuple[Name, ...]
    start: Position  # LATEST: the end of each partition when the read begins
    selection: Selection
    stops_at_latest: bool  # likewise
    id_partitions: tuple[int, ...]  # for each end that is a message id, the partition in it
    generation: GenerationChoice
    keys: KeyFilter
    properties: PropertyFilter

    @classmethod
    def of(
        cls,
        topics: str | Iterable[str | Name],
        start: object = None,
        end: object = None,
        key: Key | Iterable[Key] | None = None,
        key_hash_range: str | Iterable[int] | None = None,
        generation: object = None,
        skip_gaps: bool = False,
        skip_unreadable: bool = False,
        properties: Properties | None = None,
    ) -> Self:
        """`start` is included. So is an `end` that is a message id, but not one that is a time."""
        names = tuple(map(_as_name, [topics] if isinstance(topics, str) else topics))
        if not names:
            raise UsageError("Name at least one topic.")
        first, last = as_bound(start), as_bound(end)
        id_partitions = tuple(each.partition for each in (first, last) if each.is_message_id)
        if len(names) == 1 and isinstance(topic := names[0], Topic) and topic == topic.base:
            index = next((each for each in id_partitions if each != UNPARTITIONED), UNPARTITIONED)
            names = (topic.partition(index),)
        stop = LATEST if last.position in (None, LATEST) else last.position.next_message()
        skip = Skip.GAPS if skip_gaps else Skip.NOTHING
        skip |= Skip.UNREADABLE if skip_unreadable else Skip.NOTHING
        keys = KeyFilter.of(key, key_hash_range)
        return cls(
            names,
            first.position or EARLIEST,
            Selection(stop, first.time, last.time, skip=skip, keys=keys.shown_keys),
            last.position == LATEST,
            id_partitions,
            parse_generation(generation),
            keys,
            PropertyFilter.of(properties),
        )

    @property
    def has_stop(self) -> bool:
        """Whether it ends at a position, and not at a time or never."""
        return self.stops_at_latest or self.selection.stop < LATEST

    @property
    def stops_at_id(self) -> bool:
        return EARLIEST.next_message() < self.selection.stop < LATEST

    @property
    def filter_columns(self) -> tuple[str, ...]:
        """Those that `filtered` needs. Empty if it has no filter."""
        return *self.keys.columns, *self.properties.columns

    @property
    def filter_digest(self) -> str | None:
        """Tells filters apart without showing their keys and properties."""
        if not self.filter_columns:
            return None
        wanted = self.keys.keys, self.keys.hash_range, *self.properties.pairs
        return hashlib.sha256(repr(wanted).encode()).hexdigest()[:16]

    def filtered(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """By keys and properties. None of the rows may be one that `hides_keys`."""
        return self.properties.apply(self.keys.apply(rows))

    def selecting(self, **changes: Any) -> Self:
        return replace(self, selection=replace(self.selection, **changes))

    def skipping(self, more: Skip) -> Self:
        return self.selecting(skip=self.selection.skip | more)

    def check(self, tiers: Tiers, sources: Sequence[PartitionSource]) -> None:
        """Refuses a range that makes no sense in these partitions."""
        partitions = {source.partition for source in sources}
        for index in self.id_partitions:
            if len(sources) > len(partitions):
                raise UsageError("A message id belongs to one generation. Give its number.")
            if len(sources) != 1:
                raise UsageError(
                    "A message id belongs to one partition. Name one topic, and give the partition "
                    "in the id (ledger:entry:partition:batch) or in the name (orders-partition-2)."
                )
            if index not in (UNPARTITIONED, (partition := sources[0].partition).index):
                raise UsageError(f"That message id is of partition {index}, not of {partition}.")
        since, before = self.selection.since, self.selection.before
        times_cross = since is not None and before is not None and since > before
        if times_cross or self.selection.stop < self.start < LATEST:
            start, end = (tiers.format_option(name, None) for name in ("start", "end"))
            raise UsageError(f"The range is backwards: {start} is after {end}.")

    def start_in(self, tiers: Tiers, source: PartitionSource) -> Position:
        return end_of(tiers, source) if self.start == LATEST else self.start.as_message()

    def stop_in(self, tiers: Tiers, source: PartitionSource) -> Position:
        return end_of(tiers, source) if self.stops_at_latest else self.selection.stop


def covers(name: Name, partition: Topic) -> bool:
    if isinstance(name, Pattern):
        return name.matches(partition)
    return name in (partition, partition.base)


def _as_name(given: str | Name) -> Name:
    if isinstance(given, Name):
        return given
    return Topic.parse(given) if is_literal(given) else Pattern.parse(given)
