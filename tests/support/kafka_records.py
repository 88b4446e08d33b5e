"""Kafka's record batches, written and read with kio, and a log of rows to make them from."""

import asyncio
import gzip
import io
import struct
import zlib
from typing import NamedTuple

import cramjam
import numpy as np
from crc32c import crc32c
from kio.records.readers import read_header
from kio.records.readers import read_signed_compact_string_as_bytes_nullable as read_bytes
from kio.records.writers import write_signed_compact_bytes
from kio.serial.readers import read_signed_varint, read_signed_varlong
from kio.serial.writers import write_signed_varint, write_signed_varlong

from offloader.gateway.kafka.records import read_records
from offloader.gateway.offsets.counts import offset_counts
from offloader.gateway.offsets.log import Bounds, OffsetRows
from offloader.topics import Topic
from offloader.wire.entries import Entry
from tests.support.entry_shapes import PUBLISHED, TOPIC, outer, pairs
from tests.support.reference_rows import rows_of

TRANSACTIONAL, CONTROL = 0x10, 0x20
CODECS = {
    "none": (0, bytes),
    "gzip": (1, gzip.compress),
    "snappy": (2, cramjam.snappy.compress_raw),
    "lz4": (3, cramjam.lz4.compress),
    "zstd": (4, cramjam.zstd.compress),
}
_HEADER = struct.Struct(">qiibIhiqqqhii")


class Shown(NamedTuple):
    """A record, as a consumer shows it."""

    offset: int
    timestamp: int = PUBLISHED
    key: bytes | None = None
    value: bytes | None = b"value"
    headers: tuple[tuple[bytes, bytes | None], ...] = ()


def kafka_batch(records, *, codec="none", attributes=0, producer=-1, base=0):
    """As a producer writes it. The records' offsets are their deltas."""
    body, first = io.BytesIO(), records[0].timestamp
    for record in records:
        fields = io.BytesIO()
        fields.write(b"\0")
        write_signed_varlong(fields, record.timestamp - first)
        write_signed_varint(fields, record.offset)
        write_signed_compact_bytes(fields, record.key)
        write_signed_compact_bytes(fields, record.value)
        write_signed_varint(fields, len(record.headers))
        for part in (part for header in record.headers for part in header):
            write_signed_compact_bytes(fields, part)
        write_signed_compact_bytes(body, fields.getvalue())
    number, compress = CODECS[codec]
    times = first, max(record.timestamp for record in records)
    fields = attributes | number, records[-1].offset, *times, producer, 0, 0, len(records)
    checked = struct.pack(">hiqqqhii", *fields) + bytes(compress(body.getvalue()))
    return struct.pack(">qiibI", base, len(checked) + 9, -1, 2, crc32c(checked)) + checked


def control_batch(producer, *, commits):
    marker = Shown(0, key=struct.pack(">hh", 0, commits), value=bytes(6))
    return kafka_batch([marker], attributes=TRANSACTIONAL | CONTROL, producer=producer)


def old_message(magic, key, value, codec=0):
    checked = bytes([magic, codec]) + (struct.pack(">q", PUBLISHED) if magic else b"")
    for part in key, value:
        checked += struct.pack(">i", -1 if part is None else len(part)) + (part or b"")
    return struct.pack(">qiI", 0, len(checked) + 4, zlib.crc32(checked)) + checked


def kop_entry(payload, count, *, is_named=True):
    """As KoP's `KafkaV1EntryFormatter` stores it, with no checksum."""
    named = pairs((b"entry.format", b"kafka")) if is_named else []
    fields = outer(producer_name=b"", sequence_id=0, num_messages_in_batch=count, properties=named)
    metadata = fields.SerializeToString()
    return Entry(5, 0, len(metadata).to_bytes(4) + metadata + payload)


def consumed(data, offset):
    """What a consumer at `offset` shows of batches that are not compressed, and where it goes."""
    shown = []
    while data:
        base, length, _, magic, checksum, attributes, last, first_time, max_time, *_, count = (
            _HEADER.unpack_from(data)
        )
        batch, data = data[: 12 + length], data[12 + length :]
        assert (magic, checksum, len(batch)) == (2, crc32c(batch[21:]), 12 + length)
        records = list(_records(batch, base, first_time))
        assert len(records) == count
        assert max_time == max((each.timestamp for each in records), default=-1)
        assert all(base <= each.offset <= base + last for each in records)
        assert base + last >= offset
        if not attributes & CONTROL:
            shown += [each for each in records if each.offset >= offset]
        offset = base + last + 1
    return shown, offset


def _records(batch, base, first_time):
    at = _HEADER.size

    def take(read):
        nonlocal at
        value, size = read(batch, at)
        at += size
        return value

    while at < len(batch):
        end = take(read_signed_varint) + at
        at += 1
        delay, delta = take(read_signed_varlong), take(read_signed_varint)
        key, value = take(read_bytes), take(read_bytes)
        headers = [take(read_header) for _ in range(take(read_signed_varint))]
        assert at == end
        named = tuple((header.key, header.value) for header in headers)
        yield Shown(base + delta, first_time + delay, key, value, named)


class RowLog:
    """Stands in for an `OffsetLog`. A read gives `step` stored rows. Row `lost` is in a gap."""

    partition = Topic.parse(TOPIC)

    def __init__(self, *entries, start=0, step=10**6, lost=-1):
        self.rows = rows_of(*(each._replace(entry=at) for at, each in enumerate(entries)))
        self.edges = start + np.append(0, np.cumsum(offset_counts(self.rows)))
        self.step, self.lost = step, lost
        self.reads = 0

    async def read(self, offset, _max_bytes):
        self.reads += 1
        first = int(np.searchsorted(self.edges, offset, "right")) - 1
        ends_in_loss = first <= self.lost < first + self.step
        rows = self.rows.slice(first, self.lost + 1 - first if ends_in_loss else self.step)
        is_shown = ~rows["__hidden"].to_numpy(zero_copy_only=False)
        is_shown[-1:] &= not ends_in_loss
        edges = self.edges[first : first + rows.num_rows + 1]
        rows = rows if is_shown.all() else rows.filter(is_shown)
        bounds = Bounds(int(self.edges[0]), int(self.edges[-1]))
        return OffsetRows(rows, edges[:-1][is_shown], int(edges[-1]), bounds, None, ends_in_loss)

    def fetch(self, offset, max_bytes=1 << 20, *, committed_only=False):
        return asyncio.run(read_records(self, offset, max_bytes, committed_only=committed_only))

    def consume(self, offset=0, max_bytes=1 << 20, **options):
        """All that a consumer shows, until it gets an empty answer."""
        shown = []
        while (answer := self.fetch(offset, max_bytes, **options)).data:
            more, offset = consumed(answer.data, offset)
            assert offset == answer.next_offset
            shown += more
        return shown
