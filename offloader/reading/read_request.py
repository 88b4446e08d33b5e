"""Which messages a scan is of."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

from offloader.positions import EARLIEST, LATEST, Position
from offloader.reading.bounds import (
    Bound,
    GenerationChoice,
    as_bound,
    check_range,
    parse_generation,
    partition_named,
)
from offloader.reading.discovery import Name, parse_names
from offloader.reading.keys import Key, KeyFilter
from offloader.reading.source import Source, Tiers
from offloader.reading.stream import end_of
from offloader.reading.unreachable import Reach
from offloader.topics import Topic


@dataclass(frozen=True)
class Request:
    """`start` is included. So is an `end` that is a message id, but not one that is a time."""

    names: tuple[Name, ...]
    start: Bound = field(default_factory=Bound)
    end: Bound = field(default_factory=Bound)
    keys: KeyFilter = field(default_factory=KeyFilter)
    generation: GenerationChoice = None
    skip_gaps: bool = False
    skip_unreadable: bool = False

    @classmethod
    def of(
        cls,
        topics: str | Iterable[str],
        start: object = None,
        end: object = None,
        key: Key | Iterable[Key] | None = None,
        key_hash_range: str | Iterable[int] | None = None,
        generation: object = None,
        *,
        skip_gaps: bool = False,
        skip_unreadable: bool = False,
    ) -> Self:
        """From what a user gives."""
        names = parse_names(topics)
        first, last = (each if isinstance(each, Bound) else as_bound(each) for each in (start, end))
        if len(names) == 1 and isinstance(names[0], Topic):
            names = (partition_named(names[0], first, last),)
        keys, chosen = KeyFilter.of(key, key_hash_range), parse_generation(generation)
        return cls(names, first, last, keys, chosen, skip_gaps, skip_unreadable)

    @property
    def until(self) -> int | None:
        """The last publish time that is included."""
        return None if self.end.time is None else self.end.time - 1

    def check(self, sources: Sequence[Source]) -> None:
        check_range(self.start, self.end, [source.partition for source in sources])

    def reach(self, tiers: Tiers) -> Reach:
        return Reach(tiers, self.names, self.generation, self.end)

    def start_in(self, tiers: Tiers, source: Source) -> Position:
        position = self.start.position or EARLIEST
        return end_of(tiers, source) if position == LATEST else position.as_message()

    def stop_in(self, tiers: Tiers, source: Source) -> Position:
        if self.end.position == LATEST:
            return end_of(tiers, source)
        return self.end.position.next_message() if self.end.position else LATEST
