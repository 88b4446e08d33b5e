"""`run --now`: offloading all of some topics, and saying whether each can now be deleted."""

import logging
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from offloader.broker import PartitionStats
from offloader.catalog import find_manifest
from offloader.config import Config
from offloader.errors import ExitCode, OffloaderError, UsageError
from offloader.findings import Finding, Level, distinct
from offloader.jobs.context import JobContext, open_context
from offloader.jobs.discovery import Scope, find_scope
from offloader.jobs.failures import finding_of
from offloader.jobs.parallel import ParallelMap
from offloader.maintenance.key_findings import key_faults
from offloader.maintenance.verify.verification import verify
from offloader.offload.deletion import Obstacle, find_obstacles
from offloader.offload.hold.names import HoldNames
from offloader.offload.lent_holds import remove_lent_holds
from offloader.offload.report import PartitionResult, RunProgress, RunReport
from offloader.offload.run import RunOptions, run
from offloader.policy.decisions import Action
from offloader.policy.immediate import ImmediatePolicy, immediate
from offloader.policy.model import Policy
from offloader.policy.patterns import Pattern
from offloader.topics import Topic
from offloader.units import now_millis

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Verdict:
    topic: Topic
    obstacles: list[Obstacle]
    is_gone: bool
    has_expired: bool  # messages that the broker may still have

    @property
    def is_safe(self) -> bool:
        return not self.obstacles

    def __str__(self) -> str:
        if self.is_gone:
            but = f", but its archive has trouble: {', '.join(self.obstacles)}"
            return f"{self.topic} is already deleted{but if self.obstacles else ''}."
        if self.obstacles:
            return f"{self.topic} is not safe to delete: {', '.join(self.obstacles)}."
        what = "all that has not expired is" if self.has_expired else "it is all"
        return f"{self.topic} is safe to delete: {what} archived, and nothing uses it."


@dataclass(frozen=True, kw_only=True)
class RetirementReport(RunReport):
    verdicts: list[Verdict]

    @property
    def is_safe(self) -> bool:
        return bool(self.verdicts) and all(each.is_safe for each in self.verdicts)

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.DONE if self.is_safe else super().exit_code or ExitCode.AT_RISK


def retire(
    context: JobContext,
    policies: Sequence[Policy],
    patterns: Sequence[Pattern],
    options: RunOptions,
) -> RetirementReport:
    """Raises if it cannot start. `patterns` name whole topics."""
    policies = immediate(policies)

    def look() -> tuple[Scope, HoldNames]:
        archived = set(context.catalog.topics())
        scope = find_scope(context.broker, policies, patterns, archived=archived)
        return scope, _hold_names(context)

    scope, names = look()
    _refuse_to_copy_in_clear(scope)
    before = _stats_of(context, scope)
    held = {each for each, stats in before.items() if names.current in stats.subscriptions}
    try:
        report = run(_without_cap_on_seals(context), policies, patterns, options)
        scope, names = look()
    except BaseException:
        _clean_up(context.config, scope, held)
        raise
    sealed = {each.plan.partition for each in report.partitions if each.sealed}
    # Where we could not seal, the operator is about to.
    due = {each.plan.partition for each in report.partitions if each.plan.ledgers(Action.SEAL)}
    options.progress.checking(len(_partitions(scope)))
    left = remove_lent_holds(context, scope.topics, names, to_be_sealed=(held | due) - sealed)
    for each in report.partitions:
        is_lent = isinstance(policy := each.plan.policy, ImmediatePolicy) and policy.lends_hold
        if is_lent and each.took_hold and all(f.topic != each.plan.partition for f in left):
            each.took_hold, each.released = False, 0  # the broker is as it was
    findings = [*report.findings, *scope.findings, *left, *_verify(context, scope)]
    before_seal = {each: stats for each, stats in before.items() if each in sealed}
    findings += _obstacles(context, scope, names, before_seal, options.progress)
    verdicts = list(_verdicts(scope, findings))
    findings += _note_retired(context, report, {each.topic for each in verdicts if each.is_safe})
    findings += [
        Finding("safe-to-delete", Level.NOTE, str(each), topic=each.topic)
        for each in verdicts
        if each.is_safe
    ]
    return RetirementReport(
        report.partitions, distinct(findings), report.elapsed, report.busy, verdicts=verdicts
    )


def _refuse_to_copy_in_clear(scope: Scope) -> None:
    """The stand-in has no key, and nothing later would encrypt a topic that is then deleted."""
    disabled = [each for each in scope.policies if each.encryption_key and not each.enabled]
    for topic in (each for each in scope.topics if each.policy and not each.policy.topics):
        if policy := next((each for each in disabled if each.covers(topic.name)), None):
            raise UsageError(
                f"Policy {policy.name} would encrypt {topic.name}, but is disabled. Enable it, or "
                "take the topic out of it."
            )


def _hold_names(context: JobContext) -> HoldNames:
    return HoldNames.of(context.config, find_manifest(context.catalog.store))


def _clean_up(config: Config, scope: Scope, held: Collection[Topic]) -> None:
    """After a run that broke off, and may have closed its connections. `held` were held before."""
    topics = [
        replace(topic, partitions=tuple(each for each in topic.partitions if each not in held))
        for topic in scope.topics
    ]
    try:
        with open_context(config) as context:
            findings = remove_lent_holds(context, topics, _hold_names(context))
    except OffloaderError as error:
        findings = [finding_of(error)]
    for finding in findings:
        log.warning("A hold may be left. %s %s", finding.text, finding.remedy)


def _note_retired(context: JobContext, report: RunReport, safe: Collection[Topic]) -> list[Finding]:
    """So that the run which finds them deleted raises no alarm. They are safe even if it fails."""

    def note(result: PartitionResult) -> None:
        catalog = context.catalog.partition(result.plan.partition, result.head.generation)
        catalog.edit(lambda head: head.changed(retired_at=head.retired_at or now_millis()))

    parallel = ParallelMap(threads=context.threads)
    retired = [each for each in report.partitions if each.plan.partition.base in safe]
    parallel.map(note, retired, lambda each: each.plan.partition)
    return [replace(each, level=Level.WARNING) for each in parallel.findings]


def _without_cap_on_seals(context: JobContext) -> JobContext:
    settings = context.config.run.model_copy(update={"max_seals": sys.maxsize})
    return replace(context, config=context.config.model_copy(update={"run": settings}))


def _partitions(scope: Scope) -> list[Topic]:
    return [partition for topic in scope.topics for partition in topic.partitions]


def _stats_of(context: JobContext, scope: Scope) -> dict[Topic, PartitionStats]:
    """The run tells of a partition that does not answer."""
    parallel, stats = ParallelMap(threads=context.threads), context.broker.admin.stats
    return dict(parallel.map(lambda each: (each, stats(each)), _partitions(scope), lambda p: p))


def _verify(context: JobContext, scope: Scope) -> list[Finding]:
    """The broker may have the last readable copy of what an earlier run had stored."""
    patterns = [each for each in scope.patterns if any(map(each.matches, scope.archived))]
    if not patterns:
        return []
    findings = verify(context.catalog, patterns, threads=context.threads).findings
    for topic in filter(scope.includes, scope.archived):
        _, faults = key_faults(context.catalog, (), [topic])
        findings += [replace(each, level=Level.ERROR, topic=topic) for each in faults]
    return findings


def _obstacles(
    context: JobContext,
    scope: Scope,
    names: HoldNames,
    before_seal: Mapping[Topic, PartitionStats],
    progress: RunProgress,
) -> list[Finding]:
    def check(partition: Topic) -> list[Finding]:
        try:
            return list(find_obstacles(context, partition, names, before_seal.get(partition)))
        finally:
            progress.checked()

    parallel = ParallelMap(threads=context.threads)
    found = parallel.map(check, _partitions(scope), lambda each: each)
    return [*parallel.findings, *(finding for each in found for finding in each)]


def _verdicts(scope: Scope, findings: Sequence[Finding]) -> Iterator[Verdict]:
    """Trouble that names no topic counts against all."""
    against: dict[Topic | None, set[Obstacle]] = defaultdict(set)
    for finding in findings:
        if obstacle := _obstacle_in(finding):
            against[finding.topic.base if finding.topic else None].add(obstacle)
    expired = {each.topic.base for each in findings if each.topic and each.code == "safe-to-delete"}
    live = {*(topic.name for topic in scope.topics), *filter(scope.includes, scope.scalable)}
    for topic in sorted({*live, *filter(scope.includes, scope.archived)}):
        found = against[topic] | against[None]
        obstacles = [each for each in Obstacle if each in found]
        yield Verdict(
            topic, obstacles, topic not in live and scope.is_gone(topic), topic in expired
        )


def _obstacle_in(finding: Finding) -> Obstacle | None:
    if isinstance(finding.cause, Obstacle):
        return finding.cause
    if finding.code in ("scalable-topic", "v1-namespace"):
        return Obstacle.UNCOPIED
    if finding.level is Level.LOSS:
        return Obstacle.GAP if finding.code == "gap" else Obstacle.DAMAGE
    return Obstacle.ERROR if finding.level is Level.ERROR else None
