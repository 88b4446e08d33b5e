"""The envelope of a stored entry: optional broker metadata, a checksum, metadata and a payload."""

from typing import NamedTuple

from crc32c import crc32c
from google.protobuf.message import DecodeError

from offloader.errors import OffloaderError
from offloader.positions import Position
from offloader.wire.metadata_pb2 import MessageMetadata

BROKER_METADATA_MAGIC = b"\x0e\x02"
CHECKSUM_MAGIC = b"\x0e\x01"


class MalformedEntryError(OffloaderError):
    """These bytes are not what Pulsar's protocol says that an entry is."""


class Entry(NamedTuple):
    """What the broker stores. `data` is all that follows the command in a MESSAGE frame."""

    ledger: int
    entry: int
    data: bytes

    @property
    def position(self) -> Position:
        return Position(self.ledger, self.entry)


class ParsedEntry(NamedTuple):
    """`broker_metadata` is a serialised BrokerEntryMetadata. The payload is still compressed."""

    broker_metadata: bytes | None
    metadata: MessageMetadata
    payload: bytes


def has_good_checksum(data: bytes) -> bool:
    """An entry with no checksum passes: old producers send none."""
    at = _after_broker_metadata(data)
    if not data.startswith(CHECKSUM_MAGIC, at):
        return True
    return crc32c(memoryview(data)[at + 6 :]).to_bytes(4) == data[at + 2 : at + 6]


def parse_entry(data: bytes) -> ParsedEntry:
    """Takes an entry apart, without looking at its checksum."""
    metadata, payload_at = parse_metadata(data)
    return ParsedEntry(broker_metadata_of(data), metadata, data[payload_at:])


def broker_metadata_of(data: bytes) -> bytes | None:
    end = _after_broker_metadata(data)
    return data[6:end] if end else None


def parse_metadata(data: bytes) -> tuple[MessageMetadata, int]:
    """The metadata and the offset of the payload, for callers that need no copy of it."""
    at = _after_broker_metadata(data)
    if data.startswith(CHECKSUM_MAGIC, at):
        at += 6
    end = at + 4 + int.from_bytes(data[at : at + 4])
    if end > len(data):
        raise MalformedEntryError(f"An entry of {len(data)} bytes ends inside its metadata.")
    try:
        return MessageMetadata.FromString(data[at + 4 : end]), end
    except DecodeError as error:
        raise MalformedEntryError("An entry's metadata is not valid protobuf.") from error


def build_entry(
    metadata: MessageMetadata, payload: bytes, broker_metadata: bytes | None = None
) -> bytes:
    return wrap_entry(metadata.SerializeToString(), payload, broker_metadata)


def wrap_entry(metadata: bytes, payload: bytes, broker_metadata: bytes | None = None) -> bytes:
    """Builds an entry from serialised metadata. Go's client rejects one with no checksum."""
    head = len(metadata).to_bytes(4) + metadata
    parts = [CHECKSUM_MAGIC, crc32c(payload, crc32c(head)).to_bytes(4), head, payload]
    if broker_metadata is not None:
        parts[:0] = [BROKER_METADATA_MAGIC, len(broker_metadata).to_bytes(4), broker_metadata]
    return b"".join(parts)


def message_count(data: bytes) -> int:
    """How many flow permits the entry costs. Never less than one."""
    try:
        return max(1, parse_metadata(data)[0].num_messages_in_batch)
    except MalformedEntryError:
        return 1


def _after_broker_metadata(data: bytes) -> int:
    return 6 + int.from_bytes(data[2:6]) if data.startswith(BROKER_METADATA_MAGIC) else 0
