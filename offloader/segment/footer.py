"""What a segment's footer holds beyond Parquet's own, and the checksums that cover every byte.

Parquet's page checksums leave out page headers and the footer. So the footer has a CRC32C for
each block of the body, which lets a reader check any range, and a SHA-256 of itself.
"""

import base64
import hashlib
import json
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq
from crc32c import crc32c

from offloader.errors import CorruptArchiveError
from offloader.positions import LATEST, Position

BLOCK_SIZE = 64 << 10

STORY_KEY = b"offloader.story"
CONTENTS_KEY = b"offloader.contents"
SEAL_KEY = b"offloader.seal"
BLANK_SEAL = b"0" * 64

# The key, and Thrift's header of the 64-byte value after it. Searching for this lets a reader
# check the footer before any parser sees it.
_BEFORE_SEAL = SEAL_KEY + b"\x18\x40"


@dataclass(frozen=True)
class SegmentStats:
    """Checksums are SHA-256 in hex. The footer runs from the last row group to the object's end."""

    size: int
    checksum: str
    footer_size: int
    footer_checksum: str
    messages: int
    stored_entries: int
    min_publish_time: int | None
    max_publish_time: int | None
    is_timed: bool  # every row has a publish time, so those two cover them all


@dataclass(frozen=True)
class Contents:
    body_size: int
    block_checksums: bytes
    stored_entries: int
    decoded_sizes: list[list[int]]  # For each row group, of each column.

    def to_json(self) -> str:
        fields = asdict(self) | {"block_checksums": base64.b64encode(self.block_checksums).decode()}
        return json.dumps(fields, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        fields = json.loads(text)
        return cls(
            fields["body_size"],
            base64.b64decode(fields["block_checksums"]),
            fields["stored_entries"],
            fields["decoded_sizes"],
        )


class BlockChecksums:
    """The CRC32C of each block of a stream, four bytes each. The last block may be short."""

    def __init__(self) -> None:
        self.size = 0
        self._finished = bytearray()
        self._running = 0

    def update(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            part = rest[: BLOCK_SIZE - self.size % BLOCK_SIZE]
            # A block takes microseconds, and getting the GIL back can take milliseconds.
            self._running = crc32c(part, self._running, gil_release_mode=0)
            self.size += len(part)
            rest = rest[len(part) :]
            if self.size % BLOCK_SIZE == 0:
                self._finished += self._running.to_bytes(4)
                self._running = 0

    def digest(self) -> bytes:
        last = self._running.to_bytes(4) if self.size % BLOCK_SIZE else b""
        return bytes(self._finished) + last


def seal(footer: bytes) -> bytes:
    """Sets the seal to the SHA-256 of the footer with a blank seal."""
    before, marker, after = footer.rpartition(_BEFORE_SEAL)
    after = after[len(BLANK_SEAL) :]
    digest = hashlib.sha256(before + marker + BLANK_SEAL + after).hexdigest()
    return before + marker + digest.encode() + after


class Extent(NamedTuple):
    """Bounds on the rows of a row group. `times` is None if no row has a publish time."""

    first: Position
    last: Position
    times: tuple[int, int] | None
    untimed: int  # rows with no publish time


class Footer:
    """The checked and parsed footer of an object of `size` bytes."""

    def __init__(self, key: str, data: bytes, size: int) -> None:
        if _BEFORE_SEAL not in data or seal(data) != data:
            raise damaged(key, "its footer does not match its own checksum")
        self.data = data
        self.checksum = hashlib.sha256(data).hexdigest()
        try:
            self.parquet = pq.read_metadata(pa.BufferReader(data))
            self.story: str = self.parquet.metadata[STORY_KEY].decode()
            self.contents = Contents.from_json(self.parquet.metadata[CONTENTS_KEY])
        except (pa.ArrowException, OSError, KeyError, ValueError) as error:
            raise damaged(key, f"its footer cannot be read ({error})") from error
        self.size = self.contents.body_size + len(data)
        if self.size != size:
            raise damaged(key, f"it has {size} bytes, and its footer says {self.size}")
        # `parquet.schema` would make a cycle, which keeps megabytes until a full collection.
        self.paths: list[str] = [column.path for column in pq.ParquetSchema(self.parquet)]

    @cached_property
    def extents(self) -> list[Extent]:
        columns = [self.paths.index(name) for name in ("__ledgerId", "__entryId", "__publishTime")]
        extents = []
        for index in range(self.parquet.num_row_groups):
            group = self.parquet.row_group(index)
            ledgers, entries, times = (group.column(column).statistics for column in columns)
            extents.append(
                Extent(
                    Position(ledgers.min_raw, entries.min_raw),
                    Position(ledgers.max_raw, entries.max_raw, LATEST.entry),
                    (times.min_raw, times.max_raw) if times.has_min_max else None,
                    times.null_count,
                )
            )
        return extents

    @property
    def is_timed(self) -> bool:
        return not any(extent.untimed for extent in self.extents)

    def facts(self, checksum: str) -> SegmentStats:
        times = [time for extent in self.extents for time in extent.times or ()]
        return SegmentStats(
            size=self.size,
            checksum=checksum,
            footer_size=len(self.data),
            footer_checksum=self.checksum,
            messages=self.parquet.num_rows,
            stored_entries=self.contents.stored_entries,
            min_publish_time=min(times, default=None),
            max_publish_time=max(times, default=None),
            is_timed=self.is_timed,
        )


def damaged(key: str, cause: str) -> CorruptArchiveError:
    return CorruptArchiveError(
        f"{key} is damaged: {cause}. Run `offloader verify --deep --repair`, "
        "which copies it again if the broker still has its ledger."
    )
