"""One subscription's flow of entries, from the bucket and then from the broker. No I/O.

What is unsent before the edge comes from the bucket, and until that is sent the broker gets no
permits. What the broker sends meanwhile, or after a jump that is not yet checked, is held back.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from offloader.catalog.cursors import Progress
from offloader.gateway.cold.pages import Chunk, Page
from offloader.gateway.subscriptions.backlog import Backlog
from offloader.gateway.subscriptions.consumer import Consumer, HotRun
from offloader.gateway.subscriptions.trims import TrimDetector
from offloader.positions import EARLIEST, LATEST, Position, Span

# Whether a client's connection takes more is asked again after this much.
_STEP_BYTES = 256 << 10


class Pages(Protocol):
    def cached(self, position: Position, *, routed: bool) -> Page | None: ...

    def hot_chunks(self, chunk: Chunk) -> Page | None: ...


class Dispatcher(ABC):
    """Events come as calls, and `pump` sends what it can. `wanted` and `needs_look` ask for I/O."""

    def __init__(
        self,
        consumers: Sequence[Consumer],
        progress: Progress,
        pages: Pages,
        trims: TrimDetector | None,
    ) -> None:
        """With no `trims`, all of `progress` is cold and the broker keeps the rest for it."""
        self.backlog = Backlog(progress)
        self.trims = trims
        self.wanted: Span | None = None
        """What the last `pump` could not send for want of a page."""
        self.drops_hot = False
        """Whether the broker may send what must not reach a consumer, even with no backlog."""
        self._consumers = consumers
        self._pages = pages
        self._loaded: Page | None = None
        self._redeliveries: Counter[Position] = Counter()
        self._may_send_cold = True
        self._sent_cold = 0
        self._cold_before = EARLIEST

    @property
    @abstractmethod
    def is_routed(self) -> bool:
        """Whether it needs the routings of its pages."""

    @property
    def edge(self) -> Position:
        return self.trims.edge if self.trims else LATEST

    @property
    def is_cold(self) -> bool:
        return self.backlog.unacknowledged.has_before(self.edge)

    @property
    def is_waiting_for_broker(self) -> bool:
        return bool(self.backlog.unsent) and not self._has_unsent_cold and self._has_room

    @property
    def needs_look(self) -> bool:
        if self.trims is None or self._has_unsent_cold:
            return False
        has_jumped = (each.held and not self._is_checked(each.held[0]) for each in self._consumers)
        return self.trims.is_due or any(has_jumped)

    @property
    def newest_held_ledger(self) -> int:
        return max((each.held[-1].ledger for each in self._consumers if each.held), default=-1)

    def pump(self, loaded: Page | None = None, *, may_send_cold: bool = True) -> int:
        """Send all that can be sent. Returns how many entries of that were cold."""
        self._loaded, self.wanted, self._sent_cold = loaded, None, 0
        self._may_send_cold = may_send_cold
        self._send_cold()
        self._loaded = None
        if not self._has_unsent_cold:
            for consumer in self._consumers:
                self._pass_hot(consumer)
        return self._sent_cold

    def acknowledge(self, position: Position, bits: int = 0, *, cumulative: bool = False) -> None:
        self.backlog.acknowledge(position, bits, cumulative=cumulative)

    def skip_to(self, position: Position) -> None:
        self.backlog.remove(EARLIEST, position)

    def drop_hot_before(self, position: Position) -> None:
        self._cold_before, self.drops_hot = position, position != EARLIEST

    def redeliver(self, consumer: Consumer, positions: Sequence[Position]) -> None:
        """It wants these again, or with no positions all that it has."""
        self.take_back(consumer)

    def take_back(self, consumer: Consumer) -> None:
        """It has left, or is no longer the active one."""
        if self.trims:
            self.trims.note_rewind()

    def tick(self, now_millis: int) -> None:  # noqa: B027 (optional)
        """About once a second."""

    def note_joined(self) -> None:  # noqa: B027 (optional)
        """There is another consumer."""

    @abstractmethod
    def _send_cold(self) -> None: ...

    @abstractmethod
    def _note_hot(self, consumer: Consumer, run: HotRun) -> None:
        """The broker has sent these to a subscription for which it may yet delete them."""

    def _defers(self, consumer: Consumer) -> bool:
        """Set aside the oldest run that the consumer holds, if others may overtake it."""
        return False

    def _may_get_hot(self, consumer: Consumer) -> bool:
        return True

    @property
    def _has_room(self) -> bool:
        return any(consumer.has_room for consumer in self._consumers)

    @property
    def _has_unsent_cold(self) -> bool:
        return self.backlog.unsent.has_before(self.edge)

    def _page_for(self, span: Span) -> Page | None:
        """The one that has its start. If that must be loaded first, the span is `wanted`."""
        is_loaded = self._loaded is not None and span[0] in self._loaded
        page = self._loaded if is_loaded else self._pages.cached(span[0], routed=self.is_routed)
        if page is None:
            self.wanted = self.wanted or span
        elif page.entries and not self._may_send_cold:
            return None
        return page

    def _next_entries(self, messages: int) -> tuple[Page, range] | None:
        """The first unsent ones, maybe none, up to about that many messages. They count as sent."""
        span = self.backlog.next_unsent(self.edge)
        if span is None or (page := self._page_for(span)) is None:
            return None
        indexes = page.leading(page.indexes(span), messages=messages, size=_STEP_BYTES)
        start, stop = span[0], min(page.position(indexes.stop), span[1])
        may_outlive = page.is_compacted and self._consumers[0].options.subscription.is_durable
        for hole in page.holes((start, stop)):
            (self.backlog.pass_replaced if may_outlive else self.backlog.remove)(*hole)
        self.backlog.unsent.remove(start, stop)
        if page.is_archived:
            self._cold_before = max(self._cold_before, stop)
        if self.trims and stop == self.edge:
            self.trims.is_due = True  # It may have moved on while the cold part was sent.
        return page, indexes

    def _send(self, consumer: Consumer, page: Page, indexes: Sequence[int]) -> None:
        if indexes:
            consumer.send_cold(page, indexes, self.backlog.batches, self._redeliveries)
            self._sent_cold += len(indexes)

    def _permits_for(self, page: Page, index: int) -> int:
        messages = page.messages(range(index, index + 1))
        if self.backlog.batches:
            return self.backlog.permits_for(page.position(index), messages)
        return messages

    def _pass_hot(self, consumer: Consumer) -> None:
        if not self._may_get_hot(consumer):
            return
        is_active = False
        while consumer.held and self._is_checked(run := consumer.held[0]):
            is_active = True
            # The broker had sent it already when its ledger went, or when a retry was asked for.
            is_stale = Position(run.ledger, run.first) < self._cold_before or (
                run.epoch is not None and run.epoch < (consumer.epoch or 0)
            )
            if not is_stale and self._defers(consumer):
                continue
            consumer.release(discard=is_stale)
            if self.trims and not is_stale:
                self._note_hot(consumer, run)
        if not consumer.held:
            is_active |= consumer.lend_permits()
            if consumer.holds_end_of_topic and not self.is_cold:
                consumer.holds_end_of_topic = False
                consumer.send_end_of_topic()
        if is_active and self.trims:
            self.trims.note_activity()

    def _is_checked(self, run: HotRun) -> bool:
        if self.trims is None or self.trims.has_checked(run.ledger):
            return True
        return not self.backlog.unsent.has_before(Position(run.ledger, 0))
