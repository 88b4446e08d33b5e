"""Which topics there are, and their partitions: on the broker, or without one in the bucket."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from offloader.broker import Broker
from offloader.catalog import Catalog
from offloader.errors import AccessDeniedError, StoreUnavailableError, UnknownTopicError
from offloader.gateway.cold.storage import Storage
from offloader.gateway.threads import Threads, abandonable
from offloader.topics import UNPARTITIONED, Topic

T = TypeVar("T")
_Namespace = tuple[str, str]  # with its tenant

_LONGEST_TRUST_SECONDS = 60.0
_FRESH_SECONDS = 1.0


class _Lookup(NamedTuple):
    asked_at: float
    partition_count: asyncio.Task[int]  # 0: not partitioned

    def is_older_than(self, seconds: float) -> bool:
        """One that is under way is as new as any, and a failure soon gets old."""
        if not self.partition_count.done():
            return False
        has_failed = self.partition_count.cancelled() or self.partition_count.exception()
        return time.monotonic() - self.asked_at > (_FRESH_SECONDS if has_failed else seconds)


class Directory:
    """It asks with the gateway's credentials, so ask the client's `Access` first.

    All who ask about one topic share a lookup, which goes on if they are cancelled.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._broker = storage.tiers.broker
        self._threads = Threads("gateway-directory")
        self._lookups: OrderedDict[Topic, _Lookup] = OrderedDict()
        self._archived: list[Topic] | None = None

    async def partitions(self, topic: Topic, *, is_fresh: bool = True) -> list[Topic]:
        """In the order of Kafka's indexes. A topic that is not partitioned is its partition 0."""
        count = await self._partition_count(topic, is_fresh=is_fresh)
        return [topic.partition(index) for index in range(count) or [UNPARTITIONED]]

    async def partition(self, topic: Topic, index: int) -> Topic:
        for is_fresh in False, True:
            count = await self._partition_count(topic, is_fresh=is_fresh)
            if 0 <= index < max(count, 1):
                return topic.partition(index) if count else topic
        raise UnknownTopicError(f"{topic} has no partition {index}.")

    async def topics(self) -> list[Topic]:
        if (broker := self._broker) is None:
            return await self._archived_topics()
        try:
            tenants, known = await self._threads.call(broker.admin.tenants), set[_Namespace]()
        except AccessDeniedError:  # Only a superuser may list them.
            archived = await self._archived_topics()
            known = {("public", "default"), *((each.tenant, each.namespace) for each in archived)}
            tenants = list({tenant for tenant, _ in known})
        return await self._threads.call(_live_topics, broker, tenants, known)

    def close(self) -> None:
        self._threads.close()

    async def _partition_count(self, topic: Topic, *, is_fresh: bool) -> int:
        lookups = self._lookups
        while lookups and next(iter(lookups.values())).is_older_than(_LONGEST_TRUST_SECONDS):
            lookups.popitem(last=False)
        lookup = lookups.get(topic)
        seconds = _FRESH_SECONDS if is_fresh else _LONGEST_TRUST_SECONDS
        if lookup is None or lookup.is_older_than(seconds):
            asking = abandonable(asyncio.create_task(self._look_up(topic)))
            lookup = lookups[topic] = _Lookup(time.monotonic(), asking)
            lookups.move_to_end(topic)
        return await asyncio.shield(lookup.partition_count)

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


def _live_topics(broker: Broker, tenants: list[str], known: set[_Namespace]) -> list[Topic]:
    """In the `known` namespaces and those of the tenants, as far as our role may list them."""
    admin, namespaces = broker.admin, set(known)
    for tenant in tenants:
        with suppress(AccessDeniedError, UnknownTopicError):
            namespaces.update((tenant, namespace) for namespace in admin.namespaces(tenant))
    topics: set[Topic] = set()
    for namespace in namespaces:
        with suppress(AccessDeniedError, UnknownTopicError):
            topics.update(partition.base for partition in admin.partitions_in(*namespace))
    return sorted(topics)
