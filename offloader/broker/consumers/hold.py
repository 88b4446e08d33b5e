"""The durable subscription that keeps the broker from deleting what is not yet cold."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Self

from offloader.broker.admin.client import Admin
from offloader.broker.binary.consumer import Bounds, ExclusiveConsumer
from offloader.broker.binary.pool import ConnectionPool
from offloader.broker.binary.refusals import CommandRefusedError
from offloader.broker.consumers.lost_end import bounds_or_state
from offloader.broker.errors import ClosedError, MigratedError
from offloader.broker.transport.retries import CONNECT_SECONDS
from offloader.errors import OffloaderError, UsageError
from offloader.network.retries import TransientError
from offloader.positions import LATEST, Position
from offloader.topics import Topic
from offloader.wire import commands_pb2 as pb


class HoldBusyError(OffloaderError):
    """Another run is connected to this hold."""


class Hold:
    """Being connected is the lease. Closing gives up the lease and leaves the subscription.

    On a topic that has been migrated to another cluster, the broker turns away a subscription that
    has no backlog, and later deletes it. Such a hold has let go of all that there will ever be.
    """

    def __init__(
        self,
        connections: ConnectionPool,
        admin: Admin,
        partition: Topic,
        name: str,
        labels: Mapping[str, str],
        *,
        at_latest: bool,
    ) -> None:
        self._connections = connections
        self._admin = admin
        self._partition = partition
        self._name = name
        self._request = pb.Subscribe(
            subscription=name.encode(),
            durable=True,
            initial_position=pb.Subscribe.LATEST if at_latest else pb.Subscribe.EARLIEST,
            subscription_properties=[
                pb.Property(key=key.encode(), value=value.encode()) for key, value in labels.items()
            ],
        )
        self._lock = threading.Lock()
        self._consumer: ExclusiveConsumer | None = None
        self._closed = False
        with suppress(MigratedError):
            connections.call(f"hold {partition}", self._attached)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def release(self, position: Position, properties: Mapping[str, int]) -> Position:
        """Let the broker delete through `position`, and return where the hold then stands.

        Repeating it is harmless. The broker ignores a position behind the hold or past the end,
        but takes one that is not this partition's: the caller must have checked it.
        """

        def attempt(timeout: float) -> Position:
            consumer = self._attached(timeout)
            consumer.acknowledge_with_receipt(position, properties, timeout)
            return self._mark_delete(consumer, timeout)

        try:
            return self._connections.call(f"release {self._partition} through {position}", attempt)
        except MigratedError:
            return position

    def set_properties(self, position: Position, properties: Mapping[str, int]) -> bool:
        """Only if the hold stands at `position`. It never moves the hold."""

        def attempt(timeout: float) -> bool:
            # Whatever moves a hold back detaches its consumer, so both calls must use the same one.
            consumer = self._attached(timeout)
            if self._mark_delete(consumer, timeout) != position:
                return False
            consumer.acknowledge_with_receipt(position, properties, timeout)
            return self._mark_delete(consumer, timeout) == position

        try:
            return self._connections.call(f"update the hold on {self._partition}", attempt)
        except MigratedError:
            return False

    def take_back(self, position: Position) -> None:
        """Hold again from `position`, which the hold has passed. This wipes its properties."""
        self._connections.call(
            f"hold {self._partition} from {position}",
            lambda timeout: self._attached(timeout).seek(position, timeout),
        )

    def position(self) -> Position:
        """The last entry that the hold has let go of."""
        try:
            return self._connections.call(
                f"find the hold on {self._partition}",
                lambda timeout: self._mark_delete(self._attached(timeout), timeout),
            )
        except MigratedError:
            return LATEST

    def step_aside(self) -> None:
        """Give up the lease until the next call."""
        if self._consumer:
            self._consumer.close(CONNECT_SECONDS)

    def close(self) -> None:
        self._closed = True
        self.step_aside()

    def _mark_delete(self, consumer: ExclusiveConsumer, timeout: float) -> Position:
        found = bounds_or_state(consumer, self._admin, self._partition, timeout)
        if isinstance(found, Bounds):
            return found.mark_delete
        if self._name not in found.cursors:
            raise TransientError("the broker did not say where the hold stands")
        return found.cursors[self._name].mark_delete

    def _attached(self, timeout: float) -> ExclusiveConsumer:
        with self._lock:
            if not (self._closed or (self._consumer and self._consumer.is_attached)):
                self._consumer = self._subscribe(timeout)
            if self._closed or self._consumer is None:
                self.close()
                raise ClosedError
            return self._consumer

    def _subscribe(self, timeout: float) -> ExclusiveConsumer:
        consumer = ExclusiveConsumer(self._connections.to_owner(self._partition, timeout))
        try:
            consumer.subscribe(self._partition, self._request, timeout)
        except CommandRefusedError as refusal:
            if refusal.code == pb.CONSUMER_BUSY and not refusal.is_for_lack_of_room:
                raise HoldBusyError(
                    f"Another run has the hold {self._name} on {self._partition} ({refusal})."
                ) from refusal
            if refusal.code == pb.SUBSCRIPTION_NOT_FOUND:
                raise UsageError(
                    f"The broker does not let clients create subscriptions on {self._partition}. "
                    f"Have an admin create {self._name} there, or set `hold: false`."
                ) from refusal
            raise
        return consumer
