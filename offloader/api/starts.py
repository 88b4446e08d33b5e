"""Where a Reader starts in each partition, given one message id as pulsar-client takes it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import _pulsar
import pulsar

from offloader.positions import EARLIEST, LATEST, Position
from offloader.reading.bounds import position_of
from offloader.reading.ends import end_of, last_position
from offloader.reading.tiers import PartitionSource, Tiers
from offloader.topics import UNPARTITIONED


class Start(NamedTuple):
    position: Position
    from_time: int | None = None


def checked_position(message_id: Any) -> Position:
    if not isinstance(message_id, pulsar.MessageId | _pulsar.MessageId):
        raise ValueError(f"Expected a pulsar.MessageId, not {type(message_id).__name__}.")
    return position_of(message_id)


def starts_at(
    tiers: Tiers, sources: Sequence[PartitionSource], message_id: Any, *, inclusive: bool
) -> dict[PartitionSource, Start]:
    position, index = checked_position(message_id), message_id.partition()
    if index == UNPARTITIONED and position not in (EARLIEST, LATEST):
        index = _partition_with(tiers, sources, position.ledger)

    def start_in(source: PartitionSource) -> Position:
        if position == EARLIEST:
            return position
        if position == LATEST:
            found = last_position(tiers, source) if inclusive else end_of(tiers, source)
            return found or EARLIEST
        own = source.partition.index
        if index != own and UNPARTITIONED not in (index, own):
            # That ledger is another partition's, so its absence from this one is no gap.
            return Position(position.ledger, 0)
        return position.as_message() if inclusive else position.next_message()

    return {source: Start(start_in(source)) for source in sources}


def _partition_with(tiers: Tiers, sources: Sequence[PartitionSource], ledger: int) -> int:
    """UNPARTITIONED if none knows the ledger. Then any of them may have lost it."""
    partitions = [each for each in sources if each.partition.index != UNPARTITIONED]
    knows = tiers.for_each(partitions, lambda each: _has_had(tiers, each, ledger))
    return next((each.partition.index for each in partitions if knows[each]), UNPARTITIONED)


def _has_had(tiers: Tiers, source: PartitionSource, ledger: int) -> bool:
    # The broker first: a ledger that it then drops is in the catalog.
    if tiers.broker and source.is_on_broker:
        listed = tiers.broker.admin.ledgers(source.partition).ledgers
        if any(each.id == ledger for each in listed):
            return True
    catalog = source.find_catalog(tiers.catalog)
    if catalog is None or (head := catalog.head) is None:
        return False
    segment = catalog.retry_if_head_changed(lambda: next(catalog.segments(ledger), None))
    is_cold = segment is not None and segment.ledger == ledger
    return is_cold or ledger in (head.expired_through, head.expired_end.ledger)
