"""Checking one partition's catalog against its objects. It changes nothing."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace

from offloader.catalog.archive import Catalog
from offloader.catalog.head import Head
from offloader.catalog.keys import ledgers_of, schema
from offloader.catalog.objects import CheckedSegment, StoredObject
from offloader.catalog.partition import PartitionCatalog
from offloader.catalog.schema_uses import copies_in
from offloader.catalog.segment_records import PagePointer, Segment, by_object
from offloader.errors import CorruptArchiveError, OffloaderError
from offloader.findings import Finding, Level
from offloader.maintenance.verify.inventory import StoredObjects
from offloader.store import ObjectChangedError, ObjectMissingError, Stored

_ATTEMPTS = 3


def damage(key: str, fault: str | OffloaderError) -> Finding:
    """`fault` completes a sentence that starts with the key, or is the error of reading it."""
    text = f"{key} {fault}." if isinstance(fault, str) else fault.problem
    return Finding("damage", Level.LOSS, text, key=key)


@dataclass
class Audit:
    """What was found in one partition."""

    stored_head: Stored | None
    head: Head | None = None  # None if it is missing or damaged
    stored: dict[str, StoredObject] = field(default_factory=dict)  # by key
    listed: dict[int, Segment] = field(default_factory=dict)  # what the catalog can still tell
    invalid: set[int] = field(default_factory=set)  # the object is missing, or not as listed
    # The valid objects that are not in the catalog, by key.
    unlisted: dict[str, list[CheckedSegment]] = field(default_factory=dict)
    uncommitted: list[str] = field(default_factory=list)  # of those, the ones past the frontier
    duplicates: list[str] = field(default_factory=list)  # other objects have their ledgers, or some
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
        self, catalog: PartitionCatalog, key: str, size: int
    ) -> list[CheckedSegment] | Finding:
        try:
            return catalog.objects.examine(key, size, self._now)
        except (CorruptArchiveError, ObjectMissingError, ObjectChangedError) as error:
            return damage(key, error)

    def check_compacted(self, catalog: PartitionCatalog, audit: Audit) -> None:
        key, listed = catalog.keys.compacted, audit.head.compacted if audit.head else None
        key = (listed and audit.head and audit.head.staged_copy(listed)) or key
        size = self._store.size(key)
        if size is None:
            if listed:
                audit.has_lost_compacted = True
                audit.note(key, "is missing")
        elif listed and size == listed.size and not self._is_deep(key):
            audit.compacted = listed
        else:
            if isinstance(result := self.examine(catalog, key, size), Finding):
                audit.has_lost_compacted = True
                audit.damage.append(result)
                return
            found = result[0].segment
            audit.read.append(found)
            is_listed = listed and listed.checksum == found.checksum
            audit.compacted = listed if is_listed else found
            if not is_listed and not (audit.head and audit.head.awaits_compacted):
                audit.note(key, "is not what the catalog recorded")

    def _audit(
        self, catalog: PartitionCatalog, objects: StoredObjects, stored: Stored | None
    ) -> Audit:
        audit = Audit(stored, stored={each.key: each for each in objects.segments})
        key = catalog.keys.head
        if stored is None:
            if objects.segments or objects.has_catalog or objects.has_compacted:
                audit.note(key, "is missing")
            return audit
        try:
            head = Head.decode(key, stored.body)
            catalog.objects.require_known_to(head)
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
        self._check_listed(catalog, head, audit)
        if not unreadable:
            _check_listed_in_part(catalog, head, audit)
        self._check_unlisted(catalog, head, audit, unreadable)
        if head.compacted or (objects.has_compacted and head.expired_through < 0):
            self.check_compacted(catalog, audit)
        digests = {digest for _, digest in copies_in([head.compacted, *audit.listed.values()])}
        digests = digests.difference(head.lost_schemas).union(filter(None, head.schemas.values()))
        audit.damage += filter(None, map(self.schema_damage, sorted(digests)))
        return audit

    def _check_listed(self, catalog: PartitionCatalog, head: Head, audit: Audit) -> None:
        def fault(segments: list[Segment], finding: Finding) -> None:
            audit.invalid.update(segment.ledger for segment in segments)
            audit.damage.append(finding)

        deep = []
        for segments in by_object(audit.listed.values()):
            listed, own_key = segments[0], catalog.keys.object_of(segments[0])
            key = head.staged_copy(listed) or own_key
            size = audit.stored[key].size if key in audit.stored else None
            if size != listed.size:
                size = self._store.size(key)  # the listing is older than the head
            if size is None:
                audit.stored.pop(key, None)
                fault(segments, damage(key, "is missing"))
                continue
            if key == own_key and (ledgers := ledgers_of(key)):
                audit.stored[key] = StoredObject(*ledgers, key, size)
            if size != listed.size:
                fault(segments, damage(key, f"has {size:,} bytes, not {listed.size:,}"))
            elif self._is_deep(key):
                deep.append((key, segments))
        results = self._pool.map(lambda each: self.examine(catalog, each[0], each[1][0].size), deep)
        for (key, segments), result in zip(deep, results, strict=True):
            audit.read += segments
            if isinstance(result, Finding):
                fault(segments, result)
            elif not _are_as_listed(result, segments):
                fault(segments, damage(key, "is not what the catalog recorded"))

    def _check_unlisted(
        self, catalog: PartitionCatalog, head: Head, audit: Audit, unreadable: list[PagePointer]
    ) -> None:
        in_use = set(map(catalog.keys.object_of, audit.listed.values()))
        in_use.update(head.rewrite.replaces if head.rewrite else ())
        for first, last, key, size in sorted(audit.stored.values()):
            if key in in_use or any(
                p.first_ledger <= last and first <= p.last_ledger for p in unreadable
            ):
                continue
            is_in_gap = head.has_gap_in(first, last)
            if last <= head.expired_through:
                audit.kept += [key] if is_in_gap else []
                continue
            result = self.examine(catalog, key, size)
            ends = {first, last}.difference(audit.listed)
            is_duplicate = not is_in_gap and all(end <= head.expired_through for end in ends)
            if isinstance(result, list):
                audit.unlisted[key] = result
            if is_duplicate:
                audit.duplicates += [key] if self._store.size(key) is not None else []
            elif isinstance(result, list) and last > head.frontier:
                audit.uncommitted.append(key)
            elif isinstance(result, list):
                audit.note(key, "is valid, but not in the catalog")
            elif is_in_gap:
                audit.kept.append(key)
            elif last > head.frontier and self._store.size(key) is None:
                del audit.stored[key]  # a run that lost a race has taken it back
            else:
                audit.damage.append(replace(result, text=f"{result.text} It was never committed."))


def _check_listed_in_part(catalog: PartitionCatalog, head: Head, audit: Audit) -> None:
    """A shared object's other ledgers must have expired. Else they are there twice, or in a gap."""
    in_object = defaultdict(list)
    for each in audit.listed.values():
        if each.shared and each.ledger not in audit.invalid:
            in_object[each.shared, each.checksum].append(each.ledger)
    for (shared, _), listed in in_object.items():
        if len(listed) >= shared.ledgers:
            continue
        segment = audit.listed[listed[0]]
        key = head.staged_copy(segment) or catalog.keys.object_of(segment)
        try:
            found = catalog.objects.metadata_of(catalog.open_at(key, segment))
        except CorruptArchiveError as error:
            audit.invalid.update(listed)
            audit.note(key, error)
            continue
        ledgers = {e.ledger for e in found if head.expired_through < e.ledger <= head.frontier}
        if lacking := ledgers.difference(audit.listed):
            audit.note(key, f"has ledger {min(lacking)}, which is not in the catalog")
        elif ledgers.difference(listed) and shared.first > head.expired_through:
            audit.duplicates.append(key)  # One with expired ledgers is left to expiry.


def _are_as_listed(found: list[CheckedSegment], listed: list[Segment]) -> bool:
    by_ledger = {segment.ledger: segment for _, segment in found}
    return all(
        each.ledger in by_ledger
        and not _differ(by_ledger[each.ledger].changed(offloaded_at=each.offloaded_at), each)
        for each in listed
    )


def _differ(found: Segment | PagePointer, listed: Segment | PagePointer) -> bool:
    """A catalog that 0.1.0 has written does not say what is timed."""
    return vars(found.changed(is_timed=found.is_timed and listed.is_timed)) != vars(listed)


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
        if _differ(PagePointer.to(segments, pointer.hash), pointer.changed(merged_under=0)):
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
