"""Kafka's four codecs, in the framing that its clients use."""

from contextlib import suppress

import cramjam
import numpy as np

from offloader.wire.entries import MalformedEntryError

CODEC_BITS = 0x07  # of the attributes

_USUAL_BYTES = 1 << 20  # Producers keep a batch under this by default.
_MOST_BYTES = 64 << 20  # as for one of Pulsar's
_SNAPPY_JAVA_MAGIC = b"\x82SNAPPY\0"
_SNAPPY_JAVA_HEADER_SIZE = 16
_OLD_LZ4_HEADER = bytes.fromhex("04224d18 6040 1a")
_LZ4_HEADER = bytes.fromhex("04224d18 6040 82")


def inflate(codec: int, data: bytes | memoryview) -> bytes | memoryview:
    if not codec:
        return data
    if codec not in _INFLATERS:
        raise MalformedEntryError(f"A Kafka batch has the unknown compression type {codec}.")
    with suppress(cramjam.DecompressionError):
        return _inflated(codec, data, _USUAL_BYTES)
    try:
        return _inflated(codec, data, _MOST_BYTES)
    except cramjam.DecompressionError as error:
        raise MalformedEntryError(f"A Kafka batch does not inflate: {error}") from error


def _inflated(codec: int, data: bytes | memoryview, most_bytes: int) -> memoryview:
    room = np.empty(most_bytes, np.uint8).data  # Not cleared, so only its use costs.
    return room[: _INFLATERS[codec](data, room)]


def _snappy_into(data: bytes | memoryview, room: memoryview) -> int:
    """Java's clients write blocks with their lengths, and librdkafka one bare block."""
    if data[: len(_SNAPPY_JAVA_MAGIC)] != _SNAPPY_JAVA_MAGIC:
        return cramjam.snappy.decompress_raw_into(data, room)
    at, size = _SNAPPY_JAVA_HEADER_SIZE, 0
    while at < len(data):
        end = at + 4 + int.from_bytes(data[at : at + 4])
        size += cramjam.snappy.decompress_raw_into(data[at + 4 : end], room[size:])
        at = end
    return size


def _lz4_into(data: bytes | memoryview, room: memoryview) -> int:
    """In message format 0, the header has a wrong checksum (KAFKA-3160)."""
    if data[: len(_OLD_LZ4_HEADER)] == _OLD_LZ4_HEADER:
        data = _LZ4_HEADER + data[len(_OLD_LZ4_HEADER) :]
    return cramjam.lz4.decompress_into(data, room)


_INFLATERS = {
    1: cramjam.gzip.decompress_into,
    2: _snappy_into,
    3: _lz4_into,
    4: cramjam.zstd.decompress_into,
}
