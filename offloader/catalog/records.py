"""What the catalog says of one partition: its head, pages and segments."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import NamedTuple, Self

from pydantic import Field

from offloader.catalog.documents import Document
from offloader.positions import Position
from offloader.segment import SegmentStats

# A schema version in hex -> the hash of its stored copy; None if the broker no longer had it.
SchemaHashes = dict[str, str | None]
# Entry ids, from the first of each pair up to but not including the second. In order, and apart.
EntryRanges = tuple[tuple[int, int], ...]


class Gap(Document):
    """The ledgers with ids strictly between `after` and `before` are lost.

    If it `is_partial`, that is one ledger, whose segment has the rest and names what is lost.
    """

    after: int
    before: int
    certain: bool
    entries: int  # known to be lost; there may be more
    cause: str
    found_at: int
    acknowledged_at: int | None = None
    acknowledged_by: str | None = None
    in_bucket: bool = False  # they had been copied, and their segment was lost or damaged
    is_partial: bool = False
    opened_at: int | None = None  # by an operator, so that subscriptions pass over it
    opened_by: str | None = None
    was_uncovered: bool = False  # the partition had neither a policy nor a hold at the time

    def __str__(self) -> str:
        if self.is_partial:
            count = "1 entry" if self.entries == 1 else f"{self.entries:,} entries"
            return f"{count} of ledger {self.after + 1} could not be copied: {self.cause}"
        lost = f"at least {self.entries:,} entries were" if self.entries else "messages were"
        what = lost if self.certain else "messages may have been"
        if self.in_bucket:
            return f"{what} lost from the bucket: {self.cause}"
        return (
            f"{what} deleted before they were copied, ahead of ledger {self.before}: {self.cause}"
        )

    @property
    def is_passable(self) -> bool:
        """For the gateway's subscriptions. Every other reader stops at any gap."""
        return self.opened_at is not None or self.was_uncovered

    def covers(self, ledger: int) -> bool:
        return self.after < ledger < self.before


class GapRecord(Gap):
    """A gap's copy outside the head. Until a segment follows the gap, no footer tells of it."""

    topic: str
    generation: int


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
    partial_gap: Gap | None = None  # for those

    @property
    def left_out(self) -> int:
        return self.markers + self.aborted + sum(stop - first for first, stop in self.lost)


class Segment(Document):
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
    def of(cls, story: SegmentMetadata, facts: SegmentStats, offloaded_at: int) -> Self:
        return cls.model_validate(
            story.model_dump() | asdict(facts) | {"offloaded_at": offloaded_at}
        )


class Page(Document):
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


class SeenLedger(NamedTuple):
    id: int
    entries: int


class HoldIdentity(Document):
    name: str
    archive: int  # the number that our stamp on the cursor carries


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


class SeenRetention(Document):
    """None is no limit."""

    age: int | None  # in milliseconds
    size: int | None


class Head(Document):
    topic: str
    generation: int
    start: int  # the oldest ledger on the broker at the first run
    started_at: int
    frontier: int  # every ledger with an id up to this is cold, lost or expired
    last_ledger: int | None = None  # the newest that was offloaded, even if it has since expired
    expired_through: int = -1
    expired_entries: int = 0  # in that ledger, so that a reader at its very end has missed nothing
    last_expired: Position | None = None  # the last message that expired, if that is known
    swept_through: int = -1  # expired objects are really deleted up to here
    expiry_notices: tuple[ExpiryNotice, ...] = ()
    announced_age: int | None = None  # the expire_after, in ms, that operators were told of
    gaps: tuple[Gap, ...] = ()  # in order, and apart
    gaps_recorded_through: int = -1  # those that end by this ledger have their GapRecord
    partial_gaps: tuple[Gap, ...] = ()  # those of its segments, so that nobody walks the pages
    seen: tuple[SeenLedger, ...] = ()  # past the frontier, when a run last looked
    checked_at: int
    safe_window: int | None = None  # how long the broker then kept each message; None: for ever
    retention: SeenRetention | None = None  # None if that run could not read it
    hold: HoldIdentity | None = None
    has_entry_filters: bool = False  # the broker ran some when a ledger was last copied
    trimmed_through: int = -1  # the newest cold ledger that a run with no hold has found deleted
    compacted_before_start: bool = False  # older state lived on only in the compacted ledger
    compacted: Segment | None = None  # the copy of that, as if it were the ledger before `start`
    compacted_through: Position | None = None  # how far a run has seen the topic compacted
    migrated: bool = False  # a run has seen it ended by a migration to another cluster
    uncovered_since: int | None = None  # when it was found to have neither a policy nor a hold
    schemas: SchemaHashes = {}  # noqa: RUF012 (pydantic copies defaults)
    pages: tuple[PagePointer, ...] = ()
    recent: tuple[Segment, ...] = ()

    @property
    def totals(self) -> Totals:
        return Totals.of([*self.pages, *self.recent])

    @property
    def first_ledger(self) -> int:
        """Where reading from earliest starts."""
        return max(self.start, self.expired_through + 1)

    @property
    def awaits_compacted(self) -> bool:
        """Not once anything has expired: that state is older, and its tombstones may be gone."""
        return self.compacted_before_start and self.compacted is None and self.expired_through < 0

    @property
    def expired_end(self) -> Position:
        """A reader that has come this far has missed nothing that expired."""
        if self.last_expired:
            return self.last_expired.next_message()
        return Position(self.expired_through, self.expired_entries)

    @property
    def all_gaps(self) -> list[Gap]:
        return sorted([*self.gaps, *self.partial_gaps], key=lambda gap: gap.after)

    @property
    def open_gaps(self) -> list[Gap]:
        return [gap for gap in self.gaps if gap.acknowledged_at is None]

    def gap_around(self, ledger: int) -> Gap | None:
        return gap_around(self.gaps, ledger)

    def with_frontier(self, frontier: int) -> Self:
        if frontier <= self.frontier:
            return self
        seen = tuple(ledger for ledger in self.seen if ledger.id > frontier)
        return self.changed(frontier=frontier, seen=seen)

    def with_compacted(self, compacted: Segment) -> Self:
        schemas = compacted.schemas | self.schemas
        return self.changed(compacted=compacted, compacted_before_start=True, schemas=schemas)

    def with_gap(self, gap: Gap) -> Self:
        return self.changed(gaps=(*self.gaps, gap)).with_frontier(gap.before - 1)


def gap_around(gaps: Sequence[Gap], ledger: int) -> Gap | None:
    """The gaps must be in order, and apart."""
    at = bisect_right(gaps, ledger, key=lambda gap: gap.before)
    return gaps[at] if at < len(gaps) and gaps[at].covers(ledger) else None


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
