"""The rows that are entries of KoP's, which hold Kafka's own batches."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from offloader.segment.rows import join
from offloader.wire.entries import MalformedEntryError
from offloader.wire.kop.batches import Batch
from offloader.wire.kop.payloads import batches_in


def whole_entries(rows: pa.RecordBatch) -> list[int]:
    """The rows that may be such entries: those that are kept whole, and some that are not.

    The offset with which a Kafka batch begins can happen to read as a Pulsar batch of one message,
    with bytes left over.
    """
    opaque, trailers = rows["__opaque"], rows["__batchTrailer"]
    if opaque.null_count == trailers.null_count == rows.num_rows:
        return []
    is_whole = trailers.is_valid().to_numpy(zero_copy_only=False)
    is_whole &= rows["__batchSize"].to_numpy() == 1
    is_whole |= opaque.is_valid().to_numpy(zero_copy_only=False)
    found: list[int] = np.flatnonzero(is_whole).tolist()
    return found


def kop_batches(rows: pa.RecordBatch, row: int, offset: int) -> list[Batch]:
    """Those of one of the `whole_entries`, from `offset` on. It has none unless it is KoP's."""
    is_kept = rows["__opaque"][row].is_valid
    entry = rows["value"][row].as_py() if is_kept else join(rows.slice(row, 1))[0].data
    with suppress(MalformedEntryError):
        return batches_in(entry, offset)
    return []


def ends_transaction(entry: pa.RecordBatch) -> bool:
    """Such an entry is no message, and only it tells whether earlier ones were aborted."""
    return any(
        each.is_control for row in whole_entries(entry) for each in kop_batches(entry, row, 0)
    )
