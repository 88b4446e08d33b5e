"""Taking from the broker again what the bucket has lost of one partition."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field

from offloader.broker import Broker, PartitionState
from offloader.catalog import Catalog, Generation, Head, HoldIdentity, PartitionCatalog, Segment
from offloader.catalog.keys import REPLACED
from offloader.catalog.objects import StoredObject
from offloader.catalog.schema_uses import copies_in
from offloader.catalog.segment_records import LedgerInfo
from offloader.copying.compacted import copy_compacted, info_of_compacted
from offloader.copying.ledger import copy_ledgers
from offloader.copying.tasks import CopyTask, Loss
from offloader.errors import UnknownTopicError
from offloader.findings import Command, Finding, Level
from offloader.jobs.cancellation import Cancellation
from offloader.maintenance.verify.audit import Audit, Auditor
from offloader.policy.patterns import as_pattern
from offloader.store import repeating_lost_uploads
from offloader.topics import Topic
from offloader.units import format_time


@dataclass(frozen=True)
class RepairContext:
    """What a repair has to work with."""

    archive: Catalog
    broker: Broker | None
    hold: HoldIdentity
    storage_class: Callable[[Topic], str]
    auditor: Auditor
    pool: Executor
    now: int


@dataclass
class Recopier:
    context: RepairContext
    catalog: PartitionCatalog
    done: list[str] = field(default_factory=list)  # in sentences
    findings: list[Finding] = field(default_factory=list)

    def copy_ledger(self, info: LedgerInfo, loss: Loss | None) -> Segment:
        context, partition = self.context, self.catalog.partition
        assert context.broker is not None
        task = CopyTask((info,), context.storage_class(partition), overwrite=True, loss=loss)
        [segment] = copy_ledgers(task, context.broker, context.archive, Cancellation())
        self.done.append(f"Copied ledger {info.ledger} of {partition} again.")
        return segment

    def with_compacted(
        self, base: Head, audit: Audit, generation: Generation, state: PartitionState | None
    ) -> Head:
        """A copy that is lost for good stays listed, so that compacted reads fail until a purge."""
        context, partition = self.context, self.catalog.partition
        if base.expired_through >= 0:
            return base
        if audit.head is None:
            context.auditor.check_compacted(self.catalog, audit)
        if audit.compacted or not audit.has_lost_compacted:
            return base.with_compacted(audit.compacted) if audit.compacted else base
        if context.broker and state:
            start = (
                base.start
                if audit.head
                else min([*(e.first for e in audit.stored.values()), state.ledgers[0].id])
            )
            info = info_of_compacted(base.changed(start=start), generation, state)
            task = CopyTask((info,), context.storage_class(partition), overwrite=True)
            if copied := copy_compacted(task, context.broker, context.archive, Cancellation()):
                self.done.append(f"Copied the compacted ledger of {partition} again.")
                return base.with_compacted(copied)
        text = (
            f"{self.catalog.keys.compacted} cannot be copied again without the broker's compacted "
            f"ledger, so {partition} has lost the keys that were last written before its first run."
        )
        remedy, purge = "", Command()
        if base.compacted:
            after = format_time((base.compacted.max_publish_time or 0) + 1000)
            remedy = "Compacted reads fail until you give those up:"
            options = ("--generation", str(generation.number), "--before", after)
            purge = ("offloader", "purge", as_pattern(partition), *options)
        lost = Finding("compacted-lost", Level.LOSS, text, remedy, purge, topic=partition)
        self.findings.append(lost)
        return base.changed(compacted_before_start=True)

    def with_schemas(self, head: Head, segments: Sequence[Segment]) -> Head:
        """Store again the copies that the head's segments need, and note those that stay lost."""
        newest = dict(head.schemas)
        for segment in segments:
            newest |= {v: digest or newest.get(v) for v, digest in segment.schemas.items()}
        used = copies_in([head.compacted, *segments])
        needed = used | {(version, digest) for version, digest in newest.items() if digest}
        lost = {copy for copy in needed if not self._restore_schema(*copy)}
        topic = self.catalog.partition.base
        for version, digest in sorted(lost):
            if digest not in head.lost_schemas:
                text = f"{topic}: schema version {int(version, 16)} cannot be restored."
                remedy = "Its messages can still be read as bytes, with --raw or --on-error raw."
                self.findings.append(Finding("schema-lost", Level.LOSS, text, remedy, topic=topic))
        return head.changed(
            schemas={v: None if (v, digest) in lost else digest for v, digest in newest.items()},
            lost_schemas=tuple(sorted({digest for _, digest in lost & used})),
        )

    @repeating_lost_uploads
    def set_aside(self, stored: StoredObject) -> None:
        """The object may hold messages that the broker's ledger does not."""
        store, key = self.catalog.store, stored.key
        aside = f"{REPLACED}{self.context.now}/{key}"
        with store.upload(aside, expected_size=stored.size) as upload:
            for chunk in store.stream(key):
                upload.write(chunk)
            upload.complete()
        text = f"{key} was made from other data than the broker has. It is kept as {aside}."
        remedy = "Delete what is under replaced/ once you have no use for it."
        self.findings.append(Finding("leftovers", Level.WARNING, text, remedy))

    def _restore_schema(self, version: str, digest: str) -> bool:
        context, schema = self.context, None
        if context.auditor.schema_damage(digest) is None:
            return True
        if context.broker:
            with suppress(UnknownTopicError):
                schema = context.broker.schema(self.catalog.partition.base, bytes.fromhex(version))
        return schema is not None and context.archive.store_schema(schema) == digest
