"""Putting all that the bucket has of a topic under one key.

In order: record the key, so that every new object has it; fence each head, so that no rewrite that
began before can finish; rewrite what is listed; and sweep up the other copies. The catalog says
what is left to do, so it can stop anywhere.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from offloader.catalog import Catalog, PartitionCatalog, Segment
from offloader.catalog.key_checks import check_key, new_wrapped_secret
from offloader.catalog.key_use import KeyUse, segments_in
from offloader.catalog.protection import Protection, load_protection, require_encryption
from offloader.catalog.segment_records import Encryption, by_object
from offloader.copying.encryption import require_key_on_record
from offloader.encryption import KeyUnavailableError
from offloader.errors import CorruptArchiveError, OffloaderError
from offloader.findings import Finding, Level
from offloader.jobs.parallel import ParallelMap
from offloader.maintenance.key_findings import clear_history
from offloader.maintenance.leftovers import Unlisted, remove_old_versions, sweep, unlisted_objects
from offloader.maintenance.rewriting import Rewriter
from offloader.maintenance.table_copies import TableCopies
from offloader.store import ObjectMissingError
from offloader.topics import Topic
from offloader.units import now_millis

_IF_UNCOMMITTED = "Let `offloader run` commit it, and encrypt again."
_IF_DAMAGED = (
    "Run `offloader verify --deep --repair`. Delete what it cannot repair, and encrypt again."
)


@dataclass
class EncryptedPartition:
    """What was rewritten of one generation of it, or in a dry run would be."""

    partition: Topic
    generation: int
    objects: int = 0
    size: int = 0  # of the old objects


@dataclass(frozen=True)
class EncryptedTopic:
    partitions: list[EncryptedPartition]
    findings: list[Finding]  # none, if no other copy is left


def encrypt_topic(
    catalog: Catalog,
    topic: Topic,
    key: str,
    *,
    storage_class: str = "STANDARD",
    dry_run: bool = False,
    tables: TableCopies | None = None,
    parallel: ParallelMap | None = None,
    on_planned: Callable[[Topic, int], None] = lambda _partition, _size: None,
    on_rewritten: Callable[[Topic, str, int], None] = lambda _partition, _object, _size: None,
) -> EncryptedTopic:
    """Raises if the key cannot be the topic's. After that, a failure is a finding."""
    parallel = parallel or ParallelMap()
    earlier = len(parallel.findings)
    _check_key(catalog, topic, key)
    if not dry_run:
        require_encryption(catalog.store, catalog.keyring, topic, key)

    def encrypt(stored: PartitionCatalog) -> EncryptedPartition:
        rewriter = Rewriter(stored, storage_class, parallel.cancellation)
        encrypter = _Encrypter(rewriter, key, partial(on_rewritten, stored.partition))
        try:
            if dry_run:
                encrypter.count()
            else:
                encrypter.carry_out(partial(on_planned, stored.partition))
        finally:
            parallel.findings += encrypter.findings
        return encrypter.done

    done = parallel.map(encrypt, _partitions(catalog, topic), lambda each: each.partition)
    findings = parallel.findings[earlier:]
    findings += tables.drop_clear(topic, dry_run=dry_run) if tables else []
    if parallel.was_stopped:
        text, remedy = f"{topic} is not all encrypted yet.", "Encrypt it again."
        findings.append(Finding("stopped", Level.RISK, text, remedy, topic=topic))
    return EncryptedTopic(done, findings)


def encrypt_late_copies(rewriter: Rewriter, protection: Protection) -> list[Finding]:
    """For a run: what was committed since the topic got its key, from a copy made just before.

    It makes no request if there is none.
    """
    catalog = rewriter.catalog
    key, since = protection.encryption_key, protection.encryption_key_since
    if catalog.head is None or key is None or since is None or rewriter.cancellation.is_stopped:
        return []
    recent = (each for each in segments_in(catalog.head) if each.offloaded_at >= since)
    encrypter = _Encrypter(rewriter, key)
    for run in list(by_object(each for each in recent if each.encryption_key != key)):
        encrypter.rewrite_listed(run[0])
    return encrypter.findings + (remove_old_versions(catalog) if encrypter.done.objects else [])


def _partitions(catalog: Catalog, topic: Topic) -> list[PartitionCatalog]:
    return [catalog.unloaded(*each) for each in catalog.require_topic(topic).all_partitions()]


def _check_key(catalog: Catalog, topic: Topic, key: str) -> None:
    partitions, protection = _partitions(catalog, topic), load_protection(catalog.store, topic)
    for each in partitions if protection.encryption_key is None else ():
        with suppress(CorruptArchiveError):  # which is found again, for that partition alone
            each.load()
        require_key_on_record(each, each.head)
    keyring = catalog.keyring
    keyring.unwrap(key, protection.index_keys.get(key) or new_wrapped_secret(keyring, key))
    check_key(catalog.store, keyring, key)


class _Encrypter:
    """For one partition. An object that cannot be rewritten holds up no other."""

    def __init__(
        self,
        rewriter: Rewriter,
        key: str,
        on_rewritten: Callable[[str, int], None] = lambda _object, _size: None,
    ) -> None:
        self._rewriter = rewriter
        self._catalog = catalog = rewriter.catalog
        self._key = key
        self._on_rewritten = on_rewritten
        self._damaged: set[str] = set()  # by checksum
        self._unavailable: set[str] = set()  # former keys
        self.done = EncryptedPartition(catalog.partition, catalog.generation)
        self.findings: list[Finding] = []

    def count(self) -> None:
        self._catalog.load()
        sizes = [each.size for each in self._listed() if self._can_open(each.encryption)]
        sizes += [each.size for each in unlisted_objects(self._catalog) if self._is_due(each)]
        self.done.objects, self.done.size = len(sizes), sum(sizes)

    def carry_out(self, on_planned: Callable[[int], None]) -> None:
        self._catalog.fence()
        listed = self._listed()
        on_planned(sum(each.size for each in listed))
        for segment in listed:
            self.rewrite_listed(segment)
        # Afterwards, so that copies that were under way have had time to arrive.
        self.findings += sweep(self._rewriter, now_millis(), self._rewrite_the_rest)
        if not (self._damaged or self._unavailable):
            self.findings += clear_history(self._catalog.load(), self._key, Level.RISK)

    def rewrite_listed(self, segment: Segment) -> None:
        if segment.checksum in self._damaged or not self._can_open(segment.encryption):
            return
        catalog = self._catalog
        is_compacted = catalog.head is not None and segment == catalog.head.compacted
        name = catalog.keys.compacted if is_compacted else catalog.keys.object_of(segment)
        try:
            new = self._rewriter.rewrite(partial(self._if_still_due, segment))
        except CorruptArchiveError as error:
            self._damaged.add(segment.checksum)
            self._stays(name, f"it cannot be read. {error.problem}", _IF_DAMAGED)
            return
        if new and new[0].encryption_key != self._key:
            raise OffloaderError(
                f"The key of {catalog.partition.base} changed to {new[0].encryption_key} while it "
                f"was encrypted with {self._key}.",
                "See that its policy and the command agree, and encrypt it again.",
            )
        if new:
            self._count_rewritten(name, segment.size)

    def _rewrite_the_rest(self, unlisted: list[Unlisted]) -> list[Finding]:
        for segment in self._listed():
            self.rewrite_listed(segment)
        for each in filter(self._is_due, unlisted):
            if each.may_be_committed:
                self._stays(each.key, "it waits to be committed.", _IF_UNCOMMITTED)
                continue
            try:
                self._rewriter.rewrite_unlisted(each.key)
                self._count_rewritten(each.key, each.size)
            except CorruptArchiveError as error:
                self._stays(each.key, f"it cannot be read. {error.problem}", _IF_DAMAGED)
            except ObjectMissingError:
                continue
        return []

    def _listed(self) -> list[Segment]:
        """One for each object that is not under the key."""
        return self._catalog.retry_if_head_changed(
            lambda: [run[0] for run in by_object(self._due_segments())]
        )

    def _due_segments(self) -> Iterator[Segment]:
        head = self._catalog.head
        if head and KeyUse.of(head) != KeyUse(0, frozenset([self._key])):
            segments = self._catalog.compacted_and_segments()
            yield from (each for each in segments if each.encryption_key != self._key)

    def _if_still_due(self, segment: Segment) -> list[Segment]:
        """Its first ledgers may have expired since, and others may have rewritten it."""
        found = next(self._catalog.compacted_and_segments(segment.ledger), None)
        last = segment.shared.last if segment.shared else segment.ledger
        return (
            [found] if found and found.ledger <= last and found.encryption_key != self._key else []
        )

    def _is_due(self, unlisted: Unlisted) -> bool:
        """Whether it is not under the key. One that cannot be opened is reported instead."""
        try:
            ledgers = self._catalog.objects.read_metadata(unlisted.key, unlisted.size)
        except ObjectMissingError:
            return False
        except CorruptArchiveError as error:
            self._stays(unlisted.key, f"it cannot be read. {error.problem}", _IF_DAMAGED)
            return False
        encryption = ledgers[0].encryption
        return not (encryption and encryption.key == self._key) and self._can_open(encryption)

    def _can_open(self, encryption: Encryption | None) -> bool:
        if encryption is None:
            return True
        if encryption.key not in self._unavailable:
            try:
                self._catalog.keyring.unwrap(*encryption)
            except KeyUnavailableError as error:
                self._unavailable.add(encryption.key)
                text = (
                    f"Objects of {self.done.partition} stay under the former key {encryption.key}."
                )
                self._report(f"{text} {error.problem}", error.remedy)
        return encryption.key not in self._unavailable

    def _count_rewritten(self, name: str, size: int) -> None:
        self.done.objects += 1
        self.done.size += size
        self._on_rewritten(name, size)

    def _stays(self, name: str, why: str, remedy: str) -> None:
        self._report(f"{self._catalog.store.url}/{name} stays as it is, since {why}", remedy)

    def _report(self, text: str, remedy: str) -> None:
        partition = self._catalog.partition
        self.findings.append(Finding("clear-history", Level.RISK, text, remedy, topic=partition))
