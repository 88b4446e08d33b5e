"""One partition's rows, from the bucket as far as the catalog goes and then from the broker.

Every jump in position, and the end, is accounted for at the boundary.
"""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from offloader.broker import Broker, EntryStream, PartitionState, SharedPrefetch
from offloader.catalog import Gap, Head, PartitionCatalog, require_manifest
from offloader.catalog.gap_detection import archive_of_hold, released_through
from offloader.errors import StoreUnavailableError
from offloader.positions import EARLIEST, Position
from offloader.reading.archived import (
    current_head,
    find_checked_catalog,
    gap_of_deleted_topic,
    load_erased,
    lost_archive_error,
)
from offloader.reading.boundary import (
    Fate,
    MissedEntry,
    UnsentEntries,
    archived_spans,
    gap_at_start,
    unrecorded_gap,
)
from offloader.reading.cold import may_be_in_time_range, segment_rows
from offloader.reading.selection import Selection, Skip, between, position_at
from offloader.reading.skipping import Skipper
from offloader.reading.tiers import PartitionSource, Tiers
from offloader.segment import ErasedMessages, split
from offloader.wire.entries import Entry

log = logging.getLogger(__name__)

_FIRST_WAIT_SECONDS = 1.0
_RECHECK_IDLE_SECONDS = 10.0
_RECHECK_ERASED_SECONDS = 5.0
_PREFETCH_BYTES = 8 << 20


class PartitionLog:
    """Yields rows as they are stored, each once and in order. `position` is the next to come.

    Given private keys, it opens the entries that they fit.

    A subclass can change what it takes from the store, in `load_head` and `refresh_erased`, and
    what it does where entries are missing, in `pass_gap` and `check_trimmed`.
    """

    def __init__(
        self,
        tiers: Tiers,
        source: PartitionSource,
        start: Position,
        selection: Selection,
        shared: SharedPrefetch | None = None,
    ) -> None:
        self._tiers = tiers
        self._shared = shared
        self._source = source
        self.partition = source.partition
        self._broker = tiers.broker if source.is_on_broker else None
        self.selection = selection
        self._wants_earliest = start == EARLIEST  # until its first row, whatever has expired
        self._skipper = Skipper(tiers, source, selection)
        self._catalog: PartitionCatalog | None = None
        self.stream: EntryStream | None = None
        self._delivered: Position | None = None  # the last entry from this stream
        self._last_hot_ledger = -1  # from any stream
        self._recheck_at = 0.0
        self._erased, self._erased_at = ErasedMessages(), -math.inf
        self._passed_gap: Gap | None = None  # a read that starts over can meet its next hole
        self.position = self._start = start

    def read(self) -> Iterator[pa.RecordBatch]:
        """All that there is now. Call it again for what has come since."""
        while self.position < self.selection.stop:
            if self.stream is None:
                self.load_head()
                yield from self._read_cold()
                if self._broker is None or self.position >= self.selection.stop:
                    break
                start = self.position._replace(batch=-1)
                self._erased_at = -math.inf
                self.stream = self._broker.read(
                    self.partition, start, prefetch_bytes=_PREFETCH_BYTES, shared=self._shared
                )
            yield from self._read_hot(self.stream)
            if self.stream is not None:
                break
        self._end_turn()

    def poll(self) -> Iterator[pa.RecordBatch]:
        """What has arrived since `read`, and now and then all that there is."""
        yield from self.arrived()
        if time.monotonic() >= self._recheck_at:
            yield from self.read()

    def arrived(self) -> Iterator[pa.RecordBatch]:
        """What the broker has sent since `read`, without waiting for more."""
        if self.stream is not None and (entries := self.stream.receive(0)):
            yield from self._accept(self.stream, entries)
            self._end_turn()
        if self._broker and self.stream is None:
            yield from self.read()

    def close(self) -> None:
        if self.stream is not None:
            self.stream.close()
        self.stream = self._delivered = None

    def load_head(self) -> Head | None:
        """As it is now. Unless this has loaded a catalog, nothing is read from the bucket."""
        if self._catalog is None:
            self._catalog = find_checked_catalog(self._tiers, self._source)
        else:
            self._catalog.load()
        return current_head(self._tiers, self._source, self._catalog) if self._catalog else None

    def _end_turn(self) -> None:
        """A read may have thousands of partitions, and a catalog or a count can take megabytes."""
        if self._catalog is not None:
            self._catalog.read_page.cache_clear()
        self._catalog = None
        if self._broker is not None:
            self._unsent.forget_count()
        self._recheck_at = time.monotonic() + _RECHECK_IDLE_SECONDS

    def _read_cold(self) -> Iterator[pa.RecordBatch]:
        while (catalog := self._catalog) and (head := catalog.head):
            with catalog.suppress_if_head_changed():
                yield from self._read_segments(catalog, head)
                return

    def _read_segments(self, catalog: PartitionCatalog, head: Head) -> Iterator[pa.RecordBatch]:
        if self.position.is_inside_ledger and Skip.UNKNOWN_START not in self.selection.skip:
            if self.position.ledger < head.start and head.expired_through < 0:
                self._skipper.meet_gap(self._never_offloaded)
            elif gap := gap_at_start(catalog, self.position):
                self.pass_gap(catalog, gap, Position(gap.before, 0))
        stop = self.selection.stop
        for span in archived_spans(catalog, self.position):
            if span.fate is not Fate.REMOVED:
                self.position = max(self.position, Position(head.first_ledger, 0))
            if self.position >= stop:
                return
            if span.gap:
                self.pass_gap(catalog, span.gap, span.stop)
            elif span.fate is Fate.REMOVED:
                self._pass_removed(head, span.stop)
            else:
                selection = replace(self.selection, stop=min(span.stop, stop))
                for rows in segment_rows(catalog, self.position, selection, self._tiers):
                    yield from self._advance(rows)
                self.position = selection.stop
        self.position = max(self.position, Position(head.first_ledger, 0))
        gap = gap_of_deleted_topic(self._tiers, self._source, catalog)
        if gap and self.position < stop:
            self.pass_gap(catalog, gap, Position(gap.before, 0))

    def _pass_removed(self, head: Head, end: Position) -> None:
        if not (self._wants_earliest or Skip.EXPIRED in self.selection.skip):
            self._skipper.meet_gap(f"the messages up to ledger {head.expired_through} have expired")
        self.position = end

    def pass_gap(self, catalog: PartitionCatalog, gap: Gap, end: Position) -> None:
        """Raise, or move `position` to `end`."""
        if self.position < end:
            if gap != self._passed_gap and may_be_in_time_range(catalog, gap, self.selection):
                self._skipper.meet_gap(str(gap))
            self.position, self._passed_gap = end, gap

    def _read_hot(self, stream: EntryStream) -> Iterator[pa.RecordBatch]:
        """Ends with the stream closed if reading must start over from `position`."""
        last = stream.last_position()
        end = min(last.next_entry() if last else EARLIEST, self.selection.stop)
        while self.stream is stream and self.position < end:
            seconds = _FIRST_WAIT_SECONDS * 2 ** self._unsent.failed_attempts(self.position)
            if entries := stream.receive(seconds):
                if self._tiers.on_hot_bytes:
                    self._tiers.on_hot_bytes(sum(len(each.data) for each in entries))
                yield from self._accept(stream, entries)
            else:
                self._account_for(end)
        at_stop = self.position >= self.selection.stop
        if self.stream is stream and not at_stop and self._may_have_skipped(stream):
            self._account_for(self.position)

    def _accept(self, stream: EntryStream, entries: Sequence[Entry]) -> Iterator[pa.RecordBatch]:
        run: list[Entry] = []
        expected = self.position[:2]
        checked = EARLIEST  # the jumps up to here, inside its ledger, hide no message
        for index, entry in enumerate(entries):
            if entry[:2] < expected:
                continue
            if entry[:2] > expected and entry.position > checked:
                yield from self._rows(run)
                run = []
                if self.position >= self.selection.stop:
                    return
                checked = self._check_jumps(stream, entries[index:])
                if entry.position > checked:
                    self._account_for(min(entry.position, self.selection.stop))
                    if self.stream is not stream:
                        if self.position == entry.position < self.selection.stop:
                            self._start_over_at(entry.position)
                        return
            run.append(entry)
            expected = (entry.ledger, entry.entry + 1)
        yield from self._rows(run)

    def _check_jumps(self, stream: EntryStream, entries: Sequence[Entry]) -> Position:
        """How far the jumps between these entries hide no message.

        It checks them all at once, since a transactional topic has a marker for every few messages.
        """
        ledger, first, _ = self.position
        if entries[0].ledger != ledger or self._may_have_skipped(stream) or _may_filter(stream):
            return EARLIEST
        sent = {each.entry for each in entries if each.ledger == ledger}
        end = min(Position(ledger, max(sent)), self.selection.stop.next_entry())
        unsent = [entry for entry in range(first, end.entry) if entry not in sent]
        in_doubt = self._unsent.first_in_doubt(ledger, unsent)
        return end if in_doubt is None else Position(ledger, in_doubt)

    def _rows(self, entries: Sequence[Entry]) -> Iterator[pa.RecordBatch]:
        if not entries:
            return
        self.refresh_erased()
        for batch in split(entries, self.partition.url):
            if rows := between(self._erased.blank(batch), self.position, self.selection.stop):
                yield from self._advance(rows)
        self._delivered = entries[-1].position
        self._last_hot_ledger = self._delivered.ledger
        self.position = max(self.position, self._delivered.next_entry())

    def refresh_erased(self) -> None:
        """The broker goes on giving what was erased, and we do not."""
        if time.monotonic() >= self._erased_at + _RECHECK_ERASED_SECONDS:
            try:
                self._erased = load_erased(self._tiers, self._source, self.position.ledger)
            except StoreUnavailableError:
                if self._erased_at == -math.inf:  # Once a read is live, an outage does not end it.
                    raise
            self._erased_at = time.monotonic()

    def _advance(self, rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        self._wants_earliest = False
        self.position = position_at(rows, rows.num_rows - 1).next_message()
        if self._tiers.decrypter is None:
            return iter([rows])
        # An encrypted batch is one row until it is opened, so the range applies again then.
        opened = self._tiers.decrypter.decrypt(rows)
        return filter(None, (between(each, self._start, self.selection.stop) for each in opened))

    def _may_have_skipped(self, stream: EntryStream) -> bool:
        return self._delivered is None or stream.may_have_skipped(self._delivered)

    def _account_for(self, end: Position) -> None:
        """The stream gave nothing in [position, end). Move to `end`, or close it to start over."""
        assert self._broker is not None
        state = self._broker.admin.state(self.partition)
        head = self.load_head()
        if self._catalog and self.position.ledger < state.ledgers[0].id:
            head = self._catalog.observed_head(state.ledgers[0].id)
        if not self._source.is_still(state, self._tiers.catalog, self._broker):
            raise self._source.made_again_error()
        if head is not None and self.position.ledger <= head.frontier:
            self.close()
            return
        oldest = Position(state.ledgers[0].id, 0)
        if self.position < oldest:
            self.check_trimmed(self._broker, head, state)
            self.position = oldest
        if missed := self._first_missed(state, end):
            self._start_over_at(missed.position)
        else:
            self.position = max(self.position, end)

    def _start_over_at(self, entry: Position) -> None:
        """The entry exists, so if its ledger goes before the next attempt, that is a loss."""
        self.position = max(self.position, entry if self._wants_earliest else entry.as_message())
        self.close()

    def check_trimmed(self, broker: Broker, head: Head | None, state: PartitionState) -> None:
        """Neither tier has the ledger at `position`. Unless this raises, the read goes on."""
        if head is not None:
            assert self._catalog is not None
            if gap := unrecorded_gap(broker, head, state, self.position, self._last_hot_ledger):
                self.pass_gap(self._catalog, gap, Position(gap.before, 0))
        elif self._has_released(state):
            raise lost_archive_error(self._tiers, self._source)
        elif self._delivered is not None or self.position.is_inside_ledger:
            if Skip.NEVER_OFFLOADED in self.selection.skip:
                log.warning("%s: %s.", self.partition, self._never_offloaded)
            else:
                self._skipper.meet_gap(self._never_offloaded)

    def _has_released(self, state: PartitionState) -> bool:
        """Whether this archive's hold has let go of a ledger, which was therefore cold."""
        cursors = state.cursors.values()
        archives = {archive_of_hold(each) for each in cursors if released_through(each) >= 0}
        store = self._tiers.catalog.store
        return bool(archives) and require_manifest(store).hold("").archive in archives

    @property
    def _never_offloaded(self) -> str:
        return (
            f"the broker has deleted ledger {self.position.ledger}, which was never offloaded, "
            "so messages may be missing"
        )

    def _first_missed(self, state: PartitionState, end: Position) -> MissedEntry | None:
        """The first entry in [position, end) that a reader should have been given."""
        for ledger in state.ledgers:
            if self.position.ledger <= ledger.id <= end.ledger:
                first = self.position.entry if ledger.id == self.position.ledger else 0
                count = ledger.entries
                if ledger.id == end.ledger:
                    count = min(count, end.entry + (end.batch > 0))
                entries = range(max(first, 0), count)
                if missed := self._unsent.first_undelivered(ledger.id, entries, self.close):
                    return missed
        return None

    @cached_property
    def _unsent(self) -> UnsentEntries:
        assert self._broker is not None
        return UnsentEntries(self._broker, self.partition)


def read_log(
    tiers: Tiers, source: PartitionSource, start: Position, selection: Selection
) -> Iterator[pa.RecordBatch]:
    """All that there is now."""
    with closing(PartitionLog(tiers, source, start, selection)) as rows:
        yield from rows.read()


def _may_filter(stream: EntryStream) -> bool:
    stats = stream.stats()
    return stats is None or stats.filtered > 0
