"""Counts entries by the catalog's records, without reading a segment."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile
from threading import Lock
from typing import NamedTuple

from offloader.catalog.partition import PartitionCatalog
from offloader.catalog.segment_records import PagePointer, Segment
from offloader.positions import Position, Span

_MAX_PAGES = 512  # about 30 kB each


class EntryCount(NamedTuple):
    """As a broker counts a backlog: a batch is one entry, and so is a marker."""

    entries: int = 0
    size: int = 0  # in the broker's bytes


class _LedgerSize(NamedTuple):
    id: int
    entries: int
    size: int

    def size_before(self, entry: int) -> int:
        """The broker's own estimate."""
        return self.size if entry >= self.entries else self.size // self.entries * entry


class EntryCounter:
    """Thread-safe. Spans must be in order, and apart. What expired or is lost does not count."""

    def __init__(self) -> None:
        self._pages: dict[str, tuple[_LedgerSize, ...]] = {}  # by hash, so never stale
        self._lock = Lock()

    def count(self, catalog: PartitionCatalog, spans: Sequence[Span]) -> EntryCount:
        entries = size = 0
        for ledger, ids in self._within(catalog, spans):
            entries += len(ids)
            size += ledger.size_before(ids.stop) - ledger.size_before(ids.start)
        return EntryCount(entries, size)

    def nth(self, catalog: PartitionCatalog, spans: Sequence[Span], index: int) -> Position | None:
        """Counted from 0. None if there are not that many."""
        for ledger, ids in self._within(catalog, spans):
            if index < len(ids):
                return Position(ledger.id, ids[index])
            index -= len(ids)
        return None

    def _within(
        self, catalog: PartitionCatalog, spans: Sequence[Span]
    ) -> Iterator[tuple[_LedgerSize, range]]:
        ledgers = self._ledgers(catalog, spans[0][0].ledger) if spans else iter(())
        ledger = next(ledgers, None)
        for start, stop in spans:
            while ledger is not None and ledger.id <= stop.ledger:
                first = max(start.entry, 0) if ledger.id == start.ledger else 0
                end = stop.entry if ledger.id == stop.ledger else ledger.entries
                if ledger.id >= start.ledger and (ids := range(first, min(end, ledger.entries))):
                    yield ledger, ids
                if ledger.id == stop.ledger:
                    break  # The next span may be in it too.
                ledger = next(ledgers, None)

    def _ledgers(self, catalog: PartitionCatalog, first: int) -> Iterator[_LedgerSize]:
        if (head := catalog.head) is not None:
            for pointer in dropwhile(lambda each: each.last_ledger < first, head.pages):
                yield from self._page(catalog, pointer)
            yield from _sizes_of(head.recent)

    def _page(self, catalog: PartitionCatalog, pointer: PagePointer) -> tuple[_LedgerSize, ...]:
        if (page := self._pages.get(pointer.hash)) is None:
            page = tuple(_sizes_of(catalog.read_page(pointer)))
            with self._lock:
                if len(self._pages) >= _MAX_PAGES:
                    del self._pages[next(iter(self._pages))]
                self._pages[pointer.hash] = page
        return page


def _sizes_of(segments: Iterable[Segment]) -> Iterator[_LedgerSize]:
    return (_LedgerSize(each.ledger, each.entries, each.ledger_size) for each in segments)
