"""The keys that a compacted topic had before its archive began. They go before its log."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from offloader.catalog import Catalog, PartitionCatalog, Segment
from offloader.jobs.findings import Finding, Level
from offloader.positions import EARLIEST
from offloader.reading.source import Source
from offloader.restore.options import Range
from offloader.segment import Opaque
from offloader.wire.batches import items_in
from offloader.wire.metadata_pb2 import MessageMetadata


def find_compacted(
    catalog: Catalog, source: Source, wanted: Range
) -> tuple[PartitionCatalog, Segment] | None:
    """A range that starts at a message id starts in the log."""
    found = source.find_catalog(catalog) if wanted.start == EARLIEST else None
    return (found, found.head.compacted) if found and found.head and found.head.compacted else None


def without_chunks(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Compaction keeps only the last chunk of a message, which no client can read."""
    return rows.filter(pc.not_equal(rows["__opaque"].fill_null(""), Opaque.CHUNK.value))


def surviving_runs(metadata: MessageMetadata, payload: bytes) -> list[range]:
    """Of the indexes of a batch. Some clients give a blank message for each of the others."""
    items = items_in(metadata, payload)
    groups = groupby(range(len(items)), lambda index: items[index].metadata.compacted_out)
    runs = [list(indexes) for is_removed, indexes in groups if not is_removed]
    return [range(run[0], run[-1] + 1) for run in runs]


def uncopied_state(catalog: Catalog, sources: Sequence[Source], wanted: Range) -> Iterator[Finding]:
    for source in sources if wanted.start == EARLIEST else ():
        found = source.find_catalog(catalog)
        if found and found.head and found.head.awaits_compacted:
            text = (
                "it was compacted before its first run, and no run has copied its compacted "
                "ledger. Keys that were last written before that first run are not restored."
            )
            yield Finding(Level.WARNING, text, source.partition.base)
