"""Copying the state that a partition has only in its compacted ledger.

Those are the keys that were last written in ledgers that the broker had deleted before the first
run. Their entries are stored as a segment's are, as if they made up the ledger before the first.
"""

from contextlib import closing
from itertools import chain

from offloader.broker import Broker, PartitionState
from offloader.catalog import (
    Catalog,
    Generation,
    Head,
    LedgerInfo,
    PartitionCatalog,
    Segment,
    SegmentMetadata,
)
from offloader.catalog.documents import REPAIR
from offloader.catalog.manifest import Feature, upgrade
from offloader.copying.ledger import CopyTask, in_groups, store_schemas
from offloader.errors import BrokerUnavailableError, CorruptArchiveError, OffloaderError
from offloader.jobs.cancellation import Cancellation
from offloader.positions import EARLIEST, Position
from offloader.reading.broker_compaction import compacted_entries
from offloader.segment import SegmentWriter, split
from offloader.store import repeating_lost_uploads
from offloader.topics import Topic
from offloader.units import now_millis


def info_of_compacted(head: Head, generation: Generation, state: PartitionState) -> LedgerInfo:
    """Its entries and size are not known yet. It is no newer than any ledger that follows it."""
    first_gap = head.gap_around(head.start)
    start = first_gap.before if first_gap else head.start
    later = [
        head.pages[0].first_closed_at if head.pages else None,
        head.recent[0].closed_at if head.recent else None,
        state.ledgers[0].closed_at,
    ]
    return LedgerInfo(
        topic=head.topic,
        generation=generation.number,
        partition_count=generation.partition_count,
        created_at=state.created_at,
        ledger=start - 1,
        entries=0,
        ledger_size=0,
        closed_at=min([head.started_at, *filter(None, later)]),
        previous=None,
    )


@repeating_lost_uploads
def copy_compacted(
    task: CopyTask, broker: Broker, catalog: Catalog, cancellation: Cancellation
) -> Segment | None:
    """None if there is no such state. Safe to repeat, and to race. The object is read back."""
    info, store = task.info, catalog.store
    partition = Topic.parse(info.topic)
    partition_catalog = PartitionCatalog(store, partition, info.generation)
    key, written = partition_catalog.keys.compacted, None
    if task.overwrite or store.size(key) is None:
        cancellation.check()
        stop = Position(info.ledger + 1, 0)
        blocks = compacted_entries(broker, partition, EARLIEST, stop, whole=True)
        with closing(blocks):
            if (first := next(blocks, None)) is None:
                return None
            version = upgrade(store, Feature.COMPACTED_STATE).format
            with store.upload(
                key, storage_class=task.storage_class, overwrite=task.overwrite
            ) as upload:
                writer, count, total = SegmentWriter(upload.write), 0, 0
                for entries, size in in_groups(chain([first], blocks), cancellation):
                    count, total = count + len(entries), total + size
                    for rows in split(entries, info.topic):
                        writer.write(rows)
                _require_still_compacted(broker, partition, info)
                versions = writer.schema_versions
                metadata = SegmentMetadata(
                    **dict(info.changed(entries=count, ledger_size=total)),
                    format=version,
                    markers=0,
                    aborted=0,
                    schemas=store_schemas(broker, catalog, partition, versions, None),
                )
                stats = writer.finish(metadata.model_dump_json())
                written = stats.checksum if upload.complete() else None
    if (stored_size := store.size(key)) is None:
        raise OffloaderError(f"{key} was deleted before it was recorded. Run again.")
    _, found = partition_catalog.examine_compacted(stored_size, now_millis())
    if written not in (None, found.checksum):
        raise CorruptArchiveError(f"{key} does not read back as it was written.", REPAIR)
    return found


def _require_still_compacted(broker: Broker, partition: Topic, info: LedgerInfo) -> None:
    """A reader whose compacted ledger is deleted goes on in the log, as if that had ended."""
    state = broker.admin.state(partition)
    if state.compacted_through is None or state.created_at != info.created_at:
        raise BrokerUnavailableError(f"{partition} lost its compacted ledger during its copy.")
