"""How far a scan has come: for each partition, the position of the next message."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from offloader.broker import UNKNOWN_TIME
from offloader.errors import UsageError
from offloader.positions import EARLIEST, Position
from offloader.reading.source import Source, Tiers
from offloader.reading.tables.discovery import covers
from offloader.reading.tables.request import Request
from offloader.topics import Topic

METADATA_KEY = b"offloader.checkpoint"  # of each batch of a scan

_FORMAT = 1


class Mark(NamedTuple):
    """A topic that no run has met has no generation yet, so its creation instant stands in."""

    generation: int | None
    created_at: int | None
    position: Position


@dataclass
class Checkpoint:
    """It remembers the filters too, since it has passed over the messages that they left out."""

    since: int | None = None
    end_time: int | None = None
    keys: str | None = None
    marks: dict[Topic, Mark] = field(default_factory=dict)
    # Each batch gets the whole text, and moves one mark.
    _spelled: dict[Topic, str] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def parse(cls, text: str | bytes) -> Self:
        try:
            fields = json.loads(text)
            if _number(fields["checkpoint"]) > _FORMAT:
                raise UsageError("This checkpoint is from a newer offloader. Upgrade to use it.")
            since, end_time = (_optional(fields[name]) for name in ("since", "end_time"))
            checkpoint = cls(since, end_time, fields["keys"])
            for name, (generation, created_at, *place) in fields["partitions"].items():
                position = Position(*map(_number, place))
                source = Source(Topic.parse(name), _optional(generation), _optional(created_at))
                checkpoint.move(source, position)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise UsageError("That is not a checkpoint that offloader wrote.") from error
        return checkpoint

    def __str__(self) -> str:
        fields = {"since": self.since, "end_time": self.end_time, "keys": self.keys}
        opening = _json({"checkpoint": _FORMAT, **fields})[:-1]
        return f'{opening},"partitions":{{{",".join(self._spelled.values())}}}}}'

    def move(self, source: Source, position: Position) -> None:
        if position != EARLIEST:
            life = source.generation, source.created_at
            self.marks[source.partition] = Mark(*life, position)
            name = _json(str(source.partition))
            self._spelled[source.partition] = f"{name}:{_json([*life, *position])}"

    def position_in(self, tiers: Tiers, source: Source) -> Position:
        """A partition that it does not know is new, and is read from its start."""
        mark = self.marks.get(source.partition)
        if mark is None:
            return EARLIEST
        generation = mark.generation
        if mark.created_at == UNKNOWN_TIME:
            generation = generation or _generation_with(tiers, source.partition, mark.position)
            if generation is None:
                return mark.position  # no run saw that ledger, so nothing cold can be passed over
        elif mark.created_at is not None and mark.created_at == source.created_at:
            return mark.position
        elif mark.created_at is not None:
            # Every archive has a generation 1, so the number alone could be another cluster's.
            generation = self._generation_in(tiers, source.partition, mark.created_at)
        if generation is None:
            raise UsageError(
                f"The checkpoint is of a life of {source.partition.base} that is not in the "
                "archive: it is from another cluster, it was not yet offloaded, or the topic was "
                "deleted and made again."
            )
        if generation != source.generation:
            raise UsageError(
                f"The checkpoint is of generation {generation} of {source.partition.base}, and "
                f"this read is of another. Finish that one with --generation {generation}, "
                "and read the other without this checkpoint."
            )
        return mark.position

    def _generation_in(self, tiers: Tiers, partition: Topic, created_at: int) -> int | None:
        """A partition can be deleted and come back on its own. Then the others vouch for it."""
        if (record := tiers.catalog.topic(partition)) is None:
            return None
        found = record.created_as({partition.index: created_at}) or record.created_as(
            {
                each.index: mark.created_at
                for each, mark in self.marks.items()
                if each.base == partition.base and mark.created_at is not None
            }
        )
        return found.number if found else None

    def continue_with(self, request: Request) -> None:
        """Refuses a request that wants messages which this has passed over."""
        if self.marks and not any(covers(n, each) for n in request.names for each in self.marks):
            raise UsageError(
                f"The checkpoint is of other topics, such as {next(iter(self.marks))}."
            )
        if self.keys not in (None, request.keys.digest):
            raise UsageError("The checkpoint was made with another key or key hash range.")
        end_time = request.end.time
        if self.end_time is not None and (end_time is None or end_time > self.end_time):
            raise UsageError(
                f"The checkpoint was made with an end time, {_exactly(self.end_time)}, and has "
                "passed over later messages. Give that end again, or start a new read from it."
            )
        self.end_time, self.keys = end_time, request.keys.digest


def _generation_with(tiers: Tiers, partition: Topic, position: Position) -> int | None:
    """The newest whose ledgers, as far as runs have seen them, reach over that position."""
    record = tiers.catalog.topic(partition)
    for generation in reversed(record.generations) if record else ():
        head = tiers.catalog.partition(partition, generation.number).head
        if head and head.start <= position.ledger <= max([head.frontier, *dict(head.seen)]):
            return generation.number
    return None


def _exactly(millis: int) -> str:
    return str(np.datetime_as_string(np.datetime64(millis, "ms"), timezone="UTC"))


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _number(value: object) -> int:
    if type(value) is not int or not -(2**63) <= value < 2**63:
        raise TypeError(value)
    return value


def _optional(value: object) -> int | None:
    return None if value is None else _number(value)
