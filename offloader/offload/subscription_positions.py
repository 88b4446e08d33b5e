"""Where applications' subscriptions stand, from what a run has already asked the broker."""

import threading
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial

from offloader.broker import CursorState, PartitionState
from offloader.catalog import keys
from offloader.catalog.cluster_state import SavedSubscription, is_of_application
from offloader.catalog.cursors import ColdProperty, ForeignPropertyError, StoredCursor
from offloader.errors import AccessDeniedError, UnknownTopicError
from offloader.jobs.context import JobContext
from offloader.jobs.topic_state import TopicState
from offloader.offload.hold.names import HoldNames
from offloader.positions import EARLIEST, LATEST, Position

_REPLICATED = "pulsar.replicated.subscription"


class SubscriptionFinder:
    """Thread-safe. It asks about a partition only where a gateway may keep a cold backlog."""

    def __init__(self, context: JobContext, names: HoldNames) -> None:
        self._context = context
        self._names = names
        self._lock = threading.Lock()
        self._gateway_keys: set[str] | None = None

    def of_topic(
        self, topic: TopicState, before: Mapping[str, SavedSubscription]
    ) -> dict[str, SavedSubscription]:
        """Partitions that this run did not see keep what they had `before`."""
        positions: dict[str, dict[int, tuple[int, int]]] = defaultdict(dict)
        cold: dict[str, set[int]] = defaultdict(set)
        replicated, seen = set(), {state.partition.index for state in topic.states}
        for name, saved in before.items():
            for index in saved.positions.keys() - seen:
                positions[name][index] = saved.positions[index]
                cold[name] |= {index} & set(saved.cold)
                replicated |= {name} if saved.is_replicated else set()
        for state in topic.states:
            index, stats = state.partition.index, cache(partial(self._properties, state))
            for name, cursor in self._of_applications(state).items():
                position = cursor.mark_delete.next_entry()
                if self._may_be_cold(state, name, position, before.get(name)):
                    first = self._first_cold(state, name, stats())
                    if first is None or first < position:
                        earlier = before[name].position(index) if name in before else None
                        position = min(position, first or earlier or EARLIEST)
                        cold[name].add(index)
                positions[name][index] = position.ledger, position.entry
                replicated |= {name} if _REPLICATED in cursor.properties else set()
        return {
            name: SavedSubscription(
                positions=own, cold=tuple(sorted(cold[name])), is_replicated=name in replicated
            )
            for name, own in sorted(positions.items())
        }

    def _of_applications(self, state: PartitionState) -> dict[str, CursorState]:
        holds = self._names.present(state)
        return {
            name: cursor
            for name, cursor in state.cursors.items()
            if name not in holds and is_of_application(name, cursor)
        }

    def _may_be_cold(
        self, state: PartitionState, name: str, position: Position, saved: SavedSubscription | None
    ) -> bool:
        """A cold backlog comes with a new subscription, or with a seek, which leaves an object."""
        index = state.partition.index
        if saved is None or index in saved.cold or position < (saved.position(index) or LATEST):
            return True
        with self._lock:
            if self._gateway_keys is None:
                listing = self._context.catalog.store.list(keys.GATEWAY)
                self._gateway_keys = {each.key for each in listing}
        return keys.cursor(state.partition, "durable", name) in self._gateway_keys

    def _properties(self, state: PartitionState) -> dict[str, Mapping[str, str]]:
        with suppress(AccessDeniedError, UnknownTopicError):
            found = self._context.broker.admin.stats(state.partition).subscriptions
            return {name: each.properties for name, each in found.items()}
        return {}

    def _first_cold(
        self, state: PartitionState, name: str, properties: Mapping[str, Mapping[str, str]]
    ) -> Position | None:
        """LATEST if it has no cold backlog, and None if that is unknown."""
        try:
            found = ColdProperty.among(properties[name])
        except (KeyError, ForeignPropertyError):
            return None
        if found is None:
            return LATEST
        key = keys.cursor(state.partition, "durable", name)
        stored = StoredCursor.load_if_valid(self._context.catalog.store, key)
        return StoredCursor.current(found, stored).progress.first
