"""pulsar-client's Reader, over both tiers."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress, repeat
from operator import length_hint
from typing import Any, Self

import _pulsar
import pulsar
import pyarrow as pa

from offloader.api.encrypted_message import EncryptedMessage
from offloader.api.message import Message
from offloader.api.writer_schemas import WriterSchemas
from offloader.errors import UsageError
from offloader.positions import EARLIEST, LATEST, Position
from offloader.reading.bounds import position_of
from offloader.reading.pauses import idle_pauses
from offloader.reading.row_fields import Fields
from offloader.reading.rows import Selection, position_at
from offloader.reading.skipping import CANNOT_BE_SPLIT, Unreadable
from offloader.reading.source import Source, Tiers, has_had
from offloader.reading.stream import PartitionStream, end_of, last_position
from offloader.reading.unreachable import Reach
from offloader.segment import Opaque
from offloader.topics import UNPARTITIONED, Topic

log = logging.getLogger(__name__)

_LOOK_FOR_PARTITIONS_SECONDS = 2.0

Pass = Callable[[PartitionStream], Iterator[pa.RecordBatch]]


@dataclass(frozen=True)
class _Start:
    position: Position
    from_time: int | None = None


class Reader:
    """After an error it is still where it was: reading again tries again, and skips nothing."""

    def __init__(
        self,
        tiers: Tiers,
        topic: Topic,
        sources: Sequence[Source],
        start_message_id: Any,
        *,
        schema: Any,
        inclusive: bool,
        skip_gaps: bool,
        skip_unreadable: bool,
        crypto_failure_action: Any,
        find_new: Callable[[], Sequence[Source]],
        reach: Reach,
    ) -> None:
        self._tiers = tiers
        self._topic = topic
        self._writers = WriterSchemas(tiers, sources, schema)
        self._inclusive = inclusive
        self._skip_gaps = skip_gaps
        self._skip_unreadable = skip_unreadable
        self._find_new = find_new
        self._reach = reach
        can_grow = any(s.created_at is not None and s.partition != topic for s in sources)
        self._look_at = time.monotonic() + _LOOK_FOR_PARTITIONS_SECONDS if can_grow else math.inf
        self._crypto_failure_action = crypto_failure_action
        self._lock = threading.RLock()
        self._closed = False
        self._streams: list[PartitionStream] = []
        self._batches: Iterator[tuple[Source, pa.RecordBatch]] = iter(())
        self._current: Source | None = None  # whose messages are ready
        # Each Message is made when it is asked for. Thousands made ahead would outlive
        # collections, and the garbage collector would take more time than all else.
        self._ready: Iterator[Message] = iter(())
        self._left: Iterator[object] = self._ready  # advances with it, and knows its length
        position = _position_of(start_message_id)
        self._starts = self._starts_at(sources, position, start_message_id.partition())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def topic(self) -> str:
        return self._topic.url

    def read_next(self, timeout_millis: int | None = None) -> Message:
        """Raises `pulsar.Timeout` if there is no message, never because the bucket is slow."""
        for message in self._ready:
            return message
        deadline = None if timeout_millis is None else time.monotonic() + timeout_millis / 1000
        pauses = idle_pauses()
        while True:
            with self._lock:
                if not self._fill(PartitionStream.poll) and self._reach.is_due:
                    self._fill_unless_migrated()
                for message in self._ready:
                    return message
            if deadline is not None and time.monotonic() >= deadline:
                raise pulsar.Timeout("Pulsar error: TimeOut")
            time.sleep(next(pauses))

    def has_message_available(self) -> bool:
        if length_hint(self._left):
            return True
        with self._lock:
            return self._fill(PartitionStream.read) or self._fill_unless_migrated()

    def seek(self, messageid: Any) -> None:
        """To a message id, or to the first message published at or after a time in ms."""
        with self._lock:
            self._check_open()
            if isinstance(messageid, int):
                moved = dict.fromkeys(self._starts, _Start(EARLIEST, messageid))
            else:
                position = _position_of(messageid)
                index = messageid.partition()
                moved = self._starts_at(self._sources_for(index, position), position, index)
            if self._current and (unread := next(self._ready, None)):
                self._starts[self._current] = _Start(_position_of(unread.message_id()))
            self._starts |= moved
            self._reset()

    def close(self) -> None:
        self._closed = True
        with self._lock:
            self._reset()

    def is_connected(self) -> bool:
        return not self._closed

    def listen(self, listener: Callable[["Reader", Message], None]) -> None:
        """Call the listener with each message, on a thread of its own, until closed."""

        def deliver() -> None:
            try:
                while True:
                    message = self.read_next()
                    try:
                        listener(self, message)
                    except Exception:
                        log.exception("The listener on %s failed", self._topic)
            except Exception as error:
                if not self._closed:
                    log.error("Reading %s stopped: %s", self._topic, error)
                    self.close()

        threading.Thread(target=deliver, name="offloader-listener", daemon=True).start()

    def _fill(self, take_pass: Pass) -> bool:
        self._check_open()
        try:
            while not length_hint(self._left) and (found := self._next_batch(take_pass)):
                self._take(*found)
        except BaseException:
            self._reset()
            raise
        return length_hint(self._left) > 0

    def _fill_unless_migrated(self) -> bool:
        """With the last messages of a migrated topic. After those, it raises."""
        if self._reach.look(list(self._starts)) and not self._fill(PartitionStream.read):
            self._reach.check()
        return length_hint(self._left) > 0

    def _next_batch(self, take_pass: Pass) -> tuple[Source, pa.RecordBatch] | None:
        self._streams = self._streams or [self._open(*each) for each in self._starts.items()]
        if found := next(self._batches, None):
            return found
        self._add_new_partitions()
        self._batches = chain.from_iterable(
            zip(repeat(stream.source), take_pass(stream)) for stream in self._streams
        )
        return next(self._batches, None)

    def _add_new_partitions(self) -> None:
        if time.monotonic() >= self._look_at:
            found = dict.fromkeys(self._find_new(), _Start(EARLIEST))
            self._starts |= found
            self._streams += [self._open(*each) for each in found.items()]
            self._look_at = time.monotonic() + _LOOK_FOR_PARTITIONS_SECONDS

    def _take(self, source: Source, rows: pa.RecordBatch) -> None:
        schema = self._writers.schema_for(rows)
        fields, count = Fields(rows), rows.num_rows
        if rows["__opaque"].null_count == count:
            left: Iterator[Any] = iter(range(count))
            ready: Iterator[Message] = map(Message, repeat(fields), left, repeat(schema))
        else:
            readable, count = self._readable(source, fields, schema)
            ready = left = iter(readable)
        self._starts[source] = _Start(position_at(rows, count - 1).next_message())
        if count < rows.num_rows:
            self._reset()
        self._current, self._ready, self._left = source, ready, left

    def _readable(self, source: Source, fields: Fields, schema: Any) -> tuple[list[Message], int]:
        """The messages before the first that must raise, and how many rows they use up."""
        actions, ready = pulsar.ConsumerCryptoFailureAction, list[Message]()
        action = self._crypto_failure_action
        for row, reason in enumerate(fields.opaque):
            position = Position(*(column[row] for column in fields.positions))
            is_encrypted = reason == Opaque.ENCRYPTED
            skip = self._skip_unreadable or (is_encrypted and action == actions.DISCARD)
            if reason is None:
                ready.append(Message(fields, row, schema))
            elif is_encrypted and action == actions.CONSUME:
                ready.append(EncryptedMessage(fields, row, schema))
            elif row and not skip:
                return ready, row
            elif skip or not is_encrypted:
                Unreadable(source.partition, skip).meet(position, reason, CANNOT_BE_SPLIT)
            else:
                raise UsageError(
                    f"{fields.topic}: entry {position} is encrypted, and no key opens it. "
                    "pulsar-client's CryptoKeyReader does not show its key, so give it as "
                    "offloader.connect(private_keys=[FILE])."
                )
        return ready, len(fields.opaque)

    def _open(self, source: Source, start: _Start) -> PartitionStream:
        return PartitionStream(
            self._tiers,
            source,
            start.position,
            Selection(as_stock_client=True),
            from_time=start.from_time,
            skip_gaps=self._skip_gaps,
            skip_unreadable=self._skip_unreadable,
        )

    def _reset(self) -> None:
        streams, self._streams = self._streams, []
        self._batches = self._ready = self._left = iter(())
        self._current = None
        for stream in streams:
            stream.close()

    def _starts_at(
        self, sources: Sequence[Source], position: Position, index: int
    ) -> dict[Source, _Start]:
        """`index` is the partition that the message id names, if it names one."""
        if index == UNPARTITIONED and position not in (EARLIEST, LATEST):
            index = self._partition_with(sources, position.ledger)
        return {source: self._start_at(source, position, index) for source in sources}

    def _partition_with(self, sources: Sequence[Source], ledger: int) -> int:
        """UNPARTITIONED if none knows the ledger. Then any of them may have lost it."""
        partitions = [each for each in sources if each.partition.index != UNPARTITIONED]
        knows = self._tiers.pool.map(lambda each: has_had(self._tiers, each, ledger), partitions)
        owners = (each.partition.index for each in compress(partitions, knows))
        return next(owners, UNPARTITIONED)

    def _start_at(self, source: Source, position: Position, index: int) -> _Start:
        if position == LATEST and self._inclusive:
            return _Start(last_position(self._tiers, source) or EARLIEST)
        if position == LATEST:
            return _Start(end_of(self._tiers, source))
        own = source.partition.index
        if position != EARLIEST and index != own and UNPARTITIONED not in (index, own):
            # That ledger is another partition's, so its absence from this one is no gap.
            return _Start(Position(position.ledger, 0))
        is_exact = self._inclusive or position == EARLIEST
        return _Start(position.as_message() if is_exact else position.next_message())

    def _sources_for(self, index: int, position: Position) -> list[Source]:
        if len(self._starts) == 1 or position in (EARLIEST, LATEST):
            return list(self._starts)
        if sources := [source for source in self._starts if source.partition.index == index]:
            return sources
        raise UsageError(f"The message id names partition {index}, which {self._topic} lacks.")

    def _check_open(self) -> None:
        if self._closed:
            raise pulsar.AlreadyClosed("Pulsar error: AlreadyClosed")


def _position_of(message_id: Any) -> Position:
    if not isinstance(message_id, pulsar.MessageId | _pulsar.MessageId):
        raise ValueError(f"Expected a pulsar.MessageId, not {type(message_id).__name__}.")
    return position_of(message_id)
