"""One client and its broker. Frames pass in bulk, apart from the few that a handler takes."""

import asyncio
import socket
import ssl
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from offloader.errors import OffloaderError
from offloader.gateway.cold.pages import key_hash_of, metadata_of
from offloader.gateway.pulsar.consumer_commands import ConsumerCommands
from offloader.gateway.pulsar.detour import Received, learn_broker
from offloader.gateway.pulsar.forwarding import Forwarding
from offloader.gateway.pulsar.ids import bits_in
from offloader.gateway.pulsar.link import BrokerLink, ClientLink
from offloader.gateway.pulsar.requests import Requests
from offloader.gateway.pulsar.routes import Cluster, Lookups
from offloader.gateway.pulsar.subscribers import Handler, Subscribers
from offloader.gateway.services import Services
from offloader.gateway.subscriptions.consumer import HotRun
from offloader.gateway.subscriptions.registry import Subscriptions
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from offloader.wire.frames import Located, MalformedFrameError, body_of

HANDSHAKE_SECONDS = 30.0
_LINGER_SECONDS = 2.0
_MAX_HANDSHAKE_FRAME_BYTES = 128 << 10
_DEFAULT_MAX_MESSAGE_BYTES = 5 << 20
_FRAME_PADDING_BYTES = 10 << 10  # what the broker allows beyond its largest message
_FIRST_VERSION_WITH_BROKER_METADATA = 18
_OUTCOMES_OF_SEND = frozenset({Command.SEND_RECEIPT, Command.SEND_ERROR})

# Where frames that are not simply passed on start and end, and what to do with them.
_Taken = tuple[int, int, Callable[[], None]]


class Relay:
    def __init__(
        self,
        cluster: Cluster,
        subscriptions: Subscriptions,
        services: Services,
        *,
        is_from_peer: bool = False,
    ) -> None:
        """What another gateway has sent on is not sent on again."""
        self._cluster = cluster
        self._takes_messages = services.has_broker
        self._is_from_peer = is_from_peer
        self._client = ClientLink(_MAX_HANDSHAKE_FRAME_BYTES)
        self._broker = BrokerLink()
        self._requests = Requests(self._client, services)
        self._forwarding = Forwarding(self._client, self._requests, subscriptions, services)
        self._subscribers = Subscribers(
            self._client, self._broker, self._requests, self._forwarding, subscriptions, services
        )
        self._consumers = ConsumerCommands(
            self._client, self._broker, self._requests, self._subscribers
        )
        self._lookups: Lookups | None = None
        self._is_challenged = False
        self._early: Received | None = None  # what the client sent while its broker was sought
        self._hello: asyncio.Future[pb.Connect] = asyncio.get_running_loop().create_future()
        self._accepted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._sends_under_way = 0
        self._count_from_client = services.metrics.relayed_bytes.labels("client").inc
        self._count_from_broker = services.metrics.relayed_bytes.labels("broker").inc
        self._client_handlers: dict[int, Handler] = self._consumers.from_client | {
            Command.CONNECT: self._on_second_connect,
            Command.AUTH_RESPONSE: self._on_auth_response,
            Command.LOOKUP: self._on_lookup,
        }
        self._broker_handlers: dict[int, Handler] = self._consumers.from_broker | {
            Command.CONNECTED: self._on_connected,
            Command.AUTH_CHALLENGE: self._on_challenge,
            Command.CLOSE_PRODUCER: self._on_producer_closed,
        }
        self._client.on_frames, self._broker.on_frames = self._on_hello, self._from_broker
        self._client.on_writability = self._broker.on_writability = self._on_writability
        self._forwarding.on_writability = self._on_writability

    @property
    def is_busy(self) -> bool:
        return self._sends_under_way > 0 or self._requests.under_way > 0

    @property
    def forwarded_consumers(self) -> int:
        return len(self._forwarding.routes)

    async def run(self, accepted: socket.socket, tls: ssl.SSLContext | None) -> None:
        """Until either side leaves. Raises why, if the gateway ended it."""
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                await loop.connect_accepted_socket(lambda: self._client, accepted, ssl=tls)
                if await self._comes(self._hello):
                    await self._dial(self._hello.result())
                    await self._comes(self._accepted)
            await self._comes()
        finally:
            self.close()
            loop.call_later(_LINGER_SECONDS, self._abort)

    def stop_listening(self) -> None:
        """What a producer sends from now on is not stored, so it is safe for it to send again."""
        self._client.on_frames = lambda _block, _frames: None

    def close(self) -> None:
        self._subscribers.close()
        self._forwarding.close()
        if self._lookups:
            self._lookups.close()
        self._client.close()
        self._broker.close()

    def _abort(self) -> None:
        self._client.abort()
        self._broker.abort()

    async def _comes(self, *events: asyncio.Future[Any]) -> bool:
        """Whether the event comes before the end of either connection."""
        ends = [self._client.closed, self._broker.closed]
        await asyncio.wait([*events, *ends], return_when=asyncio.FIRST_COMPLETED)
        for end in ends:
            if end.done() and (failure := end.result()):
                raise failure
        return not any(end.done() for end in ends)

    async def _dial(self, connect: pb.Connect) -> None:
        self._subscribers.wants_broker_metadata = (
            connect.features.broker_entry_metadata
            and connect.protocol_version >= _FIRST_VERSION_WITH_BROKER_METADATA
        )
        if not self._cluster.knows(connect):
            finding = learn_broker(
                self._cluster, self._client, self._requests, connect, self._greet
            )
            self._early = await finding
        try:
            await self._cluster.dial(connect, self._broker)
        except OffloaderError:
            self._requests.refuse(
                pb.Success(request_id=-1), "The gateway cannot reach that broker."
            )
            raise
        self._lookups = Lookups(self._cluster, self._broker, connect)
        self._forwarding.hello = None if self._is_from_peer else connect
        if self._early is None:
            self._client.on_frames = self._from_client

    def _on_hello(self, _block: bytes, frames: list[Located]) -> None:
        for command, *_ in frames:
            if command.type != Command.CONNECT or self._hello.done():
                raise MalformedFrameError("it did not start with CONNECT and wait for the answer")
            self._hello.set_result(command.connect)

    def _from_client(self, block: bytes, frames: list[Located]) -> None:
        view, passed, handlers = memoryview(block), frames[0][1], self._client_handlers
        for command, start, _, end in frames:
            kind = command.type
            if kind == Command.SEND:
                self._sends_under_way += 1
            elif kind in handlers:
                if passed < start:
                    self._broker.write(view[passed:start])
                passed = end
                handlers[kind](body_of(command))
        if passed < end:
            self._broker.write(view[passed:end])
        self._count_from_client(end)

    def _from_broker(self, block: bytes, frames: list[Located]) -> None:
        view, passed = memoryview(block), 0
        for start, end, take in self._taken_from_broker(block, frames):
            if passed < start:
                self._client.write(view[passed:start])
            passed = end
            take()
        if passed < (end := frames[-1][3]):
            self._client.write(view[passed:end])
        self._count_from_broker(end)

    def _taken_from_broker(self, block: bytes, frames: list[Located]) -> Iterator[_Taken]:
        """Lazily, since what is done with one frame decides about the next."""
        next_index = 0
        for index, (command, start, _, end) in enumerate(frames):
            if index < next_index:
                continue
            kind = command.type
            if kind == Command.MESSAGE:
                if not self._consumers.passes(consumer_id := command.message.consumer_id):
                    run = _run_from(
                        block, frames, index, is_keyed=self._consumers.is_keyed(consumer_id)
                    )
                    next_index = index + run.stop - run.first
                    end = frames[next_index - 1][3]
                    run.data = memoryview(block)[start:end]
                    yield start, end, partial(self._consumers.take_hot, consumer_id, run)
            elif kind in _OUTCOMES_OF_SEND:
                self._sends_under_way -= 1
            elif kind in self._broker_handlers:
                yield start, end, partial(self._broker_handlers[kind], body_of(command))
            elif self._broker.is_awaited(command):
                yield start, end, partial(self._broker.resolve, command)

    def _on_writability(self) -> None:
        """Neither side can make the gateway buffer more than the other side takes."""
        onward = [self._broker, *self._forwarding.links]
        if self._early is None:
            self._client.set_reading(all(each.is_writable for each in [self._client, *onward]))
        for link in onward:
            link.set_reading(self._client.is_writable)
        if self._client.is_writable:
            # A turn later, or cold entries would fill it again before either side had been read.
            asyncio.get_running_loop().call_soon(self._subscribers.pump)

    def _on_connected(self, connected: pb.Connected) -> None:
        early, self._early = self._early, None
        if early is None:
            self._greet(connected)
        self._client.on_frames = self._from_client
        for block, frames in early or ():
            self._from_client(block, frames)
        self._on_writability()
        self._accepted.set_result(None)

    def _greet(self, connected: pb.Connected) -> None:
        largest = _DEFAULT_MAX_MESSAGE_BYTES
        if self._takes_messages and connected.max_message_size:
            largest = connected.max_message_size
        self._client.decoder.max_frame_bytes = largest + _FRAME_PADDING_BYTES
        self._client.send(Command.CONNECTED, connected)

    def _on_second_connect(self, _: pb.Connect) -> None:
        raise MalformedFrameError("it sent CONNECT twice")

    def _on_challenge(self, challenge: pb.Auth) -> None:
        self._is_challenged = True
        self._client.send(Command.AUTH_CHALLENGE, challenge)

    def _on_auth_response(self, response: pb.Auth) -> None:
        self._hello.result().auth_data = response.data.data  # for the links that are yet to come
        self._forwarding.answer_challenges(response)
        if self._is_challenged:
            self._is_challenged = False
            self._broker.send(Command.AUTH_RESPONSE, response)

    def _on_lookup(self, request: pb.Lookup) -> None:
        assert self._lookups is not None
        self._requests.start(request, "look up a topic", partial(self._lookups.look_up, request))

    def _on_producer_closed(self, notice: pb.CloseProducer) -> None:
        notice.DiscardUnknownFields()  # They can send the client straight to another broker.
        self._client.send(Command.CLOSE_PRODUCER, notice)


def _run_from(block: bytes, frames: list[Located], first: int, *, is_keyed: bool) -> HotRun:
    """The frames from this one on that carry consecutive entries to the same consumer."""
    head = frames[first][0].message
    consumer_id, epoch, ledger, entry = head.consumer_id, head.epoch, head.id.ledger, head.id.entry
    run = HotRun(ledger, entry, entry, 0, epoch if head.HasField("epoch") else None)
    for index in range(first, len(frames)):
        command, _, entry_at, end = frames[index]
        delivery = command.message
        message_id = delivery.id
        if command.type != Command.MESSAGE or (
            (message_id.entry, message_id.ledger, delivery.consumer_id, delivery.epoch)
            != (run.stop, ledger, consumer_id, epoch)
        ):
            break
        run.stop += 1
        metadata = metadata_of(block[entry_at:end])
        unacknowledged = bits_in(delivery.ack_set).bit_count() if delivery.ack_set else 0
        run.messages += unacknowledged or max(1, metadata.num_messages_in_batch)
        if is_keyed:
            run.key_hash = key_hash_of(metadata)
            break
    return run
