"""The broker's limits on many topics, without asking six times about each that only inherits."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from offloader.broker import Limits
from offloader.broker.admin.policy_lookup import Memo
from offloader.catalog.cluster_state import SavedStates
from offloader.errors import OffloaderError
from offloader.jobs.context import JobContext
from offloader.topics import Topic

# For so many topics, reading their namespace's system topic costs less than asking about each.
_WORTH_ONE_READ = 4


class LimitFinder:
    """For any thread. `topics` are all that it will be asked about."""

    def __init__(self, context: JobContext, topics: Iterable[Topic]) -> None:
        self._context = context
        self._neighbours = Counter(map(_namespace_of, topics))
        self._memo = Memo()
        # Where the system topic ended, without naming a topic, just before its limits were found.
        self.unnamed_through: dict[Topic, str] = {}

    def limits(self, partition: Topic) -> Limits:
        is_among_many = self._neighbours[_namespace_of(partition)] >= _WORTH_ONE_READ
        return self._context.broker.admin.limits(
            partition, self._inherits if is_among_many else None
        )

    def _inherits(self, topic: Topic) -> bool:
        """Brokers go on applying what a truncated system topic has lost, so runs must remember."""
        if (end := self._context.broker.inheritance.unnamed_through(topic)) is None:
            return False
        self.unnamed_through[topic.base] = end
        namespace = _namespace_of(topic)
        saved = self._memo.get(namespace, lambda: self._had_no_policy(namespace))
        return saved.get(topic.name) == end

    def _had_no_policy(self, namespace: str) -> dict[str, str | None]:
        """By what the last run saved. Each with where the system topic then ended."""
        with suppress(OffloaderError):  # Then every topic is asked about.
            if found := SavedStates(self._context.catalog.store, [namespace]).newest(namespace):
                _, state = found
                return {
                    name: saved.unnamed_through
                    for name, saved in state.topics.items()
                    if saved.policies == saved.global_policies == {}  # None: no run could tell
                }
        return {}


def _namespace_of(topic: Topic) -> str:
    return f"{topic.tenant}/{topic.namespace}"
