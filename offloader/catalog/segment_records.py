"""What the catalog and the footers say of segments, one by one and summed up."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Self

from pydantic import Field

from offloader.catalog.documents import Document
from offloader.catalog.gap_records import Gap
from offloader.segment import SegmentStats

# A schema version in hex -> the hash of its stored copy; None if the broker no longer had it.
SchemaHashes = dict[str, str | None]
# Entry ids, from the first of each pair up to but not including the second. In order, and apart.
EntryRanges = tuple[tuple[int, int], ...]


class LedgerInfo(Document):
    """Which ledger a segment is made from, and what comes before it."""

    topic: str
    generation: int
    partition_count: int
    created_at: int
    ledger: int
    entries: int
    ledger_size: int
    closed_at: int
    previous: int | None  # the ledger before this one; None at the start of the history
    gaps: tuple[Gap, ...] = ()  # between `previous` and this ledger


class SegmentMetadata(LedgerInfo):
    """A segment's footer: all that is needed to rebuild its place in the catalog."""

    format: int
    markers: int
    aborted: int
    schemas: SchemaHashes
    lost: EntryRanges = ()
    partial_gap: Gap | None = None  # stands for the `lost` entries

    @property
    def left_out(self) -> int:
        return self.markers + self.aborted + sum(stop - first for first, stop in self.lost)


class Segment(Document):
    """The catalog's record of one object."""

    ledger: int
    previous: int | None
    entries: int
    ledger_size: int
    closed_at: int
    offloaded_at: int
    schemas: SchemaHashes
    size: int
    checksum: str
    footer_size: int
    footer_checksum: str
    messages: int
    stored_entries: int
    min_publish_time: int | None
    max_publish_time: int | None
    is_timed: bool = False  # every row is known to have a publish time; 0.1.0 did not say
    partial_gap: Gap | None = None
    # Only on its way from the copy to the head, which keeps it.
    has_entry_filters: bool | None = Field(default=None, exclude=True)

    @property
    def closed_by(self) -> int:
        """Where the broker had no close time, all that is known is that it came before the copy."""
        return self.closed_at or self.offloaded_at

    @classmethod
    def of(cls, metadata: SegmentMetadata, stats: SegmentStats, offloaded_at: int) -> Self:
        return cls(**metadata.model_dump(), **asdict(stats), offloaded_at=offloaded_at)


class SegmentPage(Document):
    segments: tuple[Segment, ...]


class Totals(Document):
    segments: int
    messages: int
    ledger_size: int
    size: int
    min_publish_time: int | None
    max_publish_time: int | None

    @staticmethod
    def of(parts: Iterable["Segment | Totals"]) -> "Totals":
        parts = list(parts)
        earliest = [part.min_publish_time for part in parts if part.min_publish_time is not None]
        latest = [part.max_publish_time for part in parts if part.max_publish_time is not None]
        return Totals(
            segments=sum(part.segments if isinstance(part, Totals) else 1 for part in parts),
            messages=sum(part.messages for part in parts),
            ledger_size=sum(part.ledger_size for part in parts),
            size=sum(part.size for part in parts),
            min_publish_time=min(earliest, default=None),
            max_publish_time=max(latest, default=None),
        )


class PagePointer(Totals):
    """Names a SegmentPage and sums it up, so that most reads need not fetch it."""

    hash: str
    first_ledger: int
    last_ledger: int
    first_closed_at: int
    is_timed: bool = False  # all its segments are

    @classmethod
    def to(cls, segments: Sequence[Segment], digest: str) -> Self:
        return cls(
            hash=digest,
            first_ledger=segments[0].ledger,
            last_ledger=segments[-1].ledger,
            first_closed_at=segments[0].closed_at,
            is_timed=all(each.is_timed for each in segments),
            **Totals.of(segments).model_dump(),
        )


class ExpiryNotice(Document):
    """Segments up to `through` have been due for expiry since `announced_at`."""

    through: int
    announced_at: int
    totals: Totals
    # With these two, a run can tell without reading a page that nothing has changed.
    closed_at: int  # the latest among its segments
    next_closed_at: int | None  # of the segment after `through`, if there was one

    def including(self, earlier: "ExpiryNotice") -> Self:
        return self.changed(
            totals=Totals.of([earlier.totals, self.totals]),
            closed_at=max(earlier.closed_at, self.closed_at),
        )


def entry_ranges(entries: Iterable[int]) -> EntryRanges:
    """The entries must be in order."""
    ranges: list[tuple[int, int]] = []
    for entry in entries:
        first = ranges.pop()[0] if ranges and ranges[-1][1] == entry else entry
        ranges.append((first, entry + 1))
    return tuple(ranges)


def overlaps(part: Segment | PagePointer, since: int | None, until: int | None) -> bool:
    """Whether it may hold a message published in the inclusive range."""
    if not part.is_timed or part.min_publish_time is None or part.max_publish_time is None:
        return part.messages > 0
    too_early = since is not None and part.max_publish_time < since
    too_late = until is not None and part.min_publish_time > until
    return not (too_early or too_late)
