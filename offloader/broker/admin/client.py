"""What the admin API knows and does. No call here creates a topic."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

import httpx

from offloader.broker.admin import replies
from offloader.broker.admin.entry_kinds import LedgerExplainer
from offloader.broker.admin.filters import FilterFinder
from offloader.broker.admin.limits import LimitFinder
from offloader.broker.admin.migration import is_flagged
from offloader.broker.admin.rest import (
    NotFoundError,
    NotOfferedError,
    Rest,
    segment,
    subscription_path,
    topic_path,
)
from offloader.broker.binary.refusals import is_lost_in_bookkeeper
from offloader.broker.model import (
    Compactor,
    EntryKind,
    Ledger,
    LedgerList,
    Limits,
    PartitionState,
    PartitionStats,
)
from offloader.errors import AccessDeniedError, OffloaderError, UnknownTopicError
from offloader.network.retries import TransientError
from offloader.topics import SCHEME, Topic, is_v1_namespace

_LOST_SCHEMA = (
    "Pulsar 3.0 answers so when BookKeeper has lost one of the topic's schemas, until "
    "`pulsar-admin schemas delete --force` removes them; messages not yet copied then stay bytes"
)


class Admin:
    def __init__(self, rest: Rest, cluster: str | None) -> None:
        self._rest = rest
        self._cluster = cluster
        self._limits = LimitFinder(rest, self.stats)
        self._filters = FilterFinder(rest)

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
        names = self._list(f"namespaces/{segment(tenant)}", f"list the namespaces of {tenant}")
        return sorted(name.partition("/")[2] for name in names)

    def partitions_in(self, tenant: str, namespace: str) -> list[Topic]:
        if is_v1_namespace(namespace):
            return []
        path = f"persistent/{segment(tenant)}/{segment(namespace)}"
        names = self._list(path, f"list the topics of {tenant}/{namespace}")
        topics = (_listed_topic(name) for name in names if name.startswith(SCHEME))
        return sorted(topic for topic in topics if not topic.is_system)

    def scalable_topics_in(self, tenant: str, namespace: str) -> list[Topic]:
        """Pulsar 5's topic:// topics, which no other listing shows."""
        path = f"scalable/{segment(tenant)}/{segment(namespace)}"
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
        purpose = f"list the ledgers of {partition}"
        info = self._rest.call(purpose, lambda timeout: self._info(partition, purpose, timeout))
        return replies.ledger_list(info)

    def state(self, partition: Topic) -> PartitionState:
        """Loads the topic, which closes the ledger that an unload left open."""
        purpose = f"read the state of {partition}"

        def attempt(timeout: float) -> PartitionState:
            try:
                live = self._fetch(f"{topic_path(partition)}/internalStats", purpose, timeout)
            except TransientError as error:
                if is_lost_in_bookkeeper(str(error)):
                    raise TransientError(f"{error}. {_LOST_SCHEMA}") from error
                raise
            info = self._info(partition, purpose, timeout)
            state = replies.partition_state(partition, live, info, time.time_ns() // 1_000_000)
            if state is None:
                raise TransientError("its ledgers keep changing")
            return state

        return self._rest.call(purpose, attempt)

    def stats(self, partition: Topic) -> PartitionStats:
        path = f"{topic_path(partition)}/stats?subscriptionBacklogSize=true&getPreciseBacklog=true"
        return replies.partition_stats(self._rest.get(path, f"read the stats of {partition}"))

    def limits(self, partition: Topic) -> Limits:
        """The answer may be up to ten seconds old."""
        return self._limits.limits(partition)

    def compactor(self) -> Compactor:
        return self._limits.policies.compactor()

    def inherited_limits(self, topic: Topic) -> Limits:
        """Those that the topic would have if it were made now."""
        return self._limits.inherited(topic)

    def has_entry_filters(self, partition: Topic) -> bool | None:
        """As far as these credentials can tell. The answer may be up to ten seconds old."""
        return self._filters.has_filters(partition)

    def explain(
        self, partition: Topic, ledger: int, entries: Iterable[int]
    ) -> Iterator[tuple[int, EntryKind]]:
        """What each entry is, in order. DATA is any entry with no excuse for not being sent.

        Just after a topic loads, all is UNCOMMITTED until its transactions are recovered.
        A stream's `last_position` waits for that.
        """

        def list_ledgers(purpose: str, timeout: float) -> tuple[Ledger, ...]:
            return replies.ledger_list(self._info(partition, purpose, timeout)).ledgers

        return LedgerExplainer(self._rest, partition, ledger, list_ledgers, self.state).kinds(
            entries
        )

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

        def attempt(timeout: float) -> None:
            self._rest.check(self._rest.exchange("PUT", path, timeout, properties), purpose)

        self._rest.call(purpose, attempt)

    def is_migrating(self, tenant: str, namespace: str) -> bool | None:
        """Blue-green, by namespace or by cluster. None if these credentials cannot tell."""
        return is_flagged(self._rest, self.cluster_name(), tenant, namespace)

    def _list(self, path: str, purpose: str) -> list[str]:
        try:
            return list(self._rest.get(path, purpose))
        except NotFoundError:
            return []

    def _fetch(self, path: str, purpose: str, timeout: float) -> Any:
        response = self._rest.exchange("GET", path, timeout)
        return self._rest.parse(self._rest.check(response, purpose), purpose)

    def _info(self, partition: Topic, purpose: str, timeout: float) -> Any:
        path = topic_path(partition)
        response = self._rest.exchange("GET", f"{path}/internal-info", timeout)
        if response.status_code == httpx.codes.INTERNAL_SERVER_ERROR:
            # That is also its answer for a missing topic. This call tells the two apart.
            self._fetch(f"{path}/internalStats", purpose, timeout)
        info = self._rest.parse(self._rest.check(response, purpose), purpose)
        if "creationDate" not in info:
            raise UnknownTopicError(f"Cannot {purpose}: name one of its partitions.")
        return info


def _listed_topic(url: str) -> Topic:
    """Parsing forgives the trailing space of a typed name, but here it is part of the name."""
    if url == url.rstrip():
        return Topic.parse(url)
    tenant, namespace, name = url.removeprefix(SCHEME).split("/", 2)
    return Topic(tenant, namespace, name)
