"""Making one closed ledger into one segment. The object appears only once it is proved whole."""

import logging
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter

from offloader.broker import Broker, Ledger, PartitionState
from offloader.catalog import (
    FORMAT,
    Catalog,
    Gap,
    Generation,
    Head,
    LedgerInfo,
    PartitionCatalog,
    Segment,
    SegmentMetadata,
)
from offloader.catalog.documents import REPAIR
from offloader.catalog.manifest import Feature, upgrade
from offloader.catalog.segment_records import EntryRanges, SchemaHashes, entry_ranges
from offloader.copying.proof import LedgerGoneError, LedgerProof
from offloader.errors import BrokerUnavailableError, CorruptArchiveError
from offloader.jobs.cancellation import Cancellation
from offloader.policy.patterns import as_argument
from offloader.positions import Position
from offloader.reading.boundary import UnsentEntries
from offloader.segment import SegmentWriter, split
from offloader.store import repeating_lost_uploads
from offloader.topics import Topic
from offloader.units import now_millis
from offloader.wire.entries import Entry

log = logging.getLogger(__name__)

# Entries are split in groups of this size, since each call has a fixed cost.
_GROUP_BYTES = 2 << 20


@dataclass(frozen=True)
class Loss:
    """What an operator has agreed to do without, if the broker still cannot give it."""

    gap: Gap
    entries: EntryRanges
    schemas: frozenset[bytes] = frozenset()  # versions

    def covers(self, position: Position) -> bool:
        at = bisect_right(self.entries, position.entry, key=itemgetter(1))
        return at < len(self.entries) and self.entries[at][0] <= position.entry


@dataclass(frozen=True)
class CopyTask:
    """Plain data, with no credentials, so that any process can do it."""

    info: LedgerInfo
    storage_class: str
    overwrite: bool = False  # for repair alone
    loss: Loss | None = None
    through: str | None = None  # the hold to read by, where the topic has no room for a reader
    looks_for_filters: bool = False  # for the gateway, which must not serve what they would reject


def ledger_info(
    generation: Generation,
    state: PartitionState,
    ledger: Ledger,
    previous: int | None,
    gaps: tuple[Gap, ...],
) -> LedgerInfo:
    assert ledger.closed_at is not None
    return LedgerInfo(
        topic=state.partition.url,
        generation=generation.number,
        partition_count=generation.partition_count,
        created_at=state.created_at,
        ledger=ledger.id,
        entries=ledger.entries,
        ledger_size=ledger.size,
        closed_at=ledger.closed_at,
        previous=previous,
        gaps=gaps,
    )


def copy_tasks(
    head: Head,
    generation: Generation,
    state: PartitionState,
    ledgers: Sequence[Ledger],
    storage_class: str,
) -> list[CopyTask]:
    """For the closed ledgers that come next after the frontier."""
    tasks: list[CopyTask] = []
    previous = head.last_ledger
    # Every gap lies behind the frontier, and so before the first of these.
    gaps = tuple(gap for gap in head.gaps if previous is None or gap.after >= previous)
    for ledger in ledgers:
        info = ledger_info(generation, state, ledger, previous, gaps)
        tasks.append(CopyTask(info, storage_class, looks_for_filters=not tasks))
        previous, gaps = ledger.id, ()
    return tasks


@repeating_lost_uploads
def copy_ledger(
    task: CopyTask,
    broker: Broker,
    catalog: Catalog,
    cancellation: Cancellation,
    on_progress: Callable[[int], None] = lambda _size: None,
) -> Segment:
    """Safe to repeat, and to race: whoever finds the object already there adopts it."""
    info, store = task.info, catalog.store
    partition = Topic.parse(info.topic)
    partition_catalog = PartitionCatalog(store, partition, info.generation)
    key = partition_catalog.keys.segment(info.ledger)
    if not task.overwrite and (size := store.size(key)) is not None:
        return _adopt(partition_catalog, info, size)

    def may_lose(position: Position) -> bool:
        # A repair may know only how many were given up, and not which.
        loss = task.loss
        return loss is not None and loss.covers(position) and len(unsent.lost) < loss.gap.entries

    unsent: UnsentEntries = UnsentEntries(broker, partition, may_lose)
    proof = LedgerProof(broker, partition, info.ledger, range(info.entries), cancellation, unsent)
    has_filters = None

    def blocks() -> Iterator[list[Entry]]:
        nonlocal has_filters
        is_asked = not task.looks_for_filters
        for block in proof.read(info.ledger_size, task.through):
            if block and not is_asked:
                is_asked, has_filters = True, proof.has_entry_filters()
            yield block

    with store.upload(
        key,
        storage_class=task.storage_class,
        expected_size=info.ledger_size,
        overwrite=task.overwrite,
    ) as upload:
        writer = SegmentWriter(upload.write)
        for entries, size in in_groups(blocks(), cancellation):
            for rows in split(entries, info.topic):
                writer.write(rows)
            on_progress(size)
        gap, version = None, FORMAT
        if task.loss and unsent.lost:
            gap = task.loss.gap.changed(entries=len(unsent.lost))
            version = upgrade(store, Feature.PARTIAL_GAPS).format
        metadata = SegmentMetadata(
            **dict(info),
            format=version,
            lost=entry_ranges(position.entry for position in unsent.lost),
            partial_gap=gap,
            markers=unsent.markers,
            aborted=unsent.aborted,
            schemas=store_schemas(broker, catalog, partition, writer.schema_versions, task.loss),
        )
        stats = writer.finish(metadata.model_dump_json())
        if stats.stored_entries + metadata.left_out != info.entries:
            raise CorruptArchiveError(
                f"{partition}: the copy of ledger {info.ledger} does not add up to its "
                f"{info.entries} entries, so it was not stored. Please report this."
            )
        if upload.complete():
            return Segment.of(metadata, stats, now_millis()).changed(has_entry_filters=has_filters)
    return _adopt(partition_catalog, info, store.size(key))


def in_groups(
    blocks: Iterable[list[Entry]], cancellation: Cancellation
) -> Iterator[tuple[list[Entry], int]]:
    group: list[Entry] = []
    group_size = 0
    for block in blocks:
        size = sum([len(entry.data) for entry in block])
        cancellation.pace(size)
        group += block
        group_size += size
        if group_size >= _GROUP_BYTES:
            yield group, group_size
            group, group_size = [], 0
    if group:
        yield group, group_size


def store_schemas(
    broker: Broker, catalog: Catalog, partition: Topic, versions: Iterable[bytes], loss: Loss | None
) -> SchemaHashes:
    hashes: SchemaHashes = {}
    for version in sorted(filter(None, versions)):
        schema = None
        try:
            schema = broker.schema(partition.base, version)
        except BrokerUnavailableError as error:
            if not (loss and version in loss.schemas):
                raise BrokerUnavailableError(
                    f"{error} If that schema is gone for good, `offloader gaps accept "
                    f"{as_argument(partition)}` keeps its messages as bytes."
                ) from error
        hashes[version.hex()] = catalog.store_schema(schema) if schema else None
        if schema is None:
            log.warning(
                "%s has messages of schema version %s, which the broker no longer has. "
                "They are kept as bytes.",
                partition,
                int.from_bytes(version),
            )
    return hashes


def _adopt(catalog: PartitionCatalog, info: LedgerInfo, size: int | None) -> Segment:
    """With no `size`, the rival's object has gone again."""
    found = None if size is None else catalog.examine_uncommitted(info.ledger, size, now_millis())
    if found is None:
        raise LedgerGoneError(f"{catalog.partition}: ledger {info.ledger} expired during its copy.")
    metadata, segment = found
    if (metadata.created_at, metadata.entries) != (info.created_at, info.entries):
        raise CorruptArchiveError(
            f"{catalog.keys.segment(info.ledger)} was not made from the broker's ledger "
            f"{info.ledger}, which has {info.entries} entries.",
            REPAIR,
        )
    return segment
