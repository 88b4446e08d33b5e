"""What the catalog says of lost messages."""

from bisect import bisect_right
from collections.abc import Sequence

from offloader.catalog.documents import Document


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
        where = f"between ledgers {self.after} and" if self.after >= 0 else "up to ledger"
        return f"{what} deleted before they were copied, {where} {self.before}: {self.cause}"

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


def gap_around(gaps: Sequence[Gap], ledger: int) -> Gap | None:
    """The gaps must be in order, and apart."""
    at = bisect_right(gaps, ledger, key=lambda gap: gap.before)
    return gaps[at] if at < len(gaps) and gaps[at].covers(ledger) else None
