"""Where a partition ends now, in either tier."""

from dataclasses import replace

from offloader.broker import Broker
from offloader.positions import EARLIEST, LATEST, Position
from offloader.reading.archived import (
    current_head,
    find_checked_catalog,
    gap_of_deleted_topic,
    load_erased,
)
from offloader.reading.last_message import SHOWN_COLUMNS, last_cold_message, last_shown
from offloader.reading.partition_log import read_log
from offloader.reading.selection import Selection, Skip
from offloader.reading.tiers import PartitionSource, Tiers

_FIRST_LOOK_BACK_ENTRIES = 16


def end_of(tiers: Tiers, source: PartitionSource) -> Position:
    """Past every message and every gap that there is now, and before all that is to come."""
    if (broker := tiers.broker) and source.is_on_broker:
        last = _last_on_broker(broker, source)
        oldest = broker.admin.ledgers(source.partition).ledgers[0].id
        return max(last.next_entry() if last else EARLIEST, Position(oldest, 0))
    catalog = find_checked_catalog(tiers, source)
    if catalog is None or (head := current_head(tiers, source, catalog)) is None:
        return EARLIEST
    gap = gap_of_deleted_topic(tiers, source, catalog)
    return Position(gap.before if gap else head.frontier + 1, 0)


def last_position(tiers: Tiers, source: PartitionSource) -> Position | None:
    """The position of the newest message that is not erased."""
    broker = tiers.broker if source.is_on_broker else None
    if broker and (last := _last_hot_message(tiers, broker, source)):
        return last
    catalog = find_checked_catalog(tiers, source)
    if catalog is None or current_head(tiers, source, catalog) is None:
        return None
    return catalog.retry_if_head_changed(lambda: last_cold_message(catalog))


def _last_hot_message(tiers: Tiers, broker: Broker, source: PartitionSource) -> Position | None:
    last = _last_on_broker(broker, source)
    if last is None or last.ledger not in load_erased(tiers, source, last.ledger).ledgers:
        return last
    tiers, skip = replace(tiers, decrypter=None), Skip.EXPIRED | Skip.NEVER_OFFLOADED
    for ledger in reversed(broker.admin.state(source.partition).ledgers):
        stop = last.entry + 1 if ledger.id == last.ledger else ledger.entries
        count = _FIRST_LOOK_BACK_ENTRIES
        while ledger.id <= last.ledger and stop > 0:
            start = Position(ledger.id, max(0, stop - count))
            selection = Selection(Position(ledger.id, stop), columns=SHOWN_COLUMNS, skip=skip)
            if found := last_shown(read_log(tiers, source, start, selection)):
                return found
            stop, count = start.entry, 4 * count
    return None


def _last_on_broker(broker: Broker, source: PartitionSource) -> Position | None:
    with broker.read(source.partition, LATEST) as stream:
        return stream.last_position()
