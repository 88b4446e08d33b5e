"""Finding a topic's partitions in the bucket and on the broker."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from offloader.broker import UNKNOWN_TIME, Broker, PartitionState
from offloader.catalog import (
    Catalog,
    PartitionCatalog,
    generation_of,
    is_live,
    live_generation,
    live_partitions,
    require_marker,
)
from offloader.config import Config
from offloader.errors import UnknownTopicError
from offloader.reading.decryption import Decrypter
from offloader.store import S3Store
from offloader.topics import UNPARTITIONED, Topic

log = logging.getLogger(__name__)

_READ_AHEAD_THREADS = 16


@dataclass(frozen=True)
class Tiers:
    """The two places where messages are."""

    catalog: Catalog
    broker: Broker | None  # None: read the bucket alone
    pool: Executor  # for read-ahead
    decrypter: Decrypter | None = None
    read_ahead_bytes: int = 48 << 20  # the bound on a cold read's memory


@dataclass(frozen=True)
class Source:
    """One partition of one generation. Plain data, so it can be sent to another process."""

    partition: Topic
    generation: int | None  # None: no run had met it when we looked
    created_at: int | None  # on the broker; None: it is not there, or is not to be asked
    next_generation: int = 1  # what a run will call it, if `generation` is None

    def find_catalog(self, catalog: Catalog) -> PartitionCatalog | None:
        if self.generation is not None:
            return catalog.partition(self.partition, self.generation)
        record = catalog.topic(self.partition)
        if record is None or self.created_at is None:
            return None
        if self.created_at == UNKNOWN_TIME and record.newest.number >= self.next_generation:
            return catalog.partition(self.partition, self.next_generation)
        generation = record.created_as({self.partition.index: self.created_at})
        return catalog.partition(self.partition, generation.number) if generation else None

    def is_still(self, state: PartitionState, catalog: Catalog, broker: Broker) -> bool:
        """False if the broker's partition was deleted and made again since we looked."""
        if state.created_at != UNKNOWN_TIME or self.created_at != UNKNOWN_TIME:
            return state.created_at == self.created_at
        if found := generation_of(catalog, broker, state):
            return found.number == (self.generation or self.next_generation)
        record = catalog.topic(self.partition)
        return self.generation is None and (
            record is None or record.newest.number < self.next_generation
        )


@contextmanager
def open_tiers(
    config: Config, *, cold_only: bool = False, private_keys: Sequence[Path] = ()
) -> Iterator[Tiers]:
    decrypter = Decrypter(private_keys) if private_keys else None
    with ExitStack() as resources:
        pool = ThreadPoolExecutor(_READ_AHEAD_THREADS, "read-ahead")
        resources.callback(pool.shutdown, wait=False, cancel_futures=True)
        broker = None if cold_only else resources.enter_context(Broker(config.require_pulsar()))
        store = resources.enter_context(S3Store(config.store))
        require_marker(store)
        yield Tiers(Catalog(store), broker, pool, decrypter)


def find_sources(tiers: Tiers, topic: Topic, generation: int | None = None) -> list[Source]:
    """The partitions that a name stands for, in the newest generation unless one is given."""
    live = live_partitions(tiers.broker, topic.base) if tiers.broker else {}
    if not live and tiers.broker and generation is None and not tiers.catalog.topic(topic):
        raise UnknownTopicError(
            f"There is no topic {topic.base} on the broker or in {tiers.catalog.store.url}."
        )
    if tiers.broker and live and generation is None:
        record = tiers.catalog.topic(topic)
        chosen = live_generation(tiers.catalog, tiers.broker, record, live) if record else None
        if record and not chosen:
            log.warning(
                "%s was made again since it was last offloaded. This reads the new one; "
                "the earlier one is generation %d.",
                topic.base,
                record.newest.number,
            )
    else:
        record = tiers.catalog.require_topic(topic)
        chosen = record.generation(generation)
        is_alive = tiers.broker and is_live(tiers.catalog, tiers.broker, record, chosen, live)
        live = live if is_alive else {}
    indexes = sorted({*live, *(chosen.created_at if chosen else ())})
    if topic.index != UNPARTITIONED:
        if topic.index not in indexes:
            raise UnknownTopicError(f"{topic.base} has no partition {topic.index}.")
        indexes = [topic.index]
    number = chosen.number if chosen else None
    following = record.newest.number + 1 if record and not chosen else 1
    return [Source(topic.partition(index), number, live.get(index), following) for index in indexes]
