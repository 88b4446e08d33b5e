"""The last look at the bucket before the broker is allowed to delete its own copy."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile

from offloader.broker import Ledger, PartitionState
from offloader.catalog import Head, PartitionCatalog, Segment
from offloader.catalog.documents import REPAIR
from offloader.errors import CorruptArchiveError
from offloader.policy.patterns import as_argument
from offloader.store import ObjectMissingError

_BYTES_PER_STEP = 1 << 30


def release_steps(ledgers: Sequence[Ledger], trusted: Collection[int]) -> Iterator[list[Ledger]]:
    """Reading back a long backlog takes time, and a run that is stopped must keep what it did."""
    step: list[Ledger] = []
    size = 0
    for ledger in ledgers:
        step.append(ledger)
        size += 0 if ledger.id in trusted else ledger.size
        if size >= _BYTES_PER_STEP or ledger is ledgers[-1]:
            yield step
            step, size = [], 0


def check_cold(home: PartitionCatalog, ledgers: Sequence[Ledger], trusted: Collection[int]) -> None:
    """Each must be in the catalog. Unless it is `trusted`, its object is read back too."""
    head = home.head
    try:
        _check(home, ledgers, trusted)
    except CorruptArchiveError:
        # Expiry or a repair may have changed the object since we loaded the head.
        if home.load() == head:
            raise
        _check(home, ledgers, trusted)


def check_nothing_to_rescue(head: Head, state: PartitionState) -> None:
    """Releasing would let go of the last copy of a ledger whose segment was lost."""
    for ledger in state.ledgers:
        gap = head.gap_around(ledger.id)
        if gap and gap.in_bucket and ledger.entries:
            raise CorruptArchiveError(
                f"{state.partition}: the broker still has ledger {ledger.id}, which the bucket "
                f"has lost, so nothing is released. {REPAIR}"
            )


def _check(home: PartitionCatalog, ledgers: Sequence[Ledger], trusted: Collection[int]) -> None:
    assert home.head is not None
    listed = takewhile(lambda each: each.ledger <= ledgers[-1].id, home.segments(ledgers[0].id))
    segments = {segment.ledger: segment for segment in listed}
    for ledger in ledgers:
        if ledger.id <= home.head.expired_through:
            continue
        segment, key = segments.get(ledger.id), home.keys.segment(ledger.id)
        remedy = REPAIR
        if segment is None or segment.entries != ledger.entries:
            fault = "it is not in the catalog as the broker has it"
        elif ledger.id not in trusted and (harm := _harm_to(home, segment)):
            fault = f"{key} {harm}"
            topic = as_argument(home.partition)
            remedy = f"To copy it again, run `offloader verify --deep --repair {topic}`."
        else:
            continue
        raise CorruptArchiveError(
            f"{home.partition}: ledger {ledger.id} stays held, since {fault}. {remedy}"
        )


def _harm_to(home: PartitionCatalog, segment: Segment) -> str | None:
    digest = hashlib.sha256()
    try:
        for chunk in home.store.stream(home.keys.segment(segment.ledger)):
            digest.update(chunk)
    except ObjectMissingError:
        return "is missing"
    return None if digest.hexdigest() == segment.checksum else "has changed since it was stored"
