"""Many entries in one buffer, so that handling them takes no object for each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from crc32c import crc32c
from numpy.typing import NDArray

from offloader.wire.entries import BROKER_METADATA_MAGIC, CHECKSUM_MAGIC, Entry, message_count

Numbers = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class PackedEntries:
    """Entry `i` is `data[offsets[i]:offsets[i + 1]]`, and costs `messages[i]` flow permits."""

    ledgers: Numbers
    ids: Numbers
    messages: Numbers
    offsets: Numbers
    data: bytes | memoryview

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> Self:
        numbers = [(each.ledger, each.entry, message_count(each.data)) for each in entries]
        ledgers, ids, messages = np.array(numbers, np.int64).reshape(-1, 3).T.copy()
        stored = [each.data for each in entries]
        return cls(ledgers, ids, messages, offsets_of([*map(len, stored)]), b"".join(stored))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> Entry:
        index = range(len(self))[index]
        data = self.data[self.offsets[index] : self.offsets[index + 1]]
        return Entry(int(self.ledgers[index]), int(self.ids[index]), bytes(data))

    def __iter__(self) -> Iterator[Entry]:
        offsets = self.offsets.tolist()
        stored = map(bytes, map(self.data.__getitem__, map(slice, offsets, offsets[1:])))
        return map(Entry, self.ledgers.tolist(), self.ids.tolist(), stored)

    def part(self, first: int, stop: int) -> "PackedEntries":
        """A copy, which does not keep the rest in memory."""
        offsets = self.offsets[first : stop + 1]
        numbers = (each[first:stop].copy() for each in (self.ledgers, self.ids, self.messages))
        ledgers, ids, messages = numbers
        data = bytes(self.data[offsets[0] : offsets[-1]])
        return PackedEntries(ledgers, ids, messages, offsets - offsets[0], data)


def offsets_of(sizes: Sequence[int] | Numbers) -> Numbers:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def wrap_entries(
    bodies: pa.Buffer,
    offsets: Numbers,
    metadata_sizes: Numbers,
    broker_metadata: pa.Array,
    is_wrapped: pa.Array,
) -> tuple[Numbers, memoryview]:
    """`wrap_entry` for many at once. A body is metadata and then a payload, unless `is_wrapped`."""
    view, bounds, sizes = memoryview(bodies), offsets.tolist(), metadata_sizes.tolist()
    # The checksum covers the size of the metadata too.
    seeds = {size: crc32c(size.to_bytes(4)) for size in set(sizes)}
    each_body = map(view.__getitem__, map(slice, bounds, bounds[1:]))
    checksums = np.fromiter(
        map(crc32c, each_body, map(seeds.__getitem__, sizes)), np.int64, len(sizes)
    )
    parts = [
        _only(_headers(CHECKSUM_MAGIC, checksums, metadata_sizes), pc.invert(is_wrapped)),
        _binary(bodies, offsets),
    ]
    if broker_metadata.null_count < len(broker_metadata):
        lengths = pc.binary_length(broker_metadata).fill_null(0).to_numpy()
        headers = _only(_headers(BROKER_METADATA_MAGIC, lengths), broker_metadata.is_valid())
        parts[:0] = headers, broker_metadata.cast(pa.large_binary())
    nothing = pa.scalar(b"", pa.large_binary())
    _, ends, data = pc.binary_join_element_wise(*parts, nothing, null_handling="replace").buffers()
    return np.frombuffer(ends, np.int64, len(offsets)), memoryview(data).cast("B")


def _headers(magic: bytes, *numbers: Numbers) -> pa.Array:
    """For each entry, the magic and then these numbers in four bytes each."""
    headers = np.empty(len(numbers[0]), [("magic", "S2"), ("numbers", ">u4", (len(numbers),))])
    headers["magic"], headers["numbers"] = magic, np.column_stack(numbers)
    offsets = np.arange(len(headers) + 1, dtype=np.int64) * headers.itemsize
    return _binary(pa.py_buffer(headers.view(np.uint8)), offsets)


def _binary(data: pa.Buffer, offsets: Numbers) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), data]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def _only(values: pa.Array, where: pa.Array) -> pa.Array:
    return pc.if_else(where, values, None) if where.false_count else values
