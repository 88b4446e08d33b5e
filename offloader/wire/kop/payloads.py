"""The payload of an entry with `entry.format=kafka`: what a producer sent, in any message format.

KoP's `mixed_kafka` converts that to format 2 and numbers its records. Its `kafka` does neither.
"""

import zlib
from collections.abc import Iterator

from offloader.wire.entries import MalformedEntryError, parse_metadata
from offloader.wire.kop.batches import LENGTH_END, MAGIC, NO_TIMESTAMP, Batch, Record, number, sized
from offloader.wire.kop.compression import CODEC_BITS, inflate

_MAGIC_AT = 16  # in every format
_MOST_ADDED_BYTES = 32 << 20  # by inflating an entry's batches, to convert them


def batches_in(entry: bytes, offset: int) -> list[Batch]:
    """In format 2, with the offsets from `offset` on that the entry's metadata claims.

    Checksums prove that they are Kafka's, since KoP's first versions did not name the format.
    """
    metadata, payload_at = parse_metadata(entry)
    batches, next_offset, size = [], offset, 0
    for batch in map(_batch_of, _parts(memoryview(entry)[payload_at:])):
        if (size := size + batch.size) > len(entry) + _MOST_ADDED_BYTES:
            raise MalformedEntryError("An entry's Kafka batches are too large to convert.")
        batches.append(batch._replace(offset=next_offset))
        next_offset = batches[-1].next_offset
    if not batches or next_offset - offset != metadata.num_messages_in_batch:
        raise MalformedEntryError("An entry does not have the Kafka records that it claims.")
    return batches


def _batch_of(part: memoryview) -> Batch:
    if part[_MAGIC_AT] < MAGIC:
        return Batch(0).with_records(list(_old_records(part)))
    batch = Batch.parse(part)
    if batch.record_count <= 0:
        raise MalformedEntryError("A Kafka batch has no records.")
    # Some producers, such as Sarama, have left it to the broker to number their records.
    is_numbered = batch.last_offset_delta >= batch.record_count - 1
    return batch if is_numbered else batch.with_records(list(batch.read_records()))


def _parts(data: memoryview) -> Iterator[memoryview]:
    """Batches, or the messages of formats 0 and 1. Each begins with an offset and its length."""
    while data:
        end = LENGTH_END + int.from_bytes(data[LENGTH_END - 4 : LENGTH_END])
        if not _MAGIC_AT + 1 < end <= len(data) or data[_MAGIC_AT] > MAGIC:
            raise MalformedEntryError("An entry's payload is not Kafka's batches.")
        yield data[:end]
        data = data[end:]


def _old_records(message: memoryview, *, is_inner: bool = False) -> Iterator[Record]:
    """A compressed message has others as its value."""
    if zlib.crc32(message[_MAGIC_AT:]) != int.from_bytes(message[LENGTH_END:_MAGIC_AT]):
        raise MalformedEntryError("A Kafka message does not match its checksum.")
    magic, attributes, rest = message[_MAGIC_AT], message[_MAGIC_AT + 1], message[_MAGIC_AT + 2 :]
    timestamp = NO_TIMESTAMP
    if magic:
        timestamp, rest = max(int.from_bytes(rest[:8], signed=True), NO_TIMESTAMP), rest[8:]
    key, rest = _leading_bytes(rest)
    value, _ = _leading_bytes(rest)
    if not attributes & CODEC_BITS:
        yield Record(0, timestamp, sized(key) + sized(value) + number(0))
    elif is_inner or not (inflated := inflate(attributes & CODEC_BITS, value or b"")):
        raise MalformedEntryError("A compressed Kafka message has no plain ones in it.")
    else:
        for inner in _parts(memoryview(inflated)):
            yield from _old_records(inner, is_inner=True)


def _leading_bytes(data: memoryview) -> tuple[bytes | None, memoryview]:
    """With what follows them."""
    length = int.from_bytes(data[:4], signed=True)
    end = 4 + max(length, 0)
    if end > len(data):
        raise MalformedEntryError("A Kafka message ends inside its key or value.")
    return None if length < 0 else bytes(data[4:end]), data[end:]
