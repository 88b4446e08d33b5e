"""One run's work on one partition: hold, look for gaps, plan, seal, commit, release."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

from offloader.broker import Ledger, Limits, PartitionState
from offloader.catalog import (
    Generation,
    Head,
    HoldIdentity,
    PartitionCatalog,
    Segment,
    require_manifest,
)
from offloader.catalog.gaps import find_gap, gap_of_new_topic, observed
from offloader.catalog.identity import is_same_partition
from offloader.copying.compacted import copy_compacted, origin_of_compacted
from offloader.copying.ledger import CopyTask, copy_tasks
from offloader.errors import AccessDeniedError, UnknownTopicError
from offloader.jobs.cancellation import Cancellation
from offloader.jobs.context import JobContext
from offloader.jobs.findings import Finding, Level
from offloader.offload.coverage import was_always_covered
from offloader.offload.hold.choice import burst_warning, decide_hold
from offloader.offload.hold.partition_hold import PartitionHold
from offloader.offload.hold.release import check_cold, release_steps
from offloader.offload.plan import PartitionPlan, assess
from offloader.policy.holding import Holding
from offloader.policy.model import Policy
from offloader.policy.plan import Action
from offloader.reading.source import Source
from offloader.units import now_millis

_STAMP_ATTEMPTS = 3
_NOW_FORMAT_2 = (
    "to hold the keys that only its compacted ledger has, the archive has moved to format 2. "
    "offloader 0.1.0 now refuses it, so upgrade any reader or gateway that still has that version."
)


@dataclass
class PartitionResult:
    """What a run got done on one partition."""

    segments: list[Segment] = field(default_factory=list)
    released: int = 0  # ledgers
    sealed: bool = False
    notices: list[Finding] = field(default_factory=list)


class PartitionRun:
    """Every step can be repeated, by this run or by a rival. The lease only saves effort."""

    assessment: PartitionPlan
    _holding: Holding

    def __init__(
        self,
        deployment: JobContext,
        state: PartitionState,
        generation: Generation,
        policy: Policy,
        limits: Limits,
        identity: HoldIdentity,
        work: PartitionResult,
    ) -> None:
        self._deployment = deployment
        self._broker = deployment.broker
        self._state = state
        self._generation = generation
        self._policy = policy
        self._limits = limits
        self._hold = PartitionHold(deployment, state.partition, identity)
        self.partition = state.partition
        self.catalog = PartitionCatalog(deployment.catalog.store, self.partition, generation.number)
        self.work = work
        self.copies_one_at_a_time = False
        self._may_seal = True
        self._fresh: set[int] = set()  # ledgers whose segments we have just written, or read

    @property
    def head(self) -> Head:
        assert self.catalog.head is not None
        return self.catalog.head

    def open(self) -> None:
        """Raises HoldBusyError if another run has the partition."""
        hold, policy, limits = self._hold, self._policy, self._limits
        is_new_hold = hold.identity.name not in self._state.cursors
        if policy.hold and not is_new_hold:
            hold.take(self._state, policy, limits)
        self._holding = decide_hold(
            self._broker, self._state, policy, limits, hold.names, now_millis()
        )
        self.copies_one_at_a_time = not self._holding.has_room
        if not self._holding.holds:
            hold.close()
        elif is_new_hold:
            hold.take(self._state, policy, limits)
        self.catalog.load()
        if hold.is_taken and is_new_hold:
            self._note_new_hold()
        if hold.is_taken and hold.take_over(self._state):
            self._refresh_state()
        if self.catalog.head is None:
            self._begin()
        self._plan()
        # Only now that the head no longer names them, or their loss would look like a mishap.
        if policy.hold and self.head.hold == self._wanted_hold:
            self.work.notices += hold.remove_spare(self._state)

    def look_again(self) -> None:
        self._refresh_state()
        self.catalog.load()
        self._plan()

    def seal(self) -> None:
        last = self._state.ledgers[-1]
        must_cover = self._hold.is_taken and self.assessment.situation.is_exposed(last)
        try:
            with self._hold.covering(last, self._limits) if must_cover else nullcontext():
                self._broker.admin.unload(self.partition)
        except AccessDeniedError:
            self._may_seal = False
            self._shrink_backlog()
            raise
        self.work.sealed = True
        self._hold.renew_lease()  # which the unload has ended
        self.look_again()

    def tasks(self) -> list[CopyTask]:
        due, storage_class = self.assessment.ledgers(Action.OFFLOAD), self._policy.storage_class
        return copy_tasks(self.head, self._generation, self._state, due, storage_class)

    def prepare(self, task: CopyTask) -> CopyTask:
        """Where the topic allows no reader beside the hold, the copy takes the hold's place."""
        if not self._hold.is_taken or self._holding.has_room:
            return task
        self._hold.step_aside()
        return replace(task, through=self._hold.identity.name)

    def make_room(self) -> bool:
        """After the broker has refused a reader. False if nothing is left to try."""
        if not self.copies_one_at_a_time:
            self.copies_one_at_a_time = True
        elif self._hold.is_taken and self._holding.has_room:
            self._holding = replace(self._holding, has_room=False)
        else:
            return False
        return True

    def commit(self, segments: Sequence[Segment]) -> None:
        self.catalog.commit(segments)
        self.work.segments += segments
        self._fresh.update(segment.ledger for segment in segments)

    def copy_compacted(self, control: Cancellation) -> None:
        """What the broker had deleted before the first run, and has in its compacted ledger."""
        origin = origin_of_compacted(self.head, self._generation, self._state)
        task = CopyTask(origin, self._policy.storage_class)
        store = self.catalog.store
        is_readable_by_all = not require_manifest(store).features
        try:
            copied = copy_compacted(task, self._broker, self._deployment.catalog, control)
        finally:
            if is_readable_by_all and require_manifest(store).features:
                self.work.notices.append(Finding(Level.WARNING, _NOW_FORMAT_2, self.partition))

        def record(head: Head) -> Head:
            if not head.awaits_compacted:
                return head
            if copied is None:
                return head.changed(compacted_before_start=False)
            return head.with_compacted(copied)

        head = self.catalog.edit(record)
        if copied and head.compacted is None:
            store.delete([self.catalog.keys.compacted])  # A purge has overtaken it.

    def release(self, control: Cancellation | None = None) -> None:
        """Move the hold past the ledgers that the plan lets go and the catalog has."""
        if not self._hold.is_taken:
            return
        due = [
            decision.ledger
            for decision in self.assessment.decisions
            if decision.release
            and decision.ledger.id <= self.head.frontier
            and self._hold.keeps(decision.ledger)
        ]
        for number, step in enumerate(release_steps(due, trusted=self._fresh)):
            if control and number:
                control.check()
            if listed := self._still_listed(step):
                check_cold(self.catalog, listed, trusted=self._fresh)
                self._hold.move_past(listed[-1], is_committed=True)
                self.work.released += len(step)
                self._shrink_backlog()

    def release_ahead(self, ledger: Ledger) -> None:
        """Move the hold past the next of `assessment.ahead`, whose segment is now in the bucket.

        Should the broker delete that ledger before its commit, the next run adopts the segment.
        """
        # A hold that has been moved back keeps the uncopied history again, and must go on doing so.
        if self._still_listed([ledger]) and not self._hold.was_moved_back():
            self._hold.move_past(ledger, is_committed=False)
            self.work.released += 1

    def outcome(self) -> PartitionPlan:
        after = self.assessment.advanced(self.head.frontier, self._hold.position, now_millis())
        return replace(after, notices=tuple(self.work.notices))

    def close(self) -> None:
        self._hold.close()

    def _still_listed(self, ledgers: Sequence[Ledger]) -> list[Ledger]:
        """The broker takes any id, and deletes all before it, so ours must be this topic's."""
        listing = self._broker.admin.ledgers(self.partition)
        self._check_same_life(listing.created_at)
        listed = {ledger.id for ledger in listing.ledgers}
        return [ledger for ledger in ledgers if ledger.id in listed]

    def _shrink_backlog(self) -> None:
        """Where we may not seal, the open ledger must be kept from filling a quota."""
        last = self._state.ledgers[-1]
        if self._may_seal or not self._holding.has_room:
            return
        if self._hold.can_shrink(self._state) and self._still_listed([last]):
            self._hold.shrink(last, self.head.last_ledger)

    def _note_new_hold(self) -> None:
        if self.catalog.head:
            self._observe()  # while the evidence that the old hold was gone is still there
        if not self._hold.names.former(self._state):
            self.work.notices += burst_warning(self.partition, self._holding, self._limits)
        self._refresh_state()

    @property
    def _wanted_hold(self) -> HoldIdentity | None:
        return self._hold.identity if self._holding.holds else None

    def _stamp(self) -> bool:
        """Vouch for the hold at the position that we judged. False if it has moved since."""
        stamped = self._hold.stamped(self._state)
        self._state = stamped or self._state
        return stamped is not None

    def _begin(self) -> None:
        # The stamp goes first, or a crash would leave a hold that looks moved by force.
        for _ in range(_STAMP_ATTEMPTS):
            if self._stamp():
                break
            self._refresh_state()
        now, start = now_millis(), self._state.ledgers[0].id
        first = Head(
            topic=self.partition.url,
            generation=self._generation.number,
            start=start,
            started_at=now,
            frontier=start - 1,
            checked_at=self._state.seen_at or now,
            compacted_before_start=self._state.compacted_through is not None,
        )
        gap = gap_of_new_topic(self._state, now)
        if gap and was_always_covered(
            self._state, self._policy, require_manifest(self.catalog.store)
        ):
            first = first.changed(start=gap.after + 1, gaps=(gap,))
        self.catalog.begin(observed(first, self._state, self._limits, self._wanted_hold, now))

    def _plan(self) -> None:
        self._observe()
        cursor = self._state.cursors.get(self._hold.identity.name)
        if self._hold.is_taken and cursor is not None:
            self._hold.position = cursor.mark_delete
        # The head names a hold only once it is stamped, or a crash would leave it looking moved.
        if self._stamp() and self.head.hold != self._wanted_hold:
            self.catalog.edit(
                lambda head: observed(
                    head, self._state, self._limits, self._wanted_hold, now_millis()
                )
            )
        self.assessment = assess(
            self._broker,
            self._state,
            self.catalog,
            self._policy,
            self._limits,
            holding=self._holding,
            hold=cursor.mark_delete if cursor else None,
            now=now_millis(),
        )

    def _observe(self) -> None:
        now = now_millis()
        if find_gap(self.head, self._state, self._limits, now):
            self.catalog.adopt_uncommitted(self._state.ledgers[0].id, now)
        self.catalog.edit(lambda head: observed(head, self._state, self._limits, head.hold, now))

    def _refresh_state(self) -> None:
        state = self._broker.admin.state(self.partition)
        self._check_same_life(state.created_at)
        if not is_same_partition(self._state, state):
            source = Source(self.partition, self._generation.number, state.created_at)
            if not source.is_still(state, self._deployment.catalog, self._broker):
                raise self._made_again()
        self._state = state

    def _check_same_life(self, created_at: int) -> None:
        if created_at != self._state.created_at:
            raise self._made_again()

    def _made_again(self) -> UnknownTopicError:
        return UnknownTopicError(f"{self.partition} was deleted and made again during the run.")
