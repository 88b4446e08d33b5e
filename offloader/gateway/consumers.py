"""The consumers of one connection: their commands, from the client and from the broker."""

from collections.abc import Callable
from functools import partial
from typing import Any

from offloader.broker.refusals import is_behind_cursor
from offloader.gateway.bookmark import mark_if_new
from offloader.gateway.consumer import Consumer, HotRun
from offloader.gateway.link import BrokerLink, Link
from offloader.gateway.names import partition_named
from offloader.gateway.requests import Requests
from offloader.gateway.services import Services
from offloader.gateway.subscription import Subscription
from offloader.gateway.subscriptions import Subscriptions
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command

_UNASKED = -1  # the request id with which a broker closes a consumer
_NO_TRANSACTIONS = b"A message that only the bucket has cannot be acknowledged in a transaction."

Handler = Callable[[Any], None]


class Consumers:
    """A consumer joins its subscription, and so can get cold data, only while the broker has it."""

    def __init__(
        self,
        client: Link,
        broker: BrokerLink,
        requests: Requests,
        subscriptions: Subscriptions,
        services: Services,
    ) -> None:
        self.wants_broker_metadata = False
        self._client = client
        self._broker = broker
        self._requests = requests
        self._subscriptions = subscriptions
        self._services = services
        self._all: dict[int, Consumer] = {}
        self._joined: dict[int, Subscription] = {}
        self.from_client: dict[int, Handler] = {
            Command.SUBSCRIBE: self._subscribe,
            Command.FLOW: self._flow,
            Command.ACK: self._acknowledge,
            Command.REDELIVER: self._redeliver,
            Command.SEEK: self._seek,
            Command.GET_LAST_MESSAGE_ID: self._get_last_id,
            Command.UNSUBSCRIBE: self._unsubscribe,
            Command.CLOSE_CONSUMER: self._close,
        }
        self.from_broker: dict[int, Handler] = {
            Command.ACK_RESPONSE: self._on_receipt,
            Command.CLOSE_CONSUMER: self._on_closed,
            Command.ACTIVE_CONSUMER_CHANGE: self._on_active_change,
            Command.REACHED_END_OF_TOPIC: self._on_end_of_topic,
        }

    def passes(self, consumer_id: int) -> bool:
        """Whether the broker's messages for it can go straight to the client."""
        consumer, subscription = self._all.get(consumer_id), self._joined.get(consumer_id)
        if consumer is None or subscription is None:
            return consumer is not None and consumer.partition is None
        dispatcher = subscription.dispatcher
        return dispatcher is not None and not (dispatcher.backlog.owed or consumer.held_bytes)

    def is_keyed(self, consumer_id: int) -> bool:
        consumer = self._all.get(consumer_id)
        return consumer is not None and consumer.request.type == pb.Subscribe.KEY_SHARED

    def take_hot(self, consumer_id: int, run: HotRun) -> None:
        """A closed consumer gets nothing: it would overtake what was cold or held back."""
        if subscription := self._joined.get(consumer_id):
            subscription.take_hot(self._all[consumer_id], run)

    def pump(self) -> None:
        for subscription in list(self._joined.values()):
            subscription.pump()

    def close(self) -> None:
        for consumer in list(self._all.values()):
            self._forget(consumer)

    def _subscribe(self, request: pb.Subscribe) -> None:
        if known := self._all.get(request.consumer_id):
            self._answer_repeat(known, request)
            return
        partition = partition_named(request.topic)
        if partition:
            # So that the broker judges the very topic whose history would be served.
            request.topic = partition.url.encode()
            if request.durable:
                mark_if_new(request)
        consumer = self._all[request.consumer_id] = Consumer(
            request,
            partition,
            self._client,
            self._broker,
            wants_broker_metadata=self.wants_broker_metadata,
            disconnect=self._disconnect,
        )
        self._broker.request(Command.SUBSCRIBE, request, partial(self._on_subscribed, consumer))

    def _answer_repeat(self, known: Consumer, request: pb.Subscribe) -> None:
        """The broker would say SUCCESS for an id that it knows, without subscribing it."""
        is_same = (known.partition, known.request.subscription) == (
            partition_named(request.topic),
            request.subscription,
        )
        if is_same and known.id in self._joined:
            self._client.send(Command.SUCCESS, pb.Success(request_id=request.request_id))
        else:
            self._requests.refuse(request, "That consumer id is in use on this connection.")

    def _on_subscribed(self, consumer: Consumer, reply: Command) -> None:
        self._requests.answer(consumer.request, reply)
        if reply.type != Command.SUCCESS:
            self._forget(consumer)
        elif consumer.partition and self._all.get(consumer.id) is consumer:
            subscription = self._subscriptions.find(consumer.partition, consumer.request)
            self._joined[consumer.id] = subscription
            self._services.metrics.consumers.inc()
            subscription.join(consumer)

    def _flow(self, flow: pb.Flow) -> None:
        if not self._has_history(flow.consumer_id):
            self._broker.send(Command.FLOW, flow)
        elif subscription := self._joined.get(flow.consumer_id):
            self._all[flow.consumer_id].permits += flow.permits
            subscription.pump()

    def _acknowledge(self, ack: pb.Ack) -> None:
        subscription = self._joined.get(ack.consumer_id)
        if subscription and ack.HasField("transaction_low"):
            if subscription.is_cold(ack):
                self._refuse_transaction(ack)
                return
        elif subscription:
            subscription.acknowledge(self._all[ack.consumer_id], ack)
        self._broker.send(Command.ACK, ack)

    def _on_receipt(self, receipt: pb.AckResponse) -> None:
        """Every cold message lies behind the broker's cursor, and its ack is ours to keep."""
        is_ours = receipt.consumer_id in self._joined and not receipt.HasField("transaction_low")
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

    def _redeliver(self, request: pb.Redeliver) -> None:
        self._broker.send(Command.REDELIVER, request)
        if subscription := self._joined.get(request.consumer_id):
            consumer = self._all[request.consumer_id]
            if request.HasField("epoch"):
                consumer.epoch = max(consumer.epoch or 0, request.epoch)
            subscription.redeliver(consumer, request)

    def _seek(self, request: pb.Seek) -> None:
        if subscription := self._joined.get(request.consumer_id):
            consumer = self._all[request.consumer_id]
            self._requests.start(request, "seek", partial(subscription.seek, consumer, request))
        else:
            self._pass_request(Command.SEEK, request)

    def _get_last_id(self, request: pb.ConsumerRequest) -> None:
        if (subscription := self._joined.get(request.consumer_id)) is None:
            self._pass_request(Command.GET_LAST_MESSAGE_ID, request)
            return

        async def complete() -> Command:
            reply = await self._broker.ask(Command.GET_LAST_MESSAGE_ID, request)
            if reply.type == Command.GET_LAST_MESSAGE_ID_RESPONSE:
                await subscription.complete_last_id(reply.get_last_message_id_response)
            return reply

        self._requests.start(request, "find the last message", complete)

    def _pass_request(self, kind: int, request: pb.Seek | pb.ConsumerRequest) -> None:
        if self._has_history(request.consumer_id):
            self._requests.refuse(request, "The consumer is not subscribed.")
        else:
            self._broker.send(kind, request)

    def _unsubscribe(self, request: pb.ConsumerRequest) -> None:
        consumer = self._all.get(request.consumer_id)

        def on_reply(reply: Command) -> None:
            if consumer and reply.type == Command.SUCCESS:
                self._forget(consumer)
            self._requests.answer(request, reply)

        self._broker.request(Command.UNSUBSCRIBE, request, on_reply)

    def _close(self, request: pb.ConsumerRequest) -> None:
        subscription = self._joined.get(request.consumer_id)
        if consumer := self._all.get(request.consumer_id):
            self._forget(consumer)

        def on_reply(reply: Command) -> None:
            async def once_saved() -> Command:
                if subscription:
                    await subscription.saved()
                return reply

            self._requests.start(request, "close a consumer", once_saved)

        self._broker.request(Command.CLOSE_CONSUMER, request, on_reply)

    def _disconnect(self, consumer: Consumer) -> None:
        if self._all.get(consumer.id) is not consumer or consumer.id not in self._joined:
            return
        self._leave(consumer)
        request = pb.ConsumerRequest(consumer_id=consumer.id, request_id=_UNASKED)

        def on_reply(_: Command) -> None:
            if self._all.get(consumer.id) is consumer:
                self._on_closed(request)

        self._broker.request(Command.CLOSE_CONSUMER, request, on_reply)

    def _on_closed(self, notice: pb.ConsumerRequest) -> None:
        if consumer := self._all.get(notice.consumer_id):
            self._forget(consumer)
        notice.DiscardUnknownFields()  # They can send the client straight to another broker.
        self._client.send(Command.CLOSE_CONSUMER, notice)

    def _on_active_change(self, change: pb.ActiveConsumerChange) -> None:
        self._client.send(Command.ACTIVE_CONSUMER_CHANGE, change)
        if subscription := self._joined.get(change.consumer_id):
            subscription.set_active(self._all[change.consumer_id], change.is_active)
        elif consumer := self._all.get(change.consumer_id):
            consumer.is_active = change.is_active

    def _on_end_of_topic(self, notice: pb.ReachedEndOfTopic) -> None:
        if not self._has_history(notice.consumer_id):
            self._client.send(Command.REACHED_END_OF_TOPIC, notice)
            return
        self._all[notice.consumer_id].holds_end_of_topic = True
        if subscription := self._joined.get(notice.consumer_id):
            subscription.pump()

    def _has_history(self, consumer_id: int) -> bool:
        consumer = self._all.get(consumer_id)
        return consumer is not None and consumer.partition is not None

    def _forget(self, consumer: Consumer) -> None:
        if self._all.get(consumer.id) is consumer:
            del self._all[consumer.id]
            self._leave(consumer)

    def _leave(self, consumer: Consumer) -> None:
        if subscription := self._joined.pop(consumer.id, None):
            self._services.metrics.consumers.dec()
            subscription.leave(consumer)
