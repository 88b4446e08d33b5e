"""A partition's stored entries, in order, as fast as the broker sends them."""

import logging
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Self

from offloader.broker.admin import Admin
from offloader.broker.connection import Connection
from offloader.broker.connections import Connections
from offloader.broker.consumer import Bounds, Consumer
from offloader.broker.facts import Subscription
from offloader.broker.permits import ENTRY_OVERHEAD_BYTES, READ_BYTES, PermitWindow
from offloader.broker.retries import ClosedError
from offloader.errors import OffloaderError
from offloader.positions import EARLIEST, LATEST, Position
from offloader.topics import Topic
from offloader.wire import commands_pb2 as pb
from offloader.wire.entries import Entry, has_good_checksum, message_count
from offloader.wire.frames import Frame

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_ACKS = 1.0
_READS_OF_A_DAMAGED_ENTRY = 3


class DamagedEntryError(OffloaderError):
    """The broker keeps sending an entry that fails its checksum."""

    position = EARLIEST


class _Reader(Consumer):
    """The non-durable consumer under a stream."""

    def __init__(
        self,
        connection: Connection,
        start: Position,
        name_prefix: str,
        take: Callable[[Consumer, list[Frame]], None],
        wake: Callable[[], None],
    ) -> None:
        super().__init__(connection)
        self.start = start
        # A new name each time: a cursor left under the old one would override the start.
        self.name = f"{name_prefix}offloader-reader-{secrets.token_hex(8)}"
        self._take = take
        self._wake = wake

    def on_messages(self, frames: list[Frame]) -> None:
        self._take(self, frames)

    def on_detached(self) -> None:
        super().on_detached()
        self._wake()


class EntryStream:
    """Reads ahead by about `prefetch_bytes`, from the first `receive` on.

    Permits cannot bound bytes when entries suddenly grow, and to stop reading the socket would
    stall everyone on the connection. So a stream that is sent far too much drops its consumer,
    and takes another where it left off once the caller has caught up.
    """

    def __init__(
        self,
        connections: Connections,
        admin: Admin,
        partition: Topic,
        start: Position,
        *,
        name_prefix: str,
        prefetch_bytes: int,
        through: str | None = None,
    ) -> None:
        self._through = through
        self._connections = connections
        self._admin = admin
        self._partition = partition
        self._name_prefix = name_prefix
        self._overflow_bytes = prefetch_bytes + max(prefetch_bytes // 2, READ_BYTES)
        self._subscribing = threading.Lock()
        # Guards all below. Nothing is sent while it is held: a failed send calls back into it.
        self._changed = threading.Condition(threading.Lock())
        self._window = PermitWindow(prefetch_bytes)
        self._reader: _Reader | None = None
        self._next = start if start in (EARLIEST, LATEST) else _first_entry_from(start)
        self._buffer: list[Entry] = []
        self._buffered_bytes = 0
        self._start = self._next
        self._damaged = EARLIEST
        self._damaged_reads = 0
        self._ends_of_receives: deque[Position] = deque(maxlen=3)
        self._acked_at = time.monotonic()
        self._closed = False
        connections.call(f"read {partition}", self._attached)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def receive(self, timeout: float) -> list[Entry]:
        """What has arrived, waiting up to `timeout` seconds for it. Reconnecting may take more."""
        deadline = time.monotonic() + min(timeout, threading.TIMEOUT_MAX)
        while not (entries := self._drain()):
            reader = self._live_reader() or self._connections.call(
                f"read {self._partition}", self._attached
            )
            self._top_up(reader)
            with self._changed:
                if not self._buffer and reader.is_attached:
                    self._changed.wait(max(0, deadline - time.monotonic()))
                if not self._buffer and not self._closed and time.monotonic() >= deadline:
                    return []
        if current := self._live_reader():
            self._top_up(current)
            self._acknowledge_old_entries(current)
        return entries

    def last_position(self) -> Position | None:
        """The last message that the broker would deliver, or None if it says that it has none."""
        return self._bounds()[1].last

    def may_have_skipped(self, after: Position) -> bool:
        """False only if the broker provably passed over nothing that it stored after `after`."""
        after = Position(after.ledger, after.entry)
        reader, bounds = self._bounds()
        if reader.start > after.next_entry() or bounds.mark_delete > after:
            return True
        # Trimming does not always move the mark-delete of the readers that it passes. But it takes
        # only a prefix, so while this ledger is listed every later one is too.
        listed = self._admin.ledgers(self._partition).ledgers
        return all(ledger.id != after.ledger for ledger in listed)

    def passed_over(self) -> Position:
        """How far the broker has acknowledged for us, of a stream that has not yet done so itself.

        EARLIEST if the stream has reconnected further on, since that consumer tells nothing.
        """
        reader, bounds = self._bounds()
        return bounds.mark_delete if reader.start == self._start else EARLIEST

    def stats(self) -> Subscription | None:
        """Of the consumer that `passed_over` last asked. None if that one is gone."""
        reader = self._live_reader()
        return self._admin.stats(self._partition).subscriptions.get(reader.name) if reader else None

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._buffer, self._buffered_bytes = [], 0
            reader = self._reader
        if reader:
            reader.abandon()
        self._wake()

    def _drain(self) -> list[Entry]:
        with self._changed:
            if self._closed:
                raise ClosedError
            entries, self._buffer, self._buffered_bytes = self._buffer, [], 0
            if entries:
                self._ends_of_receives.append(entries[-1].position)
            elif self._damaged_reads >= _READS_OF_A_DAMAGED_ENTRY:
                error = DamagedEntryError(
                    f"The broker keeps sending entry {self._damaged} of {self._partition}, which "
                    "fails its checksum. Check the bookies."
                )
                error.position = self._damaged
                raise error
            return entries

    def _live_reader(self) -> _Reader | None:
        reader = self._reader
        return reader if reader and reader.is_attached else None

    def _bounds(self) -> tuple[_Reader, Bounds]:
        def attempt(timeout: float) -> tuple[_Reader, Bounds]:
            reader = self._attached(timeout)
            return reader, reader.bounds(timeout)

        return self._connections.call(f"find the end of {self._partition}", attempt)

    def _attached(self, timeout: float) -> _Reader:
        with self._subscribing:
            if self._closed:
                raise ClosedError
            return self._live_reader() or self._subscribe(timeout)

    def _subscribe(self, timeout: float) -> _Reader:
        connection = self._connections.to_owner(self._partition, timeout)
        with self._changed:
            self._reader = None
            self._window.restart()
            reader = _Reader(connection, self._next, self._name_prefix, self._take, self._wake)
        request = pb.Subscribe(
            subscription=(self._through or reader.name).encode(),
            durable=self._through is not None,
            start=pb.MessageId(ledger=reader.start.ledger, entry=reader.start.entry),
        )
        reader.subscribe(self._partition, request, timeout)
        try:
            if reader.start == LATEST:
                # Pin it down, or reconnecting would jump to a later end.
                reader.start = reader.bounds(timeout).mark_delete.next_entry()
            with self._changed:
                if self._closed:
                    raise ClosedError
                self._reader, self._next = reader, reader.start
        except BaseException:
            reader.abandon()
            raise
        return reader

    def _top_up(self, reader: Consumer) -> None:
        with self._changed:
            permits = self._window.top_up(self._buffered_bytes) if reader is self._reader else 0
        if permits:
            reader.permit(permits)

    def _acknowledge_old_entries(self, reader: _Reader) -> None:
        """Acks let the broker forget the markers that it skipped, and keep its backlog true.

        They stay behind the last two receives, where `may_have_skipped` must see no movement.
        """
        ends, now = self._ends_of_receives, time.monotonic()
        due = now - self._acked_at >= _SECONDS_BETWEEN_ACKS
        if due and len(ends) == ends.maxlen and ends[0] >= reader.start and not self._through:
            self._acked_at = now
            reader.acknowledge(ends[0])

    def _take(self, reader: Consumer, frames: list[Frame]) -> None:
        with self._changed:
            if reader is not self._reader or self._closed:
                return
            took_all = self._buffer_frames(frames)
            if not took_all:
                self._reader = None
        if took_all:
            self._top_up(reader)
        else:
            log.debug("Reading %s will start again at %s", self._partition, self._next)
            reader.abandon()
        self._wake()

    def _buffer_frames(self, frames: list[Frame]) -> bool:
        """Keep frames up to the first that is damaged or does not fit, and say if that was all."""
        messages = size = 0
        wanted: tuple[int, ...] = self._next[:2]
        took_all = True
        for command, data in frames:
            cost = len(data) + ENTRY_OVERHEAD_BYTES
            size += cost
            messages += message_count(data)
            message_id = command.message.id
            ledger, entry = message_id.ledger, message_id.entry
            if not took_all or (ledger, entry) < wanted:
                continue
            if self._buffered_bytes >= self._overflow_bytes:
                took_all = False
            elif not has_good_checksum(data):
                self._damaged = Position(ledger, entry)
                self._damaged_reads += 1
                took_all = False
            else:
                self._buffer.append(Entry(ledger, entry, data))
                self._buffered_bytes += cost
                self._damaged_reads = 0
                wanted = (ledger, entry + 1)
        self._next = Position(*wanted)
        self._window.spend(len(frames), messages, size)
        return took_all

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()


def _first_entry_from(start: Position) -> Position:
    return Position(start.ledger, max(start.entry, 0))
