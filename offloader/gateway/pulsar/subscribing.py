"""The consumers of one connection: how each comes to its subscription, and how it leaves."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from offloader.broker.binary.refusals import is_behind_cursor
from offloader.catalog.cursors import PROPERTY
from offloader.errors import AccessDeniedError
from offloader.gateway.cold.history import NotAllowedError
from offloader.gateway.pulsar.consumer import PulsarConsumer
from offloader.gateway.pulsar.forwarding import Forwarding
from offloader.gateway.pulsar.link import BrokerLink
from offloader.gateway.pulsar.requests import (
    ConsumerGoneError,
    Requests,
    closing_notice,
    error_reply,
)
from offloader.gateway.pulsar.translation import options_in
from offloader.gateway.subscriptions.cursors.durable import new_property
from offloader.gateway.subscriptions.options import ConsumerOptions
from offloader.gateway.subscriptions.registry import Subscriptions
from offloader.gateway.subscriptions.subscription import Subscription
from offloader.positions import EARLIEST
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from offloader.wire.frames import MalformedFrameError

_NO_RIGHTS = "The gateway lacks a permission that this topic's history needs. Its log names it."
_SUBSCRIBE_ATTEMPTS = 5
_MAX_HELD_COMMANDS = 10_000
# A reply waits this long for the subscription's cursor, so that it can tell of a refusal.
_CURSOR_SECONDS = 3.0
_FROM_CLIENT = (
    *(Command.SUBSCRIBE, Command.UNSUBSCRIBE, Command.CLOSE_CONSUMER, Command.CONSUMER_STATS),
    *(Command.FLOW, Command.ACK, Command.REDELIVER, Command.SEEK, Command.GET_LAST_MESSAGE_ID),
)

Handler = Callable[[Any], None]


@dataclass
class _Subscriber:
    """A consumer id of the client's, on a topic that can have a history."""

    options: ConsumerOptions
    consumer: PulsarConsumer | None = None  # a new one each time that the broker is asked
    is_answered: bool = False
    held: list[tuple[int, Any]] = field(default_factory=list)
    closing: asyncio.Future[Command] | None = None
    seeks: int = 0  # under way
    closed_while_seeking: pb.ConsumerRequest | None = None

    def holds(self, kind: int) -> bool:
        """Whether a command must wait for the answer to SUBSCRIBE or SEEK.

        Until the first, the consumer may yet go to another gateway. And a broker can apply an ACK
        that is right behind a SEEK to the moved cursor, which then passes over messages.
        """
        return not self.is_answered or (kind == Command.ACK and self.seeks > 0)

    async def wait_until_closed(self) -> None:
        """The broker refuses an id that it is still closing."""
        if self.closing:
            await self.closing


class ClientConsumers:
    """A consumer joins its subscription, and so can get cold data, only while the broker has it."""

    def __init__(
        self,
        requests: Requests,
        broker: BrokerLink,
        forwarding: Forwarding,
        subscriptions: Subscriptions,
    ) -> None:
        self.wants_broker_metadata = False
        self.awaits_masked = False
        self.joined: dict[int, PulsarConsumer] = {}
        self.without_history: set[int] = set()
        """Consumers that are the broker's business alone."""
        self._client = requests.client
        self._broker = broker
        self._requests = requests
        self._forwarding = forwarding
        self._subscriptions = subscriptions
        self._gauge = subscriptions.services.metrics.consumers
        self._by_id: dict[int, _Subscriber] = {}
        self.from_client: dict[int, Handler] = {
            kind: partial(self._route, kind) for kind in _FROM_CLIENT
        }
        self.from_broker: dict[int, Handler] = {
            Command.ACK_RESPONSE: self._on_receipt,
            Command.CLOSE_CONSUMER: self._on_closed,
            Command.ACTIVE_CONSUMER_CHANGE: self._on_active_change,
            Command.REACHED_END_OF_TOPIC: self._on_end_of_topic,
        }

    def dispatch(self) -> None:
        # Whoever is served first may fill the connection, so the first goes last.
        if (first := next(iter(self.joined), None)) is not None:
            self.joined[first] = self.joined.pop(first)
        for consumer in list(self.joined.values()):
            if consumer.subscription:
                consumer.session.dispatch()

    def close(self) -> None:
        for consumer_id in list(self._by_id):
            self._forget(consumer_id)

    def _route(self, kind: int, body: Any) -> None:
        """Give a client's command to another gateway, to its consumer here, or to the broker."""
        subscriber = self._by_id.get(consumer_id := body.consumer_id)
        if link := self._forwarding.routes.get(consumer_id):
            link.forward(kind, body)
        elif kind == Command.SUBSCRIBE:
            self._on_subscribe(body)
        elif kind == Command.CLOSE_CONSUMER:
            self._on_close(body)
        elif subscriber and subscriber.holds(kind):
            if len(subscriber.held) >= _MAX_HELD_COMMANDS:
                raise MalformedFrameError("it does not wait for the answer to SUBSCRIBE or SEEK")
            # A broker ignores such permits too. Go would discard the messages that they brought.
            if kind != Command.FLOW:
                subscriber.held.append((kind, body))
        elif kind == Command.UNSUBSCRIBE:
            self._requests.start(body, "unsubscribe", partial(self._unsubscribe, body))
        elif subscriber and (consumer := self.joined.get(consumer_id)):
            self._give(subscriber, consumer, kind, body)
        elif subscriber and kind in (Command.SEEK, Command.GET_LAST_MESSAGE_ID):
            self._requests.refuse(body, "The consumer is not subscribed.")
        elif kind not in (Command.FLOW, Command.ACK) or consumer_id in self.without_history:
            self._broker.send(kind, body)
        else:
            self._drop(kind, body)

    def _drop(self, kind: int, body: Any) -> None:
        """Its consumer has gone. A client that asked for a receipt would wait for its timeout."""
        if kind == Command.ACK and body.HasField("request_id"):
            refusal = pb.AckResponse(
                consumer_id=body.consumer_id,
                request_id=body.request_id,
                error=pb.CONSUMER_NOT_FOUND,
                message=b"The consumer is not subscribed.",
            )
            self._client.send(Command.ACK_RESPONSE, refusal)

    def _give(
        self, subscriber: _Subscriber, consumer: PulsarConsumer, kind: int, body: Any
    ) -> None:
        match kind:
            case Command.ACK:
                consumer.on_ack(body)
            case Command.FLOW:
                consumer.on_flow(body)
            case Command.REDELIVER:
                consumer.on_redeliver(body)
            case Command.SEEK:
                self._requests.start(body, "seek", partial(self._seek, subscriber, consumer, body))
            case Command.GET_LAST_MESSAGE_ID:
                self._requests.start(body, "find the last message", partial(consumer.last_id, body))
            case _:
                self._broker.send(kind, body)

    def _route_held(self, subscriber: _Subscriber) -> None:
        held, subscriber.held = subscriber.held, []
        for command in held:
            self._route(*command)

    async def _seek(
        self, subscriber: _Subscriber, consumer: PulsarConsumer, request: pb.Seek
    ) -> Command:
        """The client learns only afterwards that its consumer was closed.

        It empties its queue when a seek is answered. If it were back by then, at whichever gateway,
        it would lose what it had been sent.
        """
        subscriber.seeks += 1
        try:
            return await consumer.seek(request)
        finally:
            subscriber.seeks -= 1
            self._route_held(subscriber)  # They count only if it is still subscribed.
            if subscriber.closed_while_seeking and self._by_id.get(consumer.id) is subscriber:
                self._on_closed(subscriber.closed_while_seeking)

    def _on_subscribe(self, request: pb.Subscribe) -> None:
        consumer_id, options = request.consumer_id, options_in(request)
        known = self._by_id.get(consumer_id)
        is_same = known and options and known.options.subscription == options.subscription
        is_taken = known and not (is_same and known.is_answered)
        if is_taken or (options and consumer_id in self.without_history):
            # The broker would say SUCCESS for an id that it knows, without subscribing it.
            self._requests.refuse(request, "That consumer id is in use on this connection.")
        elif options is None:
            self.without_history.add(consumer_id)
            self._broker.send(Command.SUBSCRIBE, request)
        elif not self._requests.refuses_for_load(request):
            subscriber = self._by_id[consumer_id] = _Subscriber(options)
            if known:
                # The client has emptied its queue, and only a new consumer is sent all that again.
                while known.held:
                    self._drop(*known.held.pop())
                self._leave(consumer_id)
                notice = closing_notice(consumer_id)
                subscriber.closing = self._broker.ask(Command.CLOSE_CONSUMER, notice)
            work = partial(self._subscribe, subscriber, request)
            self._requests.start(request, "subscribe", work)

    async def _subscribe(self, subscriber: _Subscriber, request: pb.Subscribe) -> Command | None:
        """Here, or at the gateway that owns the subscription. That can change while we ask."""
        consumer_id = request.consumer_id
        try:
            await subscriber.wait_until_closed()
            for _ in range(_SUBSCRIBE_ATTEMPTS):
                link = await self._forwarding.link_to_owner(subscriber.options)
                if self._by_id.get(consumer_id) is not subscriber:
                    raise ConsumerGoneError
                if link:
                    link.subscribe(request)
                    return None
                reply = await self._subscribe_here(subscriber, request)
                is_joined = subscriber.consumer and subscriber.consumer.subscription
                if reply.type != Command.SUCCESS or is_joined:
                    subscriber.is_answered = reply.type == Command.SUCCESS
                    return reply
            return error_reply(pb.SERVICE_NOT_READY, "The subscription keeps changing hands.")
        finally:
            if not subscriber.is_answered and self._by_id.get(consumer_id) is subscriber:
                self._forget(consumer_id)
            asyncio.get_running_loop().call_soon(self._route_held, subscriber)  # after the reply

    async def _subscribe_here(self, subscriber: _Subscriber, request: pb.Subscribe) -> Command:
        subscriber.consumer = consumer = PulsarConsumer(
            request,
            subscriber.options,
            self._client,
            self._broker,
            wants_broker_metadata=self.wants_broker_metadata,
            disconnect=self._disconnect,
        )
        # Only a durable subscription depends on acknowledgements. Any other keeps the true ids.
        consumer.awaits_masked = self.awaits_masked and request.durable

        def join(reply: Command) -> None:
            if reply.type == Command.SUCCESS and self._by_id.get(consumer.id) is subscriber:
                consumer.subscription = self._subscriptions.find(consumer.options.subscription)
                self.joined[consumer.id] = consumer
                self._gauge.inc()
                consumer.subscription.join(consumer)

        reply = await self._broker.ask(Command.SUBSCRIBE, _for_broker(request, consumer), join)
        if consumer.subscription:
            session = consumer.session
            with suppress(TimeoutError):
                await asyncio.wait_for(session.opened.wait(), _CURSOR_SECONDS)
            fault = session.stalls.fault if session.dispatcher is None else None
            if isinstance(fault, AccessDeniedError | NotAllowedError):
                consumer.disconnect()
                reason = str(fault) if isinstance(fault, NotAllowedError) else _NO_RIGHTS
                reply = error_reply(pb.NOT_ALLOWED, reason)
        await subscriber.wait_until_closed()
        return reply

    async def _unsubscribe(self, request: pb.ConsumerRequest) -> Command:
        subscription = self._subscription_of(request.consumer_id)
        reply = await self._broker.ask(Command.UNSUBSCRIBE, request)
        if reply.type == Command.SUCCESS:
            self._forget(request.consumer_id)
            if subscription:
                await subscription.delete_cursor()
        return reply

    def _on_close(self, request: pb.ConsumerRequest) -> None:
        subscription = self._subscription_of(request.consumer_id)
        if consumer := self.joined.get(request.consumer_id):
            consumer.has_closed = True
        self._forget(request.consumer_id)
        closed = self._broker.ask(Command.CLOSE_CONSUMER, request)

        async def once_saved() -> Command:
            reply = await closed
            if subscription:
                with suppress(TimeoutError):
                    await asyncio.wait_for(subscription.steps.finished(), _CURSOR_SECONDS)
            return reply

        self._requests.start(request, "close a consumer", once_saved)

    def _disconnect(self, consumer: PulsarConsumer) -> None:
        if consumer.subscription is None:
            return
        subscriber, notice = self._by_id[consumer.id], closing_notice(consumer.id)
        self._leave(consumer.id)

        def on_reply(_: Command) -> None:
            if self._by_id.get(consumer.id) is subscriber and subscriber.consumer is consumer:
                self._on_closed(notice)

        subscriber.closing = self._broker.ask(Command.CLOSE_CONSUMER, notice, on_reply)

    def _on_closed(self, notice: pb.ConsumerRequest) -> None:
        subscriber = self._by_id.get(notice.consumer_id)
        if subscriber and not subscriber.is_answered:
            self._leave(notice.consumer_id)  # `_subscribe` tries again, and the client never knows.
        elif subscriber and subscriber.seeks:
            self._leave(notice.consumer_id)
            subscriber.closed_while_seeking = notice
        elif subscriber or notice.consumer_id in self.without_history:
            self._forget(notice.consumer_id)
            notice.DiscardUnknownFields()  # They can send the client straight to another broker.
            self._client.send(Command.CLOSE_CONSUMER, notice)

    def _on_receipt(self, receipt: pb.AckResponse) -> None:
        """Every cold message lies behind the broker's cursor, and its ack is ours to keep."""
        is_ours = receipt.consumer_id in self.joined and not receipt.HasField("transaction_low")
        if is_ours and is_behind_cursor(receipt.message.decode(errors="replace")):
            receipt.ClearField("error")
            receipt.ClearField("message")
        self._client.send(Command.ACK_RESPONSE, receipt)

    def _on_active_change(self, change: pb.ActiveConsumerChange) -> None:
        self._client.send(Command.ACTIVE_CONSUMER_CHANGE, change)
        subscriber = self._by_id.get(change.consumer_id)
        if subscriber and (consumer := subscriber.consumer):
            if consumer.subscription:
                consumer.subscription.set_active(consumer, change.is_active)
            else:
                consumer.is_active = change.is_active

    def _on_end_of_topic(self, notice: pb.ReachedEndOfTopic) -> None:
        if (subscriber := self._by_id.get(notice.consumer_id)) is None:
            self._client.send(Command.REACHED_END_OF_TOPIC, notice)
        elif consumer := subscriber.consumer:
            consumer.has_end_of_topic = True
            if consumer.subscription:
                consumer.session.dispatch()

    def _subscription_of(self, consumer_id: int) -> Subscription | None:
        return self.joined[consumer_id].subscription if consumer_id in self.joined else None

    def _forget(self, consumer_id: int) -> None:
        self.without_history.discard(consumer_id)
        self._by_id.pop(consumer_id, None)
        self._leave(consumer_id)

    def _leave(self, consumer_id: int) -> None:
        if (consumer := self.joined.pop(consumer_id, None)) and consumer.subscription:
            subscription, consumer.subscription = consumer.subscription, None
            self._gauge.dec()
            subscription.leave(consumer)


def _for_broker(request: pb.Subscribe, consumer: PulsarConsumer) -> pb.Subscribe:
    """A durable subscription that this makes at earliest gets the whole history."""
    sent, options, name = deepcopy(request), consumer.options, PROPERTY.encode()
    # So that the broker judges the very topic whose history would be served.
    sent.topic = options.subscription.partition.url.encode()
    sent.ClearField("subscription_properties")
    sent.subscription_properties.extend(
        each for each in request.subscription_properties if each.key != name
    )
    if request.durable and options.start.position == EARLIEST:
        sent.subscription_properties.add(key=name, value=new_property().encode())
    return sent
