"""A live topic as the broker and the catalog each have it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from offloader.broker import Limits, PartitionState
from offloader.catalog import Generation, TopicRecord, live_generation, live_partitions
from offloader.catalog.identity import Likeness, UnclearGenerationError
from offloader.errors import UnknownTopicError
from offloader.lifecycle.deployment import Deployment
from offloader.lifecycle.fanout import Fanout
from offloader.lifecycle.scope import LiveTopic
from offloader.topics import Topic


@dataclass(frozen=True)
class TopicView:
    topic: LiveTopic
    states: Sequence[PartitionState]  # of the partitions that answered
    limits: Limits
    record: TopicRecord | None
    instants: dict[int, int]
    generation: Generation | None  # None if no run has met the topic since it was created


def view_topics(
    deployment: Deployment,
    topics: Sequence[LiveTopic],
    fanout: Fanout,
    if_unclear: Likeness = Likeness.UNCLEAR,
) -> list[TopicView]:
    broker, admin, catalog = deployment.broker, deployment.broker.admin, deployment.catalog

    def state_of(partition: Topic) -> PartitionState | None:
        try:
            return admin.state(partition)
        except UnknownTopicError:
            return None  # deleted since it was listed

    def view(topic: LiveTopic) -> TopicView | None:
        answered = states[topic.name]
        limits = admin.limits(answered[0].partition)
        record = catalog.topic(topic.name)
        instants = {state.partition.index: state.created_at for state in answered}
        if record is None:
            return TopicView(topic, answered, limits, None, instants, None)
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
        return TopicView(topic, answered, limits, record, instants, generation)

    states: dict[Topic, list[PartitionState]] = defaultdict(list)
    partitions = [partition for topic in topics for partition in topic.partitions]
    for state in fanout.map(state_of, partitions, lambda partition: partition):
        states[state.partition.base].append(state)
    answering = [topic for topic in topics if states[topic.name]]
    return fanout.map(view, answering, lambda topic: topic.name)
