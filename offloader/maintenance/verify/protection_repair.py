"""Checking and rebuilding a topic's protection record, by its segments and its audit records."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from offloader.catalog import Catalog, PartitionCatalog, TopicRecord, keys
from offloader.catalog.key_use import segments_in
from offloader.catalog.protection import (
    Erasure,
    Lock,
    PendingErasure,
    Protection,
    edit_protection,
    load_protection,
)
from offloader.catalog.segment_records import Encryption, Segment, SegmentMetadata
from offloader.catalog.write_rules import recorded_erasures
from offloader.encryption import KeyUnavailableError
from offloader.errors import CorruptArchiveError, StoreUnavailableError
from offloader.findings import Finding, Level
from offloader.jobs.operator import operator
from offloader.maintenance.erasures import finish_erasures
from offloader.maintenance.leftovers import remove_old_versions
from offloader.maintenance.rewriting import Rewriter
from offloader.maintenance.verify.audit import damage
from offloader.maintenance.verify.inventory import StoredObjects, TopicObjects
from offloader.maintenance.verify.record_repair import overwrite
from offloader.store import ObjectMissingError

_REASON = "its protection record was lost, and may have had a lock"


def check_protection(
    catalog: Catalog, record: TopicRecord, objects: TopicObjects
) -> Finding | None:
    store, key = catalog.store, keys.protection(record.name)
    try:
        has_key = load_protection(store, record.name).encryption_key is not None
        needs_key = not has_key and bool(_encryptions(catalog, record, objects))
        erased_through = max((each.erased_through for each in objects.values()), default=-1)
        if not needs_key and erased_through < 0:
            return None
        # Looked at again, since a first erasure or encryption may have come in between.
        if store.size(key) is None:
            return damage(key, "is missing")
        # A lock, an erasure or a key makes a lost record anew, and knows nothing of the rest.
        found = load_protection(store, record.name)
        if needs_key and found.encryption_key is None:
            return damage(key, "has lost the topic's encryption key")
        if found.erased_through < erased_through:
            return damage(key, "has lost the topic's erasures")
    except CorruptArchiveError as error:
        return damage(key, error)
    return None


def check_audit_records(catalog: PartitionCatalog) -> Iterator[Finding]:
    """A damaged one stops whatever could bring its messages back, such as a rewrite."""
    for key, *_ in catalog.store.list(catalog.keys.erasures):
        try:
            if keys.ledger_of(key) is not None:
                Erasure.load(catalog.store, key)
        except CorruptArchiveError as error:
            yield replace(damage(key, error), remedy=error.remedy, topic=catalog.partition)


def repair_protection(
    catalog: Catalog, record: TopicRecord, objects: TopicObjects, now: int
) -> list[Finding]:
    """Nothing else tells of a lock, so the topic is locked until an operator has looked."""
    store, topic, key = catalog.store, record.name, keys.protection(record.name)
    found, encryptions = store.get(key), _encryptions(catalog, record, objects)
    left = Protection(topic=topic.url)
    with suppress(CorruptArchiveError):
        left = Protection.decode(key, found.body) if found else left
    # Pending again, so that the next run looks whether each was carried out.
    erasing = sum(map(_as_pending, _partitions(catalog, record, objects)), left.erasing)
    rebuilt = Protection(
        topic=topic.url,
        locks=(*left.locks, Lock(reason=_REASON, by=operator(), at=now)),
        encryption_key=left.encryption_key or (encryptions[-1].key if encryptions else None),
        encryption_key_since=left.encryption_key_since,
        index_keys=dict(encryptions) | left.index_keys,
        erasing=erasing,
        erased_through=max((ledger for each in erasing for ledger in each.ids), default=-1),
    )
    if not overwrite(store, key, found, rebuilt):
        raise StoreUnavailableError(f"{key} changed during its repair. Try again.")
    text, remedy = (
        f"{topic} is now locked, as {_REASON}.",
        "If it needs none, `offloader unlock` it.",
    )
    return [Finding("locked", Level.WARNING, text, remedy, topic=topic)]


def reopen_erasures(catalog: PartitionCatalog) -> Protection | None:
    """Before a head is rebuilt: it may come to list an old version, or an object from a backup."""
    if not (recorded := _as_pending(catalog)):
        return None

    def reopened(found: Protection) -> Protection:
        more = (each for each in recorded if each not in found.erasing)
        return found.changed(erasing=(*found.erasing, *more))

    return edit_protection(catalog.store, catalog.partition, reopened)


def erase_again(
    catalog: PartitionCatalog, storage_class: str, reopened: Protection
) -> list[Finding]:
    """After that. Without the key it stays pending, for a run."""
    rewriter = Rewriter(catalog, storage_class)
    try:
        return remove_old_versions(catalog) if finish_erasures(rewriter, reopened) else []
    except KeyUnavailableError as error:
        text = f"The repair may have brought back erased messages of {catalog.partition}."
        remedy = f"{error.problem} The next run that has the key takes them out."
        return [Finding("not-searched", Level.RISK, text, remedy, topic=catalog.partition)]


def _as_pending(catalog: PartitionCatalog) -> tuple[PendingErasure, ...]:
    recorded = recorded_erasures(catalog.store, catalog.keys, -1)
    return tuple(PendingErasure(**dict(each), is_recorded=True) for each in recorded)


def _partitions(
    catalog: Catalog, record: TopicRecord, objects: TopicObjects
) -> Iterator[PartitionCatalog]:
    return (catalog.unloaded(record.name.partition(at), number) for number, at in sorted(objects))


def _encryptions(catalog: Catalog, record: TopicRecord, objects: TopicObjects) -> list[Encryption]:
    """Oldest first, over all partitions: an idle one may still end under a former key."""
    found = [
        (each.closed_at, each.encryption)
        for partition in _partitions(catalog, record, objects)
        for each in _newest(partition, objects[partition.generation, partition.partition.index])
        if each.encryption
    ]
    return [encryption for _, encryption in sorted(found, key=lambda each: each[0])]


def _newest(
    partition: PartitionCatalog, stored: StoredObjects
) -> Sequence[Segment | SegmentMetadata]:
    """By its head, or else by the last footer that can be read."""
    with suppress(CorruptArchiveError):
        head = partition.load()
        return list(segments_in(head)) if head else []
    candidates = [partition.keys.compacted] if stored.has_compacted else []
    for key in reversed([*candidates, *(each.key for each in stored.segments)]):
        with suppress(CorruptArchiveError, ObjectMissingError):
            return partition.objects.read_metadata(key, partition.store.size(key) or 0)
    return []
