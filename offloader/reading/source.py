"""Finding a topic's partitions in the bucket and on the broker."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from offloader.broker import UNKNOWN_TIME, Broker, PartitionState
from offloader.catalog import (
    Catalog,
    Generation,
    Head,
    PartitionCatalog,
    TopicRecord,
    generation_of,
    is_live,
    live_generation,
    live_partitions,
    require_manifest,
)
from offloader.config import Config
from offloader.errors import AccessDeniedError, CorruptArchiveError, UnknownTopicError, UsageError
from offloader.policy.patterns import Pattern
from offloader.reading.bounds import GenerationChoice
from offloader.reading.decryption import Decrypter
from offloader.store import open_store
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
    little_endian: tuple[Pattern, ...] = ()  # the topics whose integers are in Go's byte order
    # A read that follows finds its topics again and again, and should mention each only once.
    told: set[tuple[Topic, int]] = field(default_factory=set, compare=False)


@dataclass(frozen=True)
class Source:
    """One partition of one generation. Plain data, so it can be sent to another process."""

    partition: Topic
    generation: int | None  # None: no run had met it when we looked
    created_at: int | None  # on the broker; None: it is not there, or is not to be asked
    next_generation: int = 1  # what a run will call it, if `generation` is None

    @property
    def number(self) -> int:
        """Of its generation, whether or not a run has met it."""
        return self.generation or self.next_generation

    @property
    def topic_generation(self) -> tuple[Topic, int]:
        """Partitions that agree in this share their schema versions."""
        return self.partition.base, self.number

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
            return found.number == self.number
        record = catalog.topic(self.partition)
        return self.generation is None and (
            record is None or record.newest.number < self.next_generation
        )


@contextmanager
def open_tiers(
    config: Config,
    *,
    cold_only: bool = False,
    private_keys: Sequence[Path] = (),
    is_checked: bool = True,
) -> Iterator[Tiers]:
    """Without `is_checked` the store is not asked yet, and the caller must check the archive."""
    decrypter = Decrypter(private_keys) if private_keys else None
    try:
        little_endian = tuple(Pattern.parse(each).base for each in config.reading.little_endian)
    except UsageError as error:
        raise UsageError(f"reading.little_endian: {error}") from error
    with ExitStack() as resources:
        pool = ThreadPoolExecutor(_READ_AHEAD_THREADS, "read-ahead")
        resources.callback(pool.shutdown, wait=False, cancel_futures=True)
        broker = None if cold_only else resources.enter_context(Broker(config.require_pulsar()))
        store = resources.enter_context(open_store(config.store))
        if is_checked:
            require_manifest(store)
        yield Tiers(Catalog(store), broker, pool, decrypter, little_endian=little_endian)


def find_sources(tiers: Tiers, topic: Topic, generation: GenerationChoice = None) -> list[Source]:
    """The partitions that a name stands for, oldest generation first."""
    catalog, broker = tiers.catalog, tiers.broker
    live = live_partitions(broker, topic.base) if broker else {}
    record = catalog.topic(topic) if broker else catalog.require_topic(topic)
    if record is None and not live:
        with suppress(AccessDeniedError):
            if broker and topic in broker.admin.scalable_topics_in(topic.tenant, topic.namespace):
                raise UsageError(f"{topic} is a scalable topic, which offloader cannot read.")
        raise UnknownTopicError(
            f"There is no topic {topic.base} on the broker or in {catalog.store.url}."
        )
    record = record or TopicRecord(topic=topic.base.url)
    known = {each.number: each for each in record.generations}
    following = max(known, default=0) + 1
    on_broker = None
    if broker and live and isinstance(generation, int) and generation in known:
        is_alive = is_live(catalog, broker, record, known[generation], live)
        on_broker = generation if is_alive else None
    elif broker and live:
        found = live_generation(catalog, broker, record, live)
        on_broker = found.number if found else following
    numbers = sorted({*known, *filter(None, [on_broker])})
    if generation is None:
        numbers = [on_broker or numbers[-1]]
        _tell_of_other_generations(tiers, record, numbers[0])
    elif generation in numbers:
        numbers = [generation]
    elif generation != "all":
        has = ", ".join(map(str, numbers))
        raise UsageError(f"{topic.base} has no generation {generation}. It has: {has}.")

    def sources_in(number: int) -> Iterator[Source]:
        created_at = live if number == on_broker else {}
        archived = known.get(number)
        for index in sorted({*created_at, *(archived.created_at if archived else ())}):
            if archived:
                yield Source(topic.partition(index), number, created_at.get(index))
            else:
                yield Source(topic.partition(index), None, created_at[index], number)

    sources = [source for number in numbers for source in sources_in(number)]
    if topic.index == UNPARTITIONED:
        return sources
    if named := [source for source in sources if source.partition == topic]:
        return named
    raise UnknownTopicError(f"{topic.base} has no partition {topic.index}.")


def has_had(tiers: Tiers, source: Source, ledger: int) -> bool:
    """Whether either tier knows the ledger to be this partition's."""
    # The broker first: a ledger that it then drops is in the catalog.
    if tiers.broker and source.created_at is not None:
        listed = tiers.broker.admin.ledgers(source.partition).ledgers
        if any(each.id == ledger for each in listed):
            return True
    catalog = source.find_catalog(tiers.catalog)
    if catalog is None or (head := catalog.head) is None:
        return False
    segment = next(catalog.segments(ledger), None)
    is_cold = segment is not None and segment.ledger == ledger
    return is_cold or ledger in (head.expired_through, head.expired_end.ledger)


def has_history(catalog: Catalog, record: TopicRecord, generation: Generation) -> bool:
    """False if nothing of it was ever archived or lost, or all has been removed on purpose."""
    heads = (
        catalog.partition(each, generation.number).head for each in record.partitions(generation)
    )
    try:
        return any(head and _holds_anything(head) for head in heads)
    except CorruptArchiveError:
        return True


def _holds_anything(head: Head) -> bool:
    has_seen = any(each.entries for each in head.seen)
    return bool(head.totals.messages or head.compacted or head.all_gaps or has_seen)


def _tell_of_other_generations(tiers: Tiers, record: TopicRecord, chosen: int) -> None:
    if (record.name, chosen) in tiers.told:
        return
    tiers.told.add((record.name, chosen))
    others = [
        str(each.number)
        for each in record.generations
        if each.number != chosen and has_history(tiers.catalog, record, each)
    ]
    if others:
        log.warning(
            "%s was deleted and made again. This reads generation %d, and the archive also has "
            "generation %s. Choose with --generation N or --generation all.",
            record.name,
            chosen,
            ", ".join(others),
        )
