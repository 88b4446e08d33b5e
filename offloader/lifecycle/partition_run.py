"""One run's work on one partition: hold, look for gaps, plan, seal, commit, release."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from offloader.broker import Hold, Ledger, Limits, PartitionState
from offloader.catalog import (
    Generation,
    Head,
    HoldIdentity,
    PartitionCatalog,
    Segment,
    require_marker,
)
from offloader.catalog.gaps import find_gap, gap_of_new_topic, observed, stamp, stamped_by
from offloader.catalog.identity import is_same_partition
from offloader.errors import (
    AccessDeniedError,
    OffloaderError,
    UnknownTopicError,
)
from offloader.lifecycle.assessment import Assessment, assess, history_can_be_held
from offloader.lifecycle.control import Control
from offloader.lifecycle.copy import CopyTask, copy_tasks
from offloader.lifecycle.deployment import Deployment
from offloader.lifecycle.findings import Finding, Level
from offloader.lifecycle.holds import HoldNames, burst_warning, decide_hold
from offloader.lifecycle.releasing import check_cold, release_steps
from offloader.policy.holding import Holding
from offloader.policy.model import Policy
from offloader.policy.patterns import as_argument
from offloader.policy.plan import Action
from offloader.positions import Position
from offloader.reading.source import Source
from offloader.units import now_millis

_STAMP_ATTEMPTS = 3


@dataclass
class Work:
    """What a run got done on one partition."""

    segments: list[Segment] = field(default_factory=list)
    released: int = 0  # ledgers
    sealed: bool = False
    began: bool = False  # this was the partition's first run
    notices: list[Finding] = field(default_factory=list)


class PartitionRun:
    """Every step can be repeated, by this run or by a rival. The lease only saves effort."""

    assessment: Assessment
    _holding: Holding

    def __init__(
        self,
        deployment: Deployment,
        state: PartitionState,
        generation: Generation,
        policy: Policy,
        limits: Limits,
        identity: HoldIdentity,
        work: Work,
    ) -> None:
        self._deployment = deployment
        self._broker = deployment.broker
        self._state = state
        self._generation = generation
        self._policy = policy
        self._limits = limits
        self._identity = identity
        self._names = HoldNames.of(deployment.config, identity.archive)
        self._hold: Hold | None = None
        self._hold_position: Position | None = None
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
        is_new_hold = self._identity.name not in self._state.cursors
        if self._policy.hold and not is_new_hold:
            self._take_hold()
        self._holding = decide_hold(
            self._broker, self._state, self._policy, self._limits, self._names, now_millis()
        )
        self.copies_one_at_a_time = not self._holding.has_room
        if self._holding.holds and is_new_hold:
            self._take_hold()
        if self.catalog.load() and self._holding.holds and is_new_hold:
            self._observe()  # while the evidence that the old hold was gone is still there
        if self._holding.holds:
            self._settle_hold(is_new=is_new_hold)
        else:
            self.close()
        if self.catalog.head is None:
            self._begin()
        self._plan()
        if self._policy.hold:
            self._remove_spare_holds()

    def look_again(self) -> None:
        self._refresh_state()
        self.catalog.load()
        self._plan()

    def seal(self) -> None:
        try:
            with self._covering(self._state.ledgers[-1]):
                self._broker.admin.unload(self.partition)
        except AccessDeniedError:
            self._may_seal = False
            self._shrink_backlog()
            raise
        self.work.sealed = True
        if self._hold is not None:
            self._hold.position()  # takes the lease again, which the unload has ended
        self.look_again()

    def tasks(self) -> list[CopyTask]:
        due, storage_class = self.assessment.ledgers(Action.OFFLOAD), self._policy.storage_class
        return copy_tasks(self.head, self._generation, self._state, due, storage_class)

    def prepare(self, task: CopyTask) -> CopyTask:
        """Where the topic allows no reader beside the hold, the copy takes the hold's place."""
        if self._hold is None or self._holding.has_room:
            return task
        self._hold.step_aside()
        return replace(task, through=self._identity.name)

    def make_room(self) -> bool:
        """After the broker has refused a reader. False if nothing is left to try."""
        if not self.copies_one_at_a_time:
            self.copies_one_at_a_time = True
        elif self._hold is not None and self._holding.has_room:
            self._holding = replace(self._holding, has_room=False)
        else:
            return False
        return True

    def commit(self, segments: Sequence[Segment]) -> None:
        self.catalog.commit(segments)
        self.work.segments += segments
        self._fresh.update(segment.ledger for segment in segments)

    def release(self, control: Control | None = None) -> None:
        """Move the hold past the ledgers that the plan lets go and the catalog has."""
        if self._hold is None or self._hold_position is None:
            return
        due = [
            decision.ledger
            for decision in self.assessment.decisions
            if decision.release
            and decision.ledger.id <= self.head.frontier
            and self._hold_position < Position(decision.ledger.id, decision.ledger.entries - 1)
        ]
        for number, step in enumerate(release_steps(due, trusted=self._fresh)):
            if control and number:
                control.check()
            if listed := self._still_listed(step):
                check_cold(self.catalog, listed, trusted=self._fresh)
                self._move_hold(listed[-1], stamp(self._identity, listed[-1].id))
                self.work.released += len(step)
                self._shrink_backlog()

    def release_ahead(self, ledger: Ledger) -> None:
        """Move the hold past the next of `assessment.ahead`, whose segment is now in the bucket.

        Should the broker delete that ledger before its commit, the next run adopts the segment.
        """
        assert self._hold is not None
        assert self._hold_position is not None
        # A hold that has been moved back keeps the uncopied history again, and must go on doing so.
        if self._still_listed([ledger]) and self._hold.position() >= self._hold_position:
            self._move_hold(ledger, stamp(self._identity, -1))  # a stamp vouches for the catalog
            self.work.released += 1

    def outcome(self) -> Assessment:
        after = self.assessment.advanced(self.head.frontier, self._hold_position, now_millis())
        return replace(after, notices=tuple(self.work.notices))

    def close(self) -> None:
        if self._hold is not None:
            self._hold.close()
            self._hold = None

    def _still_listed(self, ledgers: Sequence[Ledger]) -> list[Ledger]:
        """The broker takes any id, and deletes all before it, so ours must be this topic's."""
        listing = self._broker.admin.ledgers(self.partition)
        self._check_same_life(listing.created_at)
        listed = {ledger.id for ledger in listing.ledgers}
        return [ledger for ledger in ledgers if ledger.id in listed]

    def _move_hold(self, past: Ledger, properties: dict[str, int]) -> None:
        assert self._hold is not None
        target = Position(past.id, past.entries - 1)
        self._hold_position = self._hold.release(target, properties)
        if self._hold_position < target:
            raise OffloaderError(
                f"{self.partition}: the broker left the hold at {self._hold_position} when asked "
                f"to move it to {target}. The next run will try again."
            )

    def _shrink_backlog(self) -> None:
        """Where we may not seal, hold only the open ledger's last entry, which keeps all of it."""
        *closed, last = self._state.ledgers
        position, target = self._hold_position, Position(last.id, last.entries - 2)
        if self._may_seal or self._hold is None or position is None or not self._holding.has_room:
            return
        is_next = all(position >= Position(each.id, each.entries - 1) for each in closed)
        if is_next and position < target and last.entries > 1 and self._still_listed([last]):
            released = -1 if self.head.last_ledger is None else self.head.last_ledger
            self._hold_position = self._hold.release(target, stamp(self._identity, released))

    def _take_hold(self) -> None:
        identity, url = self._identity, self.catalog.store.url
        cursor = self._state.cursors.get(identity.name)
        if stamped_by(cursor) not in (None, identity.archive):
            raise OffloaderError(
                f"{self.partition} is held by another archive that was at {url} before this one, "
                "or is at that URL in another store. If that archive is gone for good, remove its "
                f"hold with `offloader unhold {as_argument(self.partition.base)}`."
            )
        # A former hold keeps the history meanwhile, and tells how much of it is to be held.
        fits = not self._names.former(self._state) and history_can_be_held(
            self._broker, self._state, self._policy, self._limits, now_millis()
        )
        labels = {"offloader.archive": f"{identity.archive:012x}", "offloader.url": url}
        self._hold = self._broker.hold(self.partition, identity.name, labels, at_latest=not fits)

    def _settle_hold(self, *, is_new: bool) -> None:
        """Bring a hold that is not yet in service back to where a former one stands."""
        assert self._hold is not None
        former = self._names.former(self._state)
        if is_new:
            self._refresh_state()
        if is_new and not former:
            self.work.notices += burst_warning(self.partition, self._holding, self._limits)
        cursors = self._state.cursors
        if not former or stamped_by(cursors.get(self._identity.name)) is not None:
            return
        behind = self._names.position(self._state)
        for ledger in self._state.ledgers:
            if behind and ledger.entries and behind < Position(ledger.id, ledger.entries - 1):
                self._hold.take_back(max(behind.next_entry(), Position(ledger.id, 0)))
                self._refresh_state()
                return

    def _remove_spare_holds(self) -> None:
        """Only now that the head no longer names them, or their loss would look like a mishap."""
        if self.head.hold != self._wanted_hold:
            return
        former = self._names.former(self._state)
        for name in former if self._holding.holds else self._names.present(self._state):
            try:
                self._broker.admin.delete_subscription(self.partition, name)
            except AccessDeniedError as error:
                command = ("topics", "unsubscribe", self.partition.url, "--subscription", name)
                text = (
                    f"{error} That hold is no longer used, and will fill the broker's disks. "
                    f"Remove it with `pulsar-admin {shlex.join(command)}`."
                )
                self.work.notices.append(Finding(Level.RISK, text, self.partition))

    @property
    def _wanted_hold(self) -> HoldIdentity | None:
        return self._identity if self._holding.holds else None

    @contextmanager
    def _covering(self, ledger: Ledger) -> Iterator[None]:
        """Holding one entry keeps the whole ledger, and adds next to nothing to the backlog."""
        if self._hold is None or not self.assessment.situation.is_exposed(ledger):
            yield
            return
        last = Position(ledger.id, ledger.entries - 1)
        self._hold.take_back(last)
        try:
            yield
        except AccessDeniedError:
            if self._limits.quota_age:
                # The ledger stays open, and an old message in the hold would block producers.
                self._hold.release(last, stamp(self._identity, -1))
            raise

    def _stamp(self) -> bool:
        """Vouch for the hold at the position that we judged. False if it has moved since."""
        cursor = self._state.cursors.get(self._identity.name)
        if self._hold is None or cursor is None or stamped_by(cursor) is not None:
            return True
        properties = stamp(self._identity, -1)
        if not self._hold.stamp(cursor.mark_delete, properties):
            return False
        stamped = replace(cursor, properties=properties)
        cursors = {**self._state.cursors, self._identity.name: stamped}
        self._state = replace(self._state, cursors=cursors)
        return True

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
        if gap and require_marker(self.catalog.store).created_at <= self._state.created_at:
            first = first.changed(start=gap.after + 1, gaps=(gap,))
        self.catalog.begin(observed(first, self._state, self._limits, self._wanted_hold, now))
        self.work.began = True

    def _plan(self) -> None:
        self._observe()
        cursor = self._state.cursors.get(self._identity.name)
        if self._hold is not None and cursor is not None:
            self._hold_position = cursor.mark_delete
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
