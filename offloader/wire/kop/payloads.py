"""The payload of an entry with `entry.format=kafka`: what a producer sent, in any message format.

KoP's `mixed_kafka` converts that to format 2 and numbers its records. Its `kafka` does neither.
"""

import zlib
from collections.abc import Iterator
from itertools import islice

from offloader.wire.entries import MalformedEntryError, parse_metadata
from offloader.wire.kop.batches import LENGTH_END, MAGIC, NO_TIMESTAMP, Batch, Record, number, sized
from offloader.wire.kop.compression import CODEC_BITS, inflate

_MAGIC_AT = 16  # in every format
_CODEC_AT = 22  # in format 2; in the others it follows the magic
_MOST_RECORDS = 1_000_000  # of an entry


def batches_in(entry: bytes, offset: int) -> list[Batch]:
    """In format 2, with the offsets from `offset` on that the entry's metadata claims.

    Checksums prove that they are Kafka's, since KoP's first versions did not name the format.
    """
    metadata, payload_at = parse_metadata(entry)
    claimed = metadata.num_messages_in_batch
    if not metadata.HasField("num_messages_in_batch") or claimed > _MOST_RECORDS:
        raise MalformedEntryError("An entry is not a batch, or claims too many Kafka records.")
    payload = memoryview(entry)[payload_at:]
    batches, next_offset = [], offset
    for part in _parts(payload):
        if _is_compressed(part) and len(part) < len(payload):  # Kafka's brokers refuse that too.
            raise MalformedEntryError("A compressed Kafka batch is not alone in its entry.")
        convert = _from_old_format if part[_MAGIC_AT] < MAGIC else _as_a_broker_stores
        batches.append(convert(part, offset + claimed - next_offset)._replace(offset=next_offset))
        next_offset = batches[-1].next_offset
    if not batches or next_offset - offset != claimed:
        raise MalformedEntryError("An entry does not have the Kafka records that it claims.")
    return batches


def _is_compressed(part: memoryview) -> bool:
    at = _MAGIC_AT + 1 if part[_MAGIC_AT] < MAGIC else _CODEC_AT
    return at < len(part) and bool(part[at] & CODEC_BITS)


def _as_a_broker_stores(part: memoryview, most_records: int) -> Batch:
    """Producers such as Sarama have left it to the broker to number records and find their times.

    A record with an offset that is not its own would make consumers skip messages.
    """
    batch = Batch.parse(part)
    if not 0 < batch.record_count <= most_records:
        raise MalformedEntryError("A Kafka batch has a wrong number of records.")
    if batch.is_control and (batch.record_count > 1 or _is_compressed(part)):
        raise MalformedEntryError("A Kafka control batch is not one plain record.")
    contents, last = batch.contents(), max(batch.last_offset_delta, batch.record_count - 1)
    deltas = contents.offset_deltas
    if deltas[0] < 0 or deltas[-1] > last or (deltas[1:] <= deltas[:-1]).any():
        batch = batch.with_records(contents.records())
    return batch._replace(last_offset_delta=last, max_timestamp=int(contents.timestamps.max()))


def _from_old_format(message: memoryview, most_records: int) -> Batch:
    """It stops at the first record too many."""
    return Batch(0).with_records(list(islice(_old_records(message), max(most_records, 0) + 1)))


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
        yield Record(timestamp, sized(key) + sized(value) + number(0))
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
