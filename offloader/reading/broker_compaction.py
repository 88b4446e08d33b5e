"""Reading the ledger that a broker's compactor has written."""

import time
from collections.abc import Generator
from contextlib import closing

from offloader.broker import Broker, EntryStream, PartitionState
from offloader.errors import BrokerUnavailableError, OffloaderError
from offloader.positions import EARLIEST, LATEST, Position
from offloader.topics import Topic
from offloader.wire.entries import Entry

_PREFETCH_BYTES = 2 << 20
_POLL_SECONDS = 1.0
_GIVE_UP_SECONDS = 60.0


def compacted_entries(
    broker: Broker,
    partition: Topic,
    start: Position,
    stop: Position,
    prefetch_bytes: int = _PREFETCH_BYTES,
    *,
    whole: bool = False,
) -> Generator[list[Entry], None, None]:
    """What the compacted ledger has in [start, stop), a few entries at a time.

    With `whole`, it is an error if an entry filter leaves any out.
    """
    resume_at: Position | None = start
    while resume_at:
        resume_at = yield from _read(broker, partition, resume_at, stop, prefetch_bytes, whole)


def _read(
    broker: Broker, partition: Topic, start: Position, stop: Position, prefetch: int, whole: bool
) -> Generator[list[Entry], None, Position | None]:
    """Returns where to go on, if a TTL has moved its reader out of the compacted ledger."""
    before, count, reached = broker.admin.state(partition), 0, start
    # Pulsar 3.0 cannot give the last id if that is an encrypted batch, so it is better to count.
    total = before.compacted_entries if start == EARLIEST else 0
    with broker.read(partition, start, prefetch_bytes=prefetch, compacted=True) as stream:
        last = stop if total else stream.last_position()
        deadline = time.monotonic() + _GIVE_UP_SECONDS
        while last and start < min(last.next_entry(), stop):
            if entries := stream.receive(_POLL_SECONDS):
                if wanted := [entry for entry in entries if entry.position < stop]:
                    yield wanted
                    reached = wanted[-1].position.next_entry()
                start, count = entries[-1].position.next_entry(), count + len(entries)
                if 0 < total <= count and _is_same_ledger(before, broker.admin.state(partition)):
                    break
                deadline = time.monotonic() + _GIVE_UP_SECONDS
            elif _was_moved(stream, partition, whole):
                return reached
            elif time.monotonic() > deadline:
                raise BrokerUnavailableError(
                    f"The broker does not deliver the compacted ledger of {partition}. See its log."
                )
            elif not _is_same_ledger(before, broker.admin.state(partition)):
                last = stream.last_position()  # Another compaction may have removed the last.
        return reached if _was_moved(stream, partition, whole) else None


def _was_moved(stream: EntryStream, partition: Topic, whole: bool) -> bool:
    """What a filter has left out is an error, since another try would not bring it."""
    stats = stream.stats()
    if whole and stats and stats.filtered:
        raise OffloaderError(
            f"An entry filter keeps part of the compacted ledger of {partition} from being copied. "
            "Make it accept every entry for offloader's readers."
        )
    return stats is not None and stats.expired


def first_compacted(broker: Broker, partition: Topic, start: Position) -> Entry | None:
    """The first entry that a compacted reader gets from `start`."""
    with closing(compacted_entries(broker, partition, start, LATEST, 1)) as blocks:
        return next((block[0] for block in blocks), None)


def compaction_horizon(broker: Broker, state: PartitionState) -> Position | None:
    """How far it has been compacted, or is being. Never less than its compacted readers find."""
    through = state.compacted_through
    if through is None or not state.compacted_entries:
        return through
    first = first_compacted(broker, state.partition, EARLIEST)
    if first is None or first.position <= through:
        return through
    # While it writes the next ledger, the compactor of Pulsar 3.0 has moved its cursor back.
    with broker.read(state.partition, LATEST) as stream:
        last = stream.last_position()
    return last._replace(batch=-1) if last else Position(state.ledgers[-1].id, -1)


def _is_same_ledger(earlier: PartitionState, later: PartitionState) -> bool:
    ledgers = ((each.compacted_through, each.compacted_entries) for each in (earlier, later))
    return len(set(ledgers)) == 1
