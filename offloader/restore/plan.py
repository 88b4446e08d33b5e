"""Looking at the archive and the target, and deciding what to send. Nothing here writes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from offloader.broker import Broker, PartitionStats
from offloader.catalog import live_partitions
from offloader.errors import GapError, UsageError
from offloader.findings import Finding, Level, distinct
from offloader.positions import EARLIEST
from offloader.reading.ends import end_of
from offloader.reading.selection import Skip
from offloader.reading.tiers import PartitionSource, Tiers, group_by
from offloader.reading.unreachable import UnreachableTopics
from offloader.restore import generations, preflight
from offloader.restore.entries import RangeSize, SourceEntries
from offloader.restore.options import RestoreOptions
from offloader.restore.progress import RestoreProgress
from offloader.restore.resume import RestoreIdentity, ResumeState, find_unfinished
from offloader.restore.schemas import SourceSchemas, Uses
from offloader.topics import UNPARTITIONED, Topic


@dataclass(frozen=True)
class PartitionRestore:
    partition: Topic  # of the source
    entries: list[SourceEntries]  # one for each generation, oldest first
    sizes: dict[int, RangeSize]  # of what is still to be sent, by generation
    target: preflight.TargetState
    state: ResumeState
    progress: RestoreProgress
    entries_before: int  # sent by earlier attempts

    @property
    def to_send(self) -> RangeSize:
        return RangeSize.total(self.sizes.values())


@dataclass(frozen=True)
class RestorePlan:
    options: RestoreOptions
    generation: int | Literal["all"]
    includes_hot: bool
    partition_count: int
    schemas: dict[int, SourceSchemas]  # by generation, oldest first
    parts: list[PartitionRestore]
    findings: list[Finding]

    @property
    def creates_topic(self) -> bool:
        return any(not part.target.exists for part in self.parts)


def plan_restore(
    tiers: Tiers,
    broker: Broker,
    options: RestoreOptions,
    subscription_prefix: str,
    *,
    checks_limits: bool = True,
) -> RestorePlan:
    """Raises UsageError, with every remedy, unless the restore is safe."""
    request, into = options.request, options.into.base
    if options.into.index not in (UNPARTITIONED, options.topic.index):
        raise UsageError(f"Messages keep their partition, so say --into {into}.")
    tiers = replace(tiers, broker=None if options.cold_only else broker)
    record = tiers.catalog.require_topic(options.topic)
    live = live_partitions(broker, into)
    stats = {index: broker.admin.stats(into.partition(index)) for index in live}
    findings = []
    identity = find_unfinished(options, stats)
    is_resumed = identity is not None
    if identity:
        found = generations.choose_sources(tiers, record, options, identity.generation)
        partition_count = broker.admin.partition_count(into)
        sources = [each for each in found if each.partition.index < partition_count]
        if len(sources) < len(found):
            name = record.name
            text = f"{name} now has more partitions than {into}, and this restore leaves those out."
            remedy = "For them, add as many to the target and run it again."
            findings.append(Finding("restore-partial", Level.WARNING, text, remedy, topic=name))
    else:
        sources = generations.choose_sources(tiers, record, options, request.generation)
        generation = request.generation or sources[0].number
        created_at = generations.creation_time(record, sources)
        identity = RestoreIdentity(record.topic, created_at, generation, request, options.variant)
        partition_count = generations.most_partitions(broker, record, sources)
        preflight.check_partition_count(broker, options, partition_count)
        if into == record.name and not (options.append or options.is_recovery):
            preflight.refuse_own_source(tiers.catalog, broker, record, sources, live)
    request.check(tiers, sources)
    # Of a topic that the broker no longer has, `where_history_ends` tells.
    on_broker = [each for each in sources if each.is_on_broker]
    UnreachableTopics(tiers, replace(request, generation=None)).require_none(on_broker)

    planner = _PartitionPlanner(
        tiers, broker, options, identity, subscription_prefix, sources[-1].number
    )
    parts = [
        planner.plan(own, stats.get(partition.index))
        for partition, own in group_by(sources, lambda each: each.partition).items()
    ]
    schemas = {
        number: SourceSchemas(tiers, own, _schema_uses(parts, number))
        for number, own in group_by(sources, lambda each: each.number).items()
    }
    if not options.is_recovery:
        findings += generations.where_history_ends(
            tiers.catalog, sources, identity.request.selection, cold_only=options.cold_only
        )
    findings += preflight.check_encryption(tiers.catalog.store, record.name, into)
    if identity.request.start == EARLIEST:
        findings += distinct(generations.uncopied_compacted_keys(tiers.catalog, sources))
    findings += (finding for each in schemas.values() for finding in each.findings(record.name))
    targets = [part.target for part in parts if part.to_send.count]
    warnings = preflight.check_limits(targets) if checks_limits else []
    findings += distinct(
        [*_done_before(parts, is_resumed=is_resumed and options.fresh_times), *warnings]
    )
    return RestorePlan(
        options, identity.generation, bool(on_broker), partition_count, schemas, parts, findings
    )


@dataclass(frozen=True)
class _PartitionPlanner:
    tiers: Tiers
    broker: Broker
    options: RestoreOptions
    identity: RestoreIdentity
    subscription_prefix: str
    newest: int  # the last generation that is restored, in any partition

    def plan(
        self, sources: Sequence[PartitionSource], stats: PartitionStats | None
    ) -> PartitionRestore:
        """From one partition's generations, and the stats of its target if that exists."""
        broker, options, identity = self.broker, self.options, self.identity
        partition = sources[0].partition
        into = options.into.partition(partition.index)
        state = ResumeState(broker, into, identity, options.command, self.subscription_prefix)
        entries = self._up_to_fixed_ends(sources, state, stats)
        progress = RestoreProgress({identity.tag_id(s.number): s.number for s in sources}, into)
        if stats is not None:
            progress = state.find_progress(progress, append=options.append)
        sizes = {e.source.number: e.measure(progress.start_in(e.source.number)) for e in entries}
        target = preflight.inspect_target(broker, progress, RangeSize.total(sizes.values()), stats)
        target = replace(target, has_fresh_times=options.fresh_times)
        return PartitionRestore(
            partition, entries, sizes, target, state, progress, progress.entries
        )

    def _up_to_fixed_ends(
        self, sources: Sequence[PartitionSource], state: ResumeState, stats: PartitionStats | None
    ) -> list[SourceEntries]:
        """Each generation ends where it did when the first attempt began."""
        start, wanted = self.identity.request.start, self.identity.request.selection
        fixed, ends, entries = state.fixed_ends(stats), {}, []
        for source in sources:
            if fixed is not None and source.number not in fixed:
                continue
            # A broker that lacks the source may be another cluster's, so that is no sign of a loss.
            # A later generation is one.
            may_be_elsewhere = not source.is_on_broker and source.number == self.newest
            tiers = replace(self.tiers, broker=None) if may_be_elsewhere else self.tiers
            if self.options.is_recovery:
                present = generations.end_of_messages(tiers.catalog, source)
            else:
                present = end_of(tiers, source)
            end = ends[source.number] = fixed[source.number] if fixed else present
            has_shrunk = end.is_inside_ledger and present < min(end, wanted.stop)
            if has_shrunk and not (self.options.cold_only or Skip.GAPS in wanted.skip):
                raise GapError(
                    f"{source.partition} has a gap: it went up to {end} when this restore began, "
                    "and the broker has since lost what was not offloaded. To finish, use "
                    "--skip-gaps."
                )
            selection = replace(wanted, stop=min(wanted.stop, end, present))
            entries.append(
                SourceEntries(tiers, source, start, selection, self.options.request.keys)
            )
        # A later attempt without --cold-only must not stop where the bucket does.
        if not self.options.cold_only:
            state.fix_ends(ends)
        return entries


def _schema_uses(parts: Iterable[PartitionRestore], generation: int) -> Uses:
    return {part.partition: part.sizes.get(generation, RangeSize()).schema_uses for part in parts}


def _done_before(parts: Iterable[PartitionRestore], *, is_resumed: bool) -> Iterator[Finding]:
    for part in parts:
        if part.progress.entries and part.progress.last is None:
            topic = part.progress.partition.base
            text = f"{topic}: this restore was done before, and the broker has since deleted it."
            remedy = "To have the messages again, restore into a new topic."
            if is_resumed and part.to_send.count:
                text = f"{topic}: the broker has deleted what the interrupted attempt sent."
                remedy = "What it sent in its last seconds may come twice."
            yield Finding("restore-repeated", Level.WARNING, text, remedy, topic=topic)
