"""One sweep over every topic that the policies cover."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from offloader.broker import PartitionState
from offloader.catalog import Head, Totals, claim, keys
from offloader.catalog.binding import bind
from offloader.catalog.identity import Likeness
from offloader.catalog.manifest import Feature
from offloader.errors import ExitCode, OffloaderError
from offloader.jobs.cancellation import Cancellation
from offloader.jobs.context import JobContext
from offloader.jobs.discovery import Scope, find_scope
from offloader.jobs.findings import Finding, Level, distinct, exit_code
from offloader.jobs.parallel import ParallelMap
from offloader.jobs.topic_state import TopicState, view_topics
from offloader.maintenance.expire import expire, expiry_findings
from offloader.maintenance.gaps import gap_findings
from offloader.offload import notices
from offloader.offload.coverage import note_coverage, note_uncovered
from offloader.offload.generations import end_dead_lives, register
from offloader.offload.hold.choice import HoldNames
from offloader.offload.hold.release import check_nothing_to_rescue
from offloader.offload.partition import PartitionResult, PartitionRun
from offloader.offload.plan import PartitionPlan, cap_seals, urgency
from offloader.offload.progress import Progress
from offloader.offload.scheduler import Scheduler
from offloader.offload.workers.local import OpenWorkers, local_workers
from offloader.policy.matching import is_covered, is_paused
from offloader.policy.model import Policy
from offloader.policy.patterns import Pattern
from offloader.policy.plan import Action
from offloader.topics import Topic
from offloader.units import now_millis, to_millis

_SECONDS_BETWEEN_SEALS = 0.2
_SHORTEST_ROUND = timedelta(minutes=1)
# With no limit to keep ahead of, a round ends only to report, and workers idle as it does.
_ROUND_WITHOUT_LIMITS = timedelta(minutes=5)
_COPYING_PER_PLANNING = 4
# Far longer than one ledger's copy takes, since a rival run may be making it.
_ABANDONED_AFTER = timedelta(days=1)


@dataclass(frozen=True)
class PartitionReport:
    work: PartitionResult
    after: PartitionPlan  # what still waits, and how near the limits are
    head: Head


@dataclass(frozen=True)
class RunReport:
    partitions: list[PartitionReport]
    findings: list[Finding]
    elapsed: timedelta
    busy: set[Topic]  # the partitions that it left to another run

    @property
    def totals(self) -> Totals:
        return Totals.of(each for report in self.partitions for each in report.work.segments)

    @property
    def exit_code(self) -> ExitCode:
        failed = {finding.topic for finding in self.findings if finding.level is Level.ERROR}
        worked = any(
            each.work.segments or each.after.partition not in failed for each in self.partitions
        )
        return exit_code(self.findings, anything_worked=worked)


def run(
    deployment: JobContext,
    policies: Sequence[Policy],
    patterns: Sequence[Pattern] = (),
    *,
    control: Cancellation | None = None,
    progress: Progress | None = None,
    open_workers: OpenWorkers = local_workers,
    if_unclear: Likeness = Likeness.UNCLEAR,
    on_interim: Callable[[RunReport], None] = lambda _report: None,
) -> RunReport:
    """Raises if it cannot start. After that, a topic's failure is a finding in the report.

    A long run gives `on_interim` a report of all that it has done so far, every few minutes.
    """
    started = _Run(deployment, control or Cancellation(), progress or Progress(), if_unclear)
    return started.sweep(policies, patterns, open_workers, on_interim)


class _Run:
    def __init__(
        self,
        deployment: JobContext,
        control: Cancellation,
        progress: Progress,
        if_unclear: Likeness,
    ) -> None:
        self._started = time.monotonic()
        self._deployment = deployment
        self._control = control
        self._progress = progress
        self._if_unclear = if_unclear
        self._fanout = ParallelMap(control)
        self._findings = self._fanout.findings
        self._runs: dict[tuple[Topic, int], PartitionRun] = {}  # the latest, by generation
        self._standing: list[Finding] = []  # what the latest round found, and the next may not
        self._copied_until = now_millis()
        cluster = deployment.broker.admin.cluster_name()
        self._marker = marker = claim(deployment.catalog.store, cluster, now_millis())
        self._identity = marker.hold(deployment.config.require_pulsar().subscription_prefix)
        self._hold_names = HoldNames.of(deployment.config, self._identity.archive)

    def sweep(
        self,
        policies: Sequence[Policy],
        patterns: Sequence[Pattern],
        open_workers: OpenWorkers,
        on_interim: Callable[[RunReport], None],
    ) -> RunReport:
        is_done = self._round(policies, patterns, open_workers)
        while not (is_done or self._control.is_stopped):
            on_interim(self._report())
            try:
                is_done = self._round(policies, patterns, open_workers)
            except OffloaderError as error:
                self._findings.append(Finding.of(error))
                break
        self._fanout.was_stopped |= not is_done
        self._clear_abandoned_uploads()
        return self._report()

    def _round(
        self, policies: Sequence[Policy], patterns: Sequence[Pattern], open_workers: OpenWorkers
    ) -> bool:
        """Plan, copy and tend the archive. A plan gets old, so it may end unfinished: False."""
        deployment, fanout = self._deployment, self._fanout
        archived = set(deployment.catalog.topics())
        scope = find_scope(deployment.broker, policies, patterns, archived=archived)
        # A topic without a policy is of interest only for what earlier runs left on it.
        topics = [topic for topic in scope.topics if topic.policy or topic.name in archived]
        views = view_topics(deployment, topics, fanout, self._if_unclear)
        # After the views, since loading a topic is what gives its namespace a system topic.
        names = [_name(view) for view in views if view.topic.policy]
        self._marker = bind(deployment.catalog, deployment.broker, self._marker, names)
        self._marker = note_coverage(deployment.catalog.store, self._marker, scope, now_millis())
        views = fanout.map(self._register, views, _name)
        covered = [(view, state) for view in views if view.topic.policy for state in view.states]
        runs = fanout.map(lambda pair: self._open(*pair), covered, lambda pair: pair[1].partition)
        self._runs |= {(each.partition, each.catalog.generation): each for each in runs}
        try:
            with open_workers(deployment, self._control, self._progress) as workers:
                self._seal(runs)  # in here, where a signal cuts a stalled broker off
                copier = Scheduler(
                    workers.submit, workers.width, self._control, fanout, self._progress
                )
                due = [each for each in runs if each.assessment.ledgers(Action.OFFLOAD)]
                due.sort(key=lambda each: urgency(each.assessment))
                is_done = copier.copy(due, _end_of_round(runs, self._copied_until))
                # Last, since the broker keeps it, and with the holds let go, which take up room.
                for each in (each for each in runs if each.head.awaits_compacted):
                    each.close()
                    with fanout.guard(each.partition):
                        each.copy_compacted(self._control)
        finally:
            for each in runs:
                each.close()
        self._copied_until = now_millis()
        self._standing = []
        self._tend_archive(scope, archived, views)
        self._standing += scope.findings
        return is_done

    def _register(self, view: TopicState) -> TopicState:
        for state in view.states:
            self._findings += notices.stray_hold(state, view.topic.policy, self._hold_names)
        return register(self._deployment, view, self._identity) if view.topic.policy else view

    def _open(self, view: TopicState, state: PartitionState) -> PartitionRun:
        generation, policy = view.generation, view.topic.policy
        assert generation is not None
        assert policy is not None
        earlier = self._runs.get((state.partition, generation.number))
        work = earlier.work if earlier else PartitionResult()
        run = PartitionRun(
            self._deployment, state, generation, policy, view.limits, self._identity, work
        )
        keep_hold = False
        try:
            run.open()
            check_nothing_to_rescue(run.head, state)
            run.release(self._control)
            keep_hold = any(map(run.assessment.ledgers, (Action.OFFLOAD, Action.SEAL)))
        finally:
            if not keep_hold:
                run.close()
        return run

    def _seal(self, runs: Sequence[PartitionRun]) -> None:
        most = self._deployment.config.run.max_seals
        for run, capped in zip(
            runs, cap_seals([each.assessment for each in runs], most), strict=True
        ):
            run.assessment = capped
            if capped.ledgers(Action.SEAL):
                with self._fanout.guard(run.partition):
                    self._control.check()
                    run.seal()
                    self._progress.sealed(run.partition, capped.decisions[-1].reason)
                    time.sleep(_SECONDS_BETWEEN_SEALS)

    def _tend_archive(
        self, scope: Scope, archived: set[Topic], views: Sequence[TopicState]
    ) -> None:
        """See to every history in the bucket, whether or not its topic and policy still exist."""
        catalog = self._deployment.catalog
        viewed = {_name(view): view for view in views}
        loaded = {key: run.catalog for key, run in self._runs.items()}

        def tend(topic: Topic) -> None:
            view = viewed.get(topic)
            record = view.record if view else catalog.topic(topic)
            if record is None:
                return
            if view or scope.is_gone(topic):
                self._findings += end_dead_lives(self._deployment, record, view, now_millis())
            policy, expiries = scope.policy_for(topic), []
            uncovered = self._uncovered(view, scope) if view else {}
            for generation in record.generations:
                for partition in record.partitions(generation):
                    with fanout.guard(partition):
                        key = (partition, generation.number)
                        home = loaded.get(key) or catalog.partition(*key)
                        # Where there was no hold to remove, this run may just lack the policy.
                        if key in uncovered and home.head and home.head.hold:
                            note_uncovered(home, uncovered[key], now_millis())
                        if home.head:
                            self._standing += gap_findings(home.head)
                        if scope.includes(partition):
                            expiries.append(
                                expire(home, generation, policy, now_millis(), self._control)
                            )
            self._findings += expiry_findings([each for each in expiries if each])

        # Even a run that was told to stop must not exit as if there were no gap.
        fanout = ParallelMap()
        topics = sorted(topic for topic in {*archived, *viewed} if scope.includes(topic))
        fanout.map(tend, topics, lambda topic: topic)
        self._findings += fanout.findings
        self._fanout.was_stopped |= fanout.was_stopped

    def _uncovered(self, view: TopicState, scope: Scope) -> dict[tuple[Topic, int], PartitionState]:
        """Its partitions that have neither a policy nor a hold, with their generation."""
        policies, topic = scope.policies, _name(view)
        if view.generation is None or is_covered(policies, topic) or is_paused(policies, topic):
            return {}
        unheld = (state for state in view.states if not self._hold_names.present(state))
        return {(state.partition, view.generation.number): state for state in unheld}

    def _clear_abandoned_uploads(self) -> None:
        store, features = self._deployment.catalog.store, self._marker.features
        try:
            folders = [keys.DATA, *[keys.COMPACTED] * (Feature.COMPACTED_STATE in features)]
            abort = partial(store.abort_uploads, older_than=_ABANDONED_AFTER)
            if cleared := sum(map(abort, folders)):
                text = f"Unfinished uploads of killed runs were cleared: {cleared:,}."
                self._findings.append(Finding(Level.NOTE, text))
        except OffloaderError as error:
            # A note: a bucket's lifecycle rule can do the same, and no data is at stake.
            text = f"Abandoned uploads were not cleared. {error}"
            self._findings.append(Finding(Level.NOTE, text))

    def _report(self) -> RunReport:
        runs = self._runs.values()
        reports = [PartitionReport(each.work, each.outcome(), each.head) for each in runs]
        findings = [*self._findings, *self._standing]
        for report in reports:
            findings += report.after.findings()
            findings += notices.reached_limits(report.after)
        if self._fanout.was_stopped:
            text = "The run stopped before it was done. The next one carries on."
            findings.append(Finding(Level.RISK, text))
        elapsed = timedelta(seconds=time.monotonic() - self._started)
        return RunReport(reports, distinct(findings), elapsed, self._fanout.busy)


def _end_of_round(runs: Sequence[PartitionRun], began: int) -> int:
    plans = [each.assessment for each in runs]
    has_limits = any(each.margins or each.situation.limits.quota_size for each in plans)
    shortest, now = _SHORTEST_ROUND if has_limits else _ROUND_WITHOUT_LIMITS, now_millis()
    return now + max(to_millis(shortest), (now - began) * _COPYING_PER_PLANNING)


def _name(view: TopicState) -> Topic:
    return view.topic.name
