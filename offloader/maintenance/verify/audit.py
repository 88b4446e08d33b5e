"""Checking one partition's catalog against its objects. It changes nothing."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from offloader.catalog.archive import Catalog
from offloader.catalog.head import Head
from offloader.catalog.keys import schema
from offloader.catalog.partition import PartitionCatalog
from offloader.catalog.segment_records import PagePointer, Segment, SegmentMetadata
from offloader.errors import CorruptArchiveError, OffloaderError
from offloader.findings import Finding, Level
from offloader.maintenance.verify.inventory import StoredObjects
from offloader.store import ObjectMissingError, Stored

_ATTEMPTS = 3


def damage(key: str, fault: str | OffloaderError) -> Finding:
    """`fault` completes a sentence that starts with the key, or is the error of reading it."""
    text = f"{key} {fault}." if isinstance(fault, str) else fault.problem
    return Finding("damage", Level.LOSS, text, key=key)


class CheckedSegment(NamedTuple):
    metadata: SegmentMetadata
    segment: Segment


@dataclass
class Audit:
    """What was found in one partition."""

    stored_head: Stored | None
    head: Head | None = None  # None if it is missing or damaged
    stored: dict[int, int] = field(default_factory=dict)  # ledger id -> object size
    listed: dict[int, Segment] = field(default_factory=dict)  # what the catalog can still tell
    invalid: set[int] = field(default_factory=set)  # the object is missing, or not as listed
    unlisted: dict[int, CheckedSegment] = field(
        default_factory=dict
    )  # valid, and not in the catalog
    uncommitted: list[int] = field(default_factory=list)  # of those, the ones past the frontier
    kept: list[str] = field(default_factory=list)  # damaged objects that a gap stands for
    compacted: Segment | None = None  # the copy of the compacted ledger, if it is valid
    has_lost_compacted: bool = False
    damage: list[Finding] = field(default_factory=list)
    read: list[Segment] = field(default_factory=list)  # every byte of these was checked

    def note(self, key: str, fault: str | OffloaderError) -> None:
        self.damage.append(damage(key, fault))


class Auditor:
    """Audits partitions. `is_deep` says of a segment's key whether to read every byte."""

    def __init__(
        self, archive: Catalog, is_deep: Callable[[str], bool], pool: Executor, now: int
    ) -> None:
        self._archive = archive
        self._store = archive.store
        self._is_deep = is_deep
        self._pool = pool
        self._now = now
        self._valid_schemas: set[str] = set()

    def audit(self, catalog: PartitionCatalog, objects: StoredObjects) -> Audit:
        key = catalog.keys.head
        audit = self._audit(catalog, objects, self._store.get(key))
        for _ in range(_ATTEMPTS):
            # What a run expires or commits while we look is no damage.
            if not audit.damage or (head := self._store.get(key)) == audit.stored_head:
                break
            audit = self._audit(catalog, objects, head)
        return audit

    def schema_damage(self, digest: str) -> Finding | None:
        if digest not in self._valid_schemas:
            try:
                self._archive.schema(b"", digest)
            except CorruptArchiveError as error:
                return damage(schema(digest), error)
            self._valid_schemas.add(digest)
        return None

    def examine(
        self, catalog: PartitionCatalog, ledger: int, size: int
    ) -> CheckedSegment | Finding:
        try:
            return CheckedSegment(*catalog.examine(ledger, size, self._now))
        except (CorruptArchiveError, ObjectMissingError) as error:
            return damage(catalog.keys.segment(ledger), error)

    def check_compacted(self, catalog: PartitionCatalog, audit: Audit) -> None:
        key, listed = catalog.keys.compacted, audit.head.compacted if audit.head else None
        size = self._store.size(key)
        if size is None:
            if listed:
                audit.has_lost_compacted = True
                audit.note(key, "is missing")
        elif listed and size == listed.size and not self._is_deep(key):
            audit.compacted = listed
        else:
            try:
                found = catalog.examine_compacted(size, self._now)[1]
            except (CorruptArchiveError, ObjectMissingError) as error:
                audit.has_lost_compacted = True
                audit.note(key, error)
                return
            audit.read.append(found)
            is_listed = listed and listed.checksum == found.checksum
            audit.compacted = listed if is_listed else found
            if not is_listed and not (audit.head and audit.head.awaits_compacted):
                audit.note(key, "is not what the catalog recorded")

    def _audit(
        self, catalog: PartitionCatalog, objects: StoredObjects, stored: Stored | None
    ) -> Audit:
        audit, key = Audit(stored, stored=dict(objects.segments)), catalog.keys.head
        if stored is None:
            if objects.segments or objects.has_catalog or objects.has_compacted:
                audit.note(key, "is missing")
            return audit
        try:
            head = Head.decode(key, stored.body)
        except CorruptArchiveError as error:
            audit.note(key, error)
            return audit
        if (head.topic, head.generation) != (catalog.partition.url, catalog.generation):
            audit.note(key, "is the head of another partition")
            return audit
        audit.head = head
        unreadable = _list_segments(catalog, head, audit)
        if not unreadable:
            _check_chain(key, head, audit)
        self._check_listed(catalog, audit)
        self._check_unlisted(catalog, head, audit, unreadable)
        if head.compacted or (objects.has_compacted and head.expired_through < 0):
            self.check_compacted(catalog, audit)
        digests = sorted(set(filter(None, head.schemas.values())))
        audit.damage += filter(None, map(self.schema_damage, digests))
        return audit

    def _check_listed(self, catalog: PartitionCatalog, audit: Audit) -> None:
        def fault(ledger: int, finding: Finding) -> None:
            audit.invalid.add(ledger)
            audit.damage.append(finding)

        deep = []
        for ledger, segment in audit.listed.items():
            key = catalog.keys.segment(ledger)
            size = audit.stored.get(ledger)
            if size != segment.size:
                size = self._store.size(key)  # the listing is older than the head
            if size is None:
                audit.stored.pop(ledger, None)
                fault(ledger, damage(key, "is missing"))
                continue
            audit.stored[ledger] = size
            if size != segment.size:
                fault(ledger, damage(key, f"has {size:,} bytes, not {segment.size:,}"))
            elif self._is_deep(key):
                deep.append(segment)
        results = self._pool.map(lambda s: self.examine(catalog, s.ledger, s.size), deep)
        for segment, result in zip(deep, results, strict=True):
            audit.read.append(segment)
            if isinstance(result, Finding):
                fault(segment.ledger, result)
            elif _differ(result.segment.changed(offloaded_at=segment.offloaded_at), segment):
                key = catalog.keys.segment(segment.ledger)
                fault(segment.ledger, damage(key, "is not what the catalog recorded"))

    def _check_unlisted(
        self, catalog: PartitionCatalog, head: Head, audit: Audit, unreadable: list[PagePointer]
    ) -> None:
        for ledger, size in sorted(audit.stored.items()):
            key, is_in_gap = catalog.keys.segment(ledger), head.gap_around(ledger) is not None
            if ledger in audit.listed or any(
                page.first_ledger <= ledger <= page.last_ledger for page in unreadable
            ):
                continue
            if ledger <= head.expired_through:
                audit.kept += [key] if is_in_gap else []
            elif isinstance(result := self.examine(catalog, ledger, size), CheckedSegment):
                audit.unlisted[ledger] = result
                if ledger > head.frontier:
                    audit.uncommitted.append(ledger)
                else:
                    audit.note(key, "is valid, but not in the catalog")
            elif is_in_gap:
                audit.kept.append(key)
            else:
                audit.invalid.add(ledger)
                audit.damage.append(replace(result, text=f"{result.text} It was never committed."))


def _differ(found: Segment | PagePointer, listed: Segment | PagePointer) -> bool:
    """A catalog that 0.1.0 has written does not say what is timed."""
    return found.changed(is_timed=found.is_timed and listed.is_timed) != listed


def _list_segments(catalog: PartitionCatalog, head: Head, audit: Audit) -> list[PagePointer]:
    """Fills `audit.listed`, and returns the pages that cannot be read."""
    unreadable = []
    for pointer in head.pages:
        key = catalog.keys.page(pointer.first_ledger, pointer.hash)
        try:
            segments = catalog.read_page(pointer)
        except CorruptArchiveError as error:
            audit.note(key, error)
            unreadable.append(pointer)
            continue
        audit.listed |= {segment.ledger: segment for segment in segments}
        if _differ(PagePointer.to(segments, pointer.hash), pointer):
            audit.note(key, "is not as the head sums it up")
    audit.listed |= {segment.ledger: segment for segment in head.recent}
    return unreadable


def _check_chain(key: str, head: Head, audit: Audit) -> None:
    ledgers = list(audit.listed)
    if ledgers != sorted(ledgers) or len(ledgers) != head.totals.segments:
        audit.note(key, "lists its segments out of order, or twice")
    if ledgers and not head.first_ledger <= min(ledgers) <= max(ledgers) <= head.frontier:
        audit.note(key, "lists segments outside its own history")
    for ledger in [*(segment.previous for segment in audit.listed.values()), head.last_ledger]:
        if ledger is None or ledger <= head.expired_through:
            continue
        if ledger not in audit.listed and not head.gap_around(ledger):
            audit.note(key, f"has neither a segment nor a gap for ledger {ledger}")
