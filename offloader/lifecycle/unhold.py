"""Taking this archive's holds off the broker. It works while the store is down."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass

from offloader.broker import PartitionState
from offloader.catalog import generation_of
from offloader.errors import UnknownTopicError
from offloader.lifecycle.deployment import Deployment
from offloader.lifecycle.fanout import Fanout
from offloader.lifecycle.findings import Finding, Level
from offloader.lifecycle.scope import find_scope
from offloader.policy.model import Policy
from offloader.policy.patterns import Pattern
from offloader.positions import Position
from offloader.topics import Topic

_STORE_PATIENCE_SECONDS = 5.0
_STORE_THREADS = 8


@dataclass(frozen=True)
class Held:
    """A hold, and the uncopied data that it keeps."""

    partition: Topic
    entries: int
    size: int
    is_exact: bool  # False: the catalog did not answer, so this is all that was not released
    retaken_by: str | None  # the policy under which the next run takes the hold again


def find_holds(
    deployment: Deployment, policies: Sequence[Policy], patterns: Sequence[Pattern], fanout: Fanout
) -> list[Held]:
    broker, name = deployment.broker, deployment.hold_name
    scope = find_scope(broker, policies, patterns, everywhere=True)
    fanout.findings += [f for f in scope.findings if f.level is Level.ERROR and f.topic is None]
    if not patterns and not scope.is_whole_cluster:
        text = (
            "These credentials cannot list every namespace, so holds may remain outside those "
            "that the policies name. Give such a namespace as a pattern."
        )
        fanout.findings.append(Finding(Level.RISK, text))

    def state_if_held(partition: Topic) -> PartitionState | None:
        try:
            state = broker.admin.state(partition)
        except UnknownTopicError:
            return None
        return state if name in state.cursors else None

    policy_of = {each: topic.policy for topic in scope.topics for each in topic.partitions}
    states = fanout.map(state_if_held, policy_of, lambda partition: partition)
    return [
        _held(state, state.cursors[name].mark_delete, frontier, policy_of[state.partition])
        for state, frontier in zip(states, _frontiers(deployment, states), strict=True)
    ]


def remove_holds(deployment: Deployment, holds: Sequence[Held], fanout: Fanout) -> list[Held]:
    """Returns those that are gone now."""

    def remove(held: Held) -> Held:
        deployment.broker.admin.delete_subscription(held.partition, deployment.hold_name)
        return held

    return fanout.map(remove, holds, lambda held: held.partition)


def _frontiers(deployment: Deployment, states: Sequence[PartitionState]) -> list[int | None]:
    """None where the store fails or is slow: this must not wait out its retries."""
    catalog = deployment.catalog

    def frontier(state: PartitionState) -> int:
        generation = generation_of(catalog, deployment.broker, state)
        head = catalog.partition(state.partition, generation.number).head if generation else None
        return head.frontier if head else -1

    pool = ThreadPoolExecutor(_STORE_THREADS)
    futures = [pool.submit(frontier, state) for state in states]
    done, _ = wait(futures, _STORE_PATIENCE_SECONDS)
    pool.shutdown(wait=False, cancel_futures=True)
    return [each.result() if each in done and not each.exception() else None for each in futures]


def _held(
    state: PartitionState, hold: Position, frontier: int | None, policy: Policy | None
) -> Held:
    exposed = [
        ledger
        for ledger in state.ledgers
        if hold < Position(ledger.id, ledger.entries - 1)
        and (frontier is None or ledger.id > frontier)
    ]
    return Held(
        state.partition,
        entries=sum(ledger.entries for ledger in exposed),
        size=sum(ledger.size for ledger in exposed),
        is_exact=frontier is not None,
        retaken_by=policy.name if policy and policy.hold else None,
    )
