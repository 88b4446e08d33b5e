"""A live topic as the broker and the catalog each have it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from offloader.broker import Limits, PartitionState
from offloader.broker.errors import WillNotLoadError
from offloader.broker.model import LedgerList
from offloader.catalog import (
    Catalog,
    Generation,
    Head,
    TopicRecord,
    generation_of,
    live_generation,
    live_partitions,
)
from offloader.catalog.identity import GenerationMatch, UnclearGenerationError
from offloader.errors import UnknownTopicError
from offloader.findings import Finding, Level
from offloader.jobs.context import JobContext
from offloader.jobs.discovery import LiveTopic, Scope, find_scope
from offloader.jobs.parallel import ParallelMap
from offloader.jobs.topic_limits import LimitFinder
from offloader.policy.model import Policy
from offloader.policy.patterns import Pattern
from offloader.store import Listed
from offloader.topics import Topic

T = TypeVar("T")


@dataclass(frozen=True)
class TopicState:
    name: Topic
    policy: Policy | None
    states: Sequence[PartitionState]  # of the partitions that answered
    limits: Limits
    record: TopicRecord | None
    creation_times: dict[int, int]  # by partition index
    generation: Generation | None  # None if no run has met the topic since it was created
    unnamed_through: str | None  # see LimitFinder


def survey(
    context: JobContext,
    policies: Sequence[Policy],
    patterns: Sequence[Pattern],
    parallel: ParallelMap,
    *,
    everywhere: bool = False,
    if_unclear: GenerationMatch = GenerationMatch.UNCLEAR,
) -> tuple[Scope, list[TopicState]]:
    """The topics that a run deals with, and that `plan` and `status` show."""
    archived = dict(context.catalog.listed_records())
    scope = find_scope(context.broker, policies, patterns, archived=archived, everywhere=everywhere)
    return scope, topic_states(context, scope.covered_or_archived, parallel, if_unclear, archived)


def map_partitions(
    work: Callable[[TopicState, PartitionState], T],
    topics: Sequence[TopicState],
    parallel: ParallelMap,
) -> list[T]:
    pairs = [(topic, state) for topic in topics for state in topic.states]
    return parallel.map(lambda pair: work(*pair), pairs, lambda pair: pair[1].partition)


def topic_states(
    context: JobContext,
    topics: Sequence[LiveTopic],
    parallel: ParallelMap,
    if_unclear: GenerationMatch = GenerationMatch.UNCLEAR,
    listed: Mapping[Topic, Listed] | None = None,
) -> list[TopicState]:
    """`listed` has the topics' records as the bucket has just listed them."""
    broker, admin, catalog = context.broker, context.broker.admin, context.catalog
    finder = LimitFinder(context, (topic.name for topic in topics))
    covered = {topic.name for topic in topics if topic.policy}

    def state_of(partition: Topic) -> PartitionState | None:
        try:
            return admin.state(partition)
        except UnknownTopicError:
            return None  # deleted since it was listed
        except WillNotLoadError:
            if partition.base not in covered:
                return None
            if not _is_cold_to_its_end(catalog, partition, admin.ledgers(partition)):
                raise
            text = f"{partition} was migrated elsewhere, and all that it had here is archived."
            parallel.findings.append(Finding("migrated", Level.NOTE, text, topic=partition))
            return None

    def with_catalog(topic: LiveTopic) -> TopicState | None:
        answered = states[topic.name]
        limits = finder.limits(answered[0].partition)
        end = finder.unnamed_through.get(topic.name)
        times = {state.partition.index: state.created_at for state in answered}
        record = catalog.record_of_live(topic.name, times, (listed or {}).get(topic.name))
        if record is None:
            return TopicState(topic.name, topic.policy, answered, limits, None, times, None, end)
        try:
            generation = live_generation(
                catalog, broker, record, times, states=answered, if_unclear=if_unclear
            )
        except UnclearGenerationError:
            if topic.policy:
                raise
            return None  # it has no hold either, so there is nothing to do
        if generation is None:
            times = live_partitions(broker, topic.name) | times
        return TopicState(
            topic.name, topic.policy, answered, limits, record, times, generation, end
        )

    states: dict[Topic, list[PartitionState]] = defaultdict(list)
    partitions = [partition for topic in topics for partition in topic.partitions]
    for state in parallel.map(state_of, partitions, lambda partition: partition):
        states[state.partition.base].append(state)
    answering = [topic for topic in topics if states[topic.name]]
    return parallel.map(with_catalog, answering, lambda topic: topic.name)


def head_of(context: JobContext, state: PartitionState) -> Head | None:
    """What the catalog has of the partition as it now is."""
    catalog = context.catalog
    generation = generation_of(catalog, context.broker, state)
    if generation is None:
        return None
    return catalog.partition(state.partition, generation.number).observed_head(state.ledgers[0].id)


def _is_cold_to_its_end(catalog: Catalog, partition: Topic, listing: LedgerList) -> bool:
    record, end = catalog.topic(partition), listing.terminated_at
    generation = record.created_as({partition.index: listing.created_at}) if record else None
    head = catalog.partition(partition, generation.number).head if generation else None
    if head is None or end is None:
        return False
    filled = [ledger.id for ledger in listing.ledgers if ledger.entries]
    if end.entry >= 0:
        filled.append(end.ledger)  # the stored list counts nothing in the last ledger
    return all(ledger <= head.frontier for ledger in filled)
