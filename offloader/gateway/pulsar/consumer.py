"""A consumer that speaks Pulsar's protocol."""

import struct
from collections.abc import Callable, Mapping, Sequence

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
from offloader.units import now_millis
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from offloader.wire.entries import BROKER_METADATA_MAGIC

_SIZES = struct.Struct(">II")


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
        command = Command(type=Command.MESSAGE)
        delivery, message_id = command.message, command.message.id
        delivery.consumer_id = self.id
        message_id.partition = self.options.subscription.partition.index
        if self.epoch is not None and not self.options.type.is_shared:
            delivery.epoch = self.epoch
        ledgers, ids, offsets = page.ledgers, page.ids, page.offsets
        data, ledger = memoryview(page.entries.data), None
        is_first_time = not (batches or redeliveries)
        serialize, strips = command.SerializeToString, not self._wants_broker_metadata
        parts: list[bytes | memoryview] = []
        for index in indexes:
            if ledgers[index] != ledger:
                message_id.ledger = ledger = ledgers[index]
            message_id.entry = ids[index]
            if is_first_time or not ((at := page.position(index)) in batches or at in redeliveries):
                encoded = serialize()
            else:
                encoded = _again(command, batches.get(at, 0), redeliveries.get(at, 0))
            entry = data[offsets[index] : offsets[index + 1]]
            if strips and entry[:2] == BROKER_METADATA_MAGIC:
                entry = entry[6 + int.from_bytes(entry[2:6]) :]
            parts += _SIZES.pack(4 + len(encoded) + len(entry), len(encoded)), encoded, entry
        self._client.write(b"".join(parts))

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


def _again(first_time: Command, bits: int, redeliveries: int) -> bytes:
    command = Command(message=pb.Delivery(ack_set=ack_set_of(bits), redelivery_count=redeliveries))
    command.MergeFrom(first_time)
    return command.SerializeToString()
