"""One pass of `verify` over the archive."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial

from offloader.broker import Broker, PartitionState
from offloader.catalog import (
    Catalog,
    Generation,
    Head,
    Manifest,
    PartitionCatalog,
    Segment,
    TopicRecord,
    Totals,
    keys,
    require_manifest,
)
from offloader.catalog.binding import check_cluster
from offloader.catalog.duplicates import remove_duplicates
from offloader.catalog.manifest import upgrade
from offloader.catalog.observations import Observations
from offloader.catalog.rewrites import finish_rewrite
from offloader.errors import CorruptArchiveError, ExitCode, StoreUnavailableError
from offloader.findings import Finding, Level, distinct, exit_code, format_names
from offloader.jobs.discovery import archived_topics, includes
from offloader.jobs.parallel import ParallelMap
from offloader.maintenance.gaps import gap_findings
from offloader.maintenance.leftovers import drop_unlisted_rows
from offloader.maintenance.rewriting import Rewriter
from offloader.maintenance.verify import record_repair
from offloader.maintenance.verify.audit import Audit, Auditor, damage
from offloader.maintenance.verify.inventory import StoredObjects, TopicObjects, take_inventory
from offloader.maintenance.verify.offsets import check_offsets, numbered_partitions
from offloader.maintenance.verify.partition_repair import PartitionRepair
from offloader.maintenance.verify.protection_repair import (
    check_audit_records,
    check_protection,
    erase_again,
    reopen_erasures,
    repair_protection,
)
from offloader.maintenance.verify.recopying import RepairContext
from offloader.maintenance.verify.sampling import Sample
from offloader.policy.patterns import Pattern
from offloader.topics import Topic
from offloader.units import now_millis

_READERS = 8
_REPAIR_ATTEMPTS = 3


@dataclass(frozen=True)
class Repair:
    """Asks for damage to be repaired. Without a broker, what the bucket lacks becomes a gap."""

    broker: Broker | None
    subscription_prefix: str
    storage_class: Callable[[Topic], str]


@dataclass
class Verdict:
    checked: list[Totals] = field(default_factory=list)  # one for each partition
    read: list[Totals] = field(default_factory=list)  # byte for byte
    damage: list[Finding] = field(default_factory=list)  # as it was found
    repaired: list[str] = field(default_factory=list)  # what was done, in sentences
    uncommitted: list[str] = field(default_factory=list)
    unknown_objects: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def totals(self) -> tuple[Totals, Totals]:
        return Totals.of(self.checked), Totals.of(self.read)

    @property
    def exit_code(self) -> ExitCode:
        return exit_code(self.findings, anything_worked=bool(self.checked))


def verify(
    catalog: Catalog,
    patterns: Sequence[Pattern] = (),
    *,
    share: Fraction = Fraction(0),
    repair: Repair | None = None,
    threads: Callable[[int], Executor] = ThreadPoolExecutor,
) -> Verdict:
    """`share` of the segments are read byte for byte."""
    pool = threads(_READERS)
    try:
        return _Verification(catalog, patterns, share, repair, pool).run(
            ParallelMap(threads=threads)
        )
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _remove_what_is_twice(rewriter: Rewriter) -> None:
    """An object with expired ledgers is left to expiry, so that a repair seldom needs a key."""
    catalog = rewriter.catalog
    if head := catalog.load():
        after = head.expired_through

        def unexpired() -> list[Segment]:
            return [e for e in catalog.segments() if e.shared and e.shared.first > after]

        drop_unlisted_rows(rewriter, catalog.retry_if_head_changed(unexpired))
        remove_duplicates(catalog)


class _Verification:
    def __init__(
        self,
        catalog: Catalog,
        patterns: Sequence[Pattern],
        share: Fraction,
        repair: Repair | None,
        pool: Executor,
    ) -> None:
        self._archive = catalog
        self._store = store = catalog.store
        self._patterns = patterns
        self._repair = repair
        deep = ["--deep"] if share else []
        self._repair_command = ("offloader", "verify", *deep, "--repair")
        self._now = now = now_millis()
        self._verdict = Verdict()
        self._observations: dict[str, Observations] = {}  # by key
        self._sample = Sample(store, share, list(map(str, patterns))) if 0 < share < 1 else None
        is_deep = self._sample.includes if self._sample else lambda _key: share == 1
        self._auditor = Auditor(catalog, is_deep, pool, now)
        self._inventory = take_inventory(store)
        self._context = None
        manifest = self._check_manifest()
        if repair and manifest:
            hold = manifest.hold(repair.subscription_prefix)
            self._context = RepairContext(
                catalog, repair.broker, hold, repair.storage_class, self._auditor, pool, now
            )

    def run(self, parallel: ParallelMap) -> Verdict:
        verdict = self._verdict
        topics = archived_topics(self._inventory.topics, self._patterns)
        planned = parallel.map(self._check_topic, topics, lambda topic: topic)
        partitions = [partition for of_topic in planned for partition in of_topic]
        parallel.map(lambda p: self._check_partition(*p), partitions, lambda p: p[0].partition)
        numbered = [p for p in numbered_partitions(self._store) if includes(self._patterns, p)]
        beyond_repair = parallel.map(partial(check_offsets, self._store), numbered, lambda p: p)
        verdict.damage += beyond_repair
        verdict.findings += beyond_repair + parallel.findings
        if not self._patterns and (unknown := self._inventory.unknown):
            verdict.unknown_objects = unknown
            text = f"Not part of the archive, though a query may read them: {format_names(unknown)}"
            verdict.findings.append(Finding("leftovers", Level.WARNING, f"{text}.", "Move them."))
        if self._sample and all(finding.level is not Level.ERROR for finding in verdict.findings):
            self._sample.advance([each.key for each in verdict.damage])
        verdict.damage = sorted(set(verdict.damage), key=lambda each: (each.key, each.text))
        verdict.findings = distinct(verdict.findings)
        return verdict

    def _found(self, found: Sequence[Finding], topic: Topic | None = None) -> None:
        if self._repair is None:
            command = self._repair_command
            found = [replace(each, remedy="To repair:", command=command) for each in found]
            self._verdict.findings += [replace(each, topic=topic) for each in found]
        self._verdict.damage += found

    def _check_manifest(self) -> Manifest | None:
        store, repair, found = self._store, self._repair, None
        stored = store.get(keys.MANIFEST)
        try:
            found = require_manifest(store)
        except CorruptArchiveError as error:
            self._found([damage(keys.MANIFEST, error)])
        if repair is None:
            return found
        broker, prefix, inventory = repair.broker, repair.subscription_prefix, self._inventory
        manifest = found or record_repair.recovered_manifest(
            store, broker, prefix, inventory, self._now
        )
        if broker:
            check_cluster(self._archive, broker, manifest)
        if broker and manifest.id_is_guess:
            manifest = record_repair.with_id_of_holds(manifest, broker, prefix, inventory)
        if manifest != found:
            store.probe()
            if record_repair.overwrite(store, keys.MANIFEST, stored, manifest):
                self._verdict.repaired.append(f"Rebuilt {keys.MANIFEST}.")
            if manifest.id_is_guess:
                text = "Only the broker's holds still know this archive's id."
                remedy = "If that cluster is still there, repair with it before the next run."
                self._verdict.findings.append(Finding("archive-id", Level.WARNING, text, remedy))
        return upgrade(store)

    def _check_topic(
        self, topic: Topic
    ) -> list[tuple[PartitionCatalog, Generation, StoredObjects, PartitionState | None]]:
        objects, context = self._inventory.topics[topic], self._context
        record = self._check_record(topic, objects)
        # Before any ledger is copied again, which would be in clear and with its erased messages.
        if fault := check_protection(self._archive, record, objects):
            self._found([fault], topic)
            if self._repair:
                self._verdict.findings += repair_protection(
                    self._archive, record, objects, self._now
                )
                self._verdict.repaired.append(f"Rebuilt {fault.key}.")
        states: dict[int, PartitionState] = {}
        live = None
        if context and context.broker and record.generations:
            states = record_repair.live_states(context.broker, topic)
            accepted = record_repair.accept_new_creation_times(
                self._archive, record, states, context.hold
            )
            self._verdict.repaired += [f"Accepted the new creation time of {p}." for p in accepted]
            record = self._archive.require_topic(topic)
            live = record_repair.surviving_generation(self._store, record, states, context.hold)
        same = {
            index: state
            for index, state in states.items()
            if live and live.created_at.get(index) == state.created_at
        }
        return [
            (
                self._archive.unloaded(partition, generation.number),
                generation,
                objects[generation.number, partition.index],
                same.get(partition.index) if generation == live else None,
            )
            for generation in record.generations
            for partition in record.partitions(generation)
            if includes(self._patterns, partition)
        ]

    def _check_record(self, topic: Topic, objects: TopicObjects) -> TopicRecord:
        key, known = keys.topic_record(topic), None
        stored = self._store.get(key)
        fault = damage(key, "lacks partitions that exist" if stored else "is missing")
        try:
            known = TopicRecord.decode(key, stored.body) if stored else None
        except CorruptArchiveError as error:
            fault = damage(key, error)
        record = record_repair.recovered_record(self._store, topic, known, objects)
        if record != known:
            self._found([fault], topic)
            if self._repair and not record.generations:
                self._store.delete([key])  # it stands for nothing, and a run writes it anew
            elif self._repair and not record_repair.overwrite(self._store, key, stored, record):
                raise StoreUnavailableError(f"{key} changed during its repair. Try again.")
            if self._repair:
                self._verdict.repaired.append(f"Rebuilt {key}.")
        return record

    def _check_partition(
        self,
        catalog: PartitionCatalog,
        generation: Generation,
        objects: StoredObjects,
        state: PartitionState | None,
    ) -> None:
        verdict = self._verdict
        if self._repair:
            try:
                catalog.load()
                finish_rewrite(catalog)
            except CorruptArchiveError:
                # The head is to be rebuilt, and not without what was merged since our listing.
                objects = replace(objects, segments=list(catalog.objects.stored()))
        self._check_observations(catalog)
        if objects.erased_through >= 0:
            beyond_repair = list(check_audit_records(catalog))
            verdict.damage += beyond_repair
            verdict.findings += beyond_repair
        audit = self._auditor.audit(catalog, objects)
        verdict.read.append(Totals.of(audit.read))
        self._found(audit.damage, catalog.partition)
        head = (
            self._repair_partition(catalog, generation, state, audit)
            if self._context
            else audit.head
        )
        parts = filter(None, [head.compacted, head.totals] if head else [])
        verdict.checked.append(Totals.of(parts))
        if head is None:
            return
        verdict.findings += gap_findings(head)
        waiting = (key for key in audit.uncommitted if audit.stored[key].last > head.frontier)
        verdict.uncommitted += waiting
        if self._repair and (audit.duplicates or head != audit.head):
            _remove_what_is_twice(Rewriter(catalog, self._repair.storage_class(catalog.partition)))
        elif audit.duplicates:
            text = f"A query may read their messages twice: {format_names(audit.duplicates)}."
            command, topic = self._repair_command, catalog.partition
            remedy = "Other objects have the same ledgers. To leave one copy:"
            verdict.findings.append(
                Finding("leftovers", Level.WARNING, text, remedy, command, topic=topic)
            )
        for key in audit.kept if head == audit.head else ():
            text, remedy = f"{key} is damaged, and a gap stands for it.", "Delete it when you like."
            verdict.findings.append(Finding("leftovers", Level.NOTE, text, remedy))

    def _check_observations(self, catalog: PartitionCatalog) -> None:
        key = keys.observations_of(catalog.partition)
        if key not in self._observations:
            self._observations[key] = self._archive.observations.latest(catalog.partition)
        with suppress(CorruptArchiveError):  # which the audit finds again
            head = catalog.load_observed(self._observations[key])
            if head and catalog.head and head.observed_in != catalog.head.observed_in:
                self._found([damage(key, "has lost what runs last saw of its namespace")])

    def _repair_partition(
        self,
        catalog: PartitionCatalog,
        generation: Generation,
        state: PartitionState | None,
        audit: Audit,
    ) -> Head | None:
        assert self._context is not None
        verdict, key = self._verdict, catalog.keys.head
        for _ in range(_REPAIR_ATTEMPTS):
            repair = PartitionRepair(self._context, catalog, generation, state, audit)
            self._found(repair.damage)
            head = repair.repaired_head()
            verdict.findings += repair.recopier.findings
            verdict.repaired += repair.recopier.done
            if head is None or (not repair.damage and head == audit.head):
                return head
            reopened = reopen_erasures(catalog) if repair.damage else None
            if record_repair.overwrite(self._store, key, audit.stored_head, head):
                place = f"{catalog.partition}, generation {catalog.generation}"
                verdict.repaired.append(f"Repaired the catalog of {place}.")
                if reopened:
                    storage_class = self._context.storage_class(catalog.partition)
                    verdict.findings += erase_again(catalog, storage_class, reopened)
                return head
            # A run has committed meanwhile. Look again, and as closely at what was damaged.
            suspects = {each.key for each in repair.damage}
            auditor = Auditor(self._archive, suspects.__contains__, self._context.pool, self._now)
            objects = StoredObjects(
                list(catalog.objects.stored()), has_compacted=True, has_catalog=True
            )
            audit = auditor.audit(catalog, objects)
        raise StoreUnavailableError(f"{key} kept changing during its repair. Try again.")
