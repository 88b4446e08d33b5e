"""Merging small neighbours that are already in the bucket: `offloader merge`, and `merge_after`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import groupby, takewhile
from typing import Self

from offloader.catalog import FORMAT, Catalog, Head, PartitionCatalog, Segment
from offloader.catalog.protection import load_protection
from offloader.catalog.rewrites import finish_rewrite
from offloader.catalog.segment_records import PagePointer, by_object
from offloader.jobs.cancellation import Cancellation
from offloader.key_indexes import SMALLEST_INDEXED
from offloader.maintenance.merge_plan import Merge, last_expiring, plan_merges, segments_of
from offloader.maintenance.rewriting import Rewriter
from offloader.policy.model import Policy
from offloader.topics import Topic
from offloader.units import to_millis

FETCHERS = 8  # threads that are worth having for the many small objects of a merge
_PAGES_AT_A_TIME = 16


@dataclass(frozen=True)
class MergeRules:
    share_under: int = Policy.model_fields["share_under"].default
    storage_class: str = "STANDARD"
    adds_indexes: bool = False

    @classmethod
    def of(cls, policy: Policy | None, *, adds_indexes: bool) -> Self:
        if policy is None:
            return cls(adds_indexes=adds_indexes)
        return cls(policy.share_under, policy.storage_class, adds_indexes)


@dataclass
class Merged:
    """What was rewritten in one partition, or in a dry run would be."""

    partition: Topic
    generation: int
    objects_before: int = 0
    objects_after: int = 0
    indexed: int = 0  # of those, the ones that were rewritten alone, for an index
    size_before: int = 0
    size_after: int | None = 0  # None in a dry run

    def count(self, merge: Merge, new_size: int | None) -> None:
        self.objects_before += len(merge)
        self.objects_after += 1
        self.indexed += len(merge) == 1
        self.size_before += _size(merge)
        self.size_after = None if new_size is None else (self.size_after or 0) + new_size


class MergeProgress:
    """Hears of each partition's work, in stored bytes."""

    def planned(self, partition: Topic, size: int) -> None:
        pass

    def rewritten(self, partition: Topic, objects: int, size: int) -> None:
        pass


def merge_topic(
    catalog: Catalog,
    topic: Topic,
    rules: MergeRules,
    *,
    dry_run: bool = False,
    cancellation: Cancellation | None = None,
    pool: Executor | None = None,
    progress: MergeProgress | None = None,
    guard: Callable[[Topic], AbstractContextManager[object]] = nullcontext,
) -> list[Merged]:
    """All that can be merged of a topic or one partition, in every generation.

    Raises LockedError. It may crash anywhere, and race with anything. If `guard` takes a
    partition's failure, the others are still merged.
    """
    load_protection(catalog.store, topic).require_unlocked()
    results = []
    for partition, generation in catalog.require_topic(topic).all_partitions():
        if topic in (partition, partition.base):
            with guard(partition):
                if (loaded := catalog.partition(partition, generation)).head:
                    rewriter = Rewriter(loaded, rules.storage_class, cancellation, pool)
                    results.append(_merge_partition(rewriter, rules, dry_run, progress))
    return results


def _merge_partition(
    rewriter: Rewriter, rules: MergeRules, dry_run: bool, progress: MergeProgress | None
) -> Merged:
    catalog, progress = rewriter.catalog, progress or MergeProgress()
    merged = Merged(catalog.partition, catalog.generation)
    if dry_run:
        for merge in _plan_all(catalog, rules)[1]:
            merged.count(merge, None)
        return merged
    while True:
        finish_rewrite(catalog)
        head, merges = _plan_all(catalog, rules)
        progress.planned(catalog.partition, sum(map(_size, merges)))
        for merge in merges:
            if not _carry_out(rewriter, merge, merged):
                break  # A run or expiry has overtaken the plan.
            progress.rewritten(catalog.partition, len(merge), _size(merge))
        else:
            _mark(catalog, head.pages, rules.share_under)
            return merged


def merge_due(
    rewriter: Rewriter, policy: Policy, now: int, has_time: Callable[[], bool] = lambda: True
) -> Merged:
    """What `merge_after` asks for. If that is nothing, it makes no request. Raises LockedError."""
    catalog = rewriter.catalog
    merged = Merged(catalog.partition, catalog.generation)
    if catalog.head is None or policy.merge_after is None:
        return merged
    cutoff, share_under = now - to_millis(policy.merge_after), policy.share_under

    def merge_among(segments: Iterable[Segment]) -> bool:
        assert catalog.head is not None
        due = takewhile(lambda each: each.closed_by <= cutoff, segments)
        merges = list(plan_merges(catalog.head, due, share_under, must_double=True))
        return all(has_time() and _carry_out(rewriter, merge, merged) for merge in merges)

    # If a rival has changed what we read, the next run sees to the rest.
    with catalog.suppress_if_head_changed():
        for pages in list(_pages_due(catalog.head, policy, cutoff)):
            listed = catalog.segments(pages[0].first_ledger, pages[-1].last_ledger)
            if not (has_time() and merge_among(listed)):
                return merged
            _mark(catalog, pages, share_under)
        merge_among(catalog.head.recent)
    return merged


def _pages_due(head: Head, policy: Policy, cutoff: int) -> Iterator[Sequence[PagePointer]]:
    """Rows of pages that are wholly due and not yet merged, each with the page before it.

    That a page is wholly due shows in what follows it, so none has to be read.
    """
    following = [page.first_closed_at for page in head.pages[1:]]
    following.append(head.recent[0].closed_by if head.recent else cutoff)
    # Expiry writes the oldest page again whenever it deletes, which takes its mark away.
    oldest = 1 if policy.expire_after is not None and head.expired_through >= 0 else 0
    due = [
        number
        for number, page in enumerate(head.pages[oldest:], oldest)
        if following[number] <= cutoff and page.merged_under < policy.share_under
    ]
    for _, row in groupby(enumerate(due), lambda each: each[1] - each[0]):
        numbers = [number for _, number in row]
        for first in numbers[::_PAGES_AT_A_TIME]:
            yield head.pages[max(first - 1, 0) : min(first + _PAGES_AT_A_TIME, numbers[-1] + 1)]


def _plan_all(catalog: PartitionCatalog, rules: MergeRules) -> tuple[Head, list[Merge]]:
    def plan() -> tuple[Head, list[Merge]]:
        head = catalog.head
        assert head is not None
        merges = list(plan_merges(head, catalog.segments(), rules.share_under))
        if rules.adds_indexes:
            taken = {each[0].checksum for merge in merges for each in merge}
            for each in by_object(catalog.segments(last_expiring(head) + 1)):
                if each[0].checksum not in taken and _lacks_index(catalog, each[0]):
                    merges.append([each])
        return head, merges

    return catalog.retry_if_head_changed(plan)


def _lacks_index(catalog: PartitionCatalog, segment: Segment) -> bool:
    if segment.key_index or segment.size - segment.footer_size < SMALLEST_INDEXED:
        return False
    # If this format's writer found no room for one, it would find none again.
    return catalog.objects.metadata_of(catalog.open(segment))[0].format < FORMAT


def _carry_out(rewriter: Rewriter, merge: Merge, merged: Merged) -> bool:
    """False if a rival has rewritten or deleted any of it since it was planned."""
    catalog, planned = rewriter.catalog, segments_of(merge)

    def if_still_listed() -> list[Segment]:
        # After the head was loaded: a lock that comes later fences it, and this is asked again.
        load_protection(catalog.store, catalog.partition).require_unlocked()
        listed = list(catalog.segments(planned[0].ledger, planned[-1].ledger))
        return planned if listed == planned else []

    rewriter.cancellation.check()
    if new := rewriter.rewrite(if_still_listed):
        merged.count(merge, new[0].size)
    return bool(new)


def _mark(catalog: PartitionCatalog, pages: Sequence[PagePointer], share_under: int) -> None:
    """So that no run reads these pages again."""
    ends = {page.last_ledger for page in pages}

    def marked(page: PagePointer) -> PagePointer:
        is_new = page.last_ledger in ends and page.merged_under < share_under
        return page.changed(merged_under=share_under) if is_new else page

    if ends:
        catalog.edit(lambda head: head.changed(pages=tuple(map(marked, head.pages))))


def _size(merge: Merge) -> int:
    return sum(each[0].size for each in merge)
