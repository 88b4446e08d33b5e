"""A consumer that speaks Pulsar's protocol."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby

from offloader.errors import BrokerUnavailableError
from offloader.gateway.cold.pages import Page
from offloader.gateway.pulsar.ids import ack_set_of, position_in, start_in
from offloader.gateway.pulsar.link import BrokerLink, Link
from offloader.gateway.pulsar.names import partition_named
from offloader.gateway.subscriptions.consumer import Consumer, HotRun
from offloader.gateway.subscriptions.options import (
    ConsumerOptions,
    SubscriptionId,
    SubscriptionType,
    Target,
)
from offloader.positions import EARLIEST, LATEST, Position
from offloader.segment import Framer
from offloader.units import now_millis
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command


def options_in(request: pb.Subscribe) -> ConsumerOptions | None:
    """None if it can have no history, or the broker is sure to refuse it."""
    partition = partition_named(request.topic)
    if partition is None or not request.subscription or request.type not in list(SubscriptionType):
        return None
    name = request.subscription.decode(errors="replace")
    return ConsumerOptions(
        SubscriptionId(partition, name, request.durable),
        SubscriptionType(request.type),
        _start_in(request),
        request.priority_level,
        tuple(range(each.start, each.end + 1) for each in request.key_sharing.ranges),
        request.read_compacted,
    )


def _start_in(request: pb.Subscribe) -> Target:
    if request.rollback_seconds > 0:
        return Target(instant=now_millis() - 1000 * request.rollback_seconds)
    if request.HasField("start") and not request.durable and request.start.ledger != LATEST.ledger:
        return Target(start_in(request.start))
    return Target(EARLIEST if request.initial_position == pb.Subscribe.EARLIEST else LATEST)


class PulsarConsumer(Consumer):
    def __init__(
        self,
        request: pb.Subscribe,
        options: ConsumerOptions,
        client: Link,
        broker: BrokerLink,
        *,
        wants_broker_metadata: bool,
        disconnect: Callable[["PulsarConsumer"], None],
    ) -> None:
        super().__init__(options, request.epoch if request.HasField("epoch") else None)
        self.id = request.consumer_id
        self._client = client
        self._broker = broker
        self._wants_broker_metadata = wants_broker_metadata
        self._disconnect = disconnect
        self._in_every_frame = (
            pb.Delivery(consumer_id=self.id).SerializeToString(),
            pb.MessageId(partition=options.subscription.partition.index).SerializeToString(),
        )

    @property
    def is_writable(self) -> bool:
        return self._client.is_writable

    def send_cold(
        self,
        page: Page,
        indexes: Sequence[int],
        batches: Mapping[Position, int],
        redeliveries: Mapping[Position, int],
    ) -> None:
        """As the broker would frame them."""
        runs: Iterable[tuple[tuple[int, int], Iterable[int]]] = [((0, 0), indexes)]
        if batches or redeliveries:
            runs = groupby(
                indexes,
                lambda index: (batches.get(at := page.position(index), 0), redeliveries.get(at, 0)),
            )
        epoch = None if self.options.type.is_shared else self.epoch
        for (bits, count), run in runs:
            rest = pb.Delivery(
                redelivery_count=count or None, ack_set=ack_set_of(bits), epoch=epoch
            )
            framer = Framer(page.entries, *self._in_every_frame, rest.SerializeToString())
            self._client.write(framer.frames(list(run), self._wants_broker_metadata))

    def send_hot(self, run: HotRun) -> None:
        self._client.write(run.data)

    def send_end_of_topic(self) -> None:
        self._client.send(Command.REACHED_END_OF_TOPIC, pb.ReachedEndOfTopic(consumer_id=self.id))

    def permit_broker(self, permits: int) -> None:
        self._broker.send(Command.FLOW, pb.Flow(consumer_id=self.id, permits=permits))

    def pause_broker_while(self, is_waiting: Callable[[], bool]) -> None:
        self._broker.pause_while(is_waiting)

    async def position_on_broker(self) -> Position:
        request = pb.ConsumerRequest(consumer_id=self.id)
        reply = await self._broker.ask(Command.GET_LAST_MESSAGE_ID, request)
        if reply.type != Command.GET_LAST_MESSAGE_ID_RESPONSE:
            reason = reply.error.message.decode(errors="replace")
            raise BrokerUnavailableError(f"The broker does not say where it stands: {reason}")
        return position_in(reply.get_last_message_id_response.mark_delete).next_entry()

    def disconnect(self) -> None:
        self._disconnect(self)
