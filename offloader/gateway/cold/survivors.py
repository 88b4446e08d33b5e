"""What the broker's compactor would have kept of a log: the last value of each key. No I/O."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offloader.positions import Position
from offloader.segment import POSITION_COLUMNS
from offloader.segment.limits import MAX_INFLATED_SIZE
from offloader.wire.batches import BatchItem, items_in, payload_of
from offloader.wire.entries import Entry, MalformedEntryError, build_entry, parse_entry
from offloader.wire.metadata_pb2 import MessageMetadata, SingleMessageMetadata

KEY_COLUMNS = (*POSITION_COLUMNS, "__key", "value", "__opaque", "__hidden")

_REMOVED = SingleMessageMetadata(compacted_out=True, payload_size=0)
_REMOVED_ITEM = BatchItem(_REMOVED, _REMOVED.ByteSize().to_bytes(4) + _REMOVED.SerializeToString())


@dataclass(frozen=True)
class Survivors:
    """The messages before `stop` that compaction keeps. It never changes, so all may share it."""

    stop: Position
    keyed: list[int]  # their positions, packed and in order
    last_keyless: Position | None  # if messages without a key are kept, and there are any

    def next_from(self, start: Position) -> Position:
        """No entry is kept between the two."""
        if self.last_keyless and start <= self.last_keyless:
            return start
        at = bisect_left(self.keyed, _packed(start))
        return _unpacked(self.keyed[at])._replace(batch=-1) if at < len(self.keyed) else self.stop

    def last_before(self, stop: Position) -> Position | None:
        at = bisect_left(self.keyed, _packed(stop))
        found = [self.last_keyless, _unpacked(self.keyed[at - 1]) if at else None]
        return max((each for each in found if each and each < stop), default=None)

    def compacted(self, entry: Entry) -> Entry | None:
        """As the compacted ledger would have it. A batch keeps its size, and so its ids."""
        ends = entry.position, entry.position.next_entry()
        first, stop = (bisect_left(self.keyed, _packed(each)) for each in ends)
        indexes = {_unpacked(each).batch for each in self.keyed[first:stop]}
        if not (indexes or self.last_keyless):
            return None
        try:
            broker_metadata, metadata, payload = parse_entry(entry.data)
            items = _items(metadata, payload)
        except MalformedEntryError:
            return entry
        if items is None:
            return entry if indexes or not metadata.HasField("partition_key") else None
        kept = [
            item if index in indexes or self._keeps_keyless(item) else _REMOVED_ITEM
            for index, item in enumerate(items)
        ]
        if all(item is _REMOVED_ITEM for item in kept):
            return None
        if not any(item is _REMOVED_ITEM for item in kept):
            return entry
        payload = payload_of(metadata, kept)
        return entry._replace(data=build_entry(metadata, payload, broker_metadata))

    def _keeps_keyless(self, item: BatchItem) -> bool:
        is_keyless = not (item.metadata.HasField("partition_key") or item.metadata.compacted_out)
        return is_keyless and self.last_keyless is not None


class LatestByKey:
    """Takes a log's rows in order, with KEY_COLUMNS. A key with no value takes no memory."""

    def __init__(self) -> None:
        # In the order of their positions. What cannot be decoded is kept, and is its own key.
        self._positions: dict[str | Position, int] = {}
        self.last_keyless: Position | None = None

    def add(self, rows: pa.RecordBatch) -> None:
        if pc.any(rows["__hidden"]).as_py():
            rows = rows.filter(pc.invert(rows["__hidden"]))
        if rows["__opaque"].null_count == rows.num_rows:
            rows = _last_of_each_key(rows)
        sizes = pc.binary_length(rows["value"]).to_pylist()
        columns = [rows[name].to_pylist() for name in ("__key", "__opaque", *POSITION_COLUMNS)]
        for row, (size, key, opaque, *place) in enumerate(zip(sizes, *columns, strict=True)):
            if opaque:
                self._add_whole(Entry(place[0], place[1], rows["value"][row].as_py()))
            else:
                self._note(key, Position(*place), has_value=bool(size))

    def survivors(self, stop: Position, *, keeps_keyless: bool) -> Survivors:
        last_keyless = self.last_keyless if keeps_keyless else None
        return Survivors(stop, list(self._positions.values()), last_keyless)

    def _add_whole(self, entry: Entry) -> None:
        with suppress(MalformedEntryError):
            for index, own, size in _messages(entry):
                has_key = own.HasField("partition_key")
                key = own.partition_key.decode(errors="replace") if has_key else None
                self._note(key, entry.position._replace(batch=index), has_value=size > 0)
            return
        self._note(entry.position, entry.position, has_value=True)

    def _note(self, key: str | Position | None, position: Position, *, has_value: bool) -> None:
        if key is None:
            self.last_keyless = position
            return
        self._positions.pop(key, None)
        if has_value:
            self._positions[key] = _packed(position)


def has_keyless(entry: Entry) -> bool:
    with suppress(MalformedEntryError):
        return not all(own.HasField("partition_key") for _, own, _ in _messages(entry))
    return False


def _messages(entry: Entry) -> Iterator[tuple[int, MessageMetadata | SingleMessageMetadata, int]]:
    """The batch index, metadata and size of each. A chunk or an encrypted batch counts as one."""
    _, metadata, payload = parse_entry(entry.data)
    if (items := _items(metadata, payload)) is not None:
        for index, (own, _) in enumerate(items):
            if not own.compacted_out:
                yield index, own, own.payload_size
        return
    size = metadata.uncompressed_size if metadata.HasField("uncompressed_size") else len(payload)
    count = metadata.num_messages_in_batch if metadata.HasField("num_messages_in_batch") else 0
    yield max(count, 0) - 1, metadata, 0 if metadata.null_value else size


def _items(metadata: MessageMetadata, payload: bytes) -> list[BatchItem] | None:
    if metadata.encryption_keys or not metadata.HasField("num_messages_in_batch"):
        return None
    if metadata.uncompressed_size > MAX_INFLATED_SIZE:
        raise MalformedEntryError("A batch is too large to open.")
    return items_in(metadata, payload)


def _last_of_each_key(rows: pa.RecordBatch) -> pa.RecordBatch:
    codes = pc.dictionary_encode(rows["__key"], null_encoding="encode").indices.to_numpy()
    from_end = np.unique(codes[::-1], return_index=True)[1]
    return rows.take(np.sort(len(codes) - 1 - from_end))


def _packed(position: Position) -> int:
    """A third of the memory of a tuple, and in the same order."""
    ledger, entry, batch = position
    return (ledger << 96) + (entry << 32) + batch + 1


def _unpacked(packed: int) -> Position:
    return Position(packed >> 96, packed >> 32 & 2**64 - 1, (packed & 2**32 - 1) - 1)
