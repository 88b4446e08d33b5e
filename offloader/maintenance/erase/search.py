"""Looking for messages wherever the bucket has a partition's, or could copy them from."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

from offloader.broker import Broker, EntryKind, Ledger
from offloader.catalog import PartitionCatalog
from offloader.catalog.write_rules import ALL_LEDGERS, WriteRules
from offloader.copying.ledger import in_groups
from offloader.copying.proof import LedgerGoneError, LedgerProof
from offloader.errors import CorruptArchiveError, OffloaderError
from offloader.findings import Finding
from offloader.jobs.cancellation import Cancellation
from offloader.jobs.failures import finding_of
from offloader.maintenance.erase import findings
from offloader.maintenance.erase.matching import Found, Matcher
from offloader.maintenance.leftovers import Unlisted, is_of_history, unlisted_objects
from offloader.positions import EARLIEST, LATEST, Position
from offloader.reading.boundary import UnsentEntries
from offloader.reading.broker_compaction import compacted_entries, compaction_horizon
from offloader.reading.partition_log import PartitionLog
from offloader.reading.selection import Skip
from offloader.reading.tiers import PartitionSource, Tiers
from offloader.segment import SegmentFile, split
from offloader.store import ObjectMissingError
from offloader.wire.entries import Entry

_WHAT_IS_GONE = Skip.GAPS | Skip.EXPIRED | Skip.UNKNOWN_START | Skip.NEVER_OFFLOADED
_NEVER_SHOWN = (EntryKind.MARKER, EntryKind.ABORTED, EntryKind.GONE)


@dataclass
class Search:
    """What there is of the messages in one partition of one generation."""

    catalog: PartitionCatalog
    matcher: Matcher
    found: Found = field(default_factory=Found)  # in the history, or on the way there
    in_other_data: Found = field(default_factory=Found)  # whose ids are not the history's
    on_broker: Found = field(default_factory=Found)  # erased before or not
    in_compacted_ledger: Found = field(default_factory=Found)  # likewise
    damaged: list[Unlisted] = field(default_factory=list)
    failures: list[Finding] = field(default_factory=list)

    @property
    def messages(self) -> int:
        return self.found.messages + self.in_other_data.messages

    @property
    def findings(self) -> list[Finding]:
        """Without those on unlisted objects, which may be gone once the bucket has been swept."""
        partition = self.catalog.partition
        return [
            *findings.still_hot(partition, self.on_broker, self.in_compacted_ledger),
            *findings.unsearched_entries(partition, self.found.unsearched),
            *self.failures,
        ]


def search_partition(
    tiers: Tiers, source: PartitionSource, matcher: Matcher, on_rows: Callable[[int], None]
) -> Search:
    """A place that fails is a finding, so that what the others have can still be erased."""
    catalog = tiers.catalog.partition(source.partition, source.number)
    search = Search(catalog, matcher)
    broker = tiers.broker if source.is_on_broker else None
    on_broker = _BrokerSearch(search, broker, on_rows) if broker else None
    # Copies move into the catalog meanwhile, so what is not in it yet is searched first.
    with _noting_failure(search, "objects that are not listed"):
        _search_unlisted(search)
    if on_broker:
        on_broker.search_ledgers()
        on_broker.search_compacted_ledger()
    with _noting_failure(search, "log"):
        for start, selection in matcher.reads():
            log = PartitionLog(tiers, source, start, replace(selection, skip=_WHAT_IS_GONE))
            with closing(log):
                for rows in log.read():
                    search.found.add(matcher.match(rows))
                    on_rows(rows.num_rows)
            if on_broker and selection.stop == LATEST:
                on_broker.note_held_back(log.position)
    with _noting_failure(search, "compacted state"):
        _search_compacted_state(search)
    if on_broker:
        on_broker.search_ledgers()  # A repair may have given some up since.
        on_broker.note_what_it_has()
    search.in_other_data = search.in_other_data.unless_others_than(search.found)
    return search


def search_object(catalog: PartitionCatalog, matcher: Matcher, unlisted: Unlisted) -> Found:
    """Raises CorruptArchiveError."""
    found, read = Found(), partial(catalog.store.read, unlisted.key)
    with suppress(ObjectMissingError):
        for rows in SegmentFile(unlisted.key, read, unlisted.size, keyring=catalog.keyring).rows():
            found.add(matcher.match(rows))
    return found


def _search_unlisted(search: Search) -> None:
    for each in unlisted_objects(search.catalog):
        try:
            found = search_object(search.catalog, search.matcher, each)
        except CorruptArchiveError:
            search.damaged.append(each)
        else:
            is_ours = is_of_history(search.catalog, each)
            (search.found if is_ours else search.in_other_data).add(found)


def _search_compacted_state(search: Search) -> None:
    catalog = search.catalog

    def match() -> None:
        if catalog.head and (compacted := catalog.head.compacted):
            for rows in catalog.open_compacted(compacted).rows():
                search.found.add(search.matcher.match(rows))

    catalog.load()
    catalog.retry_if_head_changed(match)


@contextmanager
def _noting_failure(search: Search, place: str) -> Iterator[None]:
    try:
        yield
    except OffloaderError as error:
        partition = search.catalog.partition
        search.failures += [findings.cut_short(partition, place), finding_of(error, partition)]


class _BrokerSearch:
    """Reads what the read path would not give: erased messages, and ledgers that are not cold."""

    def __init__(self, search: Search, broker: Broker, on_rows: Callable[[int], None]) -> None:
        self._search = search
        self._broker = broker
        self._on_rows = on_rows
        catalog = self._catalog = search.catalog
        self._partition = catalog.partition
        self._state = broker.admin.state(self._partition)
        rules = WriteRules.load(catalog.store, self._partition, catalog.generation, ALL_LEDGERS)
        self._erased = rules.erased
        self._done: set[tuple[int, range]] = set()

    def search_ledgers(self) -> None:
        """A repair would copy a ledger that the bucket has lost, so its ids are recorded too."""
        with _noting_failure(self._search, "ledgers that only the broker has"):
            for ledger in self._state.ledgers:
                if (entries := self._to_read(ledger)) and (ledger.id, entries) not in self._done:
                    self._done.add((ledger.id, entries))
                    self._search_ledger(ledger, entries)

    def search_compacted_ledger(self) -> None:
        if not self._state.compacted_entries:
            return
        with _noting_failure(self._search, "compacted ledger"):
            if horizon := compaction_horizon(self._broker, self._state):
                stop = horizon.next_entry()
                blocks = compacted_entries(self._broker, self._partition, EARLIEST, stop)
                with closing(blocks):
                    self._match(blocks, self._search.in_compacted_ledger)

    def note_held_back(self, end: Position) -> None:
        """A reader's log ends where the oldest open transaction begins."""
        admin = self._broker.admin
        for ledger in (each for each in self._state.ledgers if each.id >= end.ledger):
            entries = range(max(end.entry, 0) if ledger.id == end.ledger else 0, ledger.entries)
            for entry, kind in admin.explain(self._partition, ledger.id, entries):
                is_aborted = (
                    kind is EntryKind.UNDESCRIBED
                    and not admin.stats(self._partition).open_transactions
                )
                if kind not in _NEVER_SHOWN and not is_aborted:
                    held_back = findings.held_back(self._partition, Position(ledger.id, entry))
                    self._search.failures.append(held_back)
                    return

    def note_what_it_has(self) -> None:
        self._search.on_broker.add(self._search.found.from_ledger(self._state.ledgers[0].id))

    def _to_read(self, ledger: Ledger) -> range:
        head = self._catalog.head
        if head and (ledger.id < head.first_ledger or head.gap_around(ledger.id)):
            return range(ledger.entries)
        if ledger.id in self._erased.ledgers:
            first, stop = self._erased.span_in(ledger.id)
            return range(first.entry, min(stop.entry, ledger.entries))
        return range(0)

    def _search_ledger(self, ledger: Ledger, entries: range) -> None:
        broker, partition, head = self._broker, self._partition, self._catalog.head
        unsent = UnsentEntries(broker, partition, lambda _position: True)
        proof = LedgerProof(broker, partition, ledger.id, entries, Cancellation(), unsent)
        with suppress(LedgerGoneError), closing(proof.read(ledger.size)) as blocks:
            self._match(blocks, self._search.on_broker)
        if head and ledger.id > head.expired_through and head.gap_around(ledger.id):
            self._search.found.unsearched |= dict.fromkeys(unsent.lost, "undeliverable")

    def _match(self, blocks: Iterable[list[Entry]], shown: Found) -> None:
        matcher, head = self._search.matcher, self._catalog.head
        # What has expired or was purged is never copied again.
        first = head.expired_through + 1 if head else 0
        groups = (entries for entries, _ in in_groups(blocks, Cancellation()))
        for rows in chain.from_iterable(split(each, self._partition.url) for each in groups):
            shown.add(found := matcher.match(rows))
            if found.positions or found.unsearched:
                self._search.found.add(matcher.match(self._erased.blank(rows)).from_ledger(first))
            self._on_rows(rows.num_rows)
