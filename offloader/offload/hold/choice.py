"""This archive's holds on a partition, and whether it is to have one. It changes nothing."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

from offloader.broker import Broker, CursorState, Limits, NoRoomError, PartitionState
from offloader.catalog import Head, generation_of, hold_name
from offloader.catalog.gaps import stamped_by
from offloader.config import Config
from offloader.jobs.context import JobContext
from offloader.jobs.findings import Finding, Level
from offloader.policy.holding import Holding, choose_hold, format_burst
from offloader.policy.model import Policy
from offloader.positions import LATEST, Position
from offloader.topics import Topic

_RAISE_THE_LIMIT = "Raise maxSubscriptionsPerTopic or maxConsumersPerTopic"


@dataclass(frozen=True)
class HoldNames:
    """A hold outlives a change of pulsar.subscription_prefix, under its former name."""

    current: str
    unprefixed: str
    archive: int | None  # what our stamp carries, if the bucket has been asked

    @classmethod
    def of(cls, config: Config, archive: int | None = None) -> Self:
        url, prefix = config.store.url, config.require_pulsar().subscription_prefix
        return cls(hold_name(url, prefix), hold_name(url, ""), archive)

    def former(self, state: PartitionState) -> list[str]:
        """An archive in another store can have our URL, and only its stamp tells it apart."""
        archive = self.archive or stamped_by(state.cursors.get(self.current))
        return [
            name
            for name, cursor in sorted(state.cursors.items())
            if name != self.current and name.endswith(self.unprefixed)
            if archive is None or stamped_by(cursor) in (None, archive)
        ]

    def present(self, state: PartitionState) -> dict[str, CursorState]:
        names = [self.current, *self.former(state)]
        return {name: state.cursors[name] for name in names if name in state.cursors}

    def position(self, state: PartitionState) -> Position | None:
        """The last entry that all of them have let go of. None if there is no hold."""
        return min((each.mark_delete for each in self.present(state).values()), default=None)


def head_of(deployment: JobContext, state: PartitionState) -> Head | None:
    """What the catalog has of the partition as it now is."""
    catalog = deployment.catalog
    generation = generation_of(catalog, deployment.broker, state)
    return catalog.partition(state.partition, generation.number).head if generation else None


def decide_hold(
    broker: Broker,
    state: PartitionState,
    policy: Policy,
    limits: Limits,
    names: HoldNames,
    now: int,
) -> Holding:
    hold = names.position(state)
    holding = choose_hold(policy, limits, state, hold, has_room=True, now=now)
    is_idle = hold is not None and all(
        hold >= Position(each.id, each.entries - 1) for each in state.ledgers if each.entries
    )
    if not holding.holds or is_idle or _has_room(broker, state.partition, 1 if hold else 2):
        return holding
    return choose_hold(policy, limits, state, hold, has_room=False, now=now)


def _has_room(broker: Broker, partition: Topic, subscriptions: int) -> bool:
    """Trying is the one test of all the limits, and `consume` permission is enough for it."""
    try:
        with ExitStack() as readers:
            for _ in range(subscriptions):
                readers.enter_context(broker.read(partition, LATEST))
    except NoRoomError:
        return False
    return True


def lack_of_room(topic: Topic, holding: Holding, limits: Limits) -> Iterator[Finding]:
    if holding.has_room or (holding.instead and holding.instead.is_met_by(limits)):
        return
    instead = f", or give it a retention of {holding.instead}" if holding.instead else ""
    if holding.holds:
        level = Level.WARNING
        text = (
            f"Our hold has the last subscription that {topic} allows, so the broker refuses any "
            "new one. It stays, since the broker could otherwise delete what is not yet copied."
        )
    else:
        level = Level.RISK
        text = (
            f"{topic} allows too few subscriptions for a hold and a reader, so it has no hold, "
            "and ledgers can go before they are copied."
        )
    yield Finding(level, f"{text} {_RAISE_THE_LIMIT}{instead}.", topic)


def burst_warning(topic: Topic, holding: Holding, limits: Limits) -> Iterator[Finding]:
    """For when a hold is first taken. It names the namespace, so that it is told once."""
    if holding.holds and holding.has_room and holding.instead and not holding.is_leaving:
        readable = " that these credentials can read" if "retention" in limits.unknown else ""
        yield Finding(
            Level.WARNING,
            f"In {topic.tenant}/{topic.namespace} the hold counts against a backlog quota, so "
            f"{format_burst(limits)} can block producers. Runs keep no hold where there is a "
            f"retention{readable} of {holding.instead}.",
        )
