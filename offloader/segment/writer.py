"""Streams rows into one Parquet object."""

import hashlib
import io
from base64 import b64encode
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from crc32c import crc32c

from offloader.segment import footer
from offloader.segment.footer import BlockChecksums, Contents, SegmentStats
from offloader.segment.key_index import KeyIndexWriter
from offloader.segment.schema import ROW_SCHEMA

if TYPE_CHECKING:
    from offloader.segment.encryption import SegmentKey

ROW_GROUP_SIZE = 6 << 20  # Decoded. A group ends with the batch that brings it this far.

_GROUPS_AHEAD = 2  # so that the encoder has the next at hand when it finishes one
_MAX_SMALL_BATCHES = 64
_SMALL_BATCH_SIZE = 64 << 10

_COUNTERS = ["__publishTime", "__eventTime", "__entryId", "__batchIndex", "__sequenceId"]
_REPETITIVE = [
    "__properties.key_value.key",
    "__topic",
    "__ledgerId",
    "__batchSize",
    "__producerName",
    "__schemaVersion",
    "__opaque",
    "__metadata",
]
# By the last two, a gateway counts a row group's messages without fetching it.
_SEARCHED = ["__publishTime", "__eventTime", "__ledgerId", "__entryId", "__opaque", "__hidden"]


class _Outbox(io.RawIOBase):
    """Collects what Arrow writes, so that the caller's `write` never runs, or fails, inside it."""

    def __init__(self) -> None:
        self.parts: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: pa.Buffer) -> int:
        self.parts.append(bytes(data))
        return len(data)


@dataclass
class RowCounts:
    """What some rows add up to."""

    messages: int = 0
    stored_entries: int = 0
    min_publish_time: int | None = None
    max_publish_time: int | None = None
    is_timed: bool = True
    schema_versions: set[bytes] = field(default_factory=set)

    def add(self, rows: pa.RecordBatch) -> None:
        self.messages += rows.num_rows
        self.stored_entries += int(np.count_nonzero(rows["__batchIndex"].to_numpy() <= 0))
        versions, times = rows["__schemaVersion"], rows["__publishTime"].view(pa.int64())
        if versions.null_count < len(versions):
            self.schema_versions.update(set(versions.unique().to_pylist()) - {None})
        self.is_timed &= not times.null_count
        if times.null_count < len(times):
            millis = (times.drop_null() if times.null_count else times).to_numpy()
            known = [self.min_publish_time, self.max_publish_time, millis.min(), millis.max()]
            ends = [int(each) for each in known if each is not None]
            self.min_publish_time, self.max_publish_time = min(ends), max(ends)


class SegmentWriter:
    """Calls `write` with the object's bytes, in order. An unfinished one needs no closing.

    A row group is compressed on another thread, while the caller makes the rows of the next.
    """

    def __init__(self, write: Callable[[bytes], object], key: "SegmentKey | None" = None) -> None:
        self._write = write
        self._key = key
        self._outbox = _Outbox()
        # Buffered, because each write to Python takes the GIL.
        self._stream = pa.BufferedOutputStream(pa.PythonFile(self._outbox, "w"), 4 << 20)
        self._parquet = pq.ParquetWriter(
            self._stream,
            ROW_SCHEMA,
            compression="zstd",
            compression_level=1,
            data_page_version="1.0",
            use_dictionary=_REPETITIVE,
            column_encoding=dict.fromkeys(_COUNTERS, "DELTA_BINARY_PACKED"),
            write_statistics=_SEARCHED,
            write_page_checksum=True,
            write_page_index=False,
            store_schema=False,
            encryption_properties=key and key.encryption_properties(),
        )
        self._encoder = ThreadPoolExecutor(1, "encode")
        self._encoding: deque[tuple[pa.Table, Future[list[bytes]]]] = deque()
        self._magic_number = self._take_output()
        self._checksum = hashlib.sha256()
        self._blocks = BlockChecksums()
        self._pending: list[pa.RecordBatch] = []
        self._small: list[pa.RecordBatch] = []
        self._pending_size = 0
        self._decoded_sizes: list[list[int]] = []
        self._key_index = KeyIndexWriter()
        self._stored_entries = 0

    def write_all(self, batches: Iterable[pa.RecordBatch]) -> RowCounts:
        counts = RowCounts()
        for rows in batches:
            counts.add(rows)
            self.write(rows)
        return counts

    def write(self, rows: pa.RecordBatch) -> None:
        """Takes whole entries, in log order. A row group never divides what one call gave."""
        if not rows.num_rows:
            return
        self._stored_entries += int(np.count_nonzero(rows["__batchIndex"].to_numpy() <= 0))
        size = rows.nbytes
        self._pending_size += size
        # A batch of a few rows weighs far more than they do, so such batches are merged.
        if size < _SMALL_BATCH_SIZE:
            self._small.append(rows)
            if len(self._small) == _MAX_SMALL_BATCHES:
                self._merge_small()
        else:
            self._merge_small()
            self._pending.append(rows)
        if self._pending_size >= ROW_GROUP_SIZE:
            self._write_row_group()
            self._pass_on(leaving=_GROUPS_AHEAD)

    def finish(self, metadata: str) -> SegmentStats:
        """Writes the last rows, and the footer with `metadata` in it."""
        self._write_row_group()
        self._pass_on(leaving=0)
        self._encoder.shutdown()
        seed, index_key = crc32c(self._blocks.digest()), self._key.index_key if self._key else None
        # Parquet finds its row groups and its footer by offsets, so other bytes can lie between.
        if index := self._key_index.finish(self._blocks.size, seed, index_key):
            self._write_body(index[1])
        contents = Contents(
            body_size=self._blocks.size,
            block_checksums=b64encode(self._blocks.digest()).decode(),
            stored_entries=self._stored_entries,
            decoded_sizes=self._decoded_sizes,
            key_index=index[0] if index else None,
            is_encrypted=self._key is not None,
        )
        pairs = {footer.METADATA_KEY: metadata, footer.CONTENTS_KEY: contents.model_dump_json()}
        own_hash = {} if self._key else {footer.HASH_KEY: footer.BLANK_HASH.decode()}
        self._parquet.add_key_value_metadata(pairs | own_hash)
        self._parquet.close()
        in_front = b"" if own_hash else footer.HASH_IN_FRONT
        data = footer.with_own_hash(b"".join([in_front, *self._take_output()]))
        # Reading it back now means that no object is completed that a reader would refuse.
        parsed = footer.Footer("The new segment", data, contents.body_size + len(data))
        self._checksum.update(data)
        self._write(data)
        return parsed.stats(self._checksum.hexdigest())

    def _merge_small(self) -> None:
        if self._small:
            self._pending.append(pa.concat_batches(self._small))
            self._small = []

    def _write_row_group(self) -> None:
        self._merge_small()
        if self._pending:
            group = pa.Table.from_batches(self._pending, ROW_SCHEMA)
            self._pending, self._pending_size = [], 0
            self._decoded_sizes.append([column.nbytes for column in group.columns])
            self._encoding.append((group, self._encoder.submit(self._encode, group)))

    def _encode(self, group: pa.Table) -> list[bytes]:
        self._parquet.write_table(group, row_group_size=group.num_rows)
        return self._take_output()

    def _pass_on(self, *, leaving: int) -> None:
        """The encoder is the slowest step of a copy, so all else is done here."""
        while self._magic_number:
            self._write_body(self._magic_number.pop(0))
        while self._encoding and (len(self._encoding) > leaving or self._encoding[0][1].done()):
            group, encoded = self._encoding.popleft()
            parts = encoded.result()
            self._key_index.add(group, sum(map(len, parts)))
            for part in parts:
                self._write_body(part)

    def _write_body(self, part: bytes) -> None:
        self._checksum.update(part)
        self._blocks.update(part)
        self._write(part)

    def _take_output(self) -> list[bytes]:
        self._stream.flush()
        parts, self._outbox.parts = self._outbox.parts, []
        return parts
