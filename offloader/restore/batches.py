"""Cutting a batch down to the messages that a restore sends."""

from collections.abc import Iterator
from copy import copy
from itertools import groupby
from typing import NamedTuple

from offloader.positions import Position
from offloader.wire.batches import items_in, payload_of
from offloader.wire.metadata_pb2 import MessageMetadata


class SourceEntry(NamedTuple):
    origin: Position  # of its first message
    metadata: MessageMetadata
    payload: bytes
    is_continued: bool = False  # more of the same batch follows, as an entry of its own


def cut_to_range(
    position: Position, metadata: MessageMetadata, payload: bytes, start: Position, stop: Position
) -> SourceEntry | None:
    """The entry at `position`, without its messages that come before `start` or from `stop` on."""
    first = max(start.batch, 0) if start[:2] == position[:2] else 0
    if not metadata.HasField("num_messages_in_batch"):
        return None if first else SourceEntry(position, metadata, payload)
    count = metadata.num_messages_in_batch
    end = min(stop.batch, count) if stop[:2] == position[:2] else count
    if (first, end) != (0, count):
        if first >= end:
            return None
        payload = _cut(metadata, payload, first, end)
    return SourceEntry(Position(position.ledger, position.entry, first), metadata, payload)


def without_compacted_out(batch: SourceEntry) -> Iterator[SourceEntry]:
    """Some clients give a blank message for each one that compaction has removed.

    Each run of the others is a batch of its own, so that ids map one to one.
    """
    items = items_in(batch.metadata, batch.payload)
    groups = groupby(range(len(items)), lambda index: items[index].metadata.compacted_out)
    runs = [list(indexes) for is_removed, indexes in groups if not is_removed]
    for run in runs:
        metadata = copy(batch.metadata)
        metadata.DiscardUnknownFields()  # among them the broker's list of the surviving indexes
        payload = _cut(metadata, batch.payload, run[0], run[-1] + 1)
        origin = batch.origin._replace(batch=batch.origin.batch + run[0])
        yield SourceEntry(origin, metadata, payload, is_continued=run is not runs[-1])


def _cut(metadata: MessageMetadata, payload: bytes, first: int, end: int) -> bytes:
    """The payload with only the items in [first, end). `metadata` is changed to match."""
    items = items_in(metadata, payload)[first:end]
    if items[0].metadata.HasField("sequence_id"):
        metadata.sequence_id = items[0].metadata.sequence_id
    return payload_of(metadata, items)
