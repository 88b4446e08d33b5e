"""Making one closed ledger into one segment. The object appears only once it is proved whole."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from offloader.broker import Broker
from offloader.catalog import FORMAT, Catalog, Origin, PartitionCatalog, Segment, Story
from offloader.catalog.documents import REPAIR
from offloader.catalog.records import SchemaHashes
from offloader.errors import CorruptArchiveError
from offloader.lifecycle.control import Control
from offloader.lifecycle.proof import LedgerProof
from offloader.reading.boundary import UnsentEntries
from offloader.segment import SegmentWriter, split
from offloader.topics import Topic
from offloader.units import now_millis
from offloader.wire.entries import Entry

log = logging.getLogger(__name__)

# Entries are split in groups of this size, since each call has a fixed cost.
_GROUP_BYTES = 2 << 20


@dataclass(frozen=True)
class CopyTask:
    """Plain data, with no credentials, so that any process can do it."""

    origin: Origin
    storage_class: str
    overwrite: bool = False  # for repair alone


def copy_ledger(
    task: CopyTask,
    broker: Broker,
    catalog: Catalog,
    control: Control,
    on_progress: Callable[[int], None] = lambda _size: None,
) -> Segment:
    """Safe to repeat, and to race: whoever finds the object already there adopts it."""
    origin, store = task.origin, catalog.store
    partition = Topic.parse(origin.topic)
    home = PartitionCatalog(store, partition, origin.generation)
    key = home.keys.segment(origin.ledger)
    if not task.overwrite and (size := store.size(key)) is not None:
        return _adopt(home, origin, size)
    unsent = UnsentEntries(broker, partition)
    proof = LedgerProof(broker, partition, origin.ledger, range(origin.entries), control, unsent)
    with store.upload(
        key,
        storage_class=task.storage_class,
        expected_size=origin.ledger_size,
        overwrite=task.overwrite,
    ) as upload:
        writer = SegmentWriter(upload.write)
        for entries, size in _grouped(proof.read(origin.ledger_size), control):
            for rows in split(entries, origin.topic):
                writer.write(rows)
            on_progress(size)
        story = Story(
            **dict(origin),
            format=FORMAT,
            markers=unsent.markers,
            aborted=unsent.aborted,
            schemas=_store_schemas(broker, catalog, partition, writer.schema_versions),
        )
        facts = writer.finish(story.model_dump_json())
        if facts.stored_entries + story.left_out != origin.entries:
            raise CorruptArchiveError(
                f"{partition}: the copy of ledger {origin.ledger} does not add up to its "
                f"{origin.entries} entries, so it was not stored. Please report this."
            )
        if upload.complete():
            return Segment.of(story, facts, now_millis())
    return _adopt(home, origin, store.size(key) or 0)


def _grouped(blocks: Iterable[list[Entry]], control: Control) -> Iterator[tuple[list[Entry], int]]:
    group: list[Entry] = []
    group_size = 0
    for block in blocks:
        size = sum([len(entry.data) for entry in block])
        control.pace(size)
        group += block
        group_size += size
        if group_size >= _GROUP_BYTES:
            yield group, group_size
            group, group_size = [], 0
    if group:
        yield group, group_size


def _store_schemas(
    broker: Broker, catalog: Catalog, partition: Topic, versions: Iterable[bytes]
) -> SchemaHashes:
    hashes: SchemaHashes = {}
    for version in sorted(filter(None, versions)):
        schema = broker.schema(partition.base, version)
        hashes[version.hex()] = catalog.store_schema(schema) if schema else None
        if schema is None:
            log.warning(
                "%s has messages of schema version %s, which the broker no longer has. "
                "They are kept as bytes.",
                partition,
                int.from_bytes(version),
            )
    return hashes


def _adopt(home: PartitionCatalog, origin: Origin, size: int) -> Segment:
    story, segment = home.examine(origin.ledger, size, now_millis())
    if (story.created_at, story.entries) != (origin.created_at, origin.entries):
        raise CorruptArchiveError(
            f"{home.keys.segment(origin.ledger)} was not made from the broker's ledger "
            f"{origin.ledger}, which has {origin.entries} entries. {REPAIR}"
        )
    return segment
