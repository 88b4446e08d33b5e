"""Which rows belong to the messages that are to be erased, by their keys or by their ids."""

from base64 import b64encode
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from offloader.positions import EARLIEST, Position
from offloader.reading.keys import KeyFilter
from offloader.reading.selection import Selection, between, has_opaque, position_at
from offloader.segment import (
    POSITION_COLUMNS,
    Chunk,
    ErasedMessages,
    Opaque,
    exact_text,
    hides_keys,
    join,
    visible,
)
from offloader.segment.kop_entries import ends_transaction
from offloader.wire.metadata_pb2 import MessageMetadata

_COLUMNS = (
    *POSITION_COLUMNS,
    "__batchMetadata",
    "__batchSize",
    "__hidden",
    "__opaque",
    "__publishTime",
    "__sequenceId",
)


class Stamp(NamedTuple):
    """What a producer gave a message. It outlasts an erasure, and a restore keeps it."""

    publish_time: int | None
    producer: str | None
    sequence_id: int | None


@dataclass
class Found:
    """What some rows have of what was asked for."""

    # Each row to erase, and what tells its message from others. A message's chunks agree in that.
    positions: dict[Position, Hashable] = field(default_factory=dict)
    unsearched: dict[Position, str] = field(default_factory=dict)  # entries, each with its kind
    met: set[bytes | Position] = field(default_factory=set, repr=False)  # of the keys or ids
    stamps: dict[Position, Stamp] = field(default_factory=dict)  # of the rows that ids stand for

    @property
    def messages(self) -> int:
        return len(set(self.positions.values()))

    def add(self, other: "Found") -> None:
        self.positions |= other.positions
        self.unsearched |= other.unsearched
        self.met |= other.met
        self.stamps |= other.stamps

    def from_ledger(self, first: int) -> "Found":
        return Found(
            {at: message for at, message in self.positions.items() if at.ledger >= first},
            {at: kind for at, kind in self.unsearched.items() if at.ledger >= first},
            set(self.met),
            dict(self.stamps),
        )

    def unless_others_than(self, history: "Found") -> "Found":
        """For an object that was made from other data, where an id may be another message's."""
        others = {each for at, each in self.stamps.items() if history.stamps.get(at, each) != each}
        same = {at: m for at, m in self.positions.items() if self.stamps.get(at) not in others}
        return replace(self, positions=same)


class Matcher(Protocol):
    def reads(self) -> Iterator[tuple[Position, Selection]]:
        """Where to look in the log. Match the rows of each before asking for the next."""

    def match(self, rows: pa.RecordBatch) -> Found:
        """Takes whole entries as they are stored, with their hidden rows."""


class ByKey:
    def __init__(self, keys: Collection[bytes]) -> None:
        self._filter = KeyFilter.of(keys, None)
        self._keys = frozenset(keys)
        self._by_base64 = {b64encode(key): key for key in keys}

    def reads(self) -> Iterator[tuple[Position, Selection]]:
        # Not by the key index, which lacks the key in a batch's own metadata.
        yield EARLIEST, Selection(columns=(*_COLUMNS, *self._filter.columns))

    def match(self, rows: pa.RecordBatch) -> Found:
        found = Found()
        for position, message, key in self._messages(self._filter.apply(rows)):
            found.met.add(key)
            if message is not None:
                found.positions[position] = message
        entries = {position[:2] for position in found.positions}
        for position, key in self._batches(rows):
            if position[:2] not in entries:
                found.positions[position] = position
                found.met.add(key)
        if has_opaque(rows):
            closed = rows.filter(hides_keys(rows))
            for position, kind in zip(_positions(closed), closed["__opaque"], strict=True):
                if position not in found.positions and kind.as_py() != Opaque.CHUNK:
                    found.unsearched[position] = kind.as_py()
        return found

    def _messages(self, rows: pa.RecordBatch) -> Iterator[tuple[Position, Hashable, bytes]]:
        """None in place of a message that cannot be taken out of its batch."""
        exact = exact_text(rows) if "__inexact" in rows.schema.names else {}
        times = rows["__publishTime"].view(pa.int64()).to_pylist()
        names = ["__key", "__keyIsBase64", "__opaque", "__batchSize", "__producerName"]
        described = rows.select([*names, "__sequenceId"]).to_pylist()
        for index, (position, row) in enumerate(zip(_positions(rows), described, strict=True)):
            key = (exact[index].key or b"") if index in exact else row["__key"].encode()
            message: Hashable = position
            if row["__opaque"] == Opaque.CHUNK:
                message = row["__producerName"], row["__sequenceId"], times[index]
            elif row["__opaque"] and row["__batchSize"] > 1:
                message = None
            yield position, message, self._by_base64[key] if row["__keyIsBase64"] else key

    def _batches(self, rows: pa.RecordBatch) -> Iterator[tuple[Position, bytes]]:
        """Those whose own metadata has the key of a message that has been compacted away."""
        for row, shared in enumerate(rows["__batchMetadata"].to_pylist()):
            if shared is None:
                continue
            written = MessageMetadata.FromString(shared).partition_key
            # Not every client says there whether it is base64.
            key = written if written in self._keys else self._by_base64.get(written)
            if key:
                items = visible(rows.slice(row, rows["__batchSize"][row].as_py()))
                if written not in items["__key"].view(pa.binary()).to_pylist():
                    yield position_at(rows, row)._replace(batch=-1), key


class ById:
    """For one partition of one generation."""

    def __init__(self, ids: Collection[Position]) -> None:
        self._ids = sorted(ids)
        self._chunked: set[tuple[bytes, int]] = set()  # the uuid and publish time of each

    def reads(self) -> Iterator[tuple[Position, Selection]]:
        for entry in sorted({each._replace(batch=-1) for each in self._ids}):
            yield entry, Selection(stop=entry.next_entry())
        for time in sorted({time for _, time in self._chunked}):
            yield EARLIEST, Selection(since=time, before=time + 1)

    def match(self, rows: pa.RecordBatch) -> Found:
        found = Found()
        for wanted in self._ids:
            if entry := between(rows, wanted._replace(batch=-1), wanted.next_entry()):
                found.add(self._in_entry(entry, wanted))
        if self._chunked and has_opaque(rows):
            chunks = rows.filter(pc.equal(rows["__opaque"], Opaque.CHUNK.value))
            stamps = _stamps(chunks)
            for chunk in filter(None, map(Chunk.of, join(chunks))):
                if (message := (chunk.uuid, chunk.publish_time)) in self._chunked:
                    found.positions[chunk.entry.position] = message
                    found.stamps[chunk.entry.position] = stamps[chunk.entry.position]
        return found

    def _in_entry(self, entry: pa.RecordBatch, wanted: Position) -> Found:
        size, kind = entry["__batchSize"][0].as_py(), entry["__opaque"][0].as_py()
        positions = _positions(entry)
        if wanted.batch >= max(size, 1) or ends_transaction(entry):
            return Found()
        if kind == Opaque.CHUNK and (chunk := Chunk.of(join(entry)[0])):
            self._chunked.add((chunk.uuid, chunk.publish_time))
        elif kind and size > 1 and wanted.batch >= 0:
            return Found(unsearched={positions[0]: kind}, met={wanted})
        if len(positions) > 1 and wanted.batch >= 0:
            positions = [wanted]
        shown = set(_positions(visible(entry)))
        left = (p for p in positions if p in shown or ErasedMessages(frozenset([p])).is_in([entry]))
        stamps = {at: stamp for at, stamp in _stamps(entry).items() if at in positions}
        return Found({position: position for position in left}, met={wanted}, stamps=stamps)


class ByStamp:
    """The copies that a restore has published under new ids."""

    def __init__(self, stamps: Collection[Stamp]) -> None:
        self._stamps = frozenset(stamps)

    def reads(self) -> Iterator[tuple[Position, Selection]]:
        if times := [each.publish_time for each in self._stamps if each.publish_time is not None]:
            columns = (*_COLUMNS, "__producerName")
            yield EARLIEST, Selection(since=min(times), before=max(times) + 1, columns=columns)

    def match(self, rows: pa.RecordBatch) -> Found:
        stamps = _stamps(visible(rows))
        return Found({at: stamp for at, stamp in stamps.items() if stamp in self._stamps})


def _stamps(rows: pa.RecordBatch) -> dict[Position, Stamp]:
    columns = rows["__publishTime"].view(pa.int64()), rows["__producerName"], rows["__sequenceId"]
    stamps = map(Stamp, *(column.to_pylist() for column in columns))
    return dict(zip(_positions(rows), stamps, strict=True))


def _positions(rows: pa.RecordBatch) -> list[Position]:
    return list(map(Position, *(rows[column].to_pylist() for column in POSITION_COLUMNS)))
