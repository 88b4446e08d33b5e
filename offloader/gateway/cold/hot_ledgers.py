"""What the broker still has of one partition."""

from bisect import bisect_left
from collections.abc import MutableMapping
from operator import attrgetter

from offloader.broker import Broker, PartitionState
from offloader.gateway.threads import Threads
from offloader.positions import EARLIEST, Position, Span
from offloader.topics import Topic
from offloader.units import now_millis


class HotLedgers:
    """As the latest `look` found them. Before the first, nothing is known to be deleted."""

    def __init__(
        self,
        broker: Broker,
        threads: Threads,
        partition: Topic,
        recent: MutableMapping[Topic, PartitionState],
    ) -> None:
        """`recent` is shared by all subscriptions."""
        self.state: PartitionState | None = None
        self._broker = broker
        self._threads = threads
        self._partition = partition
        self._recent = recent
        self._last_seen_open: list[int] = []

    @property
    def edge(self) -> Position:
        return Position(self.state.ledgers[0].id, 0) if self.state else EARLIEST

    async def look(self, *, max_age_millis: int = 0) -> None:
        state = self._recent.get(self._partition)
        is_news = state and self.state and (state.seen_at or 0) >= (self.state.seen_at or 0)
        if not (state and is_news and now_millis() - (state.seen_at or 0) < max_age_millis):
            # Not the stored list of ledgers: a broker moves its readers before it writes that.
            state = await self._threads.call(self._broker.admin.state, self._partition)
            self._recent[self._partition] = state
        self.state = state
        gone = [each for each in self._last_seen_open if each < self.edge.ledger]
        self._last_seen_open = [*gone[-1:], state.ledgers[-1].id]

    def hole_after(self, ledger: int) -> Span | None:
        """From the end of a closed ledger to the start of the next."""
        ledgers = self.state.ledgers if self.state else ()
        at = bisect_left(ledgers, ledger, key=attrgetter("id"))
        if at + 1 >= len(ledgers) or ledgers[at].id != ledger:
            return None
        return Position(ledger, ledgers[at].entries), Position(ledgers[at + 1].id, 0)

    def was_last_seen_open(self, ledger: int) -> bool:
        return ledger in self._last_seen_open

    def has_subscription(self, suffix: str) -> bool:
        return self.state is not None and any(name.endswith(suffix) for name in self.state.cursors)
