"""What a consumer asks for, in no protocol's terms."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from offloader.positions import LATEST, Position
from offloader.topics import Topic


class SubscriptionType(IntEnum):
    EXCLUSIVE = 0
    SHARED = 1
    FAILOVER = 2
    KEY_SHARED = 3

    @property
    def is_shared(self) -> bool:
        return self in (SubscriptionType.SHARED, SubscriptionType.KEY_SHARED)


class SubscriptionId(NamedTuple):
    partition: Topic
    name: str
    is_durable: bool = True

    def __str__(self) -> str:
        return f"Subscription {self.name} of {self.partition}"


class SeekTarget(NamedTuple):
    """Where to start, or to seek to: a position, or else the first message from a time on."""

    position: Position = LATEST
    bits: int = 0  # the messages of that batch that are wanted; 0 for all
    timestamp: int | None = None  # in ms


@dataclass(frozen=True)
class ConsumerOptions:
    subscription: SubscriptionId
    type: SubscriptionType = SubscriptionType.EXCLUSIVE
    start: SeekTarget = SeekTarget()  # noqa: RUF009 (it is immutable)
    """It applies only if the subscription is new."""
    priority: int = 0
    hash_ranges: tuple[range, ...] = ()
    """Empty unless the consumer chooses its own keys."""
    read_compacted: bool = False

    @property
    def is_reader(self) -> bool:
        """Whether it is alone on a subscription that ends with it, so no other gateway matters."""
        return not self.subscription.is_durable and self.type is SubscriptionType.EXCLUSIVE

    def takes(self, key_hash: int) -> bool:
        return any(key_hash in each for each in self.hash_ranges)
