"""How many offsets a stored row takes, and its timestamp. Hot and cold rows go by these alike.

Stored offsets depend on the count, so it must never change: not even when a row is erased.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from offloader.segment import Opaque, exact_event_times
from offloader.segment.kop_entries import kop_batches, whole_entries
from offloader.wire.entries import parse_metadata
from offloader.wire.kop.batches import Batch
from offloader.wire.metadata_pb2 import MessageMetadata

_MOST_MILLIS = 2**63 - 1


def offset_counts(rows: pa.RecordBatch) -> NDArray[np.int64]:
    """One for a message, and so none for a chunk before the last.

    A batch that is kept whole, as KoP's are, takes as many as its metadata claims.
    """
    is_entry = rows["__batchIndex"].to_numpy() < 0
    counts = np.where(is_entry, np.maximum(rows["__batchSize"].to_numpy(), 1), 1).astype(np.int64)
    if rows["__opaque"].null_count < rows.num_rows:
        for row in pc.indices_nonzero(pc.equal(rows["__opaque"], Opaque.CHUNK.value)).to_pylist():
            counts[row] = _is_last_chunk(parse_metadata(rows["value"][row].as_py())[0])
    if rows["__hidden"].true_count:
        # Erasing leaves the number of a chunk, and their count.
        is_erased = is_entry & rows["__hidden"].to_numpy(zero_copy_only=False)
        for row in np.flatnonzero(is_erased).tolist():
            left = MessageMetadata.FromString(rows["__metadata"][row].as_py() or b"")
            if left.num_chunks_from_msg > 1:
                counts[row] = _is_last_chunk(left)
    return counts


def _is_last_chunk(metadata: MessageMetadata) -> bool:
    return metadata.chunk_id == metadata.num_chunks_from_msg - 1


def timestamps(rows: pa.RecordBatch) -> NDArray[np.int64]:
    """As KoP shows them: the event time if it is above 0, and otherwise the publish time."""
    published, events = _millis(rows["__publishTime"]), _millis(rows["__eventTime"])
    if exact := exact_event_times(rows):
        events = events.copy()
        events[list(exact)] = [time if time <= _MOST_MILLIS else 0 for time in exact.values()]
    return np.where(events > 0, events, published)


def latest_time(rows: pa.RecordBatch) -> int:
    """No message in these rows has a later timestamp."""
    of_kop = (b.max_timestamp for row in whole_entries(rows) for b in kop_batches(rows, row, 0))
    return max([int(timestamps(rows).max(initial=0)), *of_kop])


def _millis(times: pa.Array) -> NDArray[np.int64]:
    if times.null_count == len(times):
        return np.zeros(len(times), np.int64)
    numbers = times.view(pa.int64())
    millis: NDArray[np.int64] = (numbers.fill_null(0) if times.null_count else numbers).to_numpy()
    return millis


def first_from(
    rows: pa.RecordBatch, offsets: NDArray[np.int64], millis: int
) -> tuple[int, int] | None:
    """The offset and timestamp of the first record from `millis` on, among rows that are read."""
    times = timestamps(rows)
    is_reached = times >= millis
    for row in whole_entries(rows):
        if is_reached[:row].any():
            break
        if batches := kop_batches(rows, row, int(offsets[row])):
            if found := _first_record_from(batches, millis):
                return found
            is_reached[row] = False
    if not len(reached := np.flatnonzero(is_reached)):
        return None
    return int(offsets[reached[0]]), int(times[reached[0]])


def _first_record_from(batches: list[Batch], millis: int) -> tuple[int, int] | None:
    for batch in batches:
        if batch.max_timestamp >= millis and not batch.is_control:
            contents = batch.contents()
            first = np.argmax(contents.timestamps >= millis)
            offset = batch.offset + int(contents.offset_deltas[first])
            return offset, int(contents.timestamps[first])
    return None
