"""A live topic as the broker and the catalog each have it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from offloader.broker import Limits, PartitionState
from offloader.broker.errors import WillNotLoadError
from offloader.broker.model import LedgerList
from offloader.catalog import Catalog, Generation, TopicRecord, live_generation, live_partitions
from offloader.catalog.identity import Likeness, UnclearGenerationError
from offloader.errors import UnknownTopicError
from offloader.jobs.context import JobContext
from offloader.jobs.discovery import LiveTopic
from offloader.jobs.findings import Finding, Level
from offloader.jobs.parallel import ParallelMap
from offloader.topics import Topic


@dataclass(frozen=True)
class TopicState:
    topic: LiveTopic
    states: Sequence[PartitionState]  # of the partitions that answered
    limits: Limits
    record: TopicRecord | None
    instants: dict[int, int]
    generation: Generation | None  # None if no run has met the topic since it was created


def view_topics(
    deployment: JobContext,
    topics: Sequence[LiveTopic],
    fanout: ParallelMap,
    if_unclear: Likeness = Likeness.UNCLEAR,
) -> list[TopicState]:
    broker, admin, catalog = deployment.broker, deployment.broker.admin, deployment.catalog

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
            text = "it was migrated to another cluster, and all that it had here is archived."
            fanout.findings.append(Finding(Level.NOTE, text, partition))
            return None

    def view(topic: LiveTopic) -> TopicState | None:
        answered = states[topic.name]
        limits = admin.limits(answered[0].partition)
        record = catalog.topic(topic.name)
        instants = {state.partition.index: state.created_at for state in answered}
        if record is None:
            return TopicState(topic, answered, limits, None, instants, None)
        try:
            generation = live_generation(
                catalog, broker, record, instants, states=answered, if_unclear=if_unclear
            )
        except UnclearGenerationError:
            if topic.policy:
                raise
            return None  # it has no hold either, so there is nothing to do
        if generation is None:
            instants = live_partitions(broker, topic.name) | instants
        return TopicState(topic, answered, limits, record, instants, generation)

    states: dict[Topic, list[PartitionState]] = defaultdict(list)
    partitions = [partition for topic in topics for partition in topic.partitions]
    for state in fanout.map(state_of, partitions, lambda partition: partition):
        states[state.partition.base].append(state)
    answering = [topic for topic in topics if states[topic.name]]
    return fanout.map(view, answering, lambda topic: topic.name)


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
