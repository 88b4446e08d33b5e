"""Finding the value of a Pulsar policy that is in effect on a topic, and where it is set."""

import math
import re
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeVar

from offloader.broker.admin.rest import NotOfferedError, Rest, namespace_path, topic_path
from offloader.broker.model import Compactor
from offloader.errors import AccessDeniedError
from offloader.topics import Topic

T = TypeVar("T")

# Long enough for the partitions of a topic, and the topics of a namespace, to share answers.
_REMEMBER_SECONDS = 10.0
_MERGES_GLOBAL_POLICIES_SINCE = (4, 2)
_COMPACTS_KEYLESS_AWAY_SINCE = (3, 2)
_DEFAULT_COMPACTOR = "org.apache.pulsar.compaction.PulsarCompactionServiceFactory"
_DENIED: Any = object()
_NOT_OFFERED: Any = object()


class Source(Enum):
    """Where a policy is set. The first that has it wins."""

    TOPIC = "topic"
    GLOBAL = "global"  # the topic's, in every cluster
    NAMESPACE = "namespace"
    BROKER = "broker"
    MERGED = "merged"  # any but GLOBAL, and the broker was not asked which
    UNKNOWN = "unknown"  # these credentials cannot tell

    @property
    def is_on_topic(self) -> bool:
        return self in (Source.TOPIC, Source.GLOBAL)


@dataclass(frozen=True)
class Setting:
    source: Source
    value: Any = None

    @property
    def is_unknown(self) -> bool:
        return self.source is Source.UNKNOWN


@dataclass(frozen=True)
class PolicyNames:
    """What one policy is called at each level."""

    of_topic: str
    of_namespace: str
    of_broker: Callable[[Mapping[str, str]], Any]  # from broker.conf, in the others' form
    leeway: Callable[[Any], float]  # of a value: the less, the sooner it bites
    key: str | None = None  # for a map whose items are inherited one by one

    def pick(self, policy: Any) -> Any:
        return (policy or {}).get(self.key) if self.key else policy


def _unless_off(limit: int) -> float:
    return limit if limit > 0 else math.inf


def _unless_negative(limit: int) -> float:
    return limit if limit >= 0 else math.inf


def _quota(kind: str, leeway: Callable[[Any], float]) -> PolicyNames:
    def default(conf: Mapping[str, str]) -> dict[str, Any]:
        size = int(float(conf["backlogQuotaDefaultLimitGB"]) * (1 << 30))
        return {
            "limitSize": size if size > 0 else int(conf["backlogQuotaDefaultLimitBytes"]),
            "limitTime": int(conf["backlogQuotaDefaultLimitSecond"]),
            "policy": conf["backlogQuotaDefaultRetentionPolicy"],
        }

    return PolicyNames("backlogQuotaMap", "backlog_quota_map", default, leeway, kind)


SIZE_QUOTA = _quota("destination_storage", lambda quota: _unless_negative(quota["limitSize"]))
AGE_QUOTA = _quota("message_age", lambda quota: _unless_off(quota["limitTime"]))
TTL = PolicyNames(
    "messageTTL",
    "message_ttl_in_seconds",
    lambda conf: int(conf["ttlDurationDefaultInSeconds"]),
    _unless_off,
)
SUBSCRIPTION_EXPIRY = PolicyNames(
    "subscriptionExpirationTime",
    "subscription_expiration_time_minutes",
    lambda conf: int(conf["subscriptionExpirationTimeMinutes"]),
    _unless_off,
)
RETENTION = PolicyNames(
    "retention",
    "retention_policies",
    lambda conf: {
        "retentionTimeInMinutes": int(conf["defaultRetentionTimeInMinutes"]),
        "retentionSizeInMB": int(conf["defaultRetentionSizeInMB"]),
    },
    lambda retention: _unless_negative(retention["retentionTimeInMinutes"]),
)
INACTIVE_DELETION = PolicyNames(
    "inactiveTopicPolicies",
    "inactive_topic_policies",
    lambda conf: {
        "deleteWhileInactive": conf["brokerDeleteInactiveTopicsEnabled"] == "true",
        "inactiveTopicDeleteMode": conf["brokerDeleteInactiveTopicsMode"],
        "maxInactiveDurationSeconds": int(
            conf.get("brokerDeleteInactiveTopicsMaxInactiveDurationSeconds")
            or conf["brokerDeleteInactiveTopicsFrequencySeconds"]
        ),
    },
    lambda rule: rule["maxInactiveDurationSeconds"] if rule["deleteWhileInactive"] else math.inf,
)
_LIMITS = (TTL, SUBSCRIPTION_EXPIRY, RETENTION, SIZE_QUOTA, AGE_QUOTA)


class Memo:
    """Recent answers. Threads that want the same one wait for the first to fetch it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._slots: dict[object, tuple[threading.Lock, list[Any]]] = {}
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

    def in_effect(self, topic: Topic, names: PolicyNames) -> Setting:
        """Where that can change at any moment, the strictest that it may be."""
        setting = self._by_precedence(topic, names)
        always_applies = names is RETENTION and setting.source is Source.TOPIC
        if always_applies or not (setting.source.is_on_topic and self.wavers(topic)):
            return setting
        inherited = self.inherited(topic, names)
        local = self._at(Source.TOPIC, topic, names.of_topic, names.pick) or inherited
        if local.is_unknown:
            local = self._merged(topic, names) or local
        other = self._at(Source.GLOBAL, topic, names.of_topic, names.pick) or inherited
        if local.is_unknown or other.is_unknown:
            return Setting(Source.UNKNOWN)
        if names is RETENTION:
            # Any local policy at all, which no request shows, puts a global one out of force.
            both = {key: (local.value[key], other.value[key]) for key in other.value}
            least = {key: min(pair, key=_unless_negative) for key, pair in both.items()}
            return Setting(Source.GLOBAL, least)
        return min(local, other, key=lambda setting: names.leeway(setting.value))

    def wavers(self, topic: Topic) -> bool:
        """Whether it has global policies on a broker that does not merge them with local ones.

        There, all the global ones or all the local ones apply: those that were changed last, and
        the local ones after a load. What that set lacks is inherited.
        """
        if self.memo.get("version", self._version) >= _MERGES_GLOBAL_POLICIES_SINCE:
            return False
        settings = (self._at(Source.GLOBAL, topic, names.of_topic, names.pick) for names in _LIMITS)
        return any(setting and not setting.is_unknown for setting in settings)

    def of_topic(
        self, topic: Topic, name: str, pick: Callable[[Any], Any] = lambda policy: policy
    ) -> Setting | None:
        """None if the topic inherits it."""
        local = self._at(Source.TOPIC, topic, name, pick)
        return local or self._at(Source.GLOBAL, topic, name, pick)

    def inherited(self, topic: Topic, names: PolicyNames) -> Setting:
        """What a topic gets that has no policy of its own. It need not exist."""
        if (policies := self.of_namespace(topic)) is None:
            return Setting(Source.UNKNOWN)
        if (value := names.pick(policies.get(names.of_namespace))) is not None:
            return Setting(Source.NAMESPACE, value)
        conf = self._ask("brokers/configuration/runtime", "the broker")
        try:
            return Setting(Source.BROKER, names.of_broker(_readable(conf) or {}))
        except KeyError:
            return Setting(Source.UNKNOWN)

    def compactor(self) -> Compactor:
        conf = _readable(self._ask("brokers/configuration/runtime", "the broker")) or {}
        factory = conf.get("compactionServiceFactoryClassName")
        custom = None if factory == _DEFAULT_COMPACTOR else factory
        if setting := conf.get("topicCompactionRetainNullKey"):
            return Compactor(custom, keeps_keyless=setting == "true", is_assumed=False)
        is_old = self.memo.get("version", self._version) < _COMPACTS_KEYLESS_AWAY_SINCE
        return Compactor(custom, keeps_keyless=is_old, is_assumed=True)

    def of_namespace(self, topic: Topic) -> Any:
        """All its policies; None if they cannot be read."""
        return _readable(self._ask(namespace_path(topic), f"{topic.tenant}/{topic.namespace}"))

    def applied(self, topic: Topic, name: str, *, is_global: bool = False) -> Any:
        """The broker's own merging of one topic policy with the levels above it."""
        query = f"?applied=true&isGlobal={str(is_global).lower()}"
        return _readable(self._ask_topic(topic, name, query))

    def _by_precedence(self, topic: Topic, names: PolicyNames) -> Setting:
        inherited = self.inherited(topic, names)
        if (
            inherited.is_unknown
            and not self._at(Source.GLOBAL, topic, names.of_topic, names.pick)
            and (merged := self._merged(topic, names))
        ):
            return merged
        return self.of_topic(topic, names.of_topic, names.pick) or inherited

    def _merged(self, topic: Topic, names: PolicyNames) -> Setting | None:
        """Only a superuser may read broker.conf, but this shows its defaults to a tenant admin."""
        value = names.pick(self.applied(topic, names.of_topic))
        return None if value is None else Setting(Source.MERGED, value)

    def _version(self) -> tuple[int, ...]:
        text = self._rest.request("GET", "brokers/version", "ask for its version").text
        return tuple(map(int, re.findall(r"\d{1,4}", text)[:2]))

    def _at(
        self, source: Source, topic: Topic, name: str, pick: Callable[[Any], Any]
    ) -> Setting | None:
        answer = self._ask_topic(topic, name, "?isGlobal=true" if source is Source.GLOBAL else "")
        if answer is _DENIED:
            return Setting(Source.UNKNOWN)
        value = None if answer is _NOT_OFFERED else pick(answer)
        return None if value is None else Setting(source, value)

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
