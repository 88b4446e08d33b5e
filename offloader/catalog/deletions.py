"""Deleting a partition's oldest segments, for expiry and purge alike.

In order: write the record, move the head's mark, note in the record that it was applied, delete
the objects, and note in the head that they are gone. `sweep` does the last three, so that a run
finishes what a crash left. No object goes under a record that does not say that it was applied.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Literal

from offloader.catalog.documents import Document, Editable
from offloader.catalog.generations import Generation
from offloader.catalog.keys import ledger_of
from offloader.catalog.partition import PartitionCatalog
from offloader.catalog.records import Head, Segment, Totals
from offloader.errors import CorruptArchiveError
from offloader.positions import Position


class DeletionReason(Document):
    """Who deletes, and on what grounds."""

    reason: Literal["expiry", "purge"]
    by: str
    at: int
    policy: str | None = None
    expire_after: str | None = None
    before: int | None = None


class Deletion(DeletionReason):
    topic: str
    generation: int
    partition_count: int
    created_at: int
    first_ledger: int
    through: int
    entries: int  # in the ledger `through`
    last_message: Position | None = None
    totals: Totals
    applied: bool = False


def delete_oldest(
    home: PartitionCatalog,
    generation: Generation,
    segments: Sequence[Segment],
    warrant: DeletionReason,
) -> None:
    """`segments` are the partition's oldest, as its catalog listed them."""
    sweep(home)
    last = segments[-1]
    last_message = _last_message(home, last.ledger)
    deletion = Deletion(
        **dict(warrant),
        topic=home.partition.url,
        generation=generation.number,
        partition_count=generation.partition_count,
        created_at=generation.created_at[home.partition.index],
        first_ledger=segments[0].ledger,
        through=last.ledger,
        entries=last.entries,
        last_message=last_message,
        totals=Totals.of(segments),
    )
    record = Editable(home.store, home.keys.deletion(last.ledger), Deletion)
    record.load()
    record.edit(lambda found: found if found and found.applied else deletion)
    home.edit(lambda head: _without_oldest(home, head, last, last_message))
    sweep(home)


def sweep(home: PartitionCatalog) -> None:
    """Delete what lies behind the mark. It makes no request if there is nothing."""
    head, store, keys = home.head, home.store, home.keys
    if head is None or head.swept_through >= head.expired_through:
        return
    mark = head.expired_through
    record = Editable(store, keys.deletion(mark), Deletion)
    with suppress(CorruptArchiveError):
        if found := record.load():
            record.edit(lambda latest: (latest or found).changed(applied=True))
    stored = (ledger for ledger, _size in home.stored_ledgers(after=head.swept_through))
    # An object inside a gap is not in the catalog, so nobody knows what times it holds.
    store.delete(
        keys.segment(ledger)
        for ledger in takewhile(lambda ledger: ledger <= mark, stored)
        if not head.gap_around(ledger)
    )
    if head.compacted_before_start and head.compacted is None and store.size(keys.compacted):
        store.delete([keys.compacted])
    pages = ((listed.key, ledger_of(listed.key)) for listed in store.list(keys.pages))
    store.delete(key for key, first in pages if first is not None and first <= mark)
    home.edit(lambda latest: latest.changed(swept_through=max(mark, latest.swept_through)))


def applied_deletions(home: PartitionCatalog) -> Iterator[Deletion]:
    """Newest first, without those that cannot be read."""
    for listed in reversed(list(home.store.list(home.keys.deletions))):
        with suppress(CorruptArchiveError):
            stored = home.store.get(listed.key)
            if stored and (deletion := Deletion.decode(listed.key, stored.body)).applied:
                yield deletion


def _last_message(home: PartitionCatalog, through: int) -> Position | None:
    """A reader that has had it misses nothing. None if that is unknown, or a gap follows it."""
    assert home.head is not None
    try:
        last = home.last_message(through) or home.head.last_expired
    except CorruptArchiveError:
        return None  # a damaged segment can still be deleted
    gap_ends = (gap.before - 1 for gap in home.head.all_gaps)
    return None if last and any(last.ledger <= end <= through for end in gap_ends) else last


def _without_oldest(
    home: PartitionCatalog, head: Head, last: Segment, last_message: Position | None
) -> Head:
    mark = last.ledger
    if mark <= head.expired_through:
        return head
    pages = [pointer for pointer in head.pages if pointer.last_ledger > mark]
    if pages and pages[0].first_ledger <= mark:
        pages[0] = home.write_page([s for s in home.read_page(pages[0]) if s.ledger > mark])
    notices = [notice for notice in head.expiry_notices if notice.through > mark]
    if notices and all(notice.through != mark for notice in head.expiry_notices):
        through = notices[0].through
        left = list(takewhile(lambda segment: segment.ledger <= through, home.segments(mark + 1)))
        closed_at = max(segment.closed_by for segment in left)
        notices[0] = notices[0].changed(totals=Totals.of(left), closed_at=closed_at)
    return head.changed(
        compacted=None,
        expired_through=mark,
        expired_entries=last.entries,
        last_expired=last_message,
        partial_gaps=tuple(gap for gap in head.partial_gaps if gap.after >= mark),
        expiry_notices=tuple(notices),
        pages=tuple(pages),
        recent=tuple(segment for segment in head.recent if segment.ledger > mark),
    )
