"""The consumers of one connection: how each comes to its subscription, and how it leaves."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from offloader.catalog.cursors import PROPERTY
from offloader.errors import AccessDeniedError
from offloader.gateway.cold.history import NotAllowedError
from offloader.gateway.pulsar.consumer import PulsarConsumer, options_in
from offloader.gateway.pulsar.forwarding import Forwarding
from offloader.gateway.pulsar.link import BrokerLink, Link
from offloader.gateway.pulsar.requests import ConsumerGoneError, Requests, error_reply
from offloader.gateway.services import Services
from offloader.gateway.subscriptions.durable_cursor import new_property
from offloader.gateway.subscriptions.options import ConsumerOptions
from offloader.gateway.subscriptions.registry import Subscriptions
from offloader.gateway.subscriptions.subscription import Subscription
from offloader.positions import EARLIEST
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from offloader.wire.frames import MalformedFrameError

_UNASKED = -1  # the request id with which a broker closes a consumer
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
    early: list[tuple[Handler, int, Any]] = field(default_factory=list)  # sent before that
    closing: asyncio.Future[Command] | None = None
    seeks: int = 0  # under way
    closed_while_seeking: pb.ConsumerRequest | None = None


class Subscribers:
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
        self._by_id: dict[int, _Subscriber] = {}
        self.without_history: set[int] = set()
        self.from_client: dict[int, Handler] = {
            Command.SUBSCRIBE: self._on_subscribe,
            Command.UNSUBSCRIBE: self._on_unsubscribe,
            Command.CLOSE_CONSUMER: self._on_close,
        }
        self.from_broker: dict[int, Handler] = {
            Command.CLOSE_CONSUMER: self._on_closed,
            Command.ACTIVE_CONSUMER_CHANGE: self._on_active_change,
            Command.REACHED_END_OF_TOPIC: self._on_end_of_topic,
        }

    def options_of(self, consumer_id: int) -> ConsumerOptions | None:
        subscriber = self._by_id.get(consumer_id)
        return subscriber.options if subscriber else None

    def pump(self) -> None:
        # Whoever is served first may fill the connection, so the first goes last.
        if first := next(iter(self._by_id.items()), None):
            self._by_id[first[0]] = self._by_id.pop(first[0])
        for subscriber in list(self._by_id.values()):
            if subscriber.subscription:
                subscriber.subscription.pump()

    def close(self) -> None:
        for consumer_id in list(self._by_id):
            self._forget(consumer_id)

    def joined(self, consumer_id: int) -> tuple[PulsarConsumer, Subscription] | None:
        subscriber = self._by_id.get(consumer_id)
        if subscriber and subscriber.consumer and subscriber.subscription:
            return subscriber.consumer, subscriber.subscription
        return None

    def route(self, handler: Handler, kind: int, body: Any) -> None:
        """Give a command of the client's to `handler`, unless it is for another gateway."""
        subscriber = self._by_id.get(body.consumer_id)
        if tunnel := self._forwarding.routes.get(body.consumer_id):
            tunnel.send(kind, body)
        elif subscriber is None or subscriber.is_answered or kind in _NEVER_KEPT_WAITING:
            handler(body)
        elif len(subscriber.early) < _MAX_EARLY_COMMANDS:
            subscriber.early.append((handler, kind, body))  # It may yet go to another gateway.
        else:
            raise MalformedFrameError("it does not wait for the answer to SUBSCRIBE")

    @contextmanager
    def staying_away(self, consumer_id: int) -> Iterator[None]:
        """The client learns only afterwards that its consumer was closed.

        It empties its queue when a seek is answered. If it were back by then, at whichever gateway,
        it would lose what it had been sent.
        """
        if (subscriber := self._by_id.get(consumer_id)) is None:
            raise ConsumerGoneError
        subscriber.seeks += 1
        try:
            yield
        finally:
            subscriber.seeks -= 1
            if subscriber.closed_while_seeking and self._by_id.get(consumer_id) is subscriber:
                self._on_closed(subscriber.closed_while_seeking)

    def _route_early(self, subscriber: _Subscriber) -> None:
        early, subscriber.early = subscriber.early, []
        for command in early:
            self.route(*command)

    def _on_subscribe(self, request: pb.Subscribe) -> None:
        consumer_id, options = request.consumer_id, options_in(request)
        known = self._by_id.get(consumer_id)
        if (
            known
            and options
            and known.is_answered
            and known.options.subscription == options.subscription
        ):
            self._client.send(Command.SUCCESS, pb.Success(request_id=request.request_id))
        elif known or (options and consumer_id in self.without_history):
            # The broker would say SUCCESS for an id that it knows, without subscribing it.
            self._requests.refuse(request, "That consumer id is in use on this connection.")
        elif options is None:
            self.without_history.add(consumer_id)
            self._broker.send(Command.SUBSCRIBE, request)
        elif not self._requests.refuses_for_load(request):
            subscriber = self._by_id[consumer_id] = _Subscriber(options)
            self._requests.start(
                request, "subscribe", partial(self._subscribe, subscriber, request)
            )

    async def _subscribe(self, subscriber: _Subscriber, request: pb.Subscribe) -> Command | None:
        """Here, or at the gateway that owns the subscription. That can change while we ask."""
        consumer_id = request.consumer_id
        try:
            for _ in range(_SUBSCRIBE_ATTEMPTS):
                tunnel = await self._forwarding.tunnel_to_owner(subscriber.options)
                if self._by_id.get(consumer_id) is not subscriber:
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
            if not subscriber.is_answered and self._by_id.get(consumer_id) is subscriber:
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
            if reply.type == Command.SUCCESS and self._by_id.get(consumer.id) is subscriber:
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

    def _on_unsubscribe(self, request: pb.ConsumerRequest) -> None:
        async def unsubscribe() -> Command:
            joined = self.joined(request.consumer_id)
            reply = await self._broker.ask(Command.UNSUBSCRIBE, request)
            if reply.type == Command.SUCCESS:
                self._forget(request.consumer_id)
                if joined:
                    await joined[1].forget()
            return reply

        self._requests.start(request, "unsubscribe", unsubscribe)

    def _on_close(self, request: pb.ConsumerRequest) -> None:
        joined = self.joined(request.consumer_id)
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
        subscriber = self._by_id.get(consumer.id)
        if subscriber is None or subscriber.consumer is not consumer or not subscriber.subscription:
            return
        self._leave(subscriber)
        notice = pb.ConsumerRequest(consumer_id=consumer.id, request_id=_UNASKED)

        def on_reply(_: Command) -> None:
            if self._by_id.get(consumer.id) is subscriber and subscriber.consumer is consumer:
                self._on_closed(notice)

        subscriber.closing = self._broker.ask(Command.CLOSE_CONSUMER, notice, on_reply)

    def _on_closed(self, notice: pb.ConsumerRequest) -> None:
        subscriber = self._by_id.get(notice.consumer_id)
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
        subscriber = self._by_id.get(change.consumer_id)
        if subscriber and subscriber.consumer and subscriber.subscription:
            subscriber.subscription.set_active(subscriber.consumer, change.is_active)
        elif subscriber and subscriber.consumer:
            subscriber.consumer.is_active = change.is_active

    def _on_end_of_topic(self, notice: pb.ReachedEndOfTopic) -> None:
        subscriber = self._by_id.get(notice.consumer_id)
        if subscriber is None:
            self._client.send(Command.REACHED_END_OF_TOPIC, notice)
        elif subscriber.consumer:
            subscriber.consumer.holds_end_of_topic = True
            if subscriber.subscription:
                subscriber.subscription.pump()

    def _forget(self, consumer_id: int) -> None:
        self.without_history.discard(consumer_id)
        if subscriber := self._by_id.pop(consumer_id, None):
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
