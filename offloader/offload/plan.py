"""Making the plans that `offloader plan` prints and `offloader run` executes. It only reads."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import timedelta

from offloader.broker import (
    UNKNOWN_TIME,
    Broker,
    EntryKind,
    Ledger,
    Limits,
    NoRoomError,
    PartitionState,
)
from offloader.catalog import Head, PartitionCatalog
from offloader.catalog.documents import REPAIR
from offloader.errors import CorruptArchiveError
from offloader.policy.decisions import Action, Decision, PlanInput, decide
from offloader.policy.hold_choice import HoldChoice, choose_hold
from offloader.policy.limits import EARLY, age_limits, history_fits_quota
from offloader.policy.margins import Margin, margins
from offloader.policy.model import Policy
from offloader.positions import EARLIEST, LATEST, Position
from offloader.topics import Topic
from offloader.units import to_millis
from offloader.wire.entries import MalformedEntryError, parse_entry

_FIRST_ENTRY_SECONDS = 2.0


@dataclass(frozen=True)
class PartitionPlan:
    partition: Topic
    policy: Policy
    hold_choice: HoldChoice
    facts: PlanInput
    decisions: list[Decision]  # one for each ledger, oldest first
    now: int

    def ledgers(self, action: Action) -> list[Ledger]:
        return [decision.ledger for decision in self.decisions if decision.action is action]

    @property
    def margins(self) -> list[Margin]:
        return margins(self.facts, holds=self.hold_choice.holds, now=self.now)

    @property
    def is_urgent(self) -> bool:
        return any(decision.urgent for decision in self.decisions)

    @property
    def urgency(self) -> tuple[bool, timedelta, int]:
        """Sorts first what cannot wait, then what is nearest to a limit, then what is oldest."""
        margin = min((each.left for each in self.margins), default=timedelta.max)
        began = (self.facts.began_at[each.id] for each in self.facts.uncopied)
        return not self.is_urgent, margin, min(began, default=LATEST.ledger)


def cap_seals(plans: Iterable[PartitionPlan], most: int) -> None:
    """Each seal makes a topic's clients reconnect, so those that can wait are spread over runs."""
    due = sorted((each for each in plans if each.ledgers(Action.SEAL)), key=lambda p: p.urgency)
    reason = f"due to be sealed, but run.max_seals allows {most} at a time"
    for plan in due[most:]:
        if not (most and plan.decisions[-1].urgent):
            plan.decisions[-1] = Decision(plan.decisions[-1].ledger, Action.KEEP, reason)


@dataclass(frozen=True)
class Planner:
    """For the partitions of one topic. `hold` is where the hold stands, if there is one."""

    broker: Broker
    policy: Policy
    limits: Limits

    def choose_hold(self, state: PartitionState, hold: Position | None, now: int) -> HoldChoice:
        choice = choose_hold(self.policy, self.limits, state, hold, has_room=True, now=now)
        is_idle = hold and all(hold >= each.end for each in state.ledgers if each.entries)
        if not choice.holds or is_idle or self._has_room(state.partition, 1 if hold else 2):
            return choice
        return choose_hold(self.policy, self.limits, state, hold, has_room=False, now=now)

    def can_hold_history(self, state: PartitionState, now: int) -> bool:
        began_at = self._began_at(state, None, now, holds=True) if self.limits.quota_age else {}
        return _first_hold(PlanInput(state.ledgers, began_at, self.limits), now) == EARLIEST

    def plan(
        self,
        state: PartitionState,
        catalog: PartitionCatalog | None,
        choice: HoldChoice,
        hold: Position | None,
        now: int,
    ) -> PartitionPlan:
        """Where there is no hold yet, it plans as if a run had just taken one."""
        policy = self.policy.model_copy(update={"hold": choice.holds})
        head = catalog.head if catalog else None
        facts = PlanInput(
            ledgers=state.ledgers,
            offloaded_at=_cold_ledgers(state, catalog, head) if catalog and head else {},
            began_at=self._began_at(state, head, now, holds=choice.holds),
            limits=self.limits,
            frontier=head.frontier if head else -1,
            hold_is_leaving=choice.is_leaving,
            terminated=state.terminated,
        )
        if choice.holds:
            facts = replace(facts, hold=hold or _first_hold(facts, now))
        decisions = decide(facts, policy, now)
        due = [decision.ledger for decision in decisions if decision.action is Action.OFFLOAD]
        if due and (blocked := self._first_blocked(state.partition, due)) is not None:
            facts = replace(facts, open_transaction_in=blocked)
            decisions = decide(facts, policy, now)
        return PartitionPlan(state.partition, self.policy, choice, facts, decisions, now)

    def _has_room(self, partition: Topic, subscriptions: int) -> bool:
        """Trying is the one test of all the limits, and `consume` permission is enough for it."""
        try:
            with ExitStack() as readers:
                for _ in range(subscriptions):
                    readers.enter_context(self.broker.read(partition, LATEST))
        except NoRoomError:
            return False
        return True

    def _began_at(
        self, state: PartitionState, head: Head | None, now: int, *, holds: bool
    ) -> dict[int, int]:
        """A ledger begins after the one before it closed. Where that is too rough, we read it."""
        thresholds = [age * EARLY for age in age_limits(self.limits)] if holds else []
        began_at: dict[int, int] = {}
        earliest = state.created_at
        if earliest > min(state.ledgers[0].closed_at or now, head.started_at if head else now):
            earliest = UNKNOWN_TIME  # that is when the cluster's metadata was moved
        if head and head.recent and head.recent[-1].ledger < state.ledgers[0].id:
            earliest = head.recent[-1].closed_at or earliest
        frontier = head.frontier if head else -1
        for ledger in state.ledgers:
            if ledger.entries:
                latest = ledger.closed_at or now
                began_at[ledger.id] = earliest or latest
                ages = thresholds
                if ledger.closed_at is None and isinstance(self.policy.seal_after, timedelta):
                    ages = [*thresholds, self.policy.seal_after]
                crossed = [to_millis(age) for age in ages if to_millis(age) < now - earliest]
                # One that is past the threshold by its closing alone needs no closer look.
                undecided = any(now - latest <= age or len(began_at) == 1 for age in crossed)
                if (undecided or not earliest) and (ledger.id > frontier or self.limits.quota_age):
                    published = self._first_publish_time(state.partition, ledger)
                    if published is not None:
                        began_at[ledger.id] = min(published, latest)
                        earliest = earliest or published
            earliest = ledger.closed_at or earliest
        return began_at

    def _first_publish_time(self, partition: Topic, ledger: Ledger) -> int | None:
        try:
            with self.broker.read(partition, Position(ledger.id, 0), prefetch_bytes=1) as stream:
                last = stream.last_position()
                readable = last is not None and last.ledger >= ledger.id
                entries = stream.receive(_FIRST_ENTRY_SECONDS) if readable else []
            return parse_entry(entries[0].data).metadata.publish_time if entries else None
        except (MalformedEntryError, NoRoomError):
            return None

    def _first_blocked(self, partition: Topic, ledgers: list[Ledger]) -> int | None:
        """A reader gets nothing past an open transaction, and the last message id is before it."""
        try:
            with self.broker.read(partition, LATEST) as stream:
                readable = (stream.last_position() or EARLIEST).next_entry()
        except NoRoomError:
            return None  # the copy itself stops at one
        for ledger in (each for each in ledgers if readable <= each.end):
            [(_, kind)] = self.broker.admin.explain(partition, ledger.id, [ledger.end.entry])
            if kind is EntryKind.UNCOMMITTED:
                return ledger.id
        return None


def _first_hold(facts: PlanInput, now: int) -> Position:
    """A hold is backlog: over a quota, one at the earliest message would block producers."""
    size = sum(ledger.size for ledger in facts.ledgers)
    age = timedelta(milliseconds=now - min(facts.began_at.values(), default=now))
    return EARLIEST if history_fits_quota(size, age, facts.limits) else facts.ledgers[-1].end


def _cold_ledgers(state: PartitionState, catalog: PartitionCatalog, head: Head) -> dict[int, int]:
    """When each was offloaded. Nothing is released unless the catalog agrees with the broker."""
    listed = [
        each
        for each in state.ledgers
        if head.first_ledger <= each.id <= head.frontier
        # It may have been deleted since we looked, and a rival may have recorded that.
        and ((gap := head.gap_around(each.id)) is None or gap.in_bucket)
    ]
    segments = {each.ledger: each for each in catalog.segments(listed[0].id)} if listed else {}
    for ledger in listed:
        segment = segments.get(ledger.id)
        # A ledger that we saw open may since have been closed and copied by another run.
        if ledger.closed_at is not None and ledger.entries != (segment.entries if segment else 0):
            raise CorruptArchiveError(
                f"{state.partition}: the broker's ledger {ledger.id} has {ledger.entries} entries, "
                f"and the catalog has {segment.entries if segment else 'none'}.",
                REPAIR,
            )
    return {ledger: segment.offloaded_at for ledger, segment in segments.items()}
