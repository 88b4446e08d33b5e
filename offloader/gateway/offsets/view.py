"""What the broker and the catalog say of a partition at one time."""

from dataclasses import dataclass

from offloader.broker import UNKNOWN_TIME, PartitionState
from offloader.catalog import Head, PartitionCatalog, generation_of, keys
from offloader.catalog.documents import REPAIR
from offloader.catalog.gap_detection import released_through
from offloader.catalog.identity import is_same_partition
from offloader.catalog.offsets import Identity
from offloader.catalog.write_rules import WriteRules
from offloader.errors import CorruptArchiveError, UnknownTopicError
from offloader.gateway.cold.gaps import unrecorded_gap_error
from offloader.gateway.cold.storage import SharedCatalog, Storage
from offloader.gateway.offsets.hot import StaleViewError
from offloader.gateway.offsets.rules import is_same
from offloader.positions import EARLIEST, LATEST, Position
from offloader.reading.boundary import unrecorded_gap
from offloader.reading.tiers import PartitionSource
from offloader.segment import ErasedMessages
from offloader.topics import UNPARTITIONED, Topic


@dataclass(frozen=True)
class View:
    partition: Topic
    identity: Identity
    state: PartitionState | None  # None: there is no broker, or it `is_missing`
    head: Head | None  # no older than the state. None: no run has met it
    erased: ErasedMessages  # in the ledgers that are not cold
    shared: SharedCatalog  # which lasts for as long as somebody has it
    protection_version: str | None = None  # no newer than `erased`
    is_missing: bool = False  # its topic declares it, and neither tier has it

    @property
    def cold_source(self) -> PartitionSource:
        return PartitionSource(self.partition, self.identity.generation, None)

    @property
    def source(self) -> PartitionSource:
        number, is_archived, created_at = self.identity
        live = created_at if self.state else None
        return PartitionSource(self.partition, number if is_archived else None, live, number)

    @property
    def cold_end(self) -> Position:
        return Position(self.head.frontier + 1, 0) if self.head else EARLIEST

    @property
    def hot_start(self) -> Position:
        return Position(self.state.ledgers[0].id, 0) if self.state else LATEST

    @property
    def is_covered(self) -> bool:
        """Whether the broker may delete only what is cold."""
        return self.head is not None and self.head.uncovered_since is None

    @property
    def first(self) -> Position:
        """All before it has been removed on purpose, or by the broker's retention."""
        head = self.head
        if head and (self.is_covered or head.first_ledger <= head.frontier or not self.state):
            return Position(head.first_ledger, 0)
        return max(self.hot_start, self.cold_end) if self.state or self.is_missing else EARLIEST

    def load_catalog(self, storage: Storage) -> PartitionCatalog:
        """Blocks. Nobody else has it, and its head may be newer than this view's."""
        return storage.tiers.catalog.partition(self.partition, self.identity.generation)

    def knows_all_erasures(self, storage: Storage) -> bool:
        """Blocks. Whether nothing has been erased since, in either tier."""
        store = storage.tiers.catalog.store
        if self.state and store.etag(keys.protection(self.partition)) != self.protection_version:
            return False
        if self.head is None:
            return True
        with self.shared.checked() as catalog:
            return catalog.head is not None and catalog.head.last_erasure == self.head.last_erasure

    def require_no_gap(self, storage: Storage, position: Position) -> None:
        """Blocks. Raises if messages may be lost from `position`, past the frontier, on."""
        broker, state = storage.tiers.broker, self.state
        if broker and state and self.is_covered:
            with self.shared.checked() as catalog:
                head = catalog.observed_head(state.ledgers[0].id)
            if head is None or head.frontier >= position.ledger:
                raise StaleViewError(f"{self.partition} has been offloaded further meanwhile.")
            if gap := unrecorded_gap(broker, head, state, position):
                raise unrecorded_gap_error(self.partition, gap)


def look(
    storage: Storage, partition: Topic, state: PartitionState | None, former: View | None
) -> View:
    """Blocks. Fetch the state first, so that the head is never behind what a run has released."""
    storage.watch.require_known_format()
    identity = _identity(storage, partition, state, former)
    shared = storage.shared_catalog(PartitionSource(partition, identity.generation, None))
    head = None
    if identity.is_archived:
        with shared.checked() as catalog:
            head = catalog.head
    store, erased, version = storage.tiers.catalog.store, ErasedMessages(), None
    if state:
        holds = (cursor for name, cursor in state.cursors.items() if storage.is_hold(name))
        if head is None and any(released_through(each) >= 0 for each in holds):
            raise CorruptArchiveError(
                f"{partition} was offloaded, but {store.url} has no catalog of it.", REPAIR
            )
        if (version := store.etag(keys.protection(partition))) is not None:
            ledgers = range(head.frontier + 1 if head else 0, LATEST.ledger)
            erased = WriteRules.load(store, partition, identity.generation, ledgers).erased
    return View(partition, identity, state, head, erased, shared, version)


def view_of_missing(storage: Storage, partition: Topic, stored: Identity | None) -> View | None:
    """Blocks. A broker makes a partition only when it is used, and deletes one that is idle.

    None if its topic does not declare it, or the archive has a history of it.
    """
    catalog, broker = storage.tiers.catalog, storage.tiers.broker
    assert broker is not None
    if partition.index not in range(broker.admin.partition_count(partition.base)):
        return None
    record = catalog.topic(partition)
    if record and record.newest.ended_at is None and partition.index in record.newest.created_at:
        return None
    identity = stored or Identity(1, False, UNKNOWN_TIME)
    shared = storage.shared_catalog(PartitionSource(partition, identity.generation, None))
    return View(partition, identity, None, None, ErasedMessages(), shared, is_missing=True)


def catalog_of(storage: Storage, partition: Topic, identity: Identity) -> PartitionCatalog | None:
    """Blocks. Of an earlier generation, which may have differed in whether it was partitioned."""
    catalog, number = storage.tiers.catalog, identity.generation
    record = catalog.topic(partition)
    for generation in record.generations if record else ():
        for index, created_at in generation.created_at.items():
            earlier = partition.partition(index)
            is_ours = generation.number == number and earlier.for_kafka == partition.for_kafka
            if is_ours and is_same(identity, Identity(number, True, created_at)):
                return catalog.partition(earlier, number)
    return None


def _identity(
    storage: Storage, partition: Topic, state: PartitionState | None, former: View | None
) -> Identity:
    catalog, broker = storage.tiers.catalog, storage.tiers.broker
    if broker is None or state is None:
        newest = catalog.require_topic(partition).newest
        is_declared = newest.partition_count and partition.index != UNPARTITIONED
        if not (is_declared or partition.index in newest.created_at):
            raise UnknownTopicError(f"{partition.base} has no partition {partition.index}.")
        return Identity(newest.number, True, newest.created_at.get(partition.index, UNKNOWN_TIME))
    is_known = former and former.head and former.state and is_same_partition(former.state, state)
    if former and is_known:
        return former.identity
    # The record first: a run that meets the partition meanwhile gives it the next number.
    record = catalog.topic(partition)
    if record and (found := generation_of(catalog, broker, state)):
        return Identity(found.number, True, state.created_at)
    return Identity(record.newest.number + 1 if record else 1, False, state.created_at)
