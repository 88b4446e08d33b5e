"""Which topics there are, and their partitions: on the broker, or without one in the bucket."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from offloader.broker import Broker
from offloader.catalog import Catalog
from offloader.errors import AccessDeniedError, StoreUnavailableError, UnknownTopicError
from offloader.gateway.cold.storage import Storage
from offloader.gateway.kafka.recent import Recent
from offloader.gateway.threads import Threads
from offloader.topics import Topic

T = TypeVar("T")
_Namespace = tuple[str, str]  # with its tenant

_LONGEST_TRUST_SECONDS = 60.0
_FRESH_SECONDS = 1.0


class Directory:
    """It asks with the gateway's credentials, so ask the client's `Access` first."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._broker = storage.tiers.broker
        self._threads = Threads("gateway-directory")
        self._counts = Recent(self._look_up, _LONGEST_TRUST_SECONDS)  # 0: not partitioned
        self._listing = Recent[None, dict[Topic, int]](lambda _: self._list(), 0)
        self._archived: list[Topic] | None = None

    async def partition_count(self, topic: Topic, *, at_least: int | None = None) -> int:
        """As Kafka counts them. It is fresh, unless an earlier count has reached `at_least`."""
        return max(await self._count(topic, at_least), 1)

    async def partition(self, topic: Topic, index: int) -> Topic:
        """A topic that is not partitioned is its own partition 0."""
        count = await self._count(topic, index + 1)
        if not 0 <= index < max(count, 1):
            raise UnknownTopicError(f"{topic} has no partition {index}.")
        return topic.partition(index) if count else topic

    async def topics(self) -> dict[Topic, int]:
        """Each with the fewest partitions that it can have. Those who ask at once share it."""
        return await self._listing.get(None)

    def close(self) -> None:
        self._threads.close()

    async def _count(self, topic: Topic, at_least: int | None) -> int:
        if at_least is not None and max(count := await self._counts.get(topic), 1) >= at_least:
            return count
        return await self._counts.get(topic, within=_FRESH_SECONDS)

    async def _list(self) -> dict[Topic, int]:
        if (broker := self._broker) is None:
            return dict.fromkeys(await self._archived_topics(), 1)
        try:
            tenants, known = await self._threads.call(broker.admin.tenants), set[_Namespace]()
        except AccessDeniedError:  # Only a superuser may list them.
            # Any role may ask this. Were our credentials refused, the list would look empty.
            await self._threads.call(broker.admin.version)
            archived = await self._archived_topics()
            known = {("public", "default"), *((each.tenant, each.namespace) for each in archived)}
            tenants = list({tenant for tenant, _ in known})
        partitions = await self._threads.call(_live_partitions, broker, tenants, known)
        return {each.base: max(each.index + 1, 1) for each in sorted(partitions)}

    async def _look_up(self, topic: Topic) -> int:
        if self._broker:
            return await self._threads.call(_live_partition_count, self._broker, topic)
        record = await self._ask_catalog(lambda catalog: catalog.require_topic(topic))
        return record.newest.partition_count

    async def _archived_topics(self) -> list[Topic]:
        """While the store is down, as they were last listed."""
        try:
            self._archived = await self._ask_catalog(lambda catalog: sorted(catalog.topics()))
        except StoreUnavailableError:
            if self._archived is None:
                raise
        return self._archived

    async def _ask_catalog(self, ask: Callable[[Catalog], T]) -> T:
        storage = self._storage
        if storage.watch.is_down:
            raise StoreUnavailableError("The store is down.")
        await storage.bucket_threads.call(storage.watch.require_known_format)
        return await storage.bucket_threads.call(ask, storage.tiers.catalog)


def _live_partition_count(broker: Broker, topic: Topic) -> int:
    count = broker.admin.partition_count(topic)
    if not count:
        broker.admin.ledgers(topic)  # Some brokers also say 0 of a topic that they do not have.
    return count


def _live_partitions(broker: Broker, tenants: list[str], known: set[_Namespace]) -> list[Topic]:
    """In the `known` namespaces and those of the tenants, as far as our role may list them."""
    admin, namespaces = broker.admin, set(known)
    for tenant in tenants:
        with suppress(AccessDeniedError, UnknownTopicError):
            namespaces.update((tenant, namespace) for namespace in admin.namespaces(tenant))
    partitions: list[Topic] = []
    for namespace in namespaces:
        with suppress(AccessDeniedError, UnknownTopicError):
            partitions += admin.partitions_in(*namespace)
    return partitions
