"""Taking this archive's holds off the broker. It works while the store is down."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TypeVar

from offloader.broker import PartitionState
from offloader.catalog import find_manifest, generation_of
from offloader.errors import OffloaderError, UnknownTopicError
from offloader.findings import Finding, Level
from offloader.jobs.context import JobContext
from offloader.jobs.discovery import find_scope, includes
from offloader.jobs.parallel import ParallelMap
from offloader.jobs.topic_state import head_of
from offloader.offload.coverage import note_uncovered
from offloader.offload.hold.names import HoldNames
from offloader.policy.model import Policy
from offloader.policy.patterns import Pattern
from offloader.topics import Topic
from offloader.units import now_millis

T = TypeVar("T")

_STORE_WAIT_SECONDS = 5.0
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
    context: JobContext,
    policies: Sequence[Policy],
    patterns: Sequence[Pattern],
    parallel: ParallelMap,
) -> list[Held]:
    broker, names = context.broker, HoldNames.of(context.config)
    scope = find_scope(broker, policies, patterns, everywhere=True)
    parallel.findings += [f for f in scope.findings if f.level is Level.ERROR and f.topic is None]
    if not patterns and not scope.is_whole_cluster:
        text = "These credentials cannot list every namespace, so holds may remain."
        remedy = "Give any namespace that the policies do not name as a pattern."
        parallel.findings.append(Finding("unhold-incomplete", Level.RISK, text, remedy))

    def state_if_held(partition: Topic) -> PartitionState | None:
        try:
            state = broker.admin.state(partition)
        except UnknownTopicError:
            return None
        return state if names.present(state) else None

    policy_of = {each: topic.policy for topic in scope.topics for each in topic.partitions}
    states = parallel.map(state_if_held, policy_of, lambda partition: partition)
    if any(map(names.former, states)):
        [manifest] = _ask_store([lambda: find_manifest(context.catalog.store)])
        names = HoldNames.of(context.config, manifest)

    def frontier_of(state: PartitionState) -> int:
        head = head_of(context, state)
        return head.frontier if head else -1

    frontiers = _ask_store([partial(frontier_of, state) for state in states])
    return [
        _held(state, name, frontier, policy_of[state.partition])
        for state, frontier in zip(states, frontiers, strict=True)
        for name in names.present(state)
    ]


def remove_holds(context: JobContext, holds: Sequence[Held], parallel: ParallelMap) -> list[Held]:
    """Returns those that are gone now."""

    def remove(held: Held) -> Held:
        context.broker.admin.delete_subscription(held.partition, held.name)
        return held

    return parallel.map(remove, holds, lambda held: held.partition)


def record_uncovered(
    context: JobContext,
    policies: Sequence[Policy],
    patterns: Sequence[Pattern],
    parallel: ParallelMap,
) -> list[Topic]:
    """So that subscriptions go on past the end of these archives, even if no run comes again.

    For a topic that had no hold, nothing else shows that it was given up on purpose. Returns
    the topics of which that is now on record.
    """
    broker, catalog, names = context.broker, context.catalog, HoldNames.of(context.config)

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
            text = f"It is not on record that {topic} is no longer offloaded. {error}"
            parallel.findings.append(
                Finding("unhold-incomplete", Level.WARNING, text, "Repeat this.", topic=topic)
            )
            return []

    [archived] = _ask_store([lambda: list(catalog.topics())])
    if archived is None:
        text = "The store did not answer, so the gateway can stall at the end of a topic's archive."
        remedy = "If a topic is no longer to be offloaded, repeat this later."
        parallel.findings.append(Finding("unhold-incomplete", Level.NOTE, text, remedy))
    asked = (topic for topic in archived or () if includes(patterns, topic))
    enabled = [policy for policy in policies if policy.enabled]
    uncovered = [topic for topic in asked if not any(each.covers(topic) for each in enabled)]
    return list(chain.from_iterable(parallel.map(record_all, uncovered, lambda topic: topic)))


def _ask_store(questions: Sequence[Callable[[], T]]) -> list[T | None]:
    """None where the store fails or is slow: this must not wait out its retries."""
    pool = ThreadPoolExecutor(_STORE_THREADS)
    futures = [pool.submit(question) for question in questions]
    done, _ = wait(futures, _STORE_WAIT_SECONDS)
    pool.shutdown(wait=False, cancel_futures=True)
    return [each.result() if each in done and not each.exception() else None for each in futures]


def _held(state: PartitionState, name: str, frontier: int | None, policy: Policy | None) -> Held:
    hold = state.cursors[name].mark_delete
    kept = (ledger for ledger in state.ledgers if hold < ledger.end)
    exposed = [ledger for ledger in kept if frontier is None or ledger.id > frontier]
    return Held(
        state.partition,
        name,
        entries=sum(ledger.entries for ledger in exposed),
        size=sum(ledger.size for ledger in exposed),
        is_exact=frontier is not None,
        retaken_by=policy.name if policy and policy.hold else None,
    )
