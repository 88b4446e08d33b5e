"""A run's last step: its tables. They are worked on by another thread, so that rounds can go on.

Nothing of Iceberg is imported unless a policy asks for a table, or one has messages to lose.
"""

import math
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from offloader.catalog.protection import Protection, load_protection
from offloader.errors import OffloaderError, UnavailableError
from offloader.findings import Finding, Level
from offloader.iceberg import open_tables
from offloader.iceberg.names import TableName
from offloader.iceberg.pace import Pace
from offloader.iceberg.records import record_editor, record_key, record_keys
from offloader.iceberg.removals import Cut, Removals, unarchived
from offloader.iceberg.update import Update
from offloader.jobs.cancellation import Cancellation
from offloader.jobs.context import JobContext
from offloader.jobs.discovery import Scope
from offloader.jobs.failures import finding_of
from offloader.jobs.parallel import ParallelMap
from offloader.jobs.topic_state import TopicState
from offloader.maintenance.table_copies import table_failures
from offloader.policy.model import Policy
from offloader.topics import Topic
from offloader.units import format_duration, now_millis, to_millis

if TYPE_CHECKING:
    from offloader.iceberg.tables import Tables

_TURN_SECONDS = 60.0  # so that one table's backfill does not keep the others waiting
_AGAIN_SECONDS = 300.0  # nor leaves them behind, for all the hours that it takes
_POLL_SECONDS = 0.05
_SECONDS_TO_STOP = 20.0  # for a last commit, once the run is told to stop
_SILENT_SECONDS_TO_STOP = 10.0  # One that has shown no life for this long is not waited for.
_SECONDS_TO_END = 3.0
_MOST_HANGS = 3


@dataclass
class _Job:
    topic: Topic
    policy: Policy | None
    has_table: bool
    update: Update = field(default_factory=Update)
    is_updated: bool = False  # as opposed to only kept free of what was removed
    is_done: bool = False  # at least once
    has_failed: bool = False
    due_at: float = 0.0  # by time.monotonic, for its next turn


class TableUpdates:
    def __init__(self, context: JobContext, cancellation: Cancellation) -> None:
        self._context = context
        self._cancellation = cancellation
        self._jobs: list[_Job] = []
        self._knows_jobs = False
        self._findings: list[Finding] = []
        self._resources = ExitStack()
        self._opened: Tables | None = None
        self._thread: threading.Thread | None = None
        self._alive_at = 0.0

    def run(
        self, scope: Scope, topics: Sequence[TopicState], meanwhile: Callable[[], None]
    ) -> None:
        """`meanwhile` is called on this thread, often, for as long as a table takes."""
        try:
            self._jobs, self._knows_jobs = self._find_jobs(scope, topics), True
        except OffloaderError as error:
            self._findings.append(finding_of(error))
        # In a fixed order, runs that end early would always leave out the same tables.
        waiting, hangs = deque(random.sample(self._jobs, len(self._jobs))), 0
        with ExitStack() as at_end:
            at_end.callback(self._wait_for_thread)  # last, once its connections are closed
            at_end.callback(self._resources.close)
            while hangs < _MOST_HANGS and not self._cancellation.is_stopped:
                if all(job.is_done for job in waiting):
                    break
                job = waiting.popleft()
                if job.due_at <= time.monotonic() and not self._give_turn(job, meanwhile):
                    hangs += 1
                elif not job.has_failed:
                    waiting.append(job)

    @property
    def complete_at(self) -> dict[Topic, int | None] | None:
        """For each table that is to be kept up to date, when it last was, if that is known."""
        if not self._knows_jobs:
            return None
        return {job.topic: job.update.complete_at for job in self._jobs if job.is_updated}

    def findings(self, *, is_over: bool) -> list[Finding]:
        found = list(self._findings)
        for job in self._jobs:
            name, rows = TableName.of(job.topic), job.update.rows
            found += job.update.findings
            if is_over and rows:
                text = f"Added {rows:,} row{'' if rows == 1 else 's'} to table {name}."
                found.append(Finding("table", Level.NOTE, text, topic=job.topic))
            if is_over and not job.is_done:
                text = f"The run ended before table {name} was done."
                remedy = "The next carries on."
                found.append(Finding("table", Level.WARNING, text, remedy, topic=job.topic))
        return found

    def _find_jobs(self, scope: Scope, topics: Sequence[TopicState]) -> list[_Job]:
        existing = set(record_keys(self._context.catalog.store))
        if not (existing or any(policy.table for policy in scope.policies)):
            return []
        jobs, known = [], {*scope.archived, *(each.name for each in topics if each.record)}
        for topic in sorted(filter(scope.includes, known)):
            job = _Job(topic, scope.policy_for(topic), record_key(topic) in existing)
            job.is_updated = bool(job.policy and job.policy.table)
            jobs += [job] if job.is_updated or job.has_table else []
        return jobs

    def _give_turn(self, job: _Job, meanwhile: Callable[[], None]) -> bool:
        """False if it hangs. Its thread is then left behind, and does not keep the process."""
        own, timeout = Cancellation(), self._context.config.tables.timeout
        paced = partial(self._cancellation.pace_behind_others, while_waiting=self._note_life)
        pace = Pace(own, self._note_life, time.monotonic() + _TURN_SECONDS, on_hot_bytes=paced)
        thread = threading.Thread(target=self._work, args=(job, pace), name="table", daemon=True)
        self._note_life()
        self._thread = thread
        thread.start()
        give_up_at = math.inf
        try:
            while not _has_ended(thread):
                now = time.monotonic()
                if now - self._alive_at > timeout.total_seconds():
                    self._fail(job, [finding_of(_hang_error(timeout), job.topic)])
                    self._resources.close()  # A reader keeps the broker from deleting ledgers.
                    self._opened = self._thread = None
                    return False
                if own.is_stopped and now - self._alive_at > _SILENT_SECONDS_TO_STOP:
                    self._thread = None
                    return False
                if now > give_up_at:
                    return False
                if not self._cancellation.is_stopped:
                    meanwhile()
                elif not own.is_stopped:
                    own.stop()
                    give_up_at = now + _SECONDS_TO_STOP
            return True
        finally:
            own.stop()

    def _wait_for_thread(self) -> None:
        """Arrow can abort a process that exits while a thread is inside it."""
        if self._thread:
            self._thread.join(_SECONDS_TO_END)

    def _note_life(self, _rows: int = 0) -> None:
        self._alive_at = time.monotonic()

    def _work(self, job: _Job, pace: Pace) -> None:
        failures = ParallelMap()
        with failures.guard(job.topic):
            if self._advance(job, pace):
                job.is_done, job.due_at = True, time.monotonic() + _AGAIN_SECONDS
        self._fail(job, failures.findings)

    def _fail(self, job: _Job, failures: Sequence[Finding]) -> None:
        if failures and not job.has_failed:
            job.is_done = job.has_failed = True
            self._findings += table_failures(failures, job.topic, "is not up to date")

    def _advance(self, job: _Job, pace: Pace) -> bool:
        """False if it needs another turn."""
        catalog, topic = self._context.catalog, job.topic
        protection = load_protection(catalog.store, topic)
        if protection.encryption_key or (job.policy and job.policy.encryption_key):
            job.is_updated = False
            self._findings.append(_encrypted(job))
        record = record_editor(catalog.store, topic).value if job.has_table else None
        cuts = self._expired_and_unarchived(job, protection) if record else []
        if record and (
            cuts or (not job.is_updated and Removals.since(record, catalog, protection))
        ):
            self._findings += self._tables().follow_removals(topic, pace, cuts=cuts)
        if job.is_updated:
            job.update.is_complete = job.update.is_busy = False
            self._tables().advance(topic, pace, job.update)
            job.has_table = True
        return not job.is_updated or job.update.is_complete or job.update.is_busy

    def _expired_and_unarchived(self, job: _Job, protection: Protection) -> list[Cut]:
        """Other rows expire with a segment. These follow the last one, so they go by their age."""
        catalog, policy = self._context.catalog, job.policy
        if policy is None or policy.expire_after is None or protection.locks_in_force:
            return []
        before = now_millis() - to_millis(policy.expire_after + policy.expire_grace)
        record, cuts = catalog.require_topic(job.topic), []
        for each in catalog.partitions(record):
            if each.head and not each.head.totals.segments:
                has_ended = record.generation(each.generation).ended_at is not None
                cuts += unarchived(each, with_rest=has_ended, before=before)
        return cuts

    def _tables(self) -> "Tables":
        if self._opened is None:
            self._opened = self._resources.enter_context(open_tables(self._context.config))
        return self._opened


def _has_ended(thread: threading.Thread) -> bool:
    thread.join(_POLL_SECONDS)
    return not thread.is_alive()


def _hang_error(timeout: timedelta) -> UnavailableError:
    return UnavailableError(
        f"It made no progress for {format_duration(timeout)}.",
        "Check its catalog, or raise tables.timeout.",
    )


def _encrypted(job: _Job) -> Finding:
    if job.has_table:
        text = f"{job.topic} is encrypted. Its table is in clear, and gets no more messages."
        remedy = "`offloader encrypt` drops the table, and so does `offloader table drop`."
    else:
        text = f"{job.topic} is encrypted, so it gets no table: that would be in clear."
        remedy = "Give it a policy without `table`."
    return Finding("table", Level.WARNING, text, remedy, topic=job.topic)
