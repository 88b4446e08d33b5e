"""Kafka's transactions in KoP's entries. Only a later control batch tells how one ended."""

import asyncio
import logging
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from offloader.errors import UnreadableEntryError
from offloader.gateway.offsets.log import OffsetLog, OffsetRows
from offloader.segment.kop_entries import kop_batches, whole_entries
from offloader.wire.kop.batches import Batch

logger = logging.getLogger(__name__)

_READ_BYTES = 4 << 20
_MOST_SEARCHES = 10_000


@dataclass
class _Search:
    """One producer has no control batch in [start, stop)."""

    start: int
    stop: int
    ending: Batch | None = None  # the control batch at `stop`
    is_reported: bool = False


# By producer. A long transaction spans many fetches, and each would search it again.
_searches: WeakKeyDictionary[OffsetLog, dict[int, _Search]] = WeakKeyDictionary()


def decided(log: OffsetLog, read: OffsetRows) -> OffsetRows:
    """Up to a transaction that KoP wrote in Pulsar's format, which is an error if it is first."""
    if not (len(read.undecided) and (is_undecided := np.isin(read.offsets, read.undecided)).any()):
        return read
    row = int(is_undecided.argmax())
    offset = int(read.offsets[row])
    if row == 0:
        raise _undecided(log, offset, "KoP wrote it with entryFormat=pulsar")
    return read._replace(rows=read.rows[:row], offsets=read.offsets[:row], next_offset=offset)


async def committed(
    log: OffsetLog, batches: list[Batch], next_offset: int
) -> tuple[list[Batch], int]:
    """Without what was aborted, and only up to an open transaction. With where to go on."""
    last_of = {
        each.producer_id: each for each in batches if each.is_in_transaction or each.is_control
    }
    if not last_of:
        return batches, next_offset
    unended = [producer for producer, last in last_of.items() if not last.is_control]
    endings, is_lost = await _endings_from(log, unended, batches[-1].next_offset)
    kept: list[Batch] = []
    for batch in reversed(batches):
        if batch.is_control:
            endings[batch.producer_id] = batch
        if not batch.is_in_transaction:
            kept.append(batch)
        elif (ending := endings[batch.producer_id]) is None:
            if is_lost and batch is batches[0]:
                raise _undecided(log, batch.offset, "its end may lie in a gap")
            kept, next_offset = [], batch.offset
        elif not ending.aborts:
            kept.append(batch)
    return kept[::-1], next_offset


async def _endings_from(
    log: OffsetLog, producers: list[int], start: int
) -> tuple[dict[int, Batch | None], bool]:
    """With whether it stopped at lost entries. An ending past those may be another's."""
    known = _searches.setdefault(log, {})
    if len(known) > _MOST_SEARCHES:
        known.clear()
    for producer in producers:
        if producer not in known or not known[producer].start <= start <= known[producer].stop:
            known[producer] = _Search(start, start)
    searches = {producer: known[producer] for producer in producers}
    while stops := [search.stop for search in searches.values() if not search.ending]:
        read = await log.read(at := min(stops), _READ_BYTES)
        if read.next_offset == at:
            break
        for batch in await asyncio.to_thread(_control_batches, read):
            search = searches.get(batch.producer_id)
            if search and not search.ending and batch.offset >= search.stop:
                search.stop, search.ending = batch.offset, batch
        if read.ends_in_loss:
            return {producer: search.ending for producer, search in searches.items()}, True
        for search in searches.values():
            if not search.ending:
                search.stop = max(search.stop, read.next_offset)
    for producer, search in searches.items():
        if not (search.ending or search.is_reported):
            search.is_reported = True
            logger.warning(
                "%s: the Kafka transaction of producer %d before offset %d has not ended. "
                "Consumers with isolation.level=read_committed wait there.",
                *(log.partition, producer, start),
            )
    return {producer: search.ending for producer, search in searches.items()}, False


def _undecided(log: OffsetLog, offset: int, cause: str) -> UnreadableEntryError:
    return UnreadableEntryError(
        f"{log.partition}: nothing tells whether the Kafka transaction at offset {offset} was "
        f"committed, since {cause}.",
        "To get its records either way, set isolation.level=read_uncommitted.",
    )


def _control_batches(read: OffsetRows) -> list[Batch]:
    entries = (
        kop_batches(read.rows, row, int(read.offsets[row])) for row in whole_entries(read.rows)
    )
    return [batch for batches in entries for batch in batches if batch.is_control]
