"""Blanking the rows of erased messages. Each keeps its place, and is hidden from every reader."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from offloader.positions import Position, Span
from offloader.segment.kernels.joiner import Joiner
from offloader.segment.rows import with_missing_times_filled
from offloader.segment.schema import Opaque
from offloader.wire.entries import broker_metadata_of, parse_metadata
from offloader.wire.metadata_pb2 import MessageMetadata, SingleMessageMetadata

_BATCH_BITS = 31

# In a batch it becomes what Pulsar's compactor leaves of a message. With no key, neither kind can
# be taken for a tombstone.
_BLANK: dict[str, Any] = {
    "value": b"",
    "__key": None,
    "__properties": [],
    "__eventTime": None,
    "__orderingKey": None,
    "__keyIsBase64": False,
    "__opaque": None,
    "__hidden": True,
    "__inexact": False,
}
_OF_AN_ITEM = {"__metadata": SingleMessageMetadata(compacted_out=True).SerializeToString()}
_OF_AN_ENTRY = {"__schemaVersion": None, "__compressedSize": None}


@dataclass(frozen=True)
class ErasedMessages:
    """The positions of their rows. A batch's own position stands for the fields that it shares."""

    positions: frozenset[Position] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.positions)

    @property
    def ledgers(self) -> Collection[int]:
        return self._codes.keys()

    def span_in(self, ledger: int) -> Span:
        """From the first to the last of its entries that has one."""
        entries = self._codes[ledger] >> _BATCH_BITS
        return Position(ledger, int(entries.min())), Position(ledger, int(entries.max()) + 1)

    def is_in(self, batches: Iterable[pa.RecordBatch]) -> bool:
        """Whether anything is left of them in these rows."""
        return any(not self.blank(rows).equals(rows) for rows in batches)

    def blank(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Takes all columns of whole entries. Doing it again changes nothing."""
        if not self.positions:
            return rows
        indexes = rows["__batchIndex"].to_numpy()
        is_erased, is_item = self._among(rows, indexes), indexes >= 0
        entry_of = np.cumsum(indexes <= 0)
        is_touched = is_item & (is_erased | self._among(rows, np.full_like(indexes, -1)))
        if not (is_erased | is_touched).any():
            return rows
        whole = np.flatnonzero(is_erased & rows["__opaque"].is_valid().to_numpy(False)).tolist()
        kept = {row: broker_metadata_of(rows["value"][row].as_py()) for row in whole}
        rows = _with_values(rows, "__brokerMetadata", kept)
        # 0.1.0 stored no size for some of these. Offsets depend on it, and only the value tells.
        sizes = with_missing_times_filled(rows)["__batchSize"]
        rows = _with_values(rows, "__batchSize", {row: sizes[row].as_py() for row in whole})
        singles = np.flatnonzero(is_erased & ~is_item).tolist()
        rows = _with_values(rows, "__metadata", {row: _chunk_number(rows, row) for row in singles})
        rows = _with_constants(rows, is_erased & is_item, _BLANK | _OF_AN_ITEM)
        rows = _with_constants(rows, is_erased & ~is_item, _BLANK | _OF_AN_ENTRY)
        firsts = np.searchsorted(entry_of, np.unique(entry_of[is_touched])).tolist()
        batches = {row: rows.slice(row, rows["__batchSize"][row].as_py()) for row in firsts}
        emptied = [row for row, batch in batches.items() if not batch["__hidden"].false_count]
        shared = {row: _shared_fields(batch) for row, batch in batches.items()}
        rows = _with_values(rows, "__batchTrailer", dict.fromkeys(emptied))
        return _with_values(rows, "__batchMetadata", shared)

    def _among(self, rows: pa.RecordBatch, indexes: NDArray[np.int32]) -> NDArray[np.bool_]:
        ledgers = rows["__ledgerId"].to_numpy()
        found = np.zeros(rows.num_rows, np.bool_)
        for ledger in self._codes.keys() & set(np.unique(ledgers).tolist()):
            codes = _code(rows["__entryId"].to_numpy(), indexes.astype(np.int64))
            found |= (ledgers == ledger) & np.isin(codes, self._codes[ledger])
        return found

    @cached_property
    def _codes(self) -> dict[int, NDArray[np.int64]]:
        by_ledger = defaultdict(list)
        for ledger, entry, batch in self.positions:
            by_ledger[ledger].append(_code(entry, batch))
        return {ledger: np.array(codes) for ledger, codes in by_ledger.items()}


def _code(entry: Any, batch: Any) -> Any:
    return (entry << _BATCH_BITS) + batch + 1


def _chunk_number(rows: pa.RecordBatch, row: int) -> bytes | None:
    """What is left of an entry's metadata. Offsets depend on whether a chunk is the last."""
    reason = rows["__opaque"][row].as_py()
    if reason == Opaque.CHUNK:
        metadata, _ = parse_metadata(rows["value"][row].as_py())
        return MessageMetadata(
            chunk_id=metadata.chunk_id, num_chunks_from_msg=metadata.num_chunks_from_msg
        ).SerializeToString()
    is_blank = reason is None and rows["__hidden"][row].as_py()
    return rows["__metadata"][row].as_py() if is_blank else None


def _shared_fields(batch: pa.RecordBatch) -> bytes:
    """Producers copy a batch's first message into its metadata. Only what survives may stay."""
    shared = MessageMetadata.FromString(batch["__batchMetadata"][0].as_py())
    left = batch.filter(~batch["__hidden"].to_numpy(zero_copy_only=False))
    # The broker routes a batch by these, so a survivor's takes the place of an erased one.
    for field, column in (("partition_key", "__key"), ("ordering_key", "__orderingKey")):
        keys = left[column].view(pa.binary()).to_pylist()
        if shared.HasField(field) and getattr(shared, field) not in keys:
            shared.ClearField(field)
            if keys and keys[0] is not None:
                setattr(shared, field, keys[0])
                if field == "partition_key":
                    shared.partition_key_b64_encoded = left["__keyIsBase64"][0].as_py()
    if shared.properties:
        rows = left["__properties"].to_pylist()
        pairs = {(name.encode(), text.encode()) for row in rows for name, text in row}
        surviving = [each for each in shared.properties if (each.key, each.value) in pairs]
        shared.ClearField("properties")
        shared.properties.extend(surviving)
    if batch["__hidden"][0].as_py():
        shared.ClearField("event_time")
    if not left:
        batch = _with_values(batch, "__batchTrailer", {0: None})
    if shared.HasField("uncompressed_size"):
        [(_, _, payload_start, payload_end)] = np.asarray(Joiner(batch).run()[1]).tolist()
        shared.uncompressed_size = payload_end - payload_start
    return shared.SerializeToString()


def _with_constants(
    rows: pa.RecordBatch, where: NDArray[np.bool_], values: dict[str, Any]
) -> pa.RecordBatch:
    if where.any():
        picks = np.where(where, rows.num_rows, np.arange(rows.num_rows))
        for name, value in values.items():
            rows = _picked(rows, name, [value], picks)
    return rows


def _with_values(rows: pa.RecordBatch, name: str, by_row: dict[int, Any]) -> pa.RecordBatch:
    if not by_row:
        return rows
    picks = np.arange(rows.num_rows)
    picks[list(by_row)] = rows.num_rows + np.arange(len(by_row))
    return _picked(rows, name, list(by_row.values()), picks)


def _picked(
    rows: pa.RecordBatch, name: str, more: list[Any], picks: NDArray[np.int64]
) -> pa.RecordBatch:
    """`picks` index the column's values followed by `more`."""
    field = rows.schema.field(name)
    column = pa.concat_arrays([rows[name], pa.array(more, field.type)]).take(picks)
    return rows.set_column(rows.schema.get_field_index(name), field, column)
