"""The tag on each restored entry, which makes the target its own record of progress.

It is a last field of the entry's metadata, under a number that Pulsar does not use. Brokers store
it and clients skip it, so an entry and the note that it was sent are one write.
"""

import struct
from typing import NamedTuple

from offloader.positions import Position
from offloader.wire.entries import MalformedEntryError, parse_metadata, wrap_entry
from offloader.wire.metadata_pb2 import MessageMetadata

_BODY = struct.Struct(">8sQQQI")
# Field 2000, length-delimited.
_HEAD = b"\x82\x7d" + bytes([_BODY.size])
_SIZE = len(_HEAD) + _BODY.size
_CONTINUED = 1 << 31  # a bit of the batch index


class EntryTag(NamedTuple):
    restore_id: bytes
    number: int  # counts the entries that this restore has sent to the partition, from 1
    origin: Position  # of its first message; for a chunk, of the message's last chunk
    is_continued: bool = False  # the rest of that batch follows in another entry


class TaggedEntry(NamedTuple):
    tag: EntryTag
    metadata: MessageMetadata
    size: int

    @property
    def is_chunk(self) -> bool:
        return self.metadata.num_chunks_from_msg > 1

    @property
    def messages(self) -> int:
        """A chunked message counts at its last chunk."""
        if self.is_chunk:
            return int(self.metadata.chunk_id == self.metadata.num_chunks_from_msg - 1)
        return max(1, self.metadata.num_messages_in_batch)


def with_tag(metadata: MessageMetadata, payload: bytes, tag: EntryTag) -> bytes:
    encoded = metadata.SerializeToString()
    if encoded[-_SIZE:].startswith(_HEAD):  # It has been restored before.
        encoded = encoded[:-_SIZE]
    ledger, entry, batch = tag.origin
    batch += 1 + tag.is_continued * _CONTINUED
    body = _BODY.pack(tag.restore_id, tag.number, ledger, entry, batch)
    return wrap_entry(encoded + _HEAD + body, payload)


def restore_id_of(metadata: MessageMetadata) -> bytes | None:
    """The restore that sent this entry, if one did."""
    tag = metadata.SerializeToString()[-_SIZE:]
    return _BODY.unpack_from(tag, len(_HEAD))[0] if tag.startswith(_HEAD) else None


def read_tag(entry: bytes) -> TaggedEntry | None:
    try:
        metadata, end = parse_metadata(entry)
    except MalformedEntryError:
        return None
    if end < _SIZE or not entry.startswith(_HEAD, end - _SIZE):
        return None
    restore_id, number, ledger, index, batch = _BODY.unpack_from(entry, end - _BODY.size)
    origin = Position(ledger, index, batch % _CONTINUED - 1)
    return TaggedEntry(
        EntryTag(restore_id, number, origin, batch >= _CONTINUED), metadata, len(entry)
    )
