"""The consumers of one connection: their commands, from the client and from the broker."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from offloader.broker.refusals import is_behind_cursor
from offloader.catalog.cursors import PROPERTY
from offloader.errors import AccessDeniedError
from offloader.gateway.cold.history import NotAllowedError
from offloader.gateway.pulsar.consumer import PulsarConsumer, options_in
from offloader.gateway.pulsar.forwarding import Forwarding
from offloader.gateway.pulsar.ids import bits_in, position_in, start_in
from offloader.gateway.pulsar.link import BrokerLink, Link
from offloader.gateway.pulsar.requests import ConsumerGoneError, Requests, error_reply
from offloader.gateway.services import Services
from offloader.gateway.subscriptions.consumer import HotRun
from offloader.gateway.subscriptions.durable_cursor import new_property
from offloader.gateway.subscriptions.options import ConsumerOptions, SubscriptionType, Target
from offloader.gateway.subscriptions.registry import Subscriptions
from offloader.gateway.subscriptions.subscription import Subscription
from offloader.positions import EARLIEST, LATEST, Position
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from offloader.wire.frames import MalformedFrameError

_UNASKED = -1  # the request id with which a broker closes a consumer
_NO_TRANSACTIONS = b"A message that only the bucket has cannot be acknowledged in a transaction."
_NO_RIGHTS = "The gateway lacks a permission that this topic's history needs. Its log names it."
_SUBSCRIBE_ATTEMPTS = 5
_NEVER_KEPT_WAITING = frozenset({Command.SUBSCRIBE, Command.CLOSE_CONSUMER})
_MAX_EARLY_COMMANDS = 10_000
# A reply waits this long for the subscription's cursor, so that it can tell of a refusal.
_PATIENCE_SECONDS = 3.0

Handler = Callable[[Any], None]


@dataclass
class _Subscriber:
    """A consumer id of the client's, on a topic that can have a history."""

    options: ConsumerOptions
    consumer: PulsarConsumer | None = None  # from when the broker is asked
    subscription: Subscription | None = None  # while the broker has accepted it
    is_answered: bool = False
    early: list[tuple[int, Any]] = field(default_factory=list)  # commands sent before that
    closing: asyncio.Future[Command] | None = None
    seeks: int = 0  # under way
    closed_while_seeking: pb.ConsumerRequest | None = None


class ConsumerCommands:
    """A consumer joins its subscription, and so can get cold data, only while the broker has it."""

    def __init__(
        self,
        client: Link,
        broker: BrokerLink,
        requests: Requests,
        forwarding: Forwarding,
        subscriptions: Subscriptions,
        services: Services,
    ) -> None:
        self.wants_broker_metadata = False
        self._client = client
        self._broker = broker
        self._requests = requests
        self._forwarding = forwarding
        self._subscriptions = subscriptions
        self._services = services
        self._subscribers: dict[int, _Subscriber] = {}
        self._without_history: set[int] = set()
        self._handlers: dict[int, Handler] = {
            Command.SUBSCRIBE: self._on_subscribe,
            Command.FLOW: self._on_flow,
            Command.ACK: self._on_ack,
            Command.REDELIVER: self._on_redeliver,
            Command.SEEK: self._on_seek,
            Command.GET_LAST_MESSAGE_ID: self._on_get_last_id,
            Command.CONSUMER_STATS: partial(broker.send, Command.CONSUMER_STATS),
            Command.UNSUBSCRIBE: self._on_unsubscribe,
            Command.CLOSE_CONSUMER: self._on_close,
        }
        self.from_client: dict[int, Handler] = {
            kind: partial(self._route, kind) for kind in self._handlers
        }
        self.from_broker: dict[int, Handler] = {
            Command.ACK_RESPONSE: self._on_receipt,
            Command.CLOSE_CONSUMER: self._on_closed,
            Command.ACTIVE_CONSUMER_CHANGE: self._on_active_change,
            Command.REACHED_END_OF_TOPIC: self._on_end_of_topic,
        }

    def passes(self, consumer_id: int) -> bool:
        """Whether the broker's messages for it can go straight to the client."""
        if (joined := self._joined(consumer_id)) is None:
            return consumer_id in self._without_history
        consumer, dispatcher = joined[0], joined[1].dispatcher
        if dispatcher is None or dispatcher.drops_hot:
            return False
        if dispatcher.backlog.unacknowledged or consumer.held_bytes:
            return False
        consumer.knows_permits = False
        return True

    def is_keyed(self, consumer_id: int) -> bool:
        subscriber = self._subscribers.get(consumer_id)
        return subscriber is not None and subscriber.options.type is SubscriptionType.KEY_SHARED

    def take_hot(self, consumer_id: int, run: HotRun) -> None:
        """A closed consumer gets nothing: it would overtake what was cold or held back."""
        if joined := self._joined(consumer_id):
            joined[1].take_hot(joined[0], run)

    def pump(self) -> None:
        # Whoever is served first may fill the connection, so the first goes last.
        if first := next(iter(self._subscribers.items()), None):
            self._subscribers[first[0]] = self._subscribers.pop(first[0])
        for subscriber in list(self._subscribers.values()):
            if subscriber.subscription:
                subscriber.subscription.pump()

    def close(self) -> None:
        for consumer_id in list(self._subscribers):
            self._forget(consumer_id)

    def _joined(self, consumer_id: int) -> tuple[PulsarConsumer, Subscription] | None:
        subscriber = self._subscribers.get(consumer_id)
        if subscriber and subscriber.consumer and subscriber.subscription:
            return subscriber.consumer, subscriber.subscription
        return None

    def _route(self, kind: int, body: Any) -> None:
        subscriber = self._subscribers.get(body.consumer_id)
        if tunnel := self._forwarding.routes.get(body.consumer_id):
            tunnel.send(kind, body)
        elif subscriber is None or subscriber.is_answered or kind in _NEVER_KEPT_WAITING:
            self._handlers[kind](body)
        elif len(subscriber.early) < _MAX_EARLY_COMMANDS:
            subscriber.early.append((kind, body))  # It may yet go to another gateway.
        else:
            raise MalformedFrameError("it does not wait for the answer to SUBSCRIBE")

    def _route_early(self, subscriber: _Subscriber) -> None:
        early, subscriber.early = subscriber.early, []
        for kind, body in early:
            self._route(kind, body)

    def _on_subscribe(self, request: pb.Subscribe) -> None:
        consumer_id, options = request.consumer_id, options_in(request)
        known = self._subscribers.get(consumer_id)
        if (
            known
            and options
            and known.is_answered
            and known.options.subscription == options.subscription
        ):
            self._client.send(Command.SUCCESS, pb.Success(request_id=request.request_id))
        elif known or (options and consumer_id in self._without_history):
            # The broker would say SUCCESS for an id that it knows, without subscribing it.
            self._requests.refuse(request, "That consumer id is in use on this connection.")
        elif options is None:
            self._without_history.add(consumer_id)
            self._broker.send(Command.SUBSCRIBE, request)
        elif not self._requests.refuses_for_load(request):
            subscriber = self._subscribers[consumer_id] = _Subscriber(options)
            self._requests.start(
                request, "subscribe", partial(self._subscribe, subscriber, request)
            )

    async def _subscribe(self, subscriber: _Subscriber, request: pb.Subscribe) -> Command | None:
        """Here, or at the gateway that owns the subscription. That can change while we ask."""
        consumer_id = request.consumer_id
        try:
            for _ in range(_SUBSCRIBE_ATTEMPTS):
                tunnel = await self._forwarding.tunnel_to_owner(subscriber.options)
                if self._subscribers.get(consumer_id) is not subscriber:
                    raise ConsumerGoneError
                if tunnel:
                    tunnel.subscribe(request)
                    return None
                reply = await self._subscribe_here(subscriber, request)
                if reply.type != Command.SUCCESS or subscriber.subscription:
                    subscriber.is_answered = reply.type == Command.SUCCESS
                    return reply
            return error_reply(pb.SERVICE_NOT_READY, "The subscription keeps changing hands.")
        finally:
            if not subscriber.is_answered and self._subscribers.get(consumer_id) is subscriber:
                self._forget(consumer_id)
            asyncio.get_running_loop().call_soon(self._route_early, subscriber)  # after the reply

    async def _subscribe_here(self, subscriber: _Subscriber, request: pb.Subscribe) -> Command:
        subscriber.consumer = consumer = PulsarConsumer(
            request,
            subscriber.options,
            self._client,
            self._broker,
            wants_broker_metadata=self.wants_broker_metadata,
            disconnect=self._disconnect,
        )

        def join(reply: Command) -> None:
            if reply.type == Command.SUCCESS and self._subscribers.get(consumer.id) is subscriber:
                subscriber.subscription = self._subscriptions.find(consumer.options.subscription)
                self._services.metrics.consumers.inc()
                subscriber.subscription.join(consumer)

        reply = await self._broker.ask(Command.SUBSCRIBE, _for_broker(request, consumer), join)
        if session := subscriber.subscription and subscriber.subscription.session:
            with suppress(TimeoutError):
                await asyncio.wait_for(session.opened.wait(), _PATIENCE_SECONDS)
            fault = session.fault if session.dispatcher is None else None
            if isinstance(fault, AccessDeniedError | NotAllowedError):
                consumer.disconnect()
                reason = str(fault) if isinstance(fault, NotAllowedError) else _NO_RIGHTS
                reply = error_reply(pb.NOT_ALLOWED, reason)
        if subscriber.closing:
            await subscriber.closing  # The broker refuses an id that it is still closing.
        return reply

    def _on_flow(self, flow: pb.Flow) -> None:
        if joined := self._joined(flow.consumer_id):
            joined[0].permits += flow.permits
            joined[1].pump()
        elif flow.consumer_id in self._without_history:
            self._broker.send(Command.FLOW, flow)

    def _on_ack(self, ack: pb.Ack) -> None:
        if joined := self._joined(ack.consumer_id):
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
        is_ours = self._joined(receipt.consumer_id) and not receipt.HasField("transaction_low")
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
        if joined := self._joined(request.consumer_id):
            consumer, subscription = joined
            if request.HasField("epoch"):
                consumer.epoch = max(consumer.epoch or 0, request.epoch)
            subscription.redeliver(consumer, [position_in(each) for each in request.ids])

    def _on_seek(self, request: pb.Seek) -> None:
        if joined := self._joined(request.consumer_id):
            self._requests.start(request, "seek", partial(self._seek, *joined, request))
        else:
            self._pass_request(Command.SEEK, request)

    async def _seek(
        self, consumer: PulsarConsumer, subscription: Subscription, request: pb.Seek
    ) -> Command:
        replies: list[Command] = []

        async def move_on_broker(position: Position | None) -> bool:
            if self._joined(consumer.id) != (consumer, subscription):
                if replies:
                    return True  # It has been moved already.
                raise ConsumerGoneError
            exact = request
            if position and not request.HasField("id"):
                id_ = pb.MessageId(ledger=position.ledger, entry=position.entry)
                exact = pb.Seek(consumer_id=consumer.id, id=id_)
            replies.append(await self._broker.ask(Command.SEEK, exact))
            return replies[-1].type == Command.SUCCESS

        with self._staying_away(consumer.id):
            await subscription.seek(consumer, _target_in(request), move_on_broker)
        return replies[-1]

    @contextmanager
    def _staying_away(self, consumer_id: int) -> Iterator[None]:
        """The client learns only afterwards that its consumer was closed.

        It empties its queue when a seek is answered. If it were back by then, at whichever gateway,
        it would lose what it had been sent.
        """
        if (subscriber := self._subscribers.get(consumer_id)) is None:
            raise ConsumerGoneError
        subscriber.seeks += 1
        try:
            yield
        finally:
            subscriber.seeks -= 1
            if subscriber.closed_while_seeking and self._subscribers.get(consumer_id) is subscriber:
                self._on_closed(subscriber.closed_while_seeking)

    def _on_get_last_id(self, request: pb.ConsumerRequest) -> None:
        if joined := self._joined(request.consumer_id):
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
        if request.consumer_id in self._subscribers:
            self._requests.refuse(request, "The consumer is not subscribed.")
        else:
            self._broker.send(kind, request)

    def _on_unsubscribe(self, request: pb.ConsumerRequest) -> None:
        async def unsubscribe() -> Command:
            joined = self._joined(request.consumer_id)
            reply = await self._broker.ask(Command.UNSUBSCRIBE, request)
            if reply.type == Command.SUCCESS:
                self._forget(request.consumer_id)
                if joined:
                    await joined[1].forget()
            return reply

        self._requests.start(request, "unsubscribe", unsubscribe)

    def _on_close(self, request: pb.ConsumerRequest) -> None:
        joined = self._joined(request.consumer_id)
        self._forget(request.consumer_id)
        closed = self._broker.ask(Command.CLOSE_CONSUMER, request)

        async def once_saved() -> Command:
            reply = await closed
            if joined:
                with suppress(TimeoutError):
                    await asyncio.wait_for(joined[1].turns.finished(), _PATIENCE_SECONDS)
            return reply

        self._requests.start(request, "close a consumer", once_saved)

    def _disconnect(self, consumer: PulsarConsumer) -> None:
        subscriber = self._subscribers.get(consumer.id)
        if subscriber is None or subscriber.consumer is not consumer or not subscriber.subscription:
            return
        self._leave(subscriber)
        notice = pb.ConsumerRequest(consumer_id=consumer.id, request_id=_UNASKED)

        def on_reply(_: Command) -> None:
            if self._subscribers.get(consumer.id) is subscriber and subscriber.consumer is consumer:
                self._on_closed(notice)

        subscriber.closing = self._broker.ask(Command.CLOSE_CONSUMER, notice, on_reply)

    def _on_closed(self, notice: pb.ConsumerRequest) -> None:
        subscriber = self._subscribers.get(notice.consumer_id)
        if subscriber and not subscriber.is_answered:
            self._leave(subscriber)  # `_subscribe` tries again, and the client never knows.
        elif subscriber and subscriber.seeks:
            self._leave(subscriber)
            subscriber.closed_while_seeking = notice
        else:
            self._forget(notice.consumer_id)
            notice.DiscardUnknownFields()  # They can send the client straight to another broker.
            self._client.send(Command.CLOSE_CONSUMER, notice)

    def _on_active_change(self, change: pb.ActiveConsumerChange) -> None:
        self._client.send(Command.ACTIVE_CONSUMER_CHANGE, change)
        subscriber = self._subscribers.get(change.consumer_id)
        if subscriber and subscriber.consumer and subscriber.subscription:
            subscriber.subscription.set_active(subscriber.consumer, change.is_active)
        elif subscriber and subscriber.consumer:
            subscriber.consumer.is_active = change.is_active

    def _on_end_of_topic(self, notice: pb.ReachedEndOfTopic) -> None:
        subscriber = self._subscribers.get(notice.consumer_id)
        if subscriber is None:
            self._client.send(Command.REACHED_END_OF_TOPIC, notice)
        elif subscriber.consumer:
            subscriber.consumer.holds_end_of_topic = True
            if subscriber.subscription:
                subscriber.subscription.pump()

    def _forget(self, consumer_id: int) -> None:
        self._without_history.discard(consumer_id)
        if subscriber := self._subscribers.pop(consumer_id, None):
            self._leave(subscriber)

    def _leave(self, subscriber: _Subscriber) -> None:
        subscription, subscriber.subscription = subscriber.subscription, None
        if subscription and subscriber.consumer:
            self._services.metrics.consumers.dec()
            subscription.leave(subscriber.consumer)


def _for_broker(request: pb.Subscribe, consumer: PulsarConsumer) -> pb.Subscribe:
    """A durable subscription that this makes at earliest gets the whole history."""
    sent, options, name = pb.Subscribe(), consumer.options, PROPERTY.encode()
    sent.CopyFrom(request)
    # So that the broker judges the very topic whose history would be served.
    sent.topic = options.subscription.partition.url.encode()
    sent.ClearField("subscription_properties")
    sent.subscription_properties.extend(
        each for each in request.subscription_properties if each.key != name
    )
    if request.durable and options.start.position == EARLIEST:
        sent.subscription_properties.add(key=name, value=new_property().encode())
    return sent


def _target_in(request: pb.Seek) -> Target:
    if not request.HasField("id"):
        return Target(instant=request.publish_time)
    if request.id.ledger == LATEST.ledger:
        return Target(LATEST)
    return Target(start_in(request.id), bits_in(request.id.ack_set))
