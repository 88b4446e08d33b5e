"""Messages that a producer cut into several entries."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from offloader.segment.kernels.splitter import Splitter
from offloader.segment.limits import MAX_INFLATED_CHUNKED_SIZE
from offloader.segment.rows import BATCH_SIZE
from offloader.wire.entries import (
    Entry,
    MalformedEntryError,
    build_entry,
    parse_entry,
    parse_metadata,
)


@dataclass(frozen=True)
class Chunk:
    """One of the entries of a chunked message."""

    uuid: bytes
    index: int
    count: int
    publish_time: int
    entry: Entry

    @classmethod
    def of(cls, entry: Entry) -> Self | None:
        """None for any other kind of entry."""
        try:
            metadata, _ = parse_metadata(entry.data)
        except MalformedEntryError:
            return None
        count = metadata.num_chunks_from_msg
        if count <= 1:
            return None
        return cls(metadata.uuid, metadata.chunk_id, count, metadata.publish_time, entry)


def assemble(chunks: Sequence[Chunk], topic: str) -> pa.RecordBatch:
    """One row from all chunks of a message, in order, with the last one's position and metadata.

    If the message is encrypted or does not inflate, the row is opaque and holds it as one entry.
    """
    if not chunks or [chunk.index for chunk in chunks] != list(range(len(chunks))):
        raise ValueError("Only all chunks of a message, in order, can be assembled.")
    last = chunks[-1]
    if last.count != len(chunks):
        raise ValueError(f"A message of {last.count} chunks was given only {len(chunks)}.")
    broker_metadata, metadata, _ = parse_entry(last.entry.data)
    for name in ("uuid", "chunk_id", "num_chunks_from_msg", "total_chunk_msg_size"):
        metadata.ClearField(name)
    metadata.ClearField("num_messages_in_batch")
    parts = (memoryview(c.entry.data)[parse_metadata(c.entry.data)[1] :] for c in chunks)
    whole = last.entry._replace(data=build_entry(metadata, b"".join(parts), broker_metadata))
    return Splitter([whole], topic, MAX_INFLATED_CHUNKED_SIZE).next_rows(BATCH_SIZE)
