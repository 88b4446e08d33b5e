"""A partition's head: the one object that says what is cold, lost and expired."""

from typing import NamedTuple, Self

from offloader.catalog.documents import Document
from offloader.catalog.gap_records import Gap, gap_around
from offloader.catalog.segment_records import (
    ExpiryNotice,
    PagePointer,
    SchemaHashes,
    Segment,
    Totals,
)
from offloader.positions import Position


class SeenLedger(NamedTuple):
    id: int
    entries: int


class HoldIdentity(Document):
    name: str
    archive: int  # the manifest's id, which the hold's cursor has as a property


class SeenRetention(Document):
    """The broker's retention, as a run read it. None is no limit."""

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
