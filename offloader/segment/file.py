"""Reads a segment by ranges of bytes, and checks every byte before it is decoded."""

import hashlib
import threading
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from offloader.encryption import Keyring
from offloader.key_indexes import KeyIndex
from offloader.positions import EARLIEST, LATEST, Position
from offloader.segment.footer import (
    BLOCK_SIZE,
    HASH_IN_FRONT,
    BlockChecksums,
    Footer,
    SegmentStats,
    damaged,
    footer_size,
    parquet_footer_size,
)
from offloader.segment.key_index import row_groups_with
from offloader.segment.schema import POSITION_COLUMNS, ROW_SCHEMA

Read = Callable[[int, int], bytes]
ByteRange = tuple[int, int]  # start and end

# Fetching this many bytes takes less time than making another request.
_WORTH_A_REQUEST = 1 << 20
_LIKELY_FOOTER_SIZE = 64 << 10
# Writing these out for each row would take a tenth of the time, and a quarter of the memory.
_OFTEN_CONSTANT = ["__topic", "__producerName"]


@dataclass(frozen=True)
class FetchedRowGroup:
    """A row group that has been fetched. `size` is decoded; `decode` runs on any thread."""

    size: int
    decode: Callable[[], list[pa.RecordBatch]]


@dataclass(frozen=True)
class RangeRequest:
    """Row groups that are fetched together. `size` is as stored; `fetch` runs on any thread."""

    size: int
    fetch: Callable[[], list[FetchedRowGroup]]


@dataclass(frozen=True)
class RowTest:
    """Tells by columns other than `value` whether some rows have one that is wanted."""

    columns: Sequence[str]
    passes: Callable[[pa.RecordBatch], bool]
    decoders: Executor  # not the many threads that fetch, each of which would keep a heap


class SegmentFile:
    """A stored segment. `read(start, length)` fetches bytes. Damage raises CorruptArchiveError."""

    def __init__(
        self,
        key: str,
        read: Read,
        size: int,
        footer_size: int | None = None,
        footer_checksum: str | None = None,
        keyring: Keyring | None = None,
    ) -> None:
        self.key = key
        self._read = read
        self._size = size
        self._footer_size = footer_size
        self._footer_checksum = footer_checksum
        self._keyring = keyring or Keyring()
        self._lock = threading.RLock()
        self._unlocked: Any = None
        self._footer: Footer | None = None
        self._whole: bytes | None = None

    @property
    def is_fetched_whole(self) -> bool:
        """Whether it is so small that all of it is fetched with its footer, and kept."""
        return self._size <= _WORTH_A_REQUEST

    @property
    def footer(self) -> Footer:
        with self._lock:
            if self._footer is None:
                self._footer = self._fetch_footer()
            return self._footer

    def row_groups_with(
        self, keys: Collection[bytes], index: KeyIndex, index_key: bytes | None
    ) -> set[int]:
        """Those that may have one of these in `__key`. It does not fetch the footer."""
        found = row_groups_with(keys, index, self._fetch, index_key)
        if found is None:
            raise damaged(self.key, "its key index does not match its checksum")
        return found

    def range_requests(
        self,
        start: Position = EARLIEST,
        stop: Position = LATEST,
        *,
        since: int | None = None,
        until: int | None = None,
        columns: Sequence[str] | None = None,
        request_size: int = 0,
        among: Container[int] | None = None,
        test: RowTest | None = None,
    ) -> list[RangeRequest]:
        """The row groups that may hold rows in [start, stop) published from `since` to `until`.

        Their rows are not filtered, and their columns come in the order asked for. Neighbours
        share a request of up to `request_size` bytes, but the first goes alone, for a quick seek.
        With a `test`, each goes alone, and may be left out without its values being fetched.
        """
        names = list(dict.fromkeys(ROW_SCHEMA.names if columns is None else columns))
        if self.is_fetched_whole or "value" not in names:
            test = None
        request_size = 0 if test else request_size
        planned: list[tuple[list[int], list[ByteRange]]] = []
        for index, (first, last, times, untimed) in enumerate(self.footer.row_group_bounds):
            too_early = since is not None and (times is None or times[1] < since)
            too_late = until is not None and (times is None or times[0] > until)
            if first >= stop or last < start or ((too_early or too_late) and not untimed):
                continue
            if among is not None and index not in among:
                continue
            indexes, spans = [index], self._spans(index, names)
            if len(planned) > 1 and (both := _merged(planned[-1][1] + spans, request_size)):
                indexes, spans = [*planned.pop()[0], index], [both]
            planned.append((indexes, spans))
        return [
            RangeRequest(
                sum(end - begin for begin, end in spans),
                partial(self._fetch_if, test, indexes[0], names)
                if test
                else partial(self._fetch_row_groups, indexes, spans, names),
            )
            for indexes, spans in planned
        ]

    def rows(
        self,
        start: Position = EARLIEST,
        stop: Position = LATEST,
        columns: Sequence[str] | None = None,
    ) -> Iterator[pa.RecordBatch]:
        """Each row group that `range_requests` gives, one after another."""
        for request in self.range_requests(start, stop, columns=columns):
            for row_group in request.fetch():
                yield pa.concat_batches(row_group.decode())

    def last_position(self, last_ledger: int = LATEST.ledger) -> Position | None:
        """The position of its last row up to that ledger. An erased message has a row too."""
        stop = Position(last_ledger, LATEST.entry)
        for request in reversed(self.range_requests(stop=stop, columns=POSITION_COLUMNS)):
            rows = pa.concat_batches(request.fetch()[0].decode())
            if count := int(rows["__ledgerId"].to_numpy().searchsorted(last_ledger, "right")):
                return Position(*(rows[column][count - 1].as_py() for column in POSITION_COLUMNS))
        return None

    def span_of(self, index: int) -> ByteRange:
        """The bytes to fetch for all columns of a row group."""
        spans = self._spans(index, ROW_SCHEMA.names)
        return spans[0][0], spans[-1][1]

    def fetch(self, span: ByteRange) -> pa.Buffer:
        """What `decode` needs for the row groups in the span."""
        return _in_place([self._fetch_blocks(*span)])

    def decode(
        self, fetched: pa.Buffer, index: int, names: list[str] | None = None
    ) -> list[pa.RecordBatch]:
        metadata = self._parquet
        try:
            file = pq.ParquetFile(
                pa.BufferReader(fetched),
                metadata=metadata,
                pre_buffer=False,
                read_dictionary=_OFTEN_CONSTANT,
            )
            table = file.read_row_group(index, names, use_threads=False)
            return [_without_dictionaries(rows) for rows in table.to_batches()]
        except MemoryError:
            raise
        except (pa.ArrowException, OSError) as error:
            raise damaged(self.key, f"row group {index} cannot be decoded ({error})") from error

    def check(self, chunks: Iterable[bytes]) -> SegmentStats:
        """Checks every byte of the object, which `chunks` streams, against its own footer."""
        footer = self.footer
        checksum, blocks, tail = hashlib.sha256(), BlockChecksums(), bytearray()
        for chunk in chunks:
            checksum.update(chunk)
            in_body = footer.contents.body_size - blocks.size
            blocks.update(memoryview(chunk)[:in_body])
            tail += chunk[in_body:]
            if len(tail) > len(footer.data):
                break
        if blocks.digest() != footer.block_checksums or tail != footer.data:
            raise damaged(self.key, "its bytes do not match the checksums in its footer")
        return footer.stats(checksum.hexdigest())

    @property
    def _parquet(self) -> Any:
        """Parquet's metadata, for every column. An encrypted file's takes its key."""
        with self._lock:
            if not self.footer.contents.is_encrypted:
                return self.footer.parquet
            if self._unlocked is None:
                from offloader.segment.encryption import unlocked_metadata

                try:
                    self._unlocked = unlocked_metadata(self.footer.data, self._keyring)
                except (pa.ArrowException, OSError) as error:
                    raise damaged(self.key, f"its key does not open it ({error})") from error
            return self._unlocked

    def _fetch_footer(self) -> Footer:
        if self.is_fetched_whole:
            self._whole = self._fetch(0, self._size)
        guess = min(self._footer_size or _LIKELY_FOOTER_SIZE, self._size)
        tail = self._fetch(self._size - guess, self._size)
        length, most = parquet_footer_size(tail), self._footer_size or self._size
        if not tail.endswith(b"PAR1") or length > most:
            raise damaged(self.key, "it does not end in the footer that was written")
        if (length := min(length + len(HASH_IN_FRONT), most)) > len(tail):
            tail = self._fetch(self._size - length, self._size - len(tail)) + tail
        footer = Footer(self.key, tail[-footer_size(tail) :], self._size)
        if self._footer_checksum not in (None, footer.checksum):
            raise damaged(self.key, "it is not the object that the catalog recorded")
        return footer

    def _fetch(self, start: int, end: int) -> bytes:
        if self._whole is not None:
            return self._whole[start:end]
        data = self._read(start, end - start) if start < end else b""
        if len(data) != end - start:
            raise damaged(self.key, f"it ends before its {self._size} bytes")
        return data

    def _fetch_row_groups(
        self, indexes: list[int], spans: list[ByteRange], names: list[str]
    ) -> list[FetchedRowGroup]:
        return self._row_groups(indexes, [self._fetch_blocks(*span) for span in spans], names)

    def _fetch_if(self, test: RowTest, index: int, names: list[str]) -> list[FetchedRowGroup]:
        others = [name for name in (*names, *test.columns) if name != "value"]
        parts = [self._fetch_blocks(*span) for span in self._spans(index, others)]

        def is_wanted() -> bool:
            return any(map(test.passes, self.decode(_in_place(parts), index, list(test.columns))))

        if not test.decoders.submit(is_wanted).result():
            return []
        [(start, end)] = self._spans(index, ["value"])
        if start < (end := min(end, parts[0][0])):  # They can share a block.
            parts.insert(0, self._fetch_blocks(start, end))
        return self._row_groups([index], parts, names)

    def _row_groups(
        self, indexes: list[int], parts: list[tuple[int, bytes]], names: list[str]
    ) -> list[FetchedRowGroup]:
        fetched = _in_place(parts)
        fields = [ROW_SCHEMA.names.index(name) for name in names]
        sizes = self.footer.contents.decoded_sizes
        return [
            FetchedRowGroup(
                sum(sizes[index][field] for field in fields),
                partial(self.decode, fetched, index, names),
            )
            for index in indexes
        ]

    def _spans(self, index: int, names: list[str]) -> list[ByteRange]:
        """Whole blocks that cover these columns of a row group, in few ranges."""
        footer = self.footer
        group = self._parquet.row_group(index)
        spans: list[ByteRange] = []
        for column, path in enumerate(footer.paths):
            if path.partition(".")[0] not in names:
                continue
            chunk = group.column(column)
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            end = start + chunk.total_compressed_size
            start -= start % BLOCK_SIZE
            end = min(end + -end % BLOCK_SIZE, footer.contents.body_size)
            if spans and start - spans[-1][1] < _WORTH_A_REQUEST:
                start = spans.pop()[0]
            spans.append((start, end))
        return spans

    def _fetch_blocks(self, start: int, end: int) -> tuple[int, bytes]:
        data = self._fetch(start, end)
        blocks = BlockChecksums()
        blocks.update(data)
        if not self.footer.block_checksums.startswith(blocks.digest(), start // BLOCK_SIZE * 4):
            raise damaged(self.key, f"bytes {start} to {end} do not match their checksums")
        return start, data


def _without_dictionaries(rows: pa.RecordBatch) -> pa.RecordBatch:
    for name in _OFTEN_CONSTANT:
        if (index := rows.schema.get_field_index(name)) >= 0:
            column, count = rows.column(index), rows.num_rows
            if len(column.dictionary) == 1 and not column.null_count:
                texts = _repeated(column.dictionary[0].as_py(), 1 << count.bit_length())[:count]
            else:
                texts = column.dictionary_decode()
            rows = rows.set_column(index, ROW_SCHEMA.field(name), texts)
    return rows


@lru_cache(maxsize=4)
def _repeated(text: str, count: int) -> pa.Array:
    return pa.repeat(pa.scalar(text, pa.string()), count)


def _merged(spans: list[ByteRange], most: int) -> ByteRange | None:
    """Two ranges that touch, if together they are small enough."""
    if len(spans) != 2:
        return None
    (start, middle), (next_start, end) = spans
    return (start, end) if next_start <= middle and end - start <= most else None


def _in_place(parts: list[tuple[int, bytes]]) -> pa.Buffer:
    """A file with each part at its offset, and nothing that may be read before or between them.

    A file written in Python would make the decoder wait for the GIL at every column.
    """
    if not parts:
        return pa.py_buffer(b"")
    start, end = parts[0][0], parts[-1][0] + len(parts[-1][1])
    if len(parts) == 1:
        buffer = pa.py_buffer(parts[0][1])
    else:
        buffer = pa.allocate_buffer(end - start)
        for offset, data in parts:
            memoryview(buffer).cast("B")[offset - start : offset - start + len(data)] = data
    return pa.foreign_buffer((buffer.address - start) % 2**64, end, base=buffer)
