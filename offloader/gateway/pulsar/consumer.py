"""A consumer that speaks Pulsar's protocol: what its client asks for, and what it is sent."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby

from offloader.errors import BrokerUnavailableError
from offloader.gateway.cold.pages import EntryPage
from offloader.gateway.pulsar.link import BrokerLink, Link
from offloader.gateway.pulsar.requests import ConsumerGoneError
from offloader.gateway.pulsar.translation import ack_set_of, bits_in, position_in, target_in
from offloader.gateway.subscriptions.consumer import Consumer, HotRun
from offloader.gateway.subscriptions.options import ConsumerOptions
from offloader.gateway.subscriptions.session import Session
from offloader.gateway.subscriptions.subscription import Subscription
from offloader.positions import EARLIEST, Position
from offloader.segment import Framer
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command

_NO_TRANSACTIONS = b"A message that only the bucket has cannot be acknowledged in a transaction."


class PulsarConsumer(Consumer):
    """Its client's commands come to it only while it has a `subscription`."""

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
        self.subscription: Subscription | None = None
        """Set while the broker has accepted it."""
        self._client = client
        self._broker = broker
        self._wants_broker_metadata = wants_broker_metadata
        self._disconnect = disconnect
        self._in_every_frame = (
            pb.Delivery(consumer_id=self.id).SerializeToString(),
            pb.MessageId(partition=options.subscription.partition.index).SerializeToString(),
        )

    @property
    def session(self) -> Session:
        session = self.subscription.session if self.subscription else None
        assert session is not None
        return session

    def bypasses_session(self) -> bool:
        """Whether the broker's next message can go straight to the client, and so uncounted."""
        dispatcher = self.session.dispatcher
        if dispatcher is None or dispatcher.drops_hot:
            return False
        if dispatcher.backlog.unacknowledged or self.buffered_bytes:
            return False
        self.knows_permits = False
        return True

    def on_flow(self, flow: pb.Flow) -> None:
        self.permits += flow.permits
        self.session.dispatch()

    def on_ack(self, ack: pb.Ack) -> None:
        acks = [(position_in(each), bits_in(each.ack_set)) for each in ack.ids]
        cumulative = ack.type == pb.Ack.CUMULATIVE
        if not ack.HasField("transaction_low"):
            self.session.acknowledge(self, acks, cumulative=cumulative)
        elif any(
            self.session.has_cold_among(EARLIEST if cumulative else at, at.next_entry())
            for at, _ in acks
        ):
            self._refuse_transaction(ack)
            return
        self._broker.send(Command.ACK, ack)

    def on_redeliver(self, request: pb.Redeliver) -> None:
        self._broker.send(Command.REDELIVER, request)
        if request.HasField("epoch"):
            self.epoch = max(self.epoch or 0, request.epoch)
        self.session.redeliver(self, [position_in(each) for each in request.ids])

    async def seek(self, request: pb.Seek) -> Command:
        replies: list[Command] = []

        async def move_on_broker(position: Position | None) -> bool:
            if self.subscription is None:
                if replies:
                    return True  # It has been moved already.
                raise ConsumerGoneError
            exact = request
            if position and not request.HasField("id"):
                id_ = pb.MessageId(ledger=position.ledger, entry=position.entry)
                exact = pb.Seek(consumer_id=self.id, id=id_)
            replies.append(await self._broker.ask(Command.SEEK, exact))
            return replies[-1].type == Command.SUCCESS

        if self.subscription is None:
            raise ConsumerGoneError
        await self.subscription.seek(self, target_in(request), move_on_broker)
        return replies[-1]

    async def last_id(self, request: pb.ConsumerRequest) -> Command:
        subscription = self.subscription
        reply = await self._broker.ask(Command.GET_LAST_MESSAGE_ID, request)
        if reply.type != Command.GET_LAST_MESSAGE_ID_RESPONSE:
            return reply
        if subscription is None or subscription.session is None:
            raise ConsumerGoneError
        answer = reply.get_last_message_id_response
        on_broker = position_in(answer.mark_delete)
        last, mark_delete = await subscription.session.last_id(position_in(answer.last), on_broker)
        if last:
            answer.last.ledger, answer.last.entry, answer.last.batch_index = last
            answer.last.partition = subscription.id.partition.index
        if mark_delete != on_broker:
            answer.mark_delete.ledger, answer.mark_delete.entry, _ = mark_delete
        return reply

    @property
    def is_writable(self) -> bool:
        return self._client.is_writable

    def send_cold(
        self,
        page: EntryPage,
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

    def _refuse_transaction(self, ack: pb.Ack) -> None:
        """Only the broker learns how a transaction ends, and it no longer has that message."""
        refusal = pb.AckResponse(
            consumer_id=ack.consumer_id,
            transaction_low=ack.transaction_low,
            transaction_high=ack.transaction_high,
            error=pb.NOT_ALLOWED,
            message=_NO_TRANSACTIONS,
            request_id=ack.request_id,
        )
        self._client.send(Command.ACK_RESPONSE, refusal)
