"""A partition's head: the one object that says what is cold, lost and expired."""

from typing import NamedTuple, Self

from pydantic import AliasChoices, Field

from offloader.catalog.documents import Document
from offloader.catalog.formats import Versioned
from offloader.catalog.gap_records import Gap, gap_around
from offloader.catalog.schema_uses import SchemaUses
from offloader.catalog.segment_records import (
    ExpiryNotice,
    PagePointer,
    SchemaHashes,
    Segment,
    Segments,
    Totals,
)
from offloader.errors import CorruptArchiveError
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


class Rewrite(Document):
    """An object that is listed, and that is read from `staged` until it is under its key."""

    staged: str
    key: str
    size: int
    checksum: str
    storage_class: str
    replaces: tuple[str, ...] = ()  # the keys to delete once it is there
    erases: bool = False  # it hides messages that the old objects showed


class Head(Versioned):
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
    # Stored under another name than in format 1. A process of that release that is already going
    # then fails on this head, where it would otherwise drop the fields that it does not know.
    checked_at: int = Field(
        serialization_alias="seen_at", validation_alias=AliasChoices("seen_at", "checked_at")
    )
    # The id of the Observations that may add to those two: see `PartitionCatalog.observed_head`.
    observed_in: str | None = None
    has_lost_observations: bool = False  # so a ledger that was seen empty may have had entries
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
    retired_at: int | None = None  # when `run --now` found it safe to delete, if nothing came since
    schemas: SchemaHashes = {}  # noqa: RUF012 (pydantic copies defaults)
    schema_uses: SchemaUses | None = None  # None: only the segments tell, as in format 1
    lost_schemas: tuple[str, ...] = ()  # the hashes of copies that a repair could not restore
    fence: str | None = None  # a random word: see `PartitionCatalog.fence`
    rewrite: Rewrite | None = None
    last_erasure: str = ""  # a word that changes with each rewrite that erases
    pages_replaced_at: int | None = None  # by a rewrite, if the old ones are not yet deleted
    has_expired_rows: bool = False  # the first segment's object may still have earlier ledgers
    expired_rows_dropped_at: int = 0
    # The first and last ledger of deleted duplicates. A slow process may delete those keys again.
    deleted_duplicates: tuple[tuple[int, int], ...] = ()
    pages: tuple[PagePointer, ...] = ()
    recent: Segments = ()

    @classmethod
    def decode(cls, key: str, body: bytes | str) -> Self:
        """A later format is no damage, and must not be repaired."""
        try:
            head = super().decode(key, body)
        except CorruptArchiveError:
            Versioned.decode(key, body).require_known(key)
            raise
        head.require_known(key)
        return head

    @property
    def totals(self) -> Totals:
        return Totals.of([*self.pages, *self.recent])

    @property
    def first_ledger(self) -> int:
        """Where reading from earliest starts."""
        return max(self.start, self.expired_through + 1)

    @property
    def recent_from(self) -> int:
        """Where the latest objects begin. A rival's object can begin there, and reach further."""
        if not self.recent:
            return self.first_ledger
        return self.recent[0].shared.first if self.recent[0].shared else self.recent[0].ledger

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

    def has_gap_in(self, first: int, last: int) -> bool:
        return any(gap.after < last and gap.before > first for gap in self.gaps)

    def has_none_gone_before(self, oldest: int) -> bool:
        """Whether the broker, whose oldest ledger that is, still has all that runs have seen."""
        return oldest <= (self.seen[0].id if self.seen else self.frontier + 1)

    def standing_alone(self) -> Self:
        """For a head that has taken in its observation, and that no run will look after."""
        return self.changed(observed_in=None)

    def staged_copy(self, segment: Segment) -> str | None:
        """The key to read the segment from, while its object is being rewritten."""
        rewrite = self.rewrite
        return rewrite.staged if rewrite and rewrite.checksum == segment.checksum else None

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
