"""Proving by a count that thousands of unsent entries are markers.

A scan says how many entries of a run are no markers. Once that many different ones have been seen,
every other entry of the run is a marker. It does not matter why a reader was not sent them.
docs/internals/crash-safety.md has the argument in full.
"""

import logging
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from operator import attrgetter, itemgetter

from offloader.broker import BacklogScan, Broker, EntryKind
from offloader.errors import OffloaderError
from offloader.positions import EARLIEST, Position
from offloader.topics import Topic
from offloader.wire.entries import Entry, MalformedEntryError, parse_metadata

log = logging.getLogger(__name__)

# Costs are in requests about one entry, each of which takes about a millisecond.
_LEAST_COST = 50
_ENTRIES_PER_REQUEST = 50
_BYTES_PER_REQUEST = 100_000
_ENTRIES_PER_SCAN = 10_000  # by default
_MOST_ENTRIES_PER_SCAN = 100_000  # Each is fetched, and its id is kept in memory.
_PREFETCH_BYTES = 4 << 20
_POLL_SECONDS = 0.1
_MOST_IDLE_POLLS = 50
# The broker has read these, and has said that they are no markers.
_NO_MARKERS = (EntryKind.ABORTED, EntryKind.DATA)
_FOR_GOOD = (EntryKind.MARKER, EntryKind.ABORTED)

_Id = tuple[int, ...]  # a ledger and an entry


class MarkerCount:
    """Explains entries as the admin API does, and asks it only about those that no count covers."""

    def __init__(self, broker: Broker, partition: Topic) -> None:
        self._broker = broker
        self._partition = partition
        self._check: Callable[[], None] = lambda: None
        self._can_count = True
        self._counted_through = EARLIEST
        self._known: dict[_Id, EntryKind] = {}  # from the latest count

    def kinds(
        self, ledger: int, unsent: Sequence[int], sent: Sequence[Entry], check: Callable[[], None]
    ) -> Iterator[tuple[int, EntryKind]]:
        """Of `unsent`, in order. `sent` is all that came from among them, and may go further."""
        self._check = check
        # A count does not show whether a transaction holds back the entries. The last one tells.
        unsent, last = unsent[:-1], unsent[-1:]
        while unsent:
            if Position(ledger, unsent[0]) > self._counted_through and self._may_count(unsent):
                # A reader that was moved has missed messages, and its caller stops at the first.
                [(first, kind)] = self._explain(ledger, unsent[:1])
                yield first, kind
                unsent = unsent[1:]
                if kind in _FOR_GOOD:
                    self._count(ledger, unsent, sent)
            counted = self._counted_through
            is_next = counted.ledger == ledger and counted.entry >= unsent[0]
            stop = bisect_right(unsent, counted.entry) if is_next else len(unsent)
            yield from self._explain(ledger, unsent[:stop])
            unsent = unsent[stop:]
        yield from self._ask(ledger, last)

    def forget(self) -> None:
        """Frees what the latest count took, which can be megabytes."""
        self._known, self._counted_through = {}, EARLIEST

    def _may_count(self, unsent: Sequence[int]) -> bool:
        return self._can_count and len(unsent) > _LEAST_COST

    def _explain(self, ledger: int, entries: Sequence[int]) -> Iterator[tuple[int, EntryKind]]:
        known = self._known
        asked = self._ask(ledger, [entry for entry in entries if (ledger, entry) not in known])
        for entry in entries:
            kind = known.get((ledger, entry))
            yield (entry, kind) if kind else next(asked)

    def _ask(self, ledger: int, entries: Iterable[int]) -> Iterator[tuple[int, EntryKind]]:
        for answer in self._broker.admin.explain(self._partition, ledger, entries):
            self._check()
            yield answer

    def _count(self, ledger: int, unsent: Sequence[int], sent: Sequence[Entry]) -> None:
        """Learn what it can of the entries from the first of `unsent` on. It need learn nothing."""
        start = Position(ledger, unsent[0])
        self._known, self._counted_through = {}, Position(ledger, start.entry + _ENTRIES_PER_SCAN)
        try:
            cost, saving = self._cost_and_saving(ledger, unsent)
            if cost > saving:
                return
            scan = self._broker.scan(self._partition, start)
            if not scan or scan.non_markers is None or scan.size > _MOST_ENTRIES_PER_SCAN:
                self._can_count = False  # A scan that is of no use can still take a minute.
                return
            self._counted_through = scan.last
            seen = self._seen(scan, start, sent)
            self._settle(scan, seen, scan.non_markers - len(seen), saving)
        except OffloaderError as error:
            log.debug("Could not count the markers of %s: %s", self._partition, error)
            self._can_count = False
        finally:
            self._check()

    def _cost_and_saving(self, ledger: int, unsent: Sequence[int]) -> tuple[int, int]:
        """A scan cannot be told where to stop, so it may read far more than is in question."""
        first, left, cost, own = unsent[0], _ENTRIES_PER_SCAN, float(_LEAST_COST), 0
        for each in self._broker.admin.state(self._partition).ledgers:
            if each.id >= ledger and each.entries:
                read = min(left, each.entries - (first if each.id == ledger else 0))
                size = read * each.size / each.entries
                cost += read / _ENTRIES_PER_REQUEST + size / _BYTES_PER_REQUEST
                left, own = left - read, read if each.id == ledger else own
        near = unsent[: bisect_left(unsent, first + _ENTRIES_PER_SCAN)]
        return int(cost), own * len(near) // (near[-1] - first + 1)

    def _seen(self, scan: BacklogScan, start: Position, sent: Sequence[Entry]) -> set[_Id]:
        """The scan's entries that a reader was sent, and that are no markers."""
        last, place = scan.last, attrgetter("position")
        within = sent[bisect_left(sent, start, key=place) : bisect_right(sent, last, key=place)]
        seen = _no_markers(within, last)
        reached = max(start, sent[-1].position.next_entry()) if sent else start
        if reached > last or len(seen) == scan.non_markers:
            return seen
        with self._broker.read(self._partition, reached, prefetch_bytes=_PREFETCH_BYTES) as stream:
            idle_polls = 0
            while reached <= last and len(seen) != scan.non_markers:
                self._check()
                if entries := stream.receive(_POLL_SECONDS):
                    seen |= _no_markers(entries, last)
                    reached, idle_polls = entries[-1].position.next_entry(), 0
                    continue
                idle_polls += 1
                if idle_polls > _MOST_IDLE_POLLS or (stream.last_position() or EARLIEST) < reached:
                    break
        return seen

    def _settle(self, scan: BacklogScan, seen: set[_Id], unfound: int, most_requests: int) -> None:
        """Find the unseen entries that are no markers. Only then are the others known to be."""
        if not 0 <= unfound <= most_requests:
            return
        unseen: list[_Id] = [
            (ledger, entry)
            for ledger, entries in scan.entries.items()
            for entry in entries
            if (ledger, entry) not in seen
        ]
        answers = self._ask_in_any_order(_likely_first(unseen)[:most_requests] if unfound else ())
        found: set[_Id] = set()
        while len(found) < unfound:
            answer = next(answers, None)
            # The message of an open transaction is one of them, and the broker will not name it.
            if answer is None or answer[1] is EntryKind.UNCOMMITTED:
                return
            id_, kind = answer
            if kind in _FOR_GOOD:
                self._known[id_] = kind
            if kind in _NO_MARKERS:
                found.add(id_)
        self._known |= {id_: EntryKind.MARKER for id_ in unseen if id_ not in found}

    def _ask_in_any_order(self, ids: Iterable[_Id]) -> Iterator[tuple[_Id, EntryKind]]:
        for ledger, own in groupby(ids, itemgetter(0)):
            for entry, kind in self._ask(ledger, [entry for _, entry in own]):
                yield (ledger, entry), kind


def _no_markers(entries: Iterable[Entry], last: Position) -> set[_Id]:
    """No broker sends a marker today. One that did would stand in for an unsent message."""
    found: set[_Id] = set()
    last_id = last[:2]
    for ledger, entry, data in entries:
        with suppress(MalformedEntryError):
            if (ledger, entry) <= last_id and not parse_metadata(data)[0].HasField("marker_type"):
                found.add((ledger, entry))
    return found


def _likely_first(unseen: Sequence[_Id]) -> list[_Id]:
    """An aborted message is mostly next to its marker, so the longest runs come first."""
    numbered = groupby(enumerate(unseen), lambda each: (each[1][0], each[1][1] - each[0]))
    runs = [[id_ for _, id_ in run] for _, run in numbered]
    return [id_ for run in sorted(runs, key=len, reverse=True) for id_ in run]
