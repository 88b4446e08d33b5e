"""Copying many ledgers at once, while each partition commits and releases in ledger order."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field

from offloader.broker import Ledger, NoRoomError
from offloader.catalog import Segment
from offloader.copying.ledger import CopyTask
from offloader.copying.proof import LedgerGoneError, OpenTransactionError
from offloader.jobs.cancellation import Cancellation
from offloader.jobs.findings import Finding, Level
from offloader.jobs.parallel import ParallelMap
from offloader.offload.partition import PartitionRun
from offloader.offload.progress import Progress
from offloader.units import now_millis

Submit = Callable[[CopyTask], Future[Segment]]

_MOST_REPLANS = 3
# Each release lists the partition's ledgers, so one for every commit would be quadratic.
_MOST_RELEASES = 200


@dataclass(eq=False)
class _Queue:
    run: PartitionRun
    waiting: deque[CopyTask] = field(default_factory=deque)
    started: deque[Future[Segment]] = field(default_factory=deque)  # in ledger order
    ahead: deque[Ledger] = field(default_factory=deque)  # copied first, and committed in turn
    unreleased: int = 0  # commits
    failure: Exception | None = None
    replans: int = 0


class Scheduler:
    """Partitions take turns in the order given, so that a long one cannot starve the others.

    Those that a broker's limit threatens take turns among themselves first.
    """

    def __init__(
        self,
        submit: Submit,
        width: int,
        control: Cancellation,
        fanout: ParallelMap,
        progress: Progress,
    ) -> None:
        self._submit = submit
        self._width = width
        self._control = control
        self._fanout = fanout
        self._progress = progress
        self._urgent_turns: deque[_Queue] = deque()
        self._other_turns: deque[_Queue] = deque()
        self._paused: dict[_Queue, deque[_Queue]] = {}  # until their one copy is settled
        self._in_flight: dict[Future[Segment], _Queue] = {}
        self._until = 0
        self._has_committed = False

    def copy(self, runs: Sequence[PartitionRun], until: int) -> bool:
        """After the time `until` it starts no more. False if that, or a stop, left some waiting."""
        self._until = until
        for run in runs:
            self._enqueue(_Queue(run))
        while self._start_more():
            done, _ = wait(self._in_flight, return_when=FIRST_COMPLETED)
            queues = {self._in_flight.pop(future): None for future in done}
            self._start_more()  # so that no worker idles while we commit
            for queue in queues:
                self._settle(queue)
        left = [queue for queue in (*self._urgent_turns, *self._other_turns) if queue.waiting]
        for queue in left:
            if queue.unreleased and not self._control.is_stopped:
                with self._fanout.guard(queue.run.partition):
                    queue.run.release()
        return not left

    def _enqueue(self, queue: _Queue, *, in_order: bool = False) -> None:
        tasks = queue.run.tasks()
        queue.ahead = deque([] if in_order else queue.run.assessment.ahead)
        early = {ledger.id for ledger in queue.ahead}
        # When their turn comes, the second task finds the object and adopts it.
        queue.waiting.extend([*(task for task in tasks if task.origin.ledger in early), *tasks])
        self._progress.planned(queue.run.partition, [task.origin for task in tasks])
        turns = self._urgent_turns if queue.run.assessment.is_urgent else self._other_turns
        turns.append(queue)

    def _start_more(self) -> bool:
        while len(self._in_flight) < self._width and not self._is_over():
            turns = self._urgent_turns or self._other_turns
            if not turns:
                break
            queue = turns.popleft()
            if queue.started and queue.run.copies_one_at_a_time:
                self._paused[queue] = turns
            elif queue.waiting:
                future = self._submit(queue.run.prepare(queue.waiting.popleft()))
                queue.started.append(future)
                self._in_flight[future] = queue
                turns.append(queue)
        return bool(self._in_flight)

    def _is_over(self) -> bool:
        is_late = now_millis() > self._until
        return self._control.is_stopped or (is_late and self._has_committed)

    def _settle(self, queue: _Queue) -> None:
        if queue.failure is None:
            try:
                self._commit_finished(queue)
            except Exception as error:
                # What was uploaded beyond the failure is adopted by the next attempt.
                queue.failure = error
                queue.waiting.clear()
                queue.started.clear()
        # A copy that is under way may yet save its ledger, so no gap is judged before it ends.
        if queue.failure is not None and queue not in self._in_flight.values():
            failure, queue.failure = queue.failure, None
            with self._fanout.guard(queue.run.partition):
                self._recover(queue, failure)
        if queue in self._paused:
            self._paused.pop(queue).append(queue)
        if not (queue.waiting or queue.started or queue.failure):
            queue.run.close()

    def _commit_finished(self, queue: _Queue) -> None:
        run, started = queue.run, queue.started
        segments = []
        while started and started[0].done() and started[0].exception() is None:
            segment = started.popleft().result()
            if queue.ahead:
                run.release_ahead(queue.ahead.popleft())
            else:
                segments.append(segment)
        if segments:
            run.commit(segments)
            self._progress.committed(run.partition, segments)
            self._has_committed = True
            queue.unreleased += len(segments)
        failure = started[0].exception() if started and started[0].done() else None
        is_last = failure or not (queue.waiting or started)
        if queue.unreleased > (0 if is_last else len(run.assessment.decisions) // _MOST_RELEASES):
            queue.unreleased = 0
            run.release()
        if failure:
            raise failure

    def _recover(self, queue: _Queue, error: Exception) -> None:
        if isinstance(error, LedgerGoneError) and queue.replans < _MOST_REPLANS:
            # Looking again records the gap, and the later ledgers can still be saved.
            queue.replans += 1
            queue.run.look_again()
            self._enqueue(queue)
            return
        if isinstance(error, NoRoomError) and queue.run.make_room():
            queue.run.look_again()
            self._enqueue(queue)
            return
        if queue.ahead:
            # Nothing holds the history, so it must not wait for a newer ledger that fails.
            self._enqueue(queue, in_order=True)
        if not isinstance(error, OpenTransactionError):
            raise error
        self._fanout.findings.append(Finding(Level.NOTE, str(error), queue.run.partition))
