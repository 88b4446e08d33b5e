"""Finding the value of a Pulsar policy that is in effect on a topic, and where it is set."""

import re
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from offloader.broker.admin.paths import namespace_path, topic_path
from offloader.broker.admin.policies import (
    LIMITS,
    RETENTION,
    PolicyLevel,
    PolicyValue,
    PulsarPolicy,
    unless_negative,
)
from offloader.broker.admin.rest import NotOfferedError, Rest
from offloader.errors import AccessDeniedError
from offloader.topics import Topic

T = TypeVar("T")

# Long enough for the partitions of a topic, and the topics of a namespace, to share answers.
_REMEMBER_SECONDS = 10.0
_MERGES_GLOBAL_POLICIES_SINCE = (4, 2)
_USUAL_SERVICE = "org.apache.pulsar.broker.service.SystemTopicBasedTopicPoliciesService"
_DENIED: Any = object()
_NOT_OFFERED: Any = object()
_UNKNOWN = PolicyValue(PolicyLevel.UNKNOWN)


class Memo:
    """Recent answers. Threads that want the same one wait for the first to fetch it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._slots: dict[object, tuple[threading.Lock, list[Any]]] = {}
        self._forget_at = 0.0

    def forget(self) -> None:
        with self._lock:
            self._forget_at = 0.0

    def get(self, key: object, fetch: Callable[[], T]) -> T:
        with self._lock:
            if time.monotonic() >= self._forget_at:
                self._slots, self._forget_at = {}, time.monotonic() + _REMEMBER_SECONDS
            fetching, answer = self._slots.setdefault(key, (threading.Lock(), []))
        with fetching:
            if not answer:
                answer.append(fetch())
            found: T = answer[0]
            return found


class PolicyFinder:
    """Each level is asked by itself, since `?applied=true` passes over a global policy."""

    def __init__(self, rest: Rest) -> None:
        self._rest = rest
        self.memo = Memo()

    def in_effect(self, topic: Topic, policy: PulsarPolicy) -> PolicyValue:
        """Where that can change at any moment, the strictest that it may be."""
        found = self._by_precedence(topic, policy)
        always_applies = policy is RETENTION and found.level is PolicyLevel.TOPIC
        if always_applies or not (found.level.is_on_topic and self.has_unmerged_globals(topic)):
            return found
        inherited = self.inherited(topic, policy)
        local = self.at(PolicyLevel.TOPIC, topic, policy) or inherited
        if local.is_unknown:
            local = self._merged(topic, policy) or local
        other = self._global(topic, policy) or inherited
        if local.is_unknown or other.is_unknown:
            return _UNKNOWN
        if policy is RETENTION:
            # Any local policy at all, which no request shows, puts a global one out of force.
            both = {key: (local.value[key], other.value[key]) for key in other.value}
            least = {key: min(pair, key=unless_negative) for key, pair in both.items()}
            return PolicyValue(PolicyLevel.GLOBAL, least)
        return min(local, other, key=lambda each: policy.leeway(each.value))

    def has_unmerged_globals(self, topic: Topic) -> bool:
        """Whether it has global policies on a broker that does not merge them with local ones.

        There, all the global ones or all the local ones apply: those that were changed last, and
        the local ones after a load. What that set lacks is inherited.
        """
        if self.broker_version() >= _MERGES_GLOBAL_POLICIES_SINCE:
            return False
        found = (self._global(topic, policy) for policy in LIMITS)
        return any(each and not each.is_unknown for each in found)

    def are_all_in_system_topics(self) -> bool:
        """Whether a topic that its namespace's system topic does not name has no policy.

        A plugin can keep them elsewhere. Older brokers may give local and global policies one key,
        so that compaction drops one that is still in force.
        """
        is_usual = self.of_broker().get("topicPoliciesServiceClassName") == _USUAL_SERVICE
        return is_usual and self.broker_version() >= _MERGES_GLOBAL_POLICIES_SINCE

    def of_topic(
        self, topic: Topic, name: str, pick: Callable[[Any], Any] = lambda policy: policy
    ) -> PolicyValue | None:
        """None if the topic inherits it."""
        local = self._at(PolicyLevel.TOPIC, topic, name, pick)
        return local or self._at(PolicyLevel.GLOBAL, topic, name, pick)

    def at(self, level: PolicyLevel, topic: Topic, policy: PulsarPolicy) -> PolicyValue | None:
        """None if it is not set at that level, which is TOPIC or GLOBAL."""
        return self._at(level, topic, policy.of_topic, policy.pick)

    def of_namespace(self, topic: Topic) -> Any:
        """All its policies; None if they cannot be read."""
        return _readable(self._ask(namespace_path(topic), f"{topic.tenant}/{topic.namespace}"))

    def of_broker(self) -> dict[str, str]:
        """Its broker.conf; empty if that cannot be read."""
        return _readable(self._ask("brokers/configuration/runtime", "the broker")) or {}

    def inherited(self, topic: Topic, policy: PulsarPolicy) -> PolicyValue:
        """What a topic gets that has no policy of its own. It need not exist."""
        if (namespace := self.of_namespace(topic)) is None:
            return _UNKNOWN
        if (value := policy.pick(namespace.get(policy.of_namespace))) is not None:
            return PolicyValue(PolicyLevel.NAMESPACE, value)
        conf = self.of_broker()
        try:
            return PolicyValue(PolicyLevel.BROKER, policy.of_broker(conf))
        except KeyError:
            return _UNKNOWN

    def applied(self, topic: Topic, name: str, *, is_global: bool = False) -> Any:
        """The broker's own merging of one topic policy with the levels above it."""
        query = f"?applied=true&isGlobal={str(is_global).lower()}"
        return _readable(self._ask_topic(topic, name, query))

    def broker_version(self) -> tuple[int, ...]:
        """Major and minor, on which some defaults depend."""

        def fetch() -> tuple[int, ...]:
            text = self._rest.request("GET", "brokers/version", "ask for its version").text
            return tuple(map(int, re.findall(r"\d{1,4}", text)[:2]))

        return self.memo.get("version", fetch)

    def _by_precedence(self, topic: Topic, policy: PulsarPolicy) -> PolicyValue:
        inherited = self.inherited(topic, policy)
        needs_merged = inherited.is_unknown and not self._global(topic, policy)
        if needs_merged and (merged := self._merged(topic, policy)):
            return merged
        return self.of_topic(topic, policy.of_topic, policy.pick) or inherited

    def _merged(self, topic: Topic, policy: PulsarPolicy) -> PolicyValue | None:
        """Only a superuser may read broker.conf, but this shows its defaults to a tenant admin."""
        value = policy.pick(self.applied(topic, policy.of_topic))
        return None if value is None else PolicyValue(PolicyLevel.MERGED, value)

    def _global(self, topic: Topic, policy: PulsarPolicy) -> PolicyValue | None:
        return self.at(PolicyLevel.GLOBAL, topic, policy)

    def _at(
        self, level: PolicyLevel, topic: Topic, name: str, pick: Callable[[Any], Any]
    ) -> PolicyValue | None:
        query = "?isGlobal=true" if level is PolicyLevel.GLOBAL else ""
        answer = self._ask_topic(topic, name, query)
        if answer is _DENIED:
            return _UNKNOWN
        value = None if answer is _NOT_OFFERED else pick(answer)
        return None if value is None else PolicyValue(level, value)

    def _ask_topic(self, topic: Topic, name: str, query: str) -> Any:
        # What is refused for one topic is refused for its neighbours.
        refusals: dict[str, Any] = self.memo.get(("refused", namespace_path(topic)), dict)
        if name in refusals:
            return refusals[name]
        answer = self._ask(f"{topic_path(topic.base)}/{name}{query}", str(topic.base))
        if answer is _DENIED or answer is _NOT_OFFERED:
            refusals[name] = answer
        return answer

    def _ask(self, path: str, subject: str) -> Any:
        def fetch() -> Any:
            try:
                return self._rest.get(path, f"read the policies of {subject}")
            except AccessDeniedError:
                return _DENIED
            except NotOfferedError:
                return _NOT_OFFERED

        return self.memo.get(path, fetch)


def _readable(answer: Any) -> Any:
    return None if answer is _DENIED or answer is _NOT_OFFERED else answer
