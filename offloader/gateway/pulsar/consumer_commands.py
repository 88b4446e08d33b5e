"""What the consumers of one connection ask for and are sent, once they have subscribed."""

from functools import partial

from offloader.broker.binary.refusals import is_behind_cursor
from offloader.gateway.pulsar.consumer import PulsarConsumer
from offloader.gateway.pulsar.ids import bits_in, position_in, start_in
from offloader.gateway.pulsar.link import BrokerLink, Link
from offloader.gateway.pulsar.requests import ConsumerGoneError, Requests
from offloader.gateway.pulsar.subscribers import Handler, Subscribers
from offloader.gateway.subscriptions.consumer import HotRun
from offloader.gateway.subscriptions.options import SubscriptionType, Target
from offloader.gateway.subscriptions.subscription import Subscription
from offloader.positions import EARLIEST, LATEST, Position
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command

_NO_TRANSACTIONS = b"A message that only the bucket has cannot be acknowledged in a transaction."


class ConsumerCommands:
    def __init__(
        self, client: Link, broker: BrokerLink, requests: Requests, subscribers: Subscribers
    ) -> None:
        self._client = client
        self._broker = broker
        self._requests = requests
        self._subscribers = subscribers
        handlers: dict[int, Handler] = subscribers.from_client | {
            Command.FLOW: self._on_flow,
            Command.ACK: self._on_ack,
            Command.REDELIVER: self._on_redeliver,
            Command.SEEK: self._on_seek,
            Command.GET_LAST_MESSAGE_ID: self._on_get_last_id,
            Command.CONSUMER_STATS: partial(broker.send, Command.CONSUMER_STATS),
        }
        self.from_client: dict[int, Handler] = {
            kind: partial(subscribers.route, handler, kind) for kind, handler in handlers.items()
        }
        self.from_broker: dict[int, Handler] = subscribers.from_broker | {
            Command.ACK_RESPONSE: self._on_receipt
        }

    def passes(self, consumer_id: int) -> bool:
        """Whether the broker's messages for it can go straight to the client."""
        if (joined := self._subscribers.joined(consumer_id)) is None:
            return consumer_id in self._subscribers.without_history
        consumer, dispatcher = joined[0], joined[1].dispatcher
        if dispatcher is None or dispatcher.drops_hot:
            return False
        if dispatcher.backlog.unacknowledged or consumer.held_bytes:
            return False
        consumer.knows_permits = False
        return True

    def is_keyed(self, consumer_id: int) -> bool:
        options = self._subscribers.options_of(consumer_id)
        return options is not None and options.type is SubscriptionType.KEY_SHARED

    def take_hot(self, consumer_id: int, run: HotRun) -> None:
        """A closed consumer gets nothing: it would overtake what was cold or held back."""
        if joined := self._subscribers.joined(consumer_id):
            joined[1].take_hot(joined[0], run)

    def _on_flow(self, flow: pb.Flow) -> None:
        if joined := self._subscribers.joined(flow.consumer_id):
            joined[0].permits += flow.permits
            joined[1].pump()
        elif flow.consumer_id in self._subscribers.without_history:
            self._broker.send(Command.FLOW, flow)

    def _on_ack(self, ack: pb.Ack) -> None:
        if joined := self._subscribers.joined(ack.consumer_id):
            consumer, subscription = joined
            acks = [(position_in(each), bits_in(each.ack_set)) for each in ack.ids]
            cumulative = ack.type == pb.Ack.CUMULATIVE
            if not ack.HasField("transaction_low"):
                subscription.acknowledge(consumer, acks, cumulative=cumulative)
            elif any(
                subscription.has_cold_among(EARLIEST if cumulative else at, at.next_entry())
                for at, _ in acks
            ):
                self._refuse_transaction(ack)
                return
        self._broker.send(Command.ACK, ack)

    def _on_receipt(self, receipt: pb.AckResponse) -> None:
        """Every cold message lies behind the broker's cursor, and its ack is ours to keep."""
        is_ours = self._subscribers.joined(receipt.consumer_id) and not receipt.HasField(
            "transaction_low"
        )
        if is_ours and is_behind_cursor(receipt.message.decode(errors="replace")):
            receipt.ClearField("error")
            receipt.ClearField("message")
        self._client.send(Command.ACK_RESPONSE, receipt)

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

    def _on_redeliver(self, request: pb.Redeliver) -> None:
        self._broker.send(Command.REDELIVER, request)
        if joined := self._subscribers.joined(request.consumer_id):
            consumer, subscription = joined
            if request.HasField("epoch"):
                consumer.epoch = max(consumer.epoch or 0, request.epoch)
            subscription.redeliver(consumer, [position_in(each) for each in request.ids])

    def _on_seek(self, request: pb.Seek) -> None:
        if joined := self._subscribers.joined(request.consumer_id):
            self._requests.start(request, "seek", partial(self._seek, *joined, request))
        else:
            self._pass_request(Command.SEEK, request)

    async def _seek(
        self, consumer: PulsarConsumer, subscription: Subscription, request: pb.Seek
    ) -> Command:
        replies: list[Command] = []

        async def move_on_broker(position: Position | None) -> bool:
            if self._subscribers.joined(consumer.id) != (consumer, subscription):
                if replies:
                    return True  # It has been moved already.
                raise ConsumerGoneError
            exact = request
            if position and not request.HasField("id"):
                id_ = pb.MessageId(ledger=position.ledger, entry=position.entry)
                exact = pb.Seek(consumer_id=consumer.id, id=id_)
            replies.append(await self._broker.ask(Command.SEEK, exact))
            return replies[-1].type == Command.SUCCESS

        with self._subscribers.staying_away(consumer.id):
            await subscription.seek(consumer, _target_in(request), move_on_broker)
        return replies[-1]

    def _on_get_last_id(self, request: pb.ConsumerRequest) -> None:
        if joined := self._subscribers.joined(request.consumer_id):
            work = partial(self._get_last_id, joined[1], request)
            self._requests.start(request, "find the last message", work)
        else:
            self._pass_request(Command.GET_LAST_MESSAGE_ID, request)

    async def _get_last_id(
        self, subscription: Subscription, request: pb.ConsumerRequest
    ) -> Command:
        reply = await self._broker.ask(Command.GET_LAST_MESSAGE_ID, request)
        if reply.type != Command.GET_LAST_MESSAGE_ID_RESPONSE:
            return reply
        if (session := subscription.session) is None:
            raise ConsumerGoneError
        answer = reply.get_last_message_id_response
        on_broker = position_in(answer.mark_delete)
        last, mark_delete = await session.last_id(position_in(answer.last), on_broker)
        if last:
            answer.last.ledger, answer.last.entry, answer.last.batch_index = last
            answer.last.partition = subscription.id.partition.index
        if mark_delete != on_broker:
            answer.mark_delete.ledger, answer.mark_delete.entry, _ = mark_delete
        return reply

    def _pass_request(self, kind: int, request: pb.Seek | pb.ConsumerRequest) -> None:
        if self._subscribers.options_of(request.consumer_id):
            self._requests.refuse(request, "The consumer is not subscribed.")
        else:
            self._broker.send(kind, request)


def _target_in(request: pb.Seek) -> Target:
    if not request.HasField("id"):
        return Target(instant=request.publish_time)
    if request.id.ledger == LATEST.ledger:
        return Target(LATEST)
    return Target(start_in(request.id), bits_in(request.id.ack_set))
