"""What became of the entries that a reader was not sent. Everything that reads a log asks here.

A broker moves its readers past entries without a word, so neither a jump nor a silence proves
anything. Three parts of the log each have their evidence:

- In a ledger that the broker lists, an entry is not a message (a marker, or aborted), is still to
  be delivered, or cannot be. `UnsentEntries` asks the broker.
- Up to the catalog's frontier, it is cold, removed on purpose, or lost. `archived_spans` tells.
- Between the two, there was nothing or it is lost. `unrecorded_gap` decides which.
"""

import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from enum import Enum
from typing import NamedTuple

from offloader.broker import Broker, EntryKind, PartitionState
from offloader.catalog import Gap, Head, PartitionCatalog
from offloader.catalog.gap_detection import find_gap, with_seen_retention
from offloader.errors import OffloaderError
from offloader.policy.patterns import as_argument
from offloader.positions import EARLIEST, Position
from offloader.reading.marker_count import MarkerCount
from offloader.topics import Topic
from offloader.units import now_millis
from offloader.wire.entries import Entry

_MOST_ATTEMPTS = 6
_PROBE_SECONDS = 3.0
_PROBE_POLL_SECONDS = 0.1
# A scan reads up to 10,000 entries, however few are in question.
_FEWEST_WORTH_A_SCAN = 200
_NO_SCAN = EARLIEST, EARLIEST
_NO_MESSAGE_IF_PASSED = (EntryKind.MARKER, EntryKind.ABORTED, EntryKind.UNDESCRIBED)
_UNREADABLE = (EntryKind.LOST, EntryKind.UNREADABLE, EntryKind.UNANSWERED)
_FILTERED = "an entry filter rejects it"
_CAUSES = {
    EntryKind.LOST: "BookKeeper has lost it",
    EntryKind.UNREADABLE: "the broker cannot read it from the bookies",
    EntryKind.UNCOMMITTED: "a transaction is still open",
}


class Fate(Enum):
    COLD = "cold"
    REMOVED = "removed"  # on purpose: expired or purged
    LOST = "lost"


class ArchivedSpan(NamedTuple):
    """What became of the entries from where the span before it stopped."""

    fate: Fate
    stop: Position  # exclusive
    gap: Gap | None = None  # if they are lost


def archived_spans(catalog: PartitionCatalog, start: Position) -> Iterator[ArchivedSpan]:
    """From `start` to the frontier. A read from earliest has missed nothing that was removed.

    Each gap comes once. Whoever goes on past the first hole of a partial one passes its others too,
    of which a filter can make thousands.
    """
    head = catalog.head
    assert head is not None
    first = Position(head.first_ledger, 0)
    if EARLIEST < start < head.expired_end:
        yield ArchivedSpan(Fate.REMOVED, first)
    start = max(start, first)
    for gap in head.all_gaps:
        if lost := _first_lost(catalog, gap, start):
            lost_from, lost_to = lost
            if start < lost_from:
                yield ArchivedSpan(Fate.COLD, lost_from)
            yield ArchivedSpan(Fate.LOST, lost_to, gap)
            start = lost_to
    if start.ledger <= head.frontier:
        yield ArchivedSpan(Fate.COLD, Position(head.frontier + 1, 0))


def _first_lost(
    catalog: PartitionCatalog, gap: Gap, start: Position
) -> tuple[Position, Position] | None:
    if start.ledger >= gap.before:
        return None
    if not gap.is_partial:
        return Position(gap.after + 1, 0), Position(gap.before, 0)
    ledger = gap.after + 1
    for first, stop in catalog.lost_entries(ledger):
        if start < Position(ledger, stop):
            return Position(ledger, first), Position(ledger, stop)
    return None


def gap_at_start(catalog: PartitionCatalog, start: Position) -> Gap | None:
    """A gap that only `start` shows: it is inside a ledger, which runs took to be empty."""
    head, ledger = catalog.head, start.ledger
    assert head is not None
    if not head.first_ledger <= ledger <= head.frontier:
        return None
    segment = next(catalog.segments(ledger), None)
    is_known = head.gap_around(ledger) or (segment and segment.ledger == ledger)
    return None if is_known else _gap_around(ledger, before=ledger + 1)


def unrecorded_gap(
    broker: Broker, head: Head, state: PartitionState, position: Position, last_received: int = -1
) -> Gap | None:
    """Whether anything was lost from `position`, past the frontier, to the broker's oldest ledger.

    `last_received` is the last ledger that the broker sent this reader an entry of.
    """
    oldest = state.ledgers[0].id
    if position.ledger >= oldest:
        return None
    limits = with_seen_retention(broker.admin.limits(state.partition), head)
    if gap := find_gap(head, state, limits, now_millis()):
        return gap
    # The reader may know more than the catalog: that a ledger was not empty.
    not_empty = position.ledger if position.is_inside_ledger else last_received
    return _gap_around(not_empty, before=oldest) if not_empty > head.frontier else None


def _gap_around(ledger: int, *, before: int) -> Gap:
    cause = f"this read had reached ledger {ledger}, which neither the broker nor the bucket has"
    return Gap(
        after=ledger - 1, before=before, certain=True, entries=0, cause=cause, found_at=now_millis()
    )


class UndeliverableError(OffloaderError):
    """The broker lists an entry that it will not deliver."""

    def __init__(self, partition: Topic, position: Position, cause: str) -> None:
        super().__init__(
            f"{partition}: the broker does not deliver entry {position}: {cause}. If that cannot "
            f"be put right, `offloader gaps accept {as_argument(partition)}` records the loss and "
            "keeps the rest of the ledger."
        )


class MissedEntry(NamedTuple):
    """An entry that a reader should have been sent."""

    position: Position
    kind: EntryKind


class UnsentEntries:
    """Accounts for what one reader was not sent of the ledgers that the broker lists.

    An entry that cannot be delivered is an UndeliverableError, unless `may_lose` lets it go.
    """

    def __init__(
        self,
        broker: Broker,
        partition: Topic,
        may_lose: Callable[[Position], bool] | None = None,
    ) -> None:
        self._markers = MarkerCount(broker, partition)
        self._broker = broker
        self._partition = partition
        self._may_lose = may_lose
        self._missed = EARLIEST
        self._attempts = 0
        self._aborted_through = EARLIEST
        # The first and last entry of the latest scan. It says nothing of what is passed over later.
        self._readable = _NO_SCAN
        self.markers = 0
        self.aborted = 0
        self.lost: list[Position] = []
        self.causes: set[str] = set()  # of those

    def failed_attempts(self, position: Position) -> int:
        """How often in a row the entry at `position` has been missed."""
        return self._attempts if position[:2] == self._missed[:2] else 0

    def first_undelivered(
        self,
        ledger: int,
        entries: Sequence[int],
        close_reader: Callable[[], None],
        *,
        sent: Sequence[Entry] = (),
        jumped: bool = False,
        check: Callable[[], None] = lambda: None,
    ) -> MissedEntry | None:
        """The first of `entries` that a new reader should be sent. Read again from there.

        With `jumped`, the reader was sent a later entry, so it did not merely stop waiting.
        It is closed before a probe, since a topic's limits may leave room for only one of the two.
        `sent` is what it was sent in between, and `check` raises if the caller is to stop.
        """

        def probe(position: Position) -> _Probe:
            close_reader()
            return self._probe(position)

        self._readable = _NO_SCAN
        kinds: Iterable[tuple[int, EntryKind]] = self._markers.kinds(ledger, entries, sent, check)
        # Once a filter is known, a probe for each entry would be slow. But a broker that skips a
        # lost entry takes valid ones with it, and those must not be given up as filtered.
        if blames_filter := jumped and _FILTERED in self.causes:
            kinds = list(kinds)
            blames_filter = all(kind not in _UNREADABLE for _, kind in kinds)
        for entry, kind in kinds:
            if kind is EntryKind.MARKER:
                self.markers += 1
                continue
            position = Position(ledger, entry)
            if kind is EntryKind.UNANSWERED:
                close_reader()
                kind = EntryKind.UNDESCRIBED if self._can_read(position) else EntryKind.UNREADABLE
            if kind is EntryKind.UNDESCRIBED:
                kind = self._describe(position, probe)
            is_filtered = kind is EntryKind.DATA and blames_filter
            if kind is EntryKind.DATA and not is_filtered and self.failed_attempts(position):
                found = probe(position)
                is_filtered = found.filtered
                if found.is_blocked and found.passed < position:
                    kind = EntryKind.UNCOMMITTED  # which no header says before 3.0.6 and 3.3.0
            if kind is EntryKind.ABORTED:
                self.aborted += 1
            elif cause := _FILTERED if is_filtered else self._why_undeliverable(position, kind):
                self.lose(position, cause)
            else:
                self._missed, self._attempts = position, self.failed_attempts(position) + 1
                return MissedEntry(position, kind)
        return None

    def first_in_doubt(self, ledger: int, entries: Sequence[int]) -> int | None:
        """The first unsent entry that may be a message, if no move or filter explains the jumps.

        If the broker can read such an entry, it is a marker or aborted. If not, it was skipped.
        """
        self._readable = _NO_SCAN
        while len(entries) >= _FEWEST_WORTH_A_SCAN:
            if not self._can_read(Position(ledger, entries[0])):
                break
            last = self._readable[1]
            entries = entries[bisect_right(entries, last.entry) :] if last.ledger == ledger else ()
        kinds = self._broker.admin.explain(self._partition, ledger, entries)
        return next((entry for entry, kind in kinds if kind not in _NO_MESSAGE_IF_PASSED), None)

    def forget_count(self) -> None:
        self._markers.forget()

    def lose(self, position: Position, cause: str) -> None:
        if not (self._may_lose and self._may_lose(position)):
            raise UndeliverableError(self._partition, position, cause)
        self.lost.append(position)
        self.causes.add(cause)

    def _can_read(self, position: Position) -> bool:
        """Whether a scan proves that the broker can read the entry."""
        if not self._readable[0] <= position <= self._readable[1]:
            with suppress(OffloaderError):  # as where the topic has no room for a second reader
                if scan := self._broker.scan(self._partition, position):
                    self._readable = position, scan.last
        return self._readable[0] <= position <= self._readable[1]

    def _why_undeliverable(self, position: Position, kind: EntryKind) -> str | None:
        """None while another attempt is worth making. A known cause is not doubted again."""
        attempts, cause = self.failed_attempts(position), _CAUSES.get(kind)
        # A ledger that is being trimmed looks lost for an instant, so that too takes two attempts.
        if cause in self.causes or (kind is EntryKind.LOST and attempts):
            return cause
        if attempts < _MOST_ATTEMPTS:
            return None
        if kind in (EntryKind.GONE, EntryKind.UNCOMMITTED):
            raise OffloaderError(
                f"{self._partition}: the broker keeps holding back entry {position}. Try again."
            )
        return cause or "the broker has it, and gives no reason"

    def _describe(self, position: Position, probe: Callable[[Position], "_Probe"]) -> EntryKind:
        """The broker can read the entry and not describe it, so we watch what readers are sent.

        It passes over a readable entry only if it is aborted, filtered or expired, or the reader is
        moved by force. Its counters rule out the second and third, and a second reader the last.
        """
        if position > self._aborted_through:
            passed = []
            for _ in range(2):
                found = probe(position)
                if found.passed < position or found.filtered:
                    return EntryKind.UNCOMMITTED if found.is_blocked else EntryKind.DATA
                passed.append(found.passed)
            listed = self._broker.admin.state(self._partition).ledgers
            if position.ledger < listed[0].id:
                return EntryKind.GONE
            self._aborted_through = min(passed)
        return EntryKind.ABORTED

    def _probe(self, position: Position) -> "_Probe":
        # One entry at a time: a broker that skips what BookKeeper has lost skips whole reads.
        with self._broker.read(self._partition, position, prefetch_bytes=1) as stream:
            is_blocked = (stream.last_position() or EARLIEST) < position
            deadline = time.monotonic() + _PROBE_SECONDS
            while not (sent := stream.receive(_PROBE_POLL_SECONDS)):
                if stream.passed_over() >= position or time.monotonic() > deadline:
                    break
            if sent and sent[0].position == position:
                return _Probe()
            passed, stats = stream.passed_over(), stream.stats()
        if stats is None or stats.expired:
            return _Probe()
        return _Probe(passed, stats.filtered > 0, is_blocked and not stats.filtered)


class _Probe(NamedTuple):
    passed: Position = EARLIEST  # the broker went this far without sending anything
    filtered: bool = False
    is_blocked: bool = False  # by an open transaction, if it was not passed
