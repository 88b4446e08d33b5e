"""Putting an erasure in force, and carrying it out in the objects that the head lists.

In order: note it in the topic's protection record, write its audit record, rewrite the objects,
and take it off the first record. `finish_erasures` does the last three, so that a run finishes what
a crash left, and also the part of it that was still on the broker.
"""

from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING

from offloader.catalog import PartitionCatalog, Segment
from offloader.catalog.protection import (
    Erasure,
    PendingErasure,
    Protection,
    edit_protection,
)
from offloader.maintenance.rewriting import Rewriter
from offloader.positions import Position

if TYPE_CHECKING:
    from offloader.segment import ErasedMessages


def begin_erasure(
    catalog: PartitionCatalog, positions: Collection[Position], by: str, now: int
) -> Protection:
    """From now on no copy has these messages. Raises LockedError. The partition needs no head."""
    blank = PendingErasure(
        topic=catalog.partition.url, generation=catalog.generation, by=by, at=now, ids={}
    )
    erasure = blank.of_only(positions)

    def with_erasure(found: Protection) -> Protection:
        if erasure in found.erasing:
            return found
        found.require_unlocked()
        through = max(found.erased_through, *erasure.ids)
        return found.changed(erasing=(*found.erasing, erasure), erased_through=through)

    return edit_protection(catalog.store, catalog.partition, with_erasure)


def finish_erasures(rewriter: Rewriter, protection: Protection) -> int:
    """Those that are pending in the partition. Returns how many objects it rewrote."""
    catalog, rewritten = rewriter.catalog, 0
    if not (pending := protection.pending_in(catalog.partition, catalog.generation)):
        return 0
    from offloader.segment import ErasedMessages  # Every run comes here, and few get this far.

    for each in pending:
        if not each.is_recorded:
            key_for = partial(catalog.keys.erasure, max(each.ids))
            Erasure.taken_from(dict(each)).store_by_hash(catalog.store, key_for)
    done_through = -1
    if head := catalog.load():
        erased = ErasedMessages(frozenset(at for each in pending for at in each.positions))
        # Newest first, so that a chunked message is gone for readers once its last chunk is.
        for ledger in sorted(erased.ledgers, reverse=True):
            if head.first_ledger <= ledger <= head.frontier:
                rewritten += bool(rewriter.rewrite(partial(_to_rewrite, catalog, erased, ledger)))
        rewritten += bool(rewriter.rewrite(partial(_compacted_to_rewrite, catalog, erased)))
        done_through = -1 if head.awaits_compacted else head.frontier

    def without_what_is_done(latest: Protection) -> Protection:
        left = (_rest(each, done_through) if each in pending else each for each in latest.erasing)
        return latest.changed(erasing=tuple(each for each in left if each.ids))

    if without_what_is_done(protection) != protection:
        edit_protection(catalog.store, catalog.partition, without_what_is_done)
    return rewritten


def _rest(erasure: PendingErasure, done_through: int) -> PendingErasure:
    ids = {ledger: each for ledger, each in erasure.ids.items() if ledger > done_through}
    return erasure.changed(ids=ids, is_recorded=True)


def _to_rewrite(catalog: PartitionCatalog, erased: "ErasedMessages", ledger: int) -> list[Segment]:
    if (segment := next(catalog.segments(ledger, ledger), None)) is None:
        return []
    return [segment] if erased.is_in(catalog.open(segment).rows(*erased.span_in(ledger))) else []


def _compacted_to_rewrite(catalog: PartitionCatalog, erased: "ErasedMessages") -> list[Segment]:
    compacted = catalog.head and catalog.head.compacted
    if not compacted or min(erased.ledgers) > compacted.ledger:
        return []
    return [compacted] if erased.is_in(catalog.open_compacted(compacted).rows()) else []
