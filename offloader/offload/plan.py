"""Gathering the facts about one partition, and planning from them. It changes nothing."""

from collections.abc import Iterator, Sequence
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
from offloader.jobs.findings import Finding, Level
from offloader.offload.hold.choice import lack_of_room
from offloader.policy.holding import Holding
from offloader.policy.limits import (
    EARLY,
    Margin,
    age_limits,
    format_unknown,
    history_fits_quota,
    margins,
    retains_anything,
)
from offloader.policy.model import Policy
from offloader.policy.plan import Action, Decision, PlanInput, plan
from offloader.positions import EARLIEST, LATEST, Position
from offloader.topics import Topic
from offloader.units import to_millis
from offloader.wire.entries import MalformedEntryError, parse_entry

_FIRST_ENTRY_SECONDS = 2.0


@dataclass(frozen=True)
class PartitionPlan:
    """`plan` prints this, and `run` carries it out."""

    state: PartitionState
    policy: Policy  # whose `hold` is what `holding` has settled
    holding: Holding
    situation: PlanInput
    decisions: list[Decision]
    margins: list[Margin]
    notices: tuple[Finding, ...] = ()  # from taking or removing a hold

    @property
    def partition(self) -> Topic:
        return self.state.partition

    def ledgers(self, action: Action) -> list[Ledger]:
        return [decision.ledger for decision in self.decisions if decision.action is action]

    @property
    def is_urgent(self) -> bool:
        return any(decision.urgent for decision in self.decisions)

    @property
    def ahead(self) -> list[Ledger]:
        """Held ledgers that a quota will not let wait for the unheld history before them."""
        due = [each for each in self.decisions if each.action is Action.OFFLOAD]
        has_quota = self.situation.limits.quota_size or self.situation.limits.quota_age
        if not (has_quota and due) or self.situation.is_held(due[0].ledger):
            return []
        pressed = max((d.ledger.id for d in due if d.release and d.urgent), default=-1)
        return [each.ledger for each in due if each.release and each.ledger.id <= pressed]

    def without_seal(self, reason: str) -> "PartitionPlan":
        *closed, last = self.decisions
        return replace(self, decisions=[*closed, Decision(last.ledger, Action.KEEP, reason)])

    def advanced(self, frontier: int, hold: Position | None, now: int) -> "PartitionPlan":
        """How things stand once a run has got this far."""
        situation = replace(self.situation, frontier=frontier, hold=hold)
        return replace(self, situation=situation, margins=_margins(situation, self.policy, now))

    def findings(self) -> Iterator[Finding]:
        limits = self.situation.limits
        yield from self.notices
        yield from lack_of_room(self.partition.base, self.holding, limits)
        if limits.unknown:
            names = format_unknown(limits)
            text = f"These credentials cannot read {names}, so runs cannot keep ahead of them."
            yield Finding(Level.NOTE, text)
        elif not self.policy.hold and self.holding.has_room and not retains_anything(limits):
            text = "it has no hold and no retention, so ledgers can go before they are copied."
            yield Finding(Level.WARNING, text, self.partition.base)
        last = self.state.ledgers[-1]
        stays_open = last.closed_at is None and self.decisions[-1].action is Action.KEEP
        if self.policy.hold and stays_open and self.situation.is_exposed(last):
            text = (
                f"the hold does not cover ledger {last.id}, so the broker may delete it as soon "
                f"as it closes ({self.decisions[-1].reason})."
            )
            yield Finding(Level.WARNING, text, self.partition)
        if (ledger := self.situation.open_transaction_in) is not None:
            text = f"ledger {ledger} waits for a transaction that is still open."
            yield Finding(Level.NOTE, text, self.partition)


def assess(
    broker: Broker,
    state: PartitionState,
    catalog: PartitionCatalog | None,
    policy: Policy,
    limits: Limits,
    *,
    holding: Holding,
    hold: Position | None,
    now: int,
    head: Head | None = None,
) -> PartitionPlan:
    """Where there is no hold yet, it plans as if a run had just taken one."""
    policy = holding.applied_to(policy)
    head = head or (catalog.head if catalog else None)
    cold = _cold_ledgers(state, catalog, head) if catalog and head else {}
    situation = PlanInput(
        ledgers=state.ledgers,
        began_at=_began_at(broker, state, head, policy, limits, now),
        limits=limits,
        frontier=head.frontier if head else -1,
        offloaded_at=cold,
        hold_is_leaving=holding.is_leaving,
        terminated=state.terminated,
    )
    if holding.holds:
        situation = replace(situation, hold=hold or _first_hold(situation, now))
    decisions = plan(situation, policy, now)
    due = [decision.ledger for decision in decisions if decision.action is Action.OFFLOAD]
    if due and (blocked := _first_blocked(broker, state.partition, due)) is not None:
        situation = replace(situation, open_transaction_in=blocked)
        decisions = plan(situation, policy, now)
    margins = _margins(situation, policy, now)
    return PartitionPlan(state, policy, holding, situation, decisions, margins)


def cap_seals(assessments: Sequence[PartitionPlan], most: int) -> list[PartitionPlan]:
    """Each seal makes a topic's clients reconnect, so those that can wait are spread over runs."""
    due = sorted((each for each in assessments if each.ledgers(Action.SEAL)), key=urgency)
    deferred = {each.partition for each in due[most:] if not (most and each.decisions[-1].urgent)}
    reason = f"due to be sealed, but run.max_seals allows {most} at a time"
    return [
        each.without_seal(reason) if each.partition in deferred else each for each in assessments
    ]


def urgency(assessment: PartitionPlan) -> tuple[bool, timedelta, int]:
    """Sorts first what cannot wait, then what is nearest to a limit, then what is oldest."""
    waiting = [assessment.situation.began_at[each.id] for each in assessment.situation.uncopied]
    margin = assessment.margins[0].left if assessment.margins else timedelta.max
    return not assessment.is_urgent, margin, min(waiting, default=LATEST.ledger)


def history_can_be_held(
    broker: Broker, state: PartitionState, policy: Policy, limits: Limits, now: int
) -> bool:
    began_at = _began_at(broker, state, None, policy, limits, now) if limits.quota_age else {}
    return _first_hold(PlanInput(state.ledgers, began_at, limits), now) == EARLIEST


def _first_hold(situation: PlanInput, now: int) -> Position:
    """A hold is backlog: over a quota, one at the earliest message would block producers."""
    size = sum(ledger.size for ledger in situation.ledgers)
    age = timedelta(milliseconds=now - min(situation.began_at.values(), default=now))
    if history_fits_quota(size, age, situation.limits):
        return EARLIEST
    return Position(situation.ledgers[-1].id, situation.ledgers[-1].entries - 1)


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
                f"and the catalog has {segment.entries if segment else 'none'}. {REPAIR}"
            )
    return {ledger: segment.offloaded_at for ledger, segment in segments.items()}


def _began_at(
    broker: Broker,
    state: PartitionState,
    head: Head | None,
    policy: Policy,
    limits: Limits,
    now: int,
) -> dict[int, int]:
    """A ledger begins after the one before it closed. Where that is too rough, we read it."""
    thresholds = [age * EARLY for age in age_limits(limits)] if policy.hold else []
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
            if ledger.closed_at is None and isinstance(policy.seal_after, timedelta):
                ages = [*thresholds, policy.seal_after]
            crossed = [to_millis(age) for age in ages if to_millis(age) < now - earliest]
            # One that is past the threshold by its closing alone needs no closer look.
            undecided = any(now - latest <= age or len(began_at) == 1 for age in crossed)
            if (undecided or not earliest) and (ledger.id > frontier or limits.quota_age):
                published = _first_publish_time(broker, state.partition, ledger)
                if published is not None:
                    began_at[ledger.id] = min(published, latest)
                    earliest = earliest or published
        earliest = ledger.closed_at or earliest
    return began_at


def _first_publish_time(broker: Broker, partition: Topic, ledger: Ledger) -> int | None:
    try:
        with broker.read(partition, Position(ledger.id, 0), prefetch_bytes=1) as stream:
            last = stream.last_position()
            readable = last is not None and last.ledger >= ledger.id
            entries = stream.receive(_FIRST_ENTRY_SECONDS) if readable else []
        return parse_entry(entries[0].data).metadata.publish_time if entries else None
    except (MalformedEntryError, NoRoomError):
        return None


def _first_blocked(broker: Broker, partition: Topic, ledgers: list[Ledger]) -> int | None:
    """A reader gets nothing past an open transaction, and the last message id stops before it."""
    try:
        with broker.read(partition, LATEST) as stream:
            readable = (stream.last_position() or EARLIEST).next_entry()
    except NoRoomError:
        return None  # the copy itself stops at one
    for ledger in ledgers:
        last = ledger.entries - 1
        if readable <= Position(ledger.id, last):
            [(_, kind)] = broker.admin.explain(partition, ledger.id, [last])
            if kind is EntryKind.UNCOMMITTED:
                return ledger.id
    return None


def _margins(situation: PlanInput, policy: Policy, now: int) -> list[Margin]:
    def age_of(ledgers: list[Ledger]) -> timedelta:
        return timedelta(milliseconds=now - situation.began_at[ledgers[0].id] if ledgers else 0)

    return margins(
        situation.limits,
        hold=bool(policy.hold),
        uncopied=situation.uncopied,
        uncopied_age=age_of(situation.uncopied),
        backlog_size=situation.backlog_size,
        backlog_age=age_of(situation.backlog),
        now=now,
    )
