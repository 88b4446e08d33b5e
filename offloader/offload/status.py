"""How things stand, and what a run would do. It changes nothing."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from offloader.broker import Ledger, Limits, PartitionState
from offloader.catalog import Catalog, Head, find_manifest
from offloader.catalog.binding import check_cluster
from offloader.catalog.gap_detection import observed
from offloader.catalog.protection import Lock, load_protections
from offloader.errors import ExitCode
from offloader.findings import Finding, Level, distinct, exit_code
from offloader.jobs.context import JobContext
from offloader.jobs.discovery import Scope
from offloader.jobs.parallel import ParallelMap
from offloader.jobs.topic_state import TopicState, map_partitions, survey
from offloader.maintenance.expire import Expiry, plan_expiry
from offloader.maintenance.gaps import gap_findings
from offloader.maintenance.key_findings import clear_histories, due_key
from offloader.offload.findings import (
    burst_warning,
    plan_findings,
    reached_limits,
    replaced_holds,
    stray_hold,
)
from offloader.offload.hold.names import HoldNames
from offloader.offload.plan import PartitionPlan, Planner, cap_seals
from offloader.offload.sizes import Sizes, live_ledgers, sizes_by_partition, split_by_store
from offloader.policy.keepers import other_keepers
from offloader.policy.model import Policy
from offloader.policy.patterns import Pattern
from offloader.positions import Position
from offloader.topics import Topic
from offloader.units import now_millis

_NOTHING_KNOWN = "nothing known (the broker trims every few minutes)"


@dataclass(frozen=True)
class PartitionStatus:
    state: PartitionState
    head: Head | None
    plan: PartitionPlan | None  # None if no policy covers it
    keepers: dict[int, list[str]]  # by ledger id: what keeps it hot besides our hold
    hold: Position | None
    limits: Limits
    now: int

    @property
    def sizes(self) -> Sizes:
        return Sizes.of(self.head, self.state.ledgers)

    @property
    def ledgers_to_delete(self) -> list[Ledger]:
        """What the broker will really delete because of this plan."""
        decisions = self.plan.decisions if self.plan else []
        return [d.ledger for d in decisions if d.release and not self.keepers[d.ledger.id]]

    def kept_by(self) -> Counter[str]:
        """Hot bytes for each reason. A ledger counts towards every reason that applies to it."""
        sizes: Counter[str] = Counter()
        for ledger in (each for each in self.state.ledgers if not each.natively_offloaded):
            reasons = list(self.keepers[ledger.id])
            is_held = self.hold is not None and self.hold < ledger.end
            if is_held and ledger is not self.state.ledgers[-1]:
                is_cold = self.head is not None and ledger.id <= self.head.frontier
                reasons.append(f"our hold (not yet {'released' if is_cold else 'copied'})")
            sizes.update(dict.fromkeys(reasons or [_NOTHING_KNOWN], ledger.size))
        return +sizes


@dataclass(frozen=True)
class TopicStatus:
    name: Topic
    policy: Policy | None
    partitions: list[PartitionStatus]

    @property
    def sizes(self) -> Sizes:
        return sum((each.sizes for each in self.partitions), Sizes())


@dataclass(frozen=True)
class StatusReport:
    topics: list[TopicStatus] = field(default_factory=list)  # those with a policy or a history
    uncovered: list[Topic] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    expiries: list[Expiry] = field(default_factory=list)  # of deleted topics too
    # By partition, the generations that only the bucket has.
    deleted: dict[Topic, Sizes] = field(default_factory=dict)
    locks: dict[Topic, list[Lock]] = field(default_factory=dict)  # of those that have any

    @property
    def unread(self) -> set[Topic]:
        """The topics that an error has kept out of the figures, wholly or in part."""
        return {f.topic.base for f in self.findings if f.topic and f.level is Level.ERROR}

    @property
    def names(self) -> set[Topic]:
        """Of the topics that it has figures for, or should have."""
        deleted = {partition.base for partition in self.deleted}
        return {topic.name for topic in self.topics} | deleted | self.unread

    @property
    def deleted_sizes(self) -> Sizes:
        return sum(self.deleted.values(), Sizes())

    @property
    def sizes(self) -> Sizes:
        return sum((topic.sizes for topic in self.topics), self.deleted_sizes)

    @property
    def partitions(self) -> list[PartitionStatus]:
        return [partition for topic in self.topics for partition in topic.partitions]

    @property
    def sizes_to_free(self) -> tuple[int, int]:
        """On the bookies, and in the built-in offloader's store."""
        return split_by_store([each for p in self.partitions for each in p.ledgers_to_delete])

    @property
    def plans(self) -> list[PartitionPlan]:
        return [each.plan for each in self.partitions if each.plan]

    @property
    def exit_code(self) -> ExitCode:
        return exit_code(self.findings, anything_worked=any(t.policy for t in self.topics))

    def split(self, group: Callable[[Topic], str]) -> "dict[str, StatusReport]":
        """A report for each group that has one of `names`, in order."""
        parts: dict[str, StatusReport] = defaultdict(StatusReport)
        for topic in self.topics:
            parts[group(topic.name)].topics.append(topic)
        for name in self.uncovered:
            parts[group(name)].uncovered.append(name)
        for finding in self.findings:
            if finding.topic:
                parts[group(finding.topic.base)].findings.append(finding)
        for expiry in self.expiries:
            parts[group(expiry.partition.base)].expiries.append(expiry)
        for partition, sizes in self.deleted.items():
            parts[group(partition.base)].deleted[partition] = sizes
        for name, locks in self.locks.items():
            parts[group(name)].locks[name] = locks
        return {name: parts[name] for name in sorted(parts) if parts[name].names}


def find_status(
    context: JobContext,
    policies: Sequence[Policy],
    patterns: Sequence[Pattern] = (),
    *,
    at: int | None = None,
) -> StatusReport:
    """With `at`, today's ledgers are judged as they would be at that time."""
    catalog, parallel = context.catalog, ParallelMap(threads=context.threads)
    if manifest := find_manifest(catalog.store):
        check_cluster(catalog, context.broker, manifest)
    names = HoldNames.of(context.config, manifest)
    scope, topics = survey(context, policies, patterns, parallel, everywhere=True)
    partitions = map_partitions(partial(_partition_status, context, names, at), topics, parallel)
    cap_seals([each.plan for each in partitions if each.plan], context.config.run.max_seals)
    archived = sorted(filter(scope.includes, scope.archived))
    protection_of = load_protections(catalog.store)
    protections = dict(parallel.map(lambda t: (t, protection_of(t)), archived, lambda t: t))
    locks = {name: held for name, each in protections.items() if (held := each.locks_in_force)}
    expiries = parallel.map(
        lambda topic: _expiries(catalog, scope, topic, at or now_millis()),
        [topic for topic in archived if topic not in locks],
        lambda topic: topic,
    )
    heads = _other_heads(catalog, archived, topics, parallel)
    stopped = [finding for topic in locks for finding in _stopped_expiry(scope, topic)]
    findings = [*scope.findings, *parallel.findings, *stopped]
    keys = {name: due_key(scope.policy_for(name), each) for name, each in protections.items()}
    findings += clear_histories([*heads, *(p.head for p in partitions if p.head)], keys.get)
    by_topic = {topic.name: TopicStatus(topic.name, topic.policy, []) for topic in topics}
    for each in partitions:
        topic = by_topic[each.state.partition.base]
        topic.partitions.append(each)
        findings += stray_hold(each.state, topic.policy, names)
        findings += _findings(each, names, is_now=at is None)
    return StatusReport(
        [topic for topic in by_topic.values() if topic.partitions],
        [topic.name for topic in scope.uncovered],
        distinct(findings),
        [expiry for of_topic in expiries for expiry in of_topic],
        sizes_by_partition(heads, topics, scope, findings),
        locks,
    )


def _partition_status(
    context: JobContext, names: HoldNames, at: int | None, topic: TopicState, state: PartitionState
) -> PartitionStatus:
    hold, now = names.position(state), at or now_millis()
    catalog = head = plan = None
    if topic.generation:
        catalog = context.catalog.partition(state.partition, topic.generation.number)
        head = catalog.observed_head(state.ledgers[0].id)
    if topic.policy:
        # With any gap that a run would now record.
        head = head and observed(head, state, topic.limits, head.hold, now_millis())
        planner = Planner(context.broker, topic.policy, topic.limits)
        choice = planner.choose_hold(state, hold, now)
        plan = planner.plan(state, catalog, choice, names.position_in_service(state), now)
    keepers = other_keepers(state, topic.limits, names.present(state), now)
    return PartitionStatus(state, head, plan, keepers, hold, topic.limits, now)


def _other_heads(
    catalog: Catalog, archived: list[Topic], topics: list[TopicState], parallel: ParallelMap
) -> list[Head]:
    """Those of the partitions and generations that are not among `topics`."""
    live, records = live_ledgers(topics), {topic.name: topic.record for topic in topics}
    failed = {each.topic for each in parallel.findings if each.level is Level.ERROR}

    def of_topic(name: Topic) -> list[Head | None]:
        record = records.get(name) or catalog.topic(name)
        return [
            catalog.partition(partition, generation.number).head
            for generation in (record.generations if record else ())
            for partition in (record.partitions(generation) if record else ())
            if (partition, generation.number) not in live and partition not in failed
        ]

    asked = [name for name in archived if name not in failed]
    return [head for heads in parallel.map(of_topic, asked, lambda n: n) for head in heads if head]


def _findings(status: PartitionStatus, names: HoldNames, *, is_now: bool) -> Iterator[Finding]:
    if status.head:
        yield from gap_findings(status.head)
    if plan := status.plan:
        if status.hold is None:
            yield from burst_warning(plan.partition, plan.hold_choice, plan.facts.limits)
        if plan.policy.hold and status.head and status.head.hold:
            yield from replaced_holds(status.state, status.head.hold, names)
        yield from plan_findings(plan)
        has_begun = status.hold or (status.head and not plan.hold_choice.holds)
        if has_begun and is_now:
            yield from reached_limits(plan)


def _stopped_expiry(scope: Scope, topic: Topic) -> Iterator[Finding]:
    if (policy := scope.policy_for(topic)) and policy.expire_after is not None:
        text = f"{topic} is locked, so nothing of it expires under policy {policy.name}."
        yield Finding("locked", Level.NOTE, text, topic=topic)


def _expiries(catalog: Catalog, scope: Scope, topic: Topic, now: int) -> list[Expiry]:
    policy = scope.policy_for(topic)
    if policy is None or policy.expire_after is None:
        return []
    stored = catalog.partitions(catalog.require_topic(topic))
    planned = (plan_expiry(each, policy, now) for each in stored if scope.includes(each.partition))
    return [expiry for expiry in planned if expiry]
