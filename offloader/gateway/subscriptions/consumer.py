"""One consumer, and the permits that it shares between the bucket and the broker."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from offloader.gateway.cold.pages import Page
from offloader.gateway.subscriptions.options import ConsumerOptions, SubscriptionType
from offloader.positions import Position

MAX_HELD_BYTES = 32 << 20

_MAX_FLOW = 2**31 - 1


@dataclass(slots=True)
class HotRun:
    """What the broker sent to deliver the entries `first` to `stop - 1` of one ledger."""

    ledger: int
    first: int
    stop: int
    messages: int
    epoch: int | None
    data: bytes | memoryview = b""
    key_hash: int | None = None  # for Key_Shared, where a run is one entry


class Consumer(ABC):
    """Each protocol supplies the abstract methods."""

    def __init__(self, options: ConsumerOptions, epoch: int | None = None) -> None:
        self.options = options
        self.epoch = epoch
        """It rises when the client asks for all again, and ignores what was sent before."""
        self.is_active = options.type is not SubscriptionType.FAILOVER
        self.permits = 0
        """How many more messages the client has room for."""
        self.knows_permits = True
        """False once the broker's messages have passed to the client without being counted."""
        self.held: deque[HotRun] = deque()
        """What the broker has sent, and the client must not see yet."""
        self.held_bytes = 0
        self.holds_end_of_topic = False
        self._lent = 0  # permits that the broker has

    @property
    def has_room(self) -> bool:
        return self.is_active and self.permits > 0 and self.is_writable

    def lend_permits(self) -> bool:
        """Let the broker fill all the room that the client has. False if it got no permits."""
        spare = min(self.permits - self._lent, _MAX_FLOW)
        if spare <= 0 or self.held_bytes > MAX_HELD_BYTES // 2:
            return False
        self._lent += spare
        self.permit_broker(spare)
        return True

    def hold(self, run: HotRun) -> None:
        self._lent -= run.messages
        self.held.append(run)
        self.held_bytes += len(run.data)

    def release(self, *, discard: bool) -> None:
        """Pass on the oldest run that is held, or drop it."""
        run = self.held.popleft()
        self.held_bytes -= len(run.data)
        if not discard:
            self.permits -= run.messages
            self.send_hot(run)

    def discard_held(self) -> None:
        while self.held:
            self.release(discard=True)

    @property
    @abstractmethod
    def is_writable(self) -> bool: ...

    @abstractmethod
    def send_cold(
        self,
        page: Page,
        indexes: Sequence[int],
        batches: Mapping[Position, int],
        redeliveries: Mapping[Position, int],
    ) -> None:
        """Whoever chose these entries has taken their permits."""

    @abstractmethod
    def send_hot(self, run: HotRun) -> None: ...

    @abstractmethod
    def send_end_of_topic(self) -> None: ...

    @abstractmethod
    def permit_broker(self, permits: int) -> None: ...

    @abstractmethod
    def pause_broker_while(self, is_waiting: Callable[[], bool]) -> None: ...

    @abstractmethod
    async def position_on_broker(self) -> Position:
        """The next entry that the broker has for it, as long as it has acknowledged nothing."""

    @abstractmethod
    def disconnect(self) -> None:
        """Make it leave now, and make the client subscribe again, as it does after an unload."""
