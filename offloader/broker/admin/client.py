"""What the admin API knows and does. No call here creates a topic."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from offloader.broker.admin import replies
from offloader.broker.admin.explainer import LedgerExplainer
from offloader.broker.admin.filters import find_entry_filters
from offloader.broker.admin.known_policies import KNOWN, Policies
from offloader.broker.admin.ledgers import list_ledgers, read_state
from offloader.broker.admin.limits import inherited_limits, limits_in_effect
from offloader.broker.admin.migration import is_flagged
from offloader.broker.admin.paths import path_part, subscription_path, topic_path
from offloader.broker.admin.policies import LIMITS, MAX_CONSUMERS, MAX_SUBSCRIPTIONS, PolicyLevel
from offloader.broker.admin.policy_lookup import PolicyFinder
from offloader.broker.admin.rest import NotFoundError, NotOfferedError, Rest
from offloader.broker.model import (
    Compactor,
    EntryKind,
    LedgerList,
    Limits,
    PartitionState,
    PartitionStats,
)
from offloader.errors import AccessDeniedError, OffloaderError
from offloader.topics import SCHEME, Topic, is_v1_namespace

_BRIEFLY = "subscriptionBacklogSize=false&excludePublishers=true&excludeConsumers=true"
_COMPACTS_KEYLESS_AWAY_SINCE = (3, 2)
_DEFAULT_COMPACTOR = "org.apache.pulsar.compaction.PulsarCompactionServiceFactory"


class Admin:
    """What it says of limits, entry filters and the compactor may be up to ten seconds old."""

    def __init__(self, rest: Rest, policies: PolicyFinder, cluster: str | None) -> None:
        self._rest = rest
        self._policies = policies
        self._cluster = cluster

    def version(self) -> str:
        return self._rest.request("GET", "brokers/version", "ask for its version").text.strip()

    def cluster_name(self) -> str | None:
        """None if it is not configured and these credentials cannot tell."""
        if self._cluster:
            return self._cluster
        purpose = "ask for the cluster's name"
        try:
            names = [name for name in self._rest.get("clusters", purpose) if name != "global"]
            if len(names) == 1:
                return str(names[0])
            return str(self._rest.get("brokers/configuration/runtime", purpose)["clusterName"])
        except AccessDeniedError:
            return None

    def tenants(self) -> list[str]:
        return sorted(self._rest.get("tenants", "list the tenants"))

    def namespaces(self, tenant: str) -> list[str]:
        names = self._list(f"namespaces/{path_part(tenant)}", f"list the namespaces of {tenant}")
        return sorted(name.partition("/")[2] for name in names)

    def partitions_in(self, tenant: str, namespace: str) -> list[Topic]:
        if is_v1_namespace(namespace):
            return []
        path = f"persistent/{path_part(tenant)}/{path_part(namespace)}"
        names = self._list(path, f"list the topics of {tenant}/{namespace}")
        topics = (replies.listed_topic(name) for name in names if name.startswith(SCHEME))
        return sorted(topic for topic in topics if not topic.is_system)

    def scalable_topics_in(self, tenant: str, namespace: str) -> list[Topic]:
        """Pulsar 5's topic:// topics, which no other listing shows."""
        path = f"scalable/{path_part(tenant)}/{path_part(namespace)}"
        try:
            urls = self._list(path, f"list the scalable topics of {tenant}/{namespace}")
        except NotOfferedError:
            return []
        return sorted(Topic(tenant, namespace, url.split("/", 4)[4]) for url in urls)

    def partition_count(self, topic: Topic) -> int:
        """How many partitions the base topic has; 0 if it is not partitioned."""
        path = f"{topic_path(topic.base)}/partitions?checkAllowAutoCreation=false"
        return int(self._rest.get(path, f"find {topic.base}")["partitions"])

    def ledgers(self, partition: Topic) -> LedgerList:
        """One request, which does not load the topic."""
        return list_ledgers(self._rest, partition)

    def state(self, partition: Topic) -> PartitionState:
        """Loads the topic, which closes the ledger that an unload left open."""
        return read_state(self._rest, partition)

    def stats(self, partition: Topic) -> PartitionStats:
        return self._stats(partition, "subscriptionBacklogSize=true&getPreciseBacklog=true")

    def limits(self, partition: Topic, inherits: Callable[[Topic], bool] | None = None) -> Limits:
        """`inherits` says whether a topic is known to have no policy of its own."""

        def find() -> Limits:
            # Only the quotas are wanted, and the broker takes a lock to size a backlog.
            stats = self._stats(partition, _BRIEFLY)
            if inherits and inherits(partition):
                found = inherited_limits(self._policies, partition, stats)
                if not found.unknown:
                    return found
            return limits_in_effect(self._policies, partition, stats)

        # Policies belong to the base topic.
        return self._policies.memo.get(("limits", partition.base), find)

    def inherited_limits(self, topic: Topic) -> Limits:
        """Those that the topic would have if it were made now."""
        return inherited_limits(self._policies, topic)

    def own_limits(self, topic: Topic, level: PolicyLevel) -> Policies:
        """Those that the broker shows among the topic's local, or global, policies."""
        found = {}
        for each in LIMITS:
            own, name = self._policies.at(level, topic, each), each.key or each.of_topic
            if own and not own.is_unknown:
                found[name] = KNOWN[name].allowed(own.value)
        return found

    def is_known_to_limit_readers(self, partition: Topic) -> bool:
        """Whether it allows only so many consumers or subscriptions."""
        limits = MAX_CONSUMERS, MAX_SUBSCRIPTIONS
        return any((self._policies.in_effect(partition, each).value or 0) > 0 for each in limits)

    def forget_limits(self) -> None:
        """For a caller that has just changed some."""
        self._policies.memo.forget()

    def has_entry_filters(self, partition: Topic) -> bool | None:
        """None if there is no sign of one, and these credentials are not told for sure."""
        find = partial(find_entry_filters, self._rest, self._policies, partition)
        return self._policies.memo.get(("filters", partition), find)

    def compactor(self) -> Compactor:
        conf = self._policies.of_broker()
        factory = conf.get("compactionServiceFactoryClassName")
        custom = None if factory == _DEFAULT_COMPACTOR else factory
        if setting := conf.get("topicCompactionRetainNullKey"):
            return Compactor(custom, keeps_keyless=setting == "true", is_assumed=False)
        is_old = self._policies.broker_version() < _COMPACTS_KEYLESS_AWAY_SINCE
        return Compactor(custom, keeps_keyless=is_old, is_assumed=True)

    def explain(
        self, partition: Topic, ledger: int, entries: Iterable[int]
    ) -> Iterator[tuple[int, EntryKind]]:
        """What each entry is, in order. DATA is any entry that a reader should be sent.

        Just after a topic loads, all is UNCOMMITTED until its transactions are recovered.
        A stream's `last_position` waits for that.
        """
        return LedgerExplainer(self._rest, partition, ledger).kinds(entries)

    def unload(self, partition: Topic) -> None:
        if self.is_migrating(partition.tenant, partition.namespace):
            raise OffloaderError(
                f"{partition} is not sealed: it is being migrated to another cluster, and Pulsar "
                "would not load it here again. A run copies it once the migration has ended it."
            )
        self._rest.request("PUT", f"{topic_path(partition)}/unload", f"unload {partition}")

    def delete_subscription(self, partition: Topic, name: str) -> bool:
        """False if there was none. The broker refuses while a consumer is connected to it."""
        path = subscription_path(partition, name)
        try:
            self._rest.request("DELETE", path, f"delete the subscription {name} of {partition}")
        except NotFoundError:
            return False
        return True

    def subscription_properties(self, partition: Topic, name: str) -> dict[str, str]:
        """Empty if there is no such subscription."""
        path = f"{subscription_path(partition, name)}/properties"
        try:
            return dict(self._rest.get(path, f"read the subscription {name} of {partition}") or {})
        except NotFoundError:
            return {}

    def set_subscription_properties(
        self, partition: Topic, name: str, properties: dict[str, str]
    ) -> None:
        """Replaces them all."""
        path = f"{subscription_path(partition, name)}/properties"
        purpose = f"update the subscription {name} of {partition}"
        self._rest.request("PUT", path, purpose, properties)

    def is_migrating(self, tenant: str, namespace: str) -> bool | None:
        """Blue-green, by namespace or by cluster. None if these credentials cannot tell."""
        return is_flagged(self._rest, self.cluster_name(), tenant, namespace)

    def _stats(self, partition: Topic, query: str) -> PartitionStats:
        path = f"{topic_path(partition)}/stats?{query}"
        return replies.partition_stats(self._rest.get(path, f"read the stats of {partition}"))

    def _list(self, path: str, purpose: str) -> list[str]:
        try:
            return list(self._rest.get(path, purpose))
        except NotFoundError:
            return []
