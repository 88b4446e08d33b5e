"""Sending one partition's entries, many at a time, each exactly once."""

import logging
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing

from offloader.broker import Broker, Schema
from offloader.broker.binary.producer import EntryRefusedError, Producer, ProducerLostError
from offloader.errors import BrokerUnavailableError, OffloaderError
from offloader.restore.entry_stamps import Stamp, Stamped, restore_of, stamped_entry
from offloader.restore.options import Request
from offloader.restore.plan import Part
from offloader.restore.resume import NAME
from offloader.units import format_size
from offloader.wire.metadata_pb2 import MessageMetadata

log = logging.getLogger(__name__)

# A broker stops reading a connection with 1,000 entries under way, by default.
_WINDOW_ENTRIES = 900
_WINDOW_BYTES = 16 << 20
_BOOKMARK_SECONDS = 2.0
_BOOKMARK_BYTES = 64 << 20
_MOST_FRUITLESS_ATTEMPTS = 5
# No cluster has this name. It is how stock clients turn replication off for a message.
_THIS_CLUSTER_ONLY = b"__local__"


class _Precedents:
    """A topic may refuse an entry for its size, its delay or being in the clear, and yet store
    the next. So an entry that goes further in one of these than any before it travels alone."""

    def __init__(self) -> None:
        self._size = self._delay = 0
        self._clear = False

    def is_new(self, entry: Stamped) -> bool:
        metadata = entry.metadata
        size = 0 if entry.is_chunk else entry.size
        delay = metadata.deliver_at_time - metadata.publish_time
        clear = not metadata.encryption_keys
        if size <= self._size and delay <= self._delay and clear <= self._clear:
            return False
        self._size, self._delay = max(self._size, size), max(self._delay, delay)
        self._clear |= clear
        return True


class Sender:
    def __init__(
        self,
        broker: Broker,
        request: Request,
        part: Part,
        schema: Schema | None,
        renumber: Callable[[int, int, bytes], bytes | None],
        on_stored: Callable[[int], None],
    ) -> None:
        """`renumber` gives the target's schema version for a generation, ledger and version."""
        self._broker = broker
        self._part = part
        self._trail = part.trail
        self._replicate = request.replicate
        self._schema = schema
        self._renumber = renumber
        self._on_stored = on_stored
        # The map is read back from the target, so something must keep all of it until then.
        self._moves_bookmark = request.id_map is None or part.prospect.is_retained
        self._bookmarked = (time.monotonic(), 0)
        self._unconfirmed: deque[Stamped] = deque()
        self._unconfirmed_bytes = 0

    def run(self) -> None:
        trail, fruitless, has_sent = self._trail, 0, False
        while True:
            before = trail.entries
            try:
                with self._broker.producer(trail.partition, NAME, self._schema) as producer:
                    # Only now is any earlier producer sure to be gone, and the target at rest.
                    trail.catch_up(self._broker)
                    if not has_sent:  # Then what it found is the work of a rival.
                        trail.messages = trail.size = 0
                    has_sent = True
                    self._send_rest(producer)
                return
            except ProducerLostError as error:
                fruitless = fruitless + 1 if trail.entries == before else 0
                if fruitless >= _MOST_FRUITLESS_ATTEMPTS:
                    raise BrokerUnavailableError(
                        f"Publishing to {trail.partition} keeps failing: {error}. See the "
                        "broker's log, then run the same command to carry on."
                    ) from error
                log.info("%s: %s. Carrying on from what it has.", trail.partition, error)

    def _send_rest(self, producer: Producer) -> None:
        self._unconfirmed.clear()
        self._unconfirmed_bytes = 0
        precedents = _Precedents()
        with closing(self._remaining()) as remaining:
            for entry, data in remaining:
                alone = precedents.is_new(entry)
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

    def _remaining(self) -> Generator[tuple[Stamped, bytes], None, None]:
        trail = self._trail
        number, chunks_stored = trail.entries, trail.chunks_stored
        resumed = trail.generation, trail.resume_at
        stamp_ids = {generation: each for each, generation in trail.stamps.items()}
        starts = [trail.start_in(history.source.number) for history in self._part.histories]
        for history, start in zip(self._part.histories, starts, strict=True):
            generation = history.source.number
            is_target = history.source.partition == trail.partition
            for origin, metadata, payload, is_continued in history.entries(start):
                if (generation, origin) == resumed and metadata.chunk_id < chunks_stored:
                    continue
                if is_target and restore_of(metadata) in trail.stamps:
                    continue  # a copy that this very restore has appended to its source
                number += 1
                self._adapt(metadata, generation, origin.ledger)
                stamp = Stamp(stamp_ids[generation], number, origin, is_continued)
                data = stamped_entry(metadata, payload, stamp)
                yield Stamped(stamp, metadata, len(data)), data

    def _adapt(self, metadata: MessageMetadata, generation: int, ledger: int) -> None:
        # The target would wait for ever for this transaction, and hide all that follows.
        metadata.ClearField("txnid_most_bits")
        metadata.ClearField("txnid_least_bits")
        if version := self._renumber(generation, ledger, metadata.schema_version):
            metadata.schema_version = version
        elif metadata.schema_version:
            # On the target that number may stand for some other schema.
            metadata.ClearField("schema_version")
        if not self._replicate:
            metadata.replicate_to[:] = [_THIS_CLUSTER_ONLY]

    def _confirm(self, producer: Producer, *, leaving: int) -> None:
        while len(self._unconfirmed) > leaving or self._unconfirmed_bytes > _WINDOW_BYTES:
            entry = self._unconfirmed.popleft()
            self._unconfirmed_bytes -= entry.size
            try:
                self._trail.note(producer.receipt(), entry)
            except EntryRefusedError as error:
                raise OffloaderError(
                    f"{self._describe(entry)} was refused by {self._trail.partition}: {error}. "
                    "Change that policy of the topic, then run the same command to carry on."
                ) from error
            self._on_stored(max(entry.messages, 1))
            self._move_bookmark()

    def _move_bookmark(self) -> None:
        """Often, since what it keeps counts against the topic's backlog quota."""
        at, size = self._bookmarked
        quota = self._part.prospect.limits.quota_size
        step = _BOOKMARK_BYTES if quota is None else min(_BOOKMARK_BYTES, quota // 4)
        is_due = time.monotonic() - at >= _BOOKMARK_SECONDS or self._trail.size - size >= step
        if self._moves_bookmark and is_due:
            self._part.bookmark.place(self._trail.last)
            self._bookmarked = (time.monotonic(), self._trail.size)

    def _describe(self, entry: Stamped) -> str:
        source = self._part.partition
        return f"Entry {entry.stamp.origin} of {source} ({format_size(entry.size)})"
