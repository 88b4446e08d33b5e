"""Stands in for a broker that has deleted everything, and that takes no new messages."""

import asyncio
import hmac
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from offloader.gateway.pulsar.catalog_replies import CatalogReplies
from offloader.gateway.pulsar.link import BrokerLink, Link
from offloader.gateway.pulsar.requests import (
    ConsumerGoneError,
    Requests,
    closing_notice,
    error_reply,
)
from offloader.gateway.pulsar.translation import options_in
from offloader.gateway.services import Services
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from offloader.wire.frames import Located, MalformedFrameError, body_of

_NAME = "cold-only:6650"
_PROTOCOL_VERSION = 21
# Clients refuse entries over this size, and the bucket does not say what the broker allowed.
_MAX_MESSAGE_BYTES = 128 << 20
_MAX_FRAME_BYTES = 5 << 20
_READ_ONLY = "This gateway serves the bucket alone, and is read-only."

_Key = tuple[bytes, bytes]  # a topic's full name, and a subscription's


@dataclass
class _Attachments:
    """The consumers of one subscription, while it has any. Its progress is not kept here."""

    kind: int
    is_durable: bool
    consumers: list[tuple["_StandInConnection", int]] = field(default_factory=list)


class NoBroker:
    """The `Cluster` of --cold-only. A relay reaches it over a pair of sockets."""

    listener_name: str | None = None

    def __init__(self, token: Callable[[], str] | None, services: Services) -> None:
        self.replies = CatalogReplies(services.storage.tiers.catalog)
        self.subscriptions: dict[_Key, _Attachments] = {}
        self.services = services
        self._token = token

    def knows(self, connect: pb.Connect) -> bool:
        return True

    async def dial(self, connect: pb.Connect, link: BrokerLink) -> None:
        loop = asyncio.get_running_loop()
        near, far = socket.socketpair()
        await loop.connect_accepted_socket(lambda: _StandInConnection(self).link, far)
        await loop.connect_accepted_socket(lambda: link, near)
        link.send(Command.CONNECT, connect)

    def learn(self, reply: pb.LookupResponse) -> str:
        return _NAME

    def admits(self, connect: pb.Connect) -> bool:
        return self._token is None or hmac.compare_digest(connect.auth_data, self._token().encode())


class _StandInConnection:
    def __init__(self, broker: NoBroker) -> None:
        self.link = Link(_MAX_FRAME_BYTES)
        self.link.on_frames = self._on_frames
        self.link.on_writability = lambda: self.link.set_reading(self.link.is_writable)
        self.link.closed.add_done_callback(lambda _: self._detach_all())
        self._broker = broker
        self._subscriptions = broker.subscriptions
        self._bucket = broker.services.storage.bucket_threads
        self._requests = Requests(self.link, broker.services)
        self._joining: set[int] = set()
        self._attached: dict[int, _Key] = {}
        self._handlers: dict[int, Callable[[Any], None]] = {Command.CONNECT: self._connect}

    def _on_frames(self, _block: bytes, frames: list[Located]) -> None:
        for command, *_ in frames:
            if command.type not in self._handlers:
                raise MalformedFrameError(f"command {command.type} needs a broker")
            self._handlers[command.type](body_of(command))

    def _connect(self, connect: pb.Connect) -> None:
        self._handlers = {}
        if not self._broker.admits(connect):
            self._broker.services.metrics.refused_connections.labels("token").inc()
            self._requests.refuse_connection("Wrong token.", pb.AUTHENTICATION_ERROR)
            self.link.close()
            return
        replies = self._broker.replies
        refuse = partial(self._requests.refuse, reason=_READ_ONLY, code=pb.NOT_ALLOWED)
        self._handlers = {
            Command.PING: lambda _: self.link.send(Command.PONG, pb.Empty()),
            Command.LOOKUP: self._look_up,
            Command.PARTITIONED_METADATA: partial(self._ask, replies.partitions),
            Command.GET_SCHEMA: partial(self._ask, replies.schema),
            Command.LIST_TOPICS: partial(self._ask, replies.topics),
            Command.SUBSCRIBE: self._subscribe,
            Command.ACK: self._acknowledge,
            Command.SEEK: self._seek,
            Command.GET_LAST_MESSAGE_ID: self._get_last_id,
            Command.CLOSE_CONSUMER: self._close,
            Command.UNSUBSCRIBE: self._unsubscribe,
            Command.PRODUCER: refuse,
            Command.CONSUMER_STATS: refuse,
            Command.CLOSE_PRODUCER: self._succeed,
            **dict.fromkeys((Command.PONG, Command.FLOW, Command.REDELIVER), lambda _: None),
        }
        connected = pb.Connected(
            server_version="offloader",
            protocol_version=min(connect.protocol_version, _PROTOCOL_VERSION),
            max_message_size=_MAX_MESSAGE_BYTES,
            features=pb.Features(partitions_without_auto_creation=True),
        )
        self.link.send(Command.CONNECTED, connected)

    def _ask(self, find: Callable[[Any], Command], request: Any) -> None:
        self._requests.start(request, "read the catalog", partial(self._bucket.call, find, request))

    def _look_up(self, request: pb.Lookup) -> None:
        found = pb.LookupResponse(result=pb.LookupResponse.CONNECT, request_id=request.request_id)
        self.link.send(Command.LOOKUP_RESPONSE, found)

    def _subscribe(self, request: pb.Subscribe) -> None:
        self._joining.add(request.consumer_id)

        async def subscribe() -> Command:
            try:
                exists = await self._bucket.call(self._broker.replies.has, request.topic)
                if request.consumer_id not in self._joining or self.link.closed.done():
                    raise ConsumerGoneError
            finally:
                self._joining.discard(request.consumer_id)
            if not exists:
                return error_reply(pb.TOPIC_NOT_FOUND, "The archive has no such topic.")
            if options_in(request) is None:  # The relay would never send it anything.
                return error_reply(pb.NOT_ALLOWED, "A subscription needs a name and a known type.")
            return self._attach((request.topic, request.subscription), request)

        self._requests.start(request, "read the catalog", subscribe)

    def _attach(self, key: _Key, request: pb.Subscribe) -> Command:
        subscription = self._subscriptions.setdefault(
            key, _Attachments(request.type, request.durable)
        )
        if subscription.is_durable != request.durable:
            return error_reply(
                pb.NOT_ALLOWED, "A reader and a consumer cannot share a subscription."
            )
        if subscription.consumers and (
            request.type != subscription.kind or subscription.kind == request.EXCLUSIVE
        ):
            return error_reply(pb.CONSUMER_BUSY, "The subscription is in use.")
        self._attached[request.consumer_id] = key
        subscription.consumers.append((self, request.consumer_id))
        _announce_active(subscription)
        return Command(type=Command.SUCCESS, success=pb.Success())

    def _acknowledge(self, ack: pb.Ack) -> None:
        if ack.HasField("request_id"):
            receipt = pb.AckResponse(consumer_id=ack.consumer_id, request_id=ack.request_id)
            self.link.send(Command.ACK_RESPONSE, receipt)

    def _seek(self, request: pb.Seek) -> None:
        for connection, consumer_id in self._consumers_beside(request.consumer_id):
            connection._detach(consumer_id)
            connection.link.send(Command.CLOSE_CONSUMER, closing_notice(consumer_id))
        self._succeed(request)

    def _get_last_id(self, request: pb.ConsumerRequest) -> None:
        nothing = pb.MessageId(ledger=-1, entry=-1)
        answer = pb.LastMessageIdResponse(
            last=nothing, mark_delete=nothing, request_id=request.request_id
        )
        self.link.send(Command.GET_LAST_MESSAGE_ID_RESPONSE, answer)

    def _close(self, request: pb.ConsumerRequest) -> None:
        self._detach(request.consumer_id)
        self._succeed(request)

    def _unsubscribe(self, request: pb.ConsumerRequest) -> None:
        if self._consumers_beside(request.consumer_id) != [(self, request.consumer_id)]:
            self._requests.refuse(request, "The subscription is in use.", pb.CONSUMER_BUSY)
        else:
            self._close(request)

    def _consumers_beside(self, consumer_id: int) -> list[tuple["_StandInConnection", int]]:
        """All consumers of its subscription, itself included."""
        key = self._attached.get(consumer_id)
        return self._subscriptions[key].consumers[:] if key else []

    def _succeed(self, request: Any) -> None:
        self.link.send(Command.SUCCESS, pb.Success(request_id=request.request_id))

    def _detach(self, consumer_id: int) -> None:
        self._joining.discard(consumer_id)
        if key := self._attached.pop(consumer_id, None):
            subscription = self._subscriptions[key]
            subscription.consumers.remove((self, consumer_id))
            _announce_active(subscription)
            if not subscription.consumers:
                del self._subscriptions[key]

    def _detach_all(self) -> None:
        for consumer_id in list(self._attached):
            self._detach(consumer_id)


def _announce_active(subscription: _Attachments) -> None:
    if subscription.kind == pb.Subscribe.FAILOVER:
        for index, (connection, consumer_id) in enumerate(subscription.consumers):
            change = pb.ActiveConsumerChange(consumer_id=consumer_id, is_active=index == 0)
            connection.link.send(Command.ACTIVE_CONSUMER_CHANGE, change)
