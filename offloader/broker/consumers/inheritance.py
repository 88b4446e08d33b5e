"""Which topics have no policy of their own, so that the admin API need not be asked six times."""

import logging
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from offloader.broker.admin.policy_lookup import PolicyFinder
from offloader.errors import OffloaderError
from offloader.topics import Topic

log = logging.getLogger(__name__)

# The answer is good for ten seconds, which must not all go on fetching it.
_MOST_SECONDS = 3.0


class PolicyEvents(NamedTuple):
    """What a namespace's system topic holds."""

    named: Collection[Topic]
    end: str  # Every event moves it on, even one that a truncate then takes away.


class Inheritance:
    """`find` reads a namespace's system topic. For any thread."""

    def __init__(self, policies: PolicyFinder, find: Callable[[str, str], PolicyEvents]) -> None:
        self._policies = policies
        self._find = find
        self._given_up: set[tuple[str, str]] = set()

    def unnamed_through(self, topic: Topic) -> str | None:
        """The end of the system topic. None if that names the topic, or cannot tell."""
        namespace = topic.tenant, topic.namespace
        events = self._policies.memo.get(("events", namespace), lambda: self._events(namespace))
        return events.end if events and topic.base not in events.named else None

    def _events(self, namespace: tuple[str, str]) -> PolicyEvents | None:
        if namespace in self._given_up or not self._policies.are_all_in_system_topics():
            return None
        began, events = time.monotonic(), None
        try:
            events = self._find(*namespace)
        except OffloaderError as error:
            log.debug("Asking each topic of %s/%s for its policies: %s", *namespace, error)
        if events is None or time.monotonic() - began > _MOST_SECONDS:
            self._given_up.add(namespace)
        return events
