"""How things stand, and what a run would do. It changes nothing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from offloader.broker import PartitionState
from offloader.catalog import Catalog, Head, Totals, find_manifest
from offloader.catalog.binding import check_cluster
from offloader.catalog.gaps import observed
from offloader.errors import ExitCode
from offloader.jobs.context import JobContext
from offloader.jobs.discovery import Scope, find_scope
from offloader.jobs.findings import Finding, distinct, exit_code
from offloader.jobs.parallel import ParallelMap
from offloader.jobs.topic_state import TopicState, view_topics
from offloader.maintenance.expire import Expiry, plan_expiry
from offloader.maintenance.gaps import gap_findings
from offloader.offload import notices
from offloader.offload.hold.choice import HoldNames, burst_warning, decide_hold
from offloader.offload.plan import PartitionPlan, assess, cap_seals
from offloader.policy.keepers import other_keepers
from offloader.policy.model import Policy
from offloader.policy.patterns import Pattern
from offloader.policy.plan import Action
from offloader.positions import Position
from offloader.topics import Topic
from offloader.units import now_millis


@dataclass(frozen=True)
class PartitionStatus:
    state: PartitionState
    head: Head | None
    assessment: PartitionPlan | None  # None if no policy covers it
    keepers: dict[int, list[str]]  # by ledger id: what keeps it hot besides our hold
    hold: Position | None

    @property
    def cold(self) -> Totals:
        return self.head.totals if self.head else Totals.of([])

    @property
    def both_size(self) -> int:
        head = self.head
        cold = range(head.first_ledger, head.frontier + 1) if head else range(0)
        return sum(ledger.size for ledger in self.state.ledgers if ledger.id in cold)

    @property
    def hot_size(self) -> int:
        return sum(ledger.size for ledger in self.state.ledgers)

    @property
    def size_to_free(self) -> int:
        """What the broker will really delete because of this plan."""
        decisions = self.assessment.decisions if self.assessment else []
        return sum(d.ledger.size for d in decisions if d.release and not self.keepers[d.ledger.id])

    def kept_by(self) -> Counter[str]:
        """Hot bytes for each reason. A ledger counts towards every reason that applies to it."""
        sizes: Counter[str] = Counter()
        for ledger in self.state.ledgers:
            reasons = list(self.keepers[ledger.id])
            is_held = self.hold is not None and self.hold < Position(ledger.id, ledger.entries - 1)
            if is_held and ledger is not self.state.ledgers[-1]:
                is_cold = self.head is not None and ledger.id <= self.head.frontier
                reasons.append(f"our hold (not yet {'released' if is_cold else 'copied'})")
            sizes.update(dict.fromkeys(reasons or [_NOTHING_KNOWN], ledger.size))
        return +sizes


_NOTHING_KNOWN = "nothing known (the broker trims every few minutes)"


@dataclass(frozen=True)
class TopicStatus:
    name: Topic
    policy: Policy | None
    partitions: list[PartitionStatus]


@dataclass(frozen=True)
class StatusReport:
    topics: list[TopicStatus]  # those with a policy or a history
    uncovered: list[Topic]
    findings: list[Finding]
    expiries: list[Expiry] = field(default_factory=list)  # of deleted topics too

    @property
    def partitions(self) -> list[PartitionStatus]:
        return [partition for topic in self.topics for partition in topic.partitions]

    @property
    def exit_code(self) -> ExitCode:
        return exit_code(self.findings, anything_worked=any(t.policy for t in self.topics))

    def size(self, action: Action) -> int:
        assessments = [each.assessment for each in self.partitions if each.assessment]
        return sum(ledger.size for each in assessments for ledger in each.ledgers(action))


def survey(
    deployment: JobContext,
    policies: Sequence[Policy],
    patterns: Sequence[Pattern] = (),
    *,
    at: int | None = None,
) -> StatusReport:
    """With `at`, today's ledgers are judged as they would be at that time."""
    broker, catalog, fanout = deployment.broker, deployment.catalog, ParallelMap()
    if marker := find_manifest(catalog.store):
        check_cluster(catalog, broker, marker)
    names = HoldNames.of(deployment.config, marker.hold("").archive if marker else None)
    archived = set(catalog.topics())
    scope = find_scope(broker, policies, patterns, archived=archived, everywhere=True)
    topics = [topic for topic in scope.topics if topic.policy or topic.name in archived]
    views = view_topics(deployment, topics, fanout)
    pairs = [(view, state) for view in views for state in view.states]
    partitions = fanout.map(
        lambda pair: _survey_partition(deployment, names, *pair, at),
        pairs,
        lambda pair: pair[1].partition,
    )
    assessments = [each.assessment for each in partitions if each.assessment]
    capped = {a.partition: a for a in cap_seals(assessments, deployment.config.run.max_seals)}
    by_topic = {
        view.topic.name: TopicStatus(view.topic.name, view.topic.policy, []) for view in views
    }
    expiries = fanout.map(
        lambda topic: _expiries(catalog, scope, topic, now_millis() if at is None else at),
        sorted(filter(scope.includes, archived)),
        lambda topic: topic,
    )
    findings = [*scope.findings, *fanout.findings]
    for each in partitions:
        partition = each.state.partition
        topic = by_topic[partition.base]
        topic.partitions.append(replace(each, assessment=capped.get(partition)))
        findings += notices.stray_hold(each.state, topic.policy, names)
        if each.head:
            findings += gap_findings(each.head)
        if each.assessment:
            findings += each.assessment.findings()
            has_begun = each.hold or (each.head and not each.assessment.holding.holds)
            if has_begun and at is None:
                findings += notices.reached_limits(each.assessment)
    return StatusReport(
        [topic for topic in by_topic.values() if topic.partitions],
        [topic.name for topic in scope.uncovered],
        distinct(findings),
        [expiry for of_topic in expiries for expiry in of_topic],
    )


def _expiries(catalog: Catalog, scope: Scope, topic: Topic, now: int) -> list[Expiry]:
    policy = scope.policy_for(topic)
    if policy is None or policy.expire_after is None:
        return []
    homes = catalog.partitions(catalog.require_topic(topic))
    planned = (plan_expiry(home, policy, now) for home in homes if scope.includes(home.partition))
    return [expiry for expiry in planned if expiry]


def _survey_partition(
    deployment: JobContext,
    names: HoldNames,
    view: TopicState,
    state: PartitionState,
    at: int | None,
) -> PartitionStatus:
    generation, policy, hold = view.generation, view.topic.policy, names.position(state)
    now = now_millis() if at is None else at
    catalog = head = assessment = None
    if generation:
        catalog = deployment.catalog.partition(state.partition, generation.number)
        head = catalog.head
    if policy:
        head = head and observed(head, state, view.limits, head.hold, now_millis())
        holding = decide_hold(deployment.broker, state, policy, view.limits, names, now)
        assessment = assess(
            deployment.broker,
            state,
            catalog,
            policy,
            view.limits,
            holding=holding,
            hold=hold,
            now=now,
            head=head,
        )
        if hold is None:
            warnings = tuple(burst_warning(state.partition, holding, view.limits))
            assessment = replace(assessment, notices=warnings)
    keepers = other_keepers(state, view.limits, names.present(state), now)
    return PartitionStatus(state, head, assessment, keepers, hold)
