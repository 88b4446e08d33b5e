"""One pass of `verify` over the archive."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction

from offloader.broker import Broker, PartitionState
from offloader.catalog import (
    Catalog,
    Generation,
    Head,
    Manifest,
    PartitionCatalog,
    TopicRecord,
    Totals,
    keys,
    require_manifest,
)
from offloader.catalog.binding import check_cluster
from offloader.catalog.manifest import Feature, upgrade
from offloader.errors import CorruptArchiveError, ExitCode, StoreUnavailableError
from offloader.jobs.discovery import archived_topics, includes
from offloader.jobs.findings import Finding, Level, distinct, exit_code
from offloader.jobs.parallel import ParallelMap
from offloader.maintenance.gaps import gap_findings
from offloader.maintenance.verify import record_repair
from offloader.maintenance.verify.audit import Audit, Auditor, Damage
from offloader.maintenance.verify.inventory import StoredObjects, TopicHoldings, take_inventory
from offloader.maintenance.verify.partition_repair import PartitionRepair, RepairContext
from offloader.maintenance.verify.rebuilding import with_times_checked
from offloader.maintenance.verify.sampling import Sample
from offloader.policy.patterns import Pattern
from offloader.topics import Topic
from offloader.units import now_millis

_READERS = 8
_REPAIR_ATTEMPTS = 3
_STRANGERS_NAMED = 5


@dataclass(frozen=True)
class Repair:
    """Asks for damage to be mended. Without a broker, what the bucket lacks becomes a gap."""

    broker: Broker | None
    subscription_prefix: str
    storage_class: Callable[[Topic], str]


@dataclass
class Verdict:
    checked: list[Totals] = field(default_factory=list)  # one for each partition
    read: list[Totals] = field(default_factory=list)  # byte for byte
    damage: list[Damage] = field(default_factory=list)  # as it was found
    repaired: list[str] = field(default_factory=list)  # what was done, in sentences
    uncommitted: list[str] = field(default_factory=list)
    strangers: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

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
    pool, parallel = threads(_READERS), ParallelMap(threads=threads)
    try:
        return _Verification(catalog, patterns, share, repair, pool, parallel).run()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class _Verification:
    def __init__(
        self,
        catalog: Catalog,
        patterns: Sequence[Pattern],
        share: Fraction,
        repair: Repair | None,
        pool: Executor,
        parallel: ParallelMap,
    ) -> None:
        self._catalog = catalog
        self._store = store = catalog.store
        self._patterns = patterns
        self._repair = repair
        self._now = now = now_millis()
        self._fanout = parallel
        self._verdict = Verdict(findings=self._fanout.findings)
        self._sample = Sample(store, share, list(map(str, patterns))) if 0 < share < 1 else None
        is_deep = self._sample.includes if self._sample else lambda _key: share == 1
        self._auditor = Auditor(catalog, is_deep, pool, now)
        self._inventory = take_inventory(store)
        self._means = None
        marker = self._check_marker()
        if repair and marker:
            hold = marker.hold(repair.subscription_prefix)
            self._means = RepairContext(
                catalog, repair.broker, hold, repair.storage_class, self._auditor, pool, now
            )

    def run(self) -> Verdict:
        verdict = self._verdict
        topics = archived_topics(self._inventory.topics, self._patterns)
        planned = self._fanout.map(self._check_topic, topics, lambda topic: topic)
        partitions = [partition for of_topic in planned for partition in of_topic]
        self._fanout.map(
            lambda each: self._check_partition(*each), partitions, lambda each: each[0].partition
        )
        self._report_strangers()
        if self._sample and all(finding.level is not Level.ERROR for finding in verdict.findings):
            self._sample.advance([damage.key for damage in verdict.damage])
        verdict.damage = sorted(set(verdict.damage))
        verdict.findings = distinct(verdict.findings)
        return verdict

    def _found(self, damage: Sequence[Damage]) -> None:
        self._verdict.damage += damage
        if self._repair is None:
            self._verdict.findings += [Finding(Level.LOSS, each.problem) for each in damage]

    def _check_marker(self) -> Manifest | None:
        store, repair, found = self._store, self._repair, None
        stored = store.get(keys.MARKER)
        try:
            found = require_manifest(store)
        except CorruptArchiveError as error:
            self._found([Damage.of(keys.MARKER, error)])
        if repair is None:
            return found
        broker, prefix, inventory = repair.broker, repair.subscription_prefix, self._inventory
        marker = found or record_repair.recovered_marker(
            store, broker, prefix, inventory, self._now
        )
        if broker:
            check_cluster(self._catalog, broker, marker)
        if broker and marker.id_is_guess:
            marker = record_repair.with_id_of_holds(marker, broker, prefix, inventory)
        if marker != found:
            store.probe()
            if record_repair.overwrite(store, keys.MARKER, stored, marker):
                self._verdict.repaired.append(f"Rebuilt {keys.MARKER}.")
            if marker.id_is_guess:
                text = (
                    "Only the broker's holds still know this archive's id. If that cluster is "
                    "still there, repair once more with the broker before the next run."
                )
                self._verdict.findings.append(Finding(Level.WARNING, text))
        return require_manifest(store)

    def _check_topic(
        self, topic: Topic
    ) -> list[tuple[PartitionCatalog, Generation, StoredObjects, PartitionState | None]]:
        holdings, means = self._inventory.topics[topic], self._means
        record = self._check_record(topic, holdings)
        states: dict[int, PartitionState] = {}
        live = None
        if means and means.broker and record.generations:
            states = record_repair.live_states(means.broker, topic)
            for each in record_repair.accept_new_instants(
                self._catalog, record, states, means.hold
            ):
                self._verdict.repaired.append(f"Accepted the new creation time of {each}.")
            record = self._catalog.require_topic(topic)
            live = record_repair.surviving_generation(self._store, record, states, means.hold)
        same = {
            index: state
            for index, state in states.items()
            if live and live.created_at.get(index) == state.created_at
        }
        return [
            (
                PartitionCatalog(self._store, partition, generation.number),
                generation,
                holdings[generation.number, partition.index],
                same.get(partition.index) if generation == live else None,
            )
            for generation in record.generations
            for partition in record.partitions(generation)
            if includes(self._patterns, partition)
        ]

    def _check_record(self, topic: Topic, holdings: TopicHoldings) -> TopicRecord:
        key, known = keys.topic_record(topic), None
        stored = self._store.get(key)
        damage = Damage(key, f"{key} {'lacks partitions that exist' if stored else 'is missing'}.")
        try:
            known = TopicRecord.decode(key, stored.body) if stored else None
        except CorruptArchiveError as error:
            damage = Damage.of(key, error)
        record = record_repair.recovered_record(self._store, topic, known, holdings)
        if record != known:
            self._found([damage])
            if self._repair and not record.generations:
                self._store.delete([key])  # it stands for nothing, and a run writes it anew
            elif self._repair and not record_repair.overwrite(self._store, key, stored, record):
                raise StoreUnavailableError(f"{key} changed during its repair. Try again.")
            if self._repair:
                self._verdict.repaired.append(f"Rebuilt {key}.")
        return record

    def _check_partition(
        self,
        home: PartitionCatalog,
        generation: Generation,
        holdings: StoredObjects,
        state: PartitionState | None,
    ) -> None:
        verdict = self._verdict
        audit = self._auditor.audit(home, holdings)
        verdict.read.append(Totals.of(audit.read))
        self._found(audit.damage)
        head = self._mend(home, generation, state, audit) if self._means else audit.head
        parts = filter(None, [head.compacted, head.totals] if head else [])
        verdict.checked.append(Totals.of(parts))
        if head is None:
            return
        if self._repair and head.partial_gaps:
            upgrade(self._store, Feature.PARTIAL_GAPS)  # a rebuilt marker has no features
        if self._repair and any(gap.opened_at for gap in head.all_gaps):
            upgrade(self._store, Feature.OPENED_GAPS)
        if self._repair and head.compacted:
            upgrade(self._store, Feature.COMPACTED_STATE)
        verdict.findings += gap_findings(head)
        waiting = [ledger for ledger in audit.uncommitted if ledger > head.frontier]
        verdict.uncommitted += map(home.keys.segment, waiting)
        for key in audit.kept if head == audit.head else ():
            text = f"{key} is damaged, and a gap stands for it. It stays until you delete it."
            verdict.findings.append(Finding(Level.NOTE, text))

    def _mend(
        self,
        home: PartitionCatalog,
        generation: Generation,
        state: PartitionState | None,
        audit: Audit,
    ) -> Head | None:
        assert self._means is not None
        verdict, key = self._verdict, home.keys.head
        for _ in range(_REPAIR_ATTEMPTS):
            repair = PartitionRepair(self._means, home, generation, state, audit)
            damage = [*audit.damage, *repair.disagreements()]
            self._found(damage)
            if damage:
                head = repair.mended_head()
            elif audit.head:
                schemas = repair.restore_schemas(audit.head, list(audit.listed.values()))
                head = audit.head.changed(schemas=schemas)
            else:
                return None
            # A footer that cannot be read is for --deep to find, or has just expired.
            with suppress(CorruptArchiveError):
                head = with_times_checked(home, head, self._means.pool)
            if head.hold and repair.is_held:
                head = head.changed(hold=self._means.hold)  # it may carry an id that was a guess
            verdict.findings += repair.findings
            for ledger in repair.copied:
                verdict.repaired.append(f"Copied ledger {ledger} of {home.partition} again.")
            if repair.has_copied_compacted:
                verdict.repaired.append(f"Copied the compacted ledger of {home.partition} again.")
            if not damage and head == audit.head:
                return head
            if record_repair.overwrite(self._store, key, audit.stored_head, head):
                verdict.repaired.append(
                    f"Mended the catalog of {home.partition}, generation {home.generation}."
                )
                return head
            # A run has committed meanwhile. Look again, and as closely at what was damaged.
            suspects = {each.key for each in damage}
            auditor = Auditor(self._catalog, suspects.__contains__, self._means.pool, self._now)
            holdings = StoredObjects(
                dict(home.stored_ledgers()), has_compacted=True, has_catalog=True
            )
            audit = auditor.audit(home, holdings)
        raise StoreUnavailableError(f"{key} kept changing during its repair. Try again.")

    def _report_strangers(self) -> None:
        strangers = [] if self._patterns else self._inventory.strangers
        self._verdict.strangers = strangers
        if strangers:
            more = len(strangers) - _STRANGERS_NAMED
            rest = f", and {more:,} more (--json lists them)" if more > 0 else ""
            names = ", ".join(strangers[:_STRANGERS_NAMED])
            text = f"Not part of the archive, though a query may read them: {names}{rest}."
            self._verdict.findings.append(Finding(Level.WARNING, text))
