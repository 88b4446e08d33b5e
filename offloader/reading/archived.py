"""What the bucket says of a partition that is being read."""

from offloader.catalog import Gap, Head, PartitionCatalog
from offloader.catalog.documents import REPAIR
from offloader.catalog.gap_detection import gap_at_end
from offloader.catalog.write_rules import WriteRules
from offloader.errors import CorruptArchiveError
from offloader.positions import LATEST
from offloader.reading.tiers import PartitionSource, Tiers
from offloader.segment import ErasedMessages
from offloader.units import now_millis


def find_checked_catalog(tiers: Tiers, source: PartitionSource) -> PartitionCatalog | None:
    """Raises if its head was lost, where no broker would show that."""
    catalog = source.find_catalog(tiers.catalog)
    if catalog and catalog.head is None and not (tiers.broker and source.is_on_broker):
        ended = tiers.catalog.require_topic(source.partition).generation(catalog.generation)
        # Loaded again, since a first run and the topic's end may have come in between.
        if source.partition.index in ended.last_ledgers and catalog.load() is None:
            raise lost_archive_error(tiers, source)
    return catalog


def current_head(tiers: Tiers, source: PartitionSource, catalog: PartitionCatalog) -> Head | None:
    """Ask before any segment is read, since it may load a newer head."""
    return catalog.observed_head() if _is_deleted(tiers, source) else catalog.head


def gap_of_deleted_topic(
    tiers: Tiers, source: PartitionSource, catalog: PartitionCatalog
) -> Gap | None:
    """Until a run records it, only the ledgers that the last run saw tell of it."""
    if _is_deleted(tiers, source) and catalog.head:
        return gap_at_end(catalog.as_observed(catalog.head), now_millis())
    return None


def load_erased(tiers: Tiers, source: PartitionSource, first_ledger: int) -> ErasedMessages:
    ledgers = range(first_ledger, LATEST.ledger)
    return WriteRules.load(tiers.catalog.store, source.partition, source.number, ledgers).erased


def lost_archive_error(tiers: Tiers, source: PartitionSource) -> CorruptArchiveError:
    return CorruptArchiveError(
        f"{source.partition} was offloaded, but {tiers.catalog.store.url} has neither its "
        "catalog nor its segments.",
        REPAIR,
    )


def _is_deleted(tiers: Tiers, source: PartitionSource) -> bool:
    return tiers.broker is not None and not source.is_on_broker
