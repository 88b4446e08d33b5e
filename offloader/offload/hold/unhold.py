"""Taking this archive's holds off the broker. It works while the store is down."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import TypeVar

from offloader.broker import PartitionState
from offloader.catalog import find_manifest, generation_of
from offloader.errors import OffloaderError, UnknownTopicError
from offloader.jobs.context import JobContext
from offloader.jobs.discovery import find_scope, includes
from offloader.jobs.findings import Finding, Level
from offloader.jobs.parallel import ParallelMap
from offloader.offload.coverage import note_uncovered
from offloader.offload.hold.choice import HoldNames, head_of
from offloader.policy.matching import is_covered
from offloader.policy.model import Policy
from offloader.policy.patterns import Pattern
from offloader.positions import Position
from offloader.topics import Topic
from offloader.units import now_millis

T = TypeVar("T")

_STORE_PATIENCE_SECONDS = 5.0
_STORE_THREADS = 8


@dataclass(frozen=True)
class Held:
    """A hold, and the uncopied data that it keeps."""

    partition: Topic
    name: str
    entries: int
    size: int
    is_exact: bool  # False: the catalog did not answer, so this is all that was not released
    retaken_by: str | None  # the policy under which the next run takes the hold again


def find_holds(
    deployment: JobContext,
    policies: Sequence[Policy],
    patterns: Sequence[Pattern],
    fanout: ParallelMap,
) -> list[Held]:
    broker, names = deployment.broker, HoldNames.of(deployment.config)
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
        return state if names.present(state) else None

    policy_of = {each: topic.policy for topic in scope.topics for each in topic.partitions}
    states = fanout.map(state_if_held, policy_of, lambda partition: partition)
    if any(map(names.former, states)):
        [marker] = _ask_store([lambda: find_manifest(deployment.catalog.store)])
        names = replace(names, archive=marker.hold("").archive if marker else None)

    def frontier_of(state: PartitionState) -> int:
        head = head_of(deployment, state)
        return head.frontier if head else -1

    frontiers = _ask_store([partial(frontier_of, state) for state in states])
    return [
        _held(state, name, frontier, policy_of[state.partition])
        for state, frontier in zip(states, frontiers, strict=True)
        for name in names.present(state)
    ]


def remove_holds(deployment: JobContext, holds: Sequence[Held], fanout: ParallelMap) -> list[Held]:
    """Returns those that are gone now."""

    def remove(held: Held) -> Held:
        deployment.broker.admin.delete_subscription(held.partition, held.name)
        return held

    return fanout.map(remove, holds, lambda held: held.partition)


def record_uncovered(
    deployment: JobContext,
    policies: Sequence[Policy],
    patterns: Sequence[Pattern],
    fanout: ParallelMap,
) -> list[Topic]:
    """So that subscriptions go on past the end of these archives, even if no run comes again.

    For a topic that had no hold, nothing else shows that it was given up on purpose. Returns
    the topics of which that is now on record.
    """
    broker, catalog, names = deployment.broker, deployment.catalog, HoldNames.of(deployment.config)

    def record(partition: Topic) -> bool:
        with suppress(UnknownTopicError):
            state = broker.admin.state(partition)
            if not names.present(state) and (found := generation_of(catalog, broker, state)):
                note_uncovered(catalog.partition(partition, found.number), state, now_millis())
                return True
        return False

    def record_all(topic: Topic) -> list[Topic]:
        try:
            found = catalog.require_topic(topic)
            asked = (each for each in found.partitions(found.newest) if includes(patterns, each))
            return [topic] if sum(map(record, asked)) else []
        except OffloaderError as error:
            text = f"repeat this to record that it is no longer offloaded. {error}"
            fanout.findings.append(Finding(Level.WARNING, text, topic))
            return []

    [archived] = _ask_store([lambda: list(catalog.topics())])
    if archived is None:
        text = (
            "The store did not answer. If a topic is no longer to be offloaded, repeat this later, "
            "or the gateway's subscriptions can stall at the end of its archive."
        )
        fanout.findings.append(Finding(Level.NOTE, text))
    asked = (topic for topic in archived or () if includes(patterns, topic))
    uncovered = [topic for topic in asked if not is_covered(policies, topic)]
    return list(chain.from_iterable(fanout.map(record_all, uncovered, lambda topic: topic)))


def _ask_store(questions: Sequence[Callable[[], T]]) -> list[T | None]:
    """None where the store fails or is slow: this must not wait out its retries."""
    pool = ThreadPoolExecutor(_STORE_THREADS)
    futures = [pool.submit(question) for question in questions]
    done, _ = wait(futures, _STORE_PATIENCE_SECONDS)
    pool.shutdown(wait=False, cancel_futures=True)
    return [each.result() if each in done and not each.exception() else None for each in futures]


def _held(state: PartitionState, name: str, frontier: int | None, policy: Policy | None) -> Held:
    hold = state.cursors[name].mark_delete
    exposed = [
        ledger
        for ledger in state.ledgers
        if hold < Position(ledger.id, ledger.entries - 1)
        and (frontier is None or ledger.id > frontier)
    ]
    return Held(
        state.partition,
        name,
        entries=sum(ledger.entries for ledger in exposed),
        size=sum(ledger.size for ledger in exposed),
        is_exact=frontier is not None,
        retaken_by=policy.name if policy and policy.hold else None,
    )
