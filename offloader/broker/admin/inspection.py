"""What `doctor` asks of a cluster beyond what a run does. It changes nothing."""

import base64
import json
from dataclasses import dataclass
from datetime import timedelta
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from offloader.broker.admin.policies import INACTIVE_DELETION, RETENTION, PolicyLevel, PulsarPolicy
from offloader.broker.admin.policy_lookup import PolicyFinder
from offloader.broker.admin.rest import Rest
from offloader.broker.auth.credentials import Credentials
from offloader.topics import Topic

_OFFLOAD_THRESHOLDS = (
    "managedLedgerOffloadThresholdInBytes",
    "managedLedgerOffloadThresholdInSeconds",
)


@dataclass(frozen=True)
class InactiveDeletion:
    after: timedelta
    despite_subscriptions: bool  # as long as they have no backlog


class Inspector:
    """Thread-safe. Where the broker will not tell, it answers as if nothing were set."""

    def __init__(self, rest: Rest, policies: PolicyFinder, credentials: Credentials) -> None:
        self._rest = rest
        self._policies = policies
        self._credentials = credentials

    def clock(self) -> int | None:
        """The admin port's time in UTC milliseconds, to the second."""
        date = self._rest.request("GET", "brokers/version", "ask for the time").headers.get("date")
        parts = parsedate_tz(date)
        return mktime_tz(parts) * 1000 if parts else None

    def role(self) -> str | None:
        """The subject of our token, which is the role unless the broker uses another claim."""
        try:
            claims = (self._credentials.token() or "").split(".")[1]
            return str(json.loads(base64.urlsafe_b64decode(claims + "=="))["sub"])
        except (IndexError, KeyError, TypeError, ValueError):
            return None

    def where_to_change(self, topic: Topic, policy: PulsarPolicy) -> PolicyLevel:
        """TOPIC, GLOBAL or NAMESPACE: the narrowest level that is sure to have an effect."""
        own = self._policies.of_topic(topic, policy.of_topic, policy.pick)
        if own is None or not own.level.is_on_topic:
            return PolicyLevel.NAMESPACE
        if not self.has_unmerged_globals(topic):
            return PolicyLevel.TOPIC  # which overrides a global policy, in this cluster alone
        level = self._policies.in_effect(topic, policy).level
        if level is PolicyLevel.GLOBAL and policy is not RETENTION:
            return level
        if own.level is PolicyLevel.TOPIC and level in (PolicyLevel.TOPIC, PolicyLevel.MERGED):
            return PolicyLevel.TOPIC
        return PolicyLevel.NAMESPACE

    def has_unmerged_globals(self, topic: Topic) -> bool:
        return self._policies.has_unmerged_globals(topic)

    def clusters_of(self, topic: Topic) -> list[str]:
        """Those that its namespace is replicated among."""
        namespace = self._policies.of_namespace(topic) or {}
        return sorted(namespace.get("replication_clusters") or ())

    def inactive_deletion(self, topic: Topic) -> InactiveDeletion | None:
        policy = self._policies.in_effect(topic, INACTIVE_DELETION).value or {}
        if not policy.get("deleteWhileInactive"):
            return None
        return InactiveDeletion(
            timedelta(seconds=policy["maxInactiveDurationSeconds"]),
            policy["inactiveTopicDeleteMode"] == "delete_when_subscriptions_caught_up",
        )

    def offload_trigger(self, topic: Topic) -> PolicyLevel | None:
        """Where the built-in offloader is set off. Its policies are merged field by field."""
        own = self._policies.of_topic(topic, "offloadPolicies")
        if own and _triggers(own.value):
            return own.level
        namespace = self._policies.of_namespace(topic) or {}
        is_global = own is not None and own.level is PolicyLevel.GLOBAL
        merged = self._policies.applied(topic, "offloadPolicies", is_global=is_global)
        if not _triggers(merged or namespace.get("offload_policies")):
            return None
        older_form = ("offload_threshold", "offload_threshold_in_seconds")
        is_set = any(namespace.get(name, -1) >= 0 for name in older_form)
        is_set = is_set or _triggers(namespace.get("offload_policies"))
        return PolicyLevel.NAMESPACE if is_set else PolicyLevel.BROKER


def _triggers(policy: Any) -> bool:
    thresholds = ((policy or {}).get(name) for name in _OFFLOAD_THRESHOLDS)
    return any(threshold is not None and threshold >= 0 for threshold in thresholds)
