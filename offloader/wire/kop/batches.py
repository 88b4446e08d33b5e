"""A batch in Kafka's message format 2."""

import struct
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from offloader.wire.entries import MalformedEntryError
from offloader.wire.kop.compression import CODEC_BITS, inflate
from offloader.wire.kop.scanner import Scanner

MAGIC = 2
NO_TIMESTAMP = -1

_UNCHECKED = struct.Struct(">qiibI")  # offset, length, leader epoch, magic, CRC of all the rest
_CHECKED = struct.Struct(">hiqqqhii")  # the fields of a batch from `attributes` to `count`
HEADER_SIZE = _UNCHECKED.size + _CHECKED.size
LENGTH_END = 12  # The length counts what follows it.

_HAS_APPEND_TIME = 0x08
_IS_TRANSACTIONAL = 0x10
_IS_CONTROL = 0x20
_ABORT_KEY = b"\x08\0\0\0\0"  # with its length: version 0, type 0
_NO_LEADER_EPOCH = -1


class Record(NamedTuple):
    timestamp: int
    content: bytes  # its key, value and headers, as they are written


class Contents(NamedTuple):
    """A batch's records, inflated, and an item for each of them in every array."""

    data: bytes | memoryview
    offset_deltas: NDArray[np.int64]
    timestamps: NDArray[np.int64]
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]

    def records(self) -> list[Record]:
        found = zip(self.timestamps.tolist(), self.starts.tolist(), self.ends.tolist(), strict=True)
        return [Record(timestamp, bytes(self.data[start:end])) for timestamp, start, end in found]


class Batch(NamedTuple):
    """Its `records` may be compressed."""

    offset: int
    attributes: int = 0
    last_offset_delta: int = 0
    first_timestamp: int = NO_TIMESTAMP
    max_timestamp: int = NO_TIMESTAMP
    producer_id: int = -1
    producer_epoch: int = -1
    first_sequence: int = -1
    record_count: int = 0
    records: bytes | memoryview = b""

    @classmethod
    def parse(cls, data: memoryview) -> Self:
        """From exactly the bytes of one."""
        if len(data) < HEADER_SIZE:
            raise MalformedEntryError("A Kafka batch ends inside its header.")
        offset, *_, checksum = _UNCHECKED.unpack_from(data)
        if crc32c(data[_UNCHECKED.size :]) != checksum:
            raise MalformedEntryError("A Kafka batch does not match its checksum.")
        return cls._make((offset, *_CHECKED.unpack_from(data, _UNCHECKED.size), data[HEADER_SIZE:]))

    @property
    def next_offset(self) -> int:
        return self.offset + self.last_offset_delta + 1

    @property
    def size(self) -> int:
        return HEADER_SIZE + len(self.records)

    @property
    def is_in_transaction(self) -> bool:
        return self.attributes & (_IS_TRANSACTIONAL | _IS_CONTROL) == _IS_TRANSACTIONAL

    @property
    def is_control(self) -> bool:
        """Such a batch ends its producer's transaction, and no consumer shows it."""
        return bool(self.attributes & _IS_CONTROL)

    @property
    def aborts(self) -> bool:
        """Of a control batch."""
        return self.contents().records()[0].content.startswith(_ABORT_KEY)

    def header(self) -> bytes:
        """What is written before `records`."""
        checked = _CHECKED.pack(*self[1:-1])
        # It takes microseconds, and getting the GIL back can take milliseconds.
        checksum = crc32c(self.records, crc32c(checked), 0)
        length = self.size - LENGTH_END
        return _UNCHECKED.pack(self.offset, length, _NO_LEADER_EPOCH, MAGIC, checksum) + checked

    def contents(self) -> Contents:
        data = inflate(self.attributes & CODEC_BITS, self.records)
        offset_deltas, timestamps, starts, ends = Scanner(data).scan(self.record_count)
        timestamps += self.first_timestamp
        if self.attributes & _HAS_APPEND_TIME:
            timestamps[:] = self.max_timestamp
        return Contents(data, offset_deltas, np.maximum(timestamps, NO_TIMESTAMP), starts, ends)

    def with_records(self, records: Sequence[Record]) -> Self:
        """Not compressed, and numbered one after another."""
        first, written = max(records[0].timestamp, 0), bytearray()
        for index, record in enumerate(records):
            body = b"\0" + number(record.timestamp - first) + number(index) + record.content
            written += sized(body)
        return self._replace(
            attributes=self.attributes & ~CODEC_BITS,
            last_offset_delta=len(records) - 1,
            first_timestamp=first,
            max_timestamp=max(record.timestamp for record in records),
            record_count=len(records),
            records=bytes(written),
        )


def number(value: int) -> bytes:
    """As a zigzag varint."""
    rest, written = 2 * value if value >= 0 else -2 * value - 1, bytearray()
    while rest > 0x7F:
        written.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*written, rest])


def sized(data: bytes | None) -> bytes:
    return number(-1) if data is None else number(len(data)) + data
