"""Carrying out a plan. Every step may be repeated, so running it again is how it resumes."""

import logging
import time
from collections import deque
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import replace

from offloader.broker import Broker, Schema
from offloader.broker.binary.producer import EntryRefusedError, Producer, ProducerLostError
from offloader.errors import BrokerUnavailableError, OffloaderError
from offloader.findings import Finding
from offloader.restore.entry_tags import EntryTag, TaggedEntry, restore_id_of, with_tag
from offloader.restore.id_map import check_writable, write_map
from offloader.restore.plan import PartitionRestore, RestorePlan
from offloader.restore.preflight import check_limits, inspect_target
from offloader.restore.resume import NAME
from offloader.units import format_size, now_millis
from offloader.wire.metadata_pb2 import MessageMetadata

log = logging.getLogger(__name__)

# A broker stops reading a connection with 1,000 entries under way, by default.
_WINDOW_ENTRIES = 900
_WINDOW_BYTES = 16 << 20
_RELEASE_SECONDS = 2.0
_RELEASE_BYTES = 64 << 20
_MOST_FAILURES_IN_A_ROW = 5
# No cluster has this name. It is how stock clients turn replication off for a message.
_THIS_CLUSTER_ONLY = b"__local__"
# No topic has this many schema versions. pulsar-client needs the bytes to be valid UTF-8.
_UNKNOWN_VERSION = (1 << 62).to_bytes(8)


def publish(broker: Broker, plan: RestorePlan, on_stored: Callable[[int], None]) -> list[Finding]:
    """`on_stored` hears of messages and chunks as their receipts come."""
    id_map = plan.options.id_map
    if id_map:
        check_writable(id_map)
    if plan.creates_topic:
        _create_target(broker, plan)
    if busy := [part for part in plan.parts if part.to_send.count]:
        schemas = [each for own in plan.schemas.values() for each in own.oldest_first]
        first = busy[0].target.partition
        versions = {each: broker.register_schema(first, each) for each in schemas}
        # A topic can turn away producers that declare no schema.
        declared = schemas[-1] if schemas else None
        # All of them before anything is sent, since each records the end of its partition.
        for part in plan.parts:
            part.state.subscribe()
        # One partition after another, so that memory does not grow with their number.
        for part in busy:
            try:
                _Sender(broker, plan, part, versions, on_stored).run(declared)
            except BaseException:
                log.warning(
                    "The restore is unfinished. The same command carries on. Until then the "
                    "subscription %s keeps the broker from deleting what is newer on %s.",
                    part.state.subscription,
                    plan.options.into.base,
                )
                raise
    findings = []
    if id_map:
        partitions = [part.progress for part in plan.parts]
        findings = write_map(broker, partitions, id_map, names_generation=plan.generation == "all")
    for part in plan.parts:
        part.state.record(part.progress)
    for part in plan.parts:
        part.state.unsubscribe()
    return findings


def _create_target(broker: Broker, plan: RestorePlan) -> None:
    broker.provisioning.create(plan.options.into.base, plan.partition_count)
    # Only a partition that exists tells the policies of its topic, which may be older than it.
    targets = []
    for part in plan.parts:
        if part.to_send.count and not part.target.exists:
            stats = broker.admin.stats(part.target.partition)
            target = inspect_target(broker, part.progress, part.to_send, stats)
            targets.append(replace(target, has_fresh_times=plan.options.fresh_times))
    check_limits(targets)


class _Extremes:
    """A topic may refuse an entry for its size, its delay or being in the clear, and yet store
    the next. So an entry that goes further in one of these than any before it travels alone."""

    def __init__(self) -> None:
        self._size = self._delay = 0
        self._clear = False

    def is_exceeded_by(self, entry: TaggedEntry) -> bool:
        metadata = entry.metadata
        size = 0 if entry.is_chunk else entry.size
        delay = metadata.deliver_at_time - metadata.publish_time
        clear = not metadata.encryption_keys
        if size <= self._size and delay <= self._delay and clear <= self._clear:
            return False
        self._size, self._delay = max(self._size, size), max(self._delay, delay)
        self._clear |= clear
        return True


class _Sender:
    """Sends one partition's entries, many at a time, each exactly once."""

    def __init__(
        self,
        broker: Broker,
        plan: RestorePlan,
        part: PartitionRestore,
        versions: Mapping[Schema, bytes],
        on_stored: Callable[[int], None],
    ) -> None:
        self._broker = broker
        self._plan = plan
        self._part = part
        self._progress = part.progress
        self._versions = versions  # on the target
        self._on_stored = on_stored
        # The map is read back from the target, so something must keep all of it until then.
        self._may_release = plan.options.id_map is None or part.target.is_retained
        self._released = (time.monotonic(), 0)
        self._record_at = 0.0
        self._unconfirmed: deque[TaggedEntry] = deque()
        self._unconfirmed_bytes = 0

    def run(self, schema: Schema | None) -> None:
        progress, failures, has_sent = self._progress, 0, False
        while True:
            before = progress.entries
            try:
                with self._broker.producer(progress.partition, NAME, schema) as producer:
                    # Only now is any earlier producer sure to be gone, and the target at rest.
                    progress.catch_up(self._broker)
                    if not has_sent:  # Then what it found is the work of a rival.
                        progress.messages = progress.size = 0
                    has_sent = True
                    self._send_rest(producer)
                return
            except ProducerLostError as error:
                failures = failures + 1 if progress.entries == before else 0
                if failures >= _MOST_FAILURES_IN_A_ROW:
                    raise BrokerUnavailableError(
                        f"Publishing to {progress.partition} keeps failing: {error}. See the "
                        "broker's log, then run the same command to carry on."
                    ) from error
                log.info("%s: %s. Carrying on from what it has.", progress.partition, error)

    def _send_rest(self, producer: Producer) -> None:
        self._unconfirmed.clear()
        self._unconfirmed_bytes = 0
        extremes = _Extremes()
        with closing(self._remaining()) as remaining:
            for entry, data in remaining:
                alone = extremes.is_exceeded_by(entry)
                if alone or entry.size > producer.max_entry_size:
                    self._confirm(producer, leaving=0)
                if entry.size > producer.max_entry_size:
                    raise OffloaderError(
                        f"{self._describe(entry)} is more than the target's brokers take "
                        f"({format_size(producer.max_entry_size)}). Raise their maxMessageSize to "
                        f"{entry.size} or more, then run the same command to carry on."
                    )
                producer.send(data, messages=max(entry.messages, 1), is_chunk=entry.is_chunk)
                self._unconfirmed.append(entry)
                self._unconfirmed_bytes += entry.size
                self._confirm(producer, leaving=0 if alone else _WINDOW_ENTRIES)
        self._confirm(producer, leaving=0)

    def _remaining(self) -> Generator[tuple[TaggedEntry, bytes], None, None]:
        progress = self._progress
        number, chunks_stored = progress.entries, progress.chunks_stored
        published_at = progress.chunks_published_at
        resumed = progress.generation, progress.resume_at
        tag_ids = {generation: id_ for id_, generation in progress.generations.items()}
        starts = [progress.start_in(each.source.number) for each in self._part.entries]
        for each, start in zip(self._part.entries, starts, strict=True):
            generation = each.source.number
            is_target = each.source.partition == progress.partition
            for origin, metadata, payload, is_continued in each.read(start):
                if (generation, origin) == resumed and metadata.chunk_id < chunks_stored:
                    continue
                if is_target and restore_id_of(metadata) in progress.generations:
                    continue  # a copy that this very restore has appended to its source
                number += 1
                self._adapt(metadata, generation, origin.ledger)
                if self._plan.options.fresh_times:
                    if not metadata.chunk_id:  # The chunks of a message share its time.
                        published_at = now_millis()
                    metadata.publish_time = published_at
                tag = EntryTag(tag_ids[generation], number, origin, is_continued)
                data = with_tag(metadata, payload, tag)
                yield TaggedEntry(tag, metadata, len(data)), data

    def _adapt(self, metadata: MessageMetadata, generation: int, ledger: int) -> None:
        # The target would wait for ever for this transaction, and hide all that follows.
        metadata.ClearField("txnid_most_bits")
        metadata.ClearField("txnid_least_bits")
        schema = self._plan.schemas[generation].meaning(ledger, metadata.schema_version)
        if schema and (version := self._versions[schema]):
            metadata.schema_version = version
        elif metadata.schema_version and not schema and self._versions:
            # Readers decode a message that has no version by the topic's other schemas.
            metadata.schema_version = _UNKNOWN_VERSION
        elif metadata.schema_version:
            # On the target that number may stand for some other schema.
            metadata.ClearField("schema_version")
        if not self._plan.options.replicate:
            metadata.replicate_to[:] = [_THIS_CLUSTER_ONLY]

    def _confirm(self, producer: Producer, *, leaving: int) -> None:
        while len(self._unconfirmed) > leaving or self._unconfirmed_bytes > _WINDOW_BYTES:
            entry = self._unconfirmed.popleft()
            self._unconfirmed_bytes -= entry.size
            try:
                self._progress.note(producer.receipt(), entry)
            except EntryRefusedError as error:
                raise OffloaderError(
                    f"{self._describe(entry)} was refused by {self._progress.partition}: {error}. "
                    "Change that policy of the topic, then run the same command to carry on."
                ) from error
            self._on_stored(max(entry.messages, 1))
            self._release()
            self._record()

    def _release(self) -> None:
        """Moves the subscription on often, since what it keeps counts against a backlog quota."""
        at, size = self._released
        quota = self._part.target.limits.quota_size
        step = _RELEASE_BYTES if quota is None else min(_RELEASE_BYTES, quota // 4)
        is_due = time.monotonic() - at >= _RELEASE_SECONDS or self._progress.size - size >= step
        if self._may_release and is_due:
            self._part.state.subscribe(self._progress.last)
            self._released = (time.monotonic(), self._progress.size)

    def _record(self) -> None:
        """A TTL passes over the subscription, and can take the entries that show the progress."""
        is_due = self._part.target.limits.ttl and time.monotonic() >= self._record_at
        if is_due and self._plan.options.fresh_times and self._progress.is_between_entries:
            self._part.state.record(self._progress)
            self._record_at = time.monotonic() + _RELEASE_SECONDS

    def _describe(self, entry: TaggedEntry) -> str:
        source = self._part.partition
        return f"Entry {entry.tag.origin} of {source} ({format_size(entry.size)})"
