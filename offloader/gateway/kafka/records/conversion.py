"""Rows as Kafka's batches, by the rules of KoP's `ByteBufUtils`."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from offloader.errors import UnreadableEntryError
from offloader.gateway.offsets.counts import offset_counts, timestamps
from offloader.gateway.offsets.log import OffsetRows
from offloader.reading.selection import position_at
from offloader.segment import Opaque, exact_text
from offloader.segment.kernels.encodings import from_base64
from offloader.segment.kernels.recorder import Recorder
from offloader.segment.kop_entries import kop_batches, whole_entries
from offloader.wire.key_hash import binary_key
from offloader.wire.kop.batches import HEADER_SIZE, Batch

_MOST_QUICK_BYTES = 4 << 20
_MOST_SECONDS = 1.0  # of the processor, since KoP's batches can be small and slow to inflate
_HEADERS = pa.map_(pa.binary(), pa.binary())
_TROUBLES = {
    Opaque.ENCRYPTED: "is encrypted end to end, which Kafka's clients cannot undo",
    Opaque.OVERSIZED: "is too large to be split into messages",
    Opaque.FOREIGN: "is in a format that is neither Pulsar's nor Kafka's",
}


class Converted(NamedTuple):
    batches: list[Batch]
    next_offset: int
    trouble: str = ""  # with the entry there


def is_quick(rows: pa.RecordBatch) -> bool:
    """Whether compiled code does all the work, and within a few milliseconds."""
    if whole_entries(rows) or rows["__inexact"].true_count:
        return False
    return bool(rows["value"].nbytes <= _MOST_QUICK_BYTES)


def convert(read: OffsetRows, offset: int, max_bytes: int) -> Converted:
    """From `offset`, as far as `max_bytes` allows, but with at least one record if there is one."""
    conversion = _Conversion(read, offset, max_bytes)
    batches: list[Batch] = []
    deadline = time.thread_time() + _MOST_SECONDS
    try:
        for batch in conversion.batches():
            if batches and (batch.size > conversion.room or time.thread_time() > deadline):
                return Converted(batches, batches[-1].next_offset)
            batches.append(batch)
            conversion.room -= batch.size
    except UnreadableEntryError as trouble:
        return Converted(batches, max(offset, int(read.offsets[conversion.row])), str(trouble))
    return Converted(batches, max(read.next_offset, batches[-1].next_offset if batches else 0))


class _Conversion:
    def __init__(self, read: OffsetRows, offset: int, room: int) -> None:
        self.room = room
        self.row = 0
        self._start = offset
        self._rows, self._offsets = read.rows, read.offsets
        self._recorder: Recorder | None = None

    def batches(self) -> Iterator[Batch]:
        rows = self._rows
        for row in whole_entries(rows):
            offset = int(self._offsets[row])
            if (stored := kop_batches(rows, row, offset)) or rows["__opaque"][row].is_valid:
                yield from self._messages(row)
                if not stored:
                    raise _unreadable(rows, row, offset)
                yield from (batch for batch in stored if batch.next_offset > self._start)
                self.row += 1
        yield from self._messages(rows.num_rows)

    def _messages(self, stop: int) -> Iterator[Batch]:
        while (first := self.row) < stop:
            if self._recorder is None:
                self._times = timestamps(self._rows)
                self._recorder = Recorder(*_contents(self._rows), self._offsets, self._times)
            records, self.row = self._recorder.records(first, stop, self.room - HEADER_SIZE)
            yield Batch(
                offset=int(self._offsets[first]),
                last_offset_delta=int(self._offsets[self.row - 1] - self._offsets[first]),
                first_timestamp=int(self._times[first]),
                max_timestamp=int(self._times[first : self.row].max()),
                record_count=self.row - first,
                records=memoryview(records),
            )


def _contents(rows: pa.RecordBatch) -> tuple[pa.Array, pa.Array, pa.MapArray]:
    """Keys, values and headers. The key is the ordering key, and otherwise the partition key."""
    keys, headers = rows["__key"].view(pa.binary()), rows["__properties"]
    if exact := exact_text(rows):
        shown = zip(keys.to_pylist(), headers.to_pylist(), strict=True)
        texts = [exact.get(row, own) for row, own in enumerate(shown)]
        keys = pa.array([key for key, _ in texts], pa.binary())
        headers = pa.array([pairs for _, pairs in texts], _HEADERS)
    ordering_keys, is_base64 = rows["__orderingKey"], rows["__keyIsBase64"]
    if not ordering_keys.null_count:
        return ordering_keys, rows["value"], headers
    if is_base64.true_count:
        encoded = pc.if_else(is_base64, keys, pa.nulls(len(keys), keys.type))
        keys = pc.if_else(is_base64, _decoded(encoded), keys)
    if ordering_keys.null_count < rows.num_rows:
        keys = pc.coalesce(ordering_keys, keys)
    return keys, rows["value"], headers


def _decoded(keys: pa.Array) -> pa.Array:
    try:
        return from_base64(keys)
    except ValueError:
        return pa.array([key and binary_key(key) for key in keys.to_pylist()], pa.binary())


def _unreadable(rows: pa.RecordBatch, row: int, offset: int) -> UnreadableEntryError:
    trouble = _TROUBLES.get(rows["__opaque"][row].as_py(), "is malformed")
    after = offset + int(offset_counts(rows.slice(row, 1))[0])
    return UnreadableEntryError(
        f"the entry at offset {offset} ({position_at(rows, row)}) {trouble}.",
        f"To go on without it, seek to offset {after}.",
    )
