"""What to restore, and where."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from offloader.positions import EARLIEST, LATEST, Position
from offloader.reading.bounds import Bound, GenerationChoice
from offloader.topics import Topic


@dataclass(frozen=True)
class Range:
    start: Position = EARLIEST
    stop: Position = LATEST  # exclusive
    since: int | None = None  # publish time in ms, inclusive
    until: int | None = None  # likewise

    @classmethod
    def between(cls, start: Bound, end: Bound) -> Self:
        stop = LATEST if end.position in (None, LATEST) else end.position.next_message()
        until = None if end.time is None else end.time - 1
        return cls(start.position or EARLIEST, stop, start.time, until)


@dataclass(frozen=True)
class Request:
    topic: Topic
    into: Topic
    start: Bound = field(default_factory=Bound)
    end: Bound = field(default_factory=Bound)
    # The range as it was typed. "2h ago" is another instant each time, yet the same restore.
    wording: str = ""
    generation: GenerationChoice = None
    cold_only: bool = False
    skip_gaps: bool = False
    skip_unreadable: bool = False
    append: bool = False
    replicate: bool = False
    id_map: Path | None = None

    @property
    def range(self) -> Range:
        return Range.between(self.start, self.end)
