"""Cold entries, made ready to send."""

from collections.abc import Sequence
from typing import NamedTuple

from offloader.gateway.spans import Span
from offloader.positions import Position
from offloader.wire.entries import Entry, MalformedEntryError, parse_metadata
from offloader.wire.key_hash import key_hash, sticky_key
from offloader.wire.metadata_pb2 import MessageMetadata


class Routing(NamedTuple):
    """What decides where and when an entry of a shared subscription goes."""

    slot: int
    deliver_at: int
    chunked: bytes | None  # names the message that it is a chunk of
    is_last_chunk: bool
    hot_chunks: Sequence["ColdEntry"] = ()  # the rest of its message, which goes with it


class ColdEntry(NamedTuple):
    position: Position
    data: bytes
    messages: int
    routing: Routing


class Page(NamedTuple):
    """Every entry that there is in [start, stop)."""

    start: Position
    stop: Position
    entries: Sequence[ColdEntry] = ()
    holes: Sequence[Span] = ()  # where there is none: markers, and from one ledger to the next
    is_archived: bool = True  # False: the bucket has no history of this topic


_UNROUTED = Routing(slot=0, deliver_at=0, chunked=None, is_last_chunk=False)


def empty_page(start: Position, stop: Position, *, is_archived: bool = True) -> Page:
    return Page(start, stop, holes=[(start, stop)], is_archived=is_archived)


def page_of(start: Position, entries: Sequence[Entry], *, routed: bool) -> Page:
    ready, holes = [], []
    next_ledger, next_entry, _ = start
    for ledger, entry, data in entries:
        position = Position(ledger, entry)
        if entry != next_entry or ledger != next_ledger:
            holes.append((Position(next_ledger, next_entry), position))
        next_ledger, next_entry = ledger, entry + 1
        metadata = metadata_of(data)
        routing = _routing(metadata) if routed else _UNROUTED
        ready.append(ColdEntry(position, data, max(1, metadata.num_messages_in_batch), routing))
    return Page(start, Position(next_ledger, next_entry), ready, holes)


def metadata_of(data: bytes) -> MessageMetadata:
    """A malformed entry is sent as it was stored, and counts as one message with no key."""
    try:
        return parse_metadata(data)[0]
    except MalformedEntryError:
        return MessageMetadata()


def slot_of(metadata: MessageMetadata) -> int:
    """The hash of an entry's key, as the broker makes it."""
    return key_hash(sticky_key(metadata))


def _routing(metadata: MessageMetadata) -> Routing:
    chunks = metadata.num_chunks_from_msg
    return Routing(
        slot=slot_of(metadata),
        deliver_at=metadata.deliver_at_time,
        chunked=metadata.uuid if chunks > 1 else None,
        is_last_chunk=metadata.chunk_id == chunks - 1,
    )
