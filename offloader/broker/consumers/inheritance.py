"""Which topics have no policy of their own, so that the admin API need not be asked six times."""

import logging
import time
from collections.abc import Callable, Collection

from offloader.broker.admin.policy_lookup import PolicyFinder
from offloader.errors import OffloaderError
from offloader.topics import Topic

log = logging.getLogger(__name__)

# The answer is good for ten seconds, which must not all go on fetching it.
_MOST_SECONDS = 3.0


class Inheritance:
    """`find` gives the topics that a namespace's system topic names. For any thread."""

    def __init__(
        self, policies: PolicyFinder, find: Callable[[str, str], Collection[Topic]]
    ) -> None:
        self._policies = policies
        self._find = find
        self._given_up: set[tuple[str, str]] = set()

    def is_certain(self, topic: Topic) -> bool:
        """False if the system topic names it, or cannot tell. A truncate makes that forget."""
        namespace = topic.tenant, topic.namespace
        named = self._policies.memo.get(("named", namespace), lambda: self._named(namespace))
        return named is not None and topic.base not in named

    def _named(self, namespace: tuple[str, str]) -> Collection[Topic] | None:
        if namespace in self._given_up or not self._policies.are_all_in_system_topics():
            return None
        began, named = time.monotonic(), None
        try:
            named = self._find(*namespace)
        except OffloaderError as error:
            log.debug("Asking each topic of %s/%s for its policies: %s", *namespace, error)
        if named is None or time.monotonic() - began > _MOST_SECONDS:
            self._given_up.add(namespace)
        return named
