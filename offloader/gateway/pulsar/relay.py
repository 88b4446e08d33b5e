"""One client and its broker. Frames pass in bulk, apart from the few that a handler takes."""

import asyncio
import socket
import ssl
from functools import partial
from typing import Any

from offloader.errors import OffloaderError
from offloader.gateway.cold.pages import key_hash_of, metadata_of
from offloader.gateway.listener import HANDSHAKE_SECONDS, LINGER_SECONDS
from offloader.gateway.peers import Peers
from offloader.gateway.pulsar.forwarding import Forwarding
from offloader.gateway.pulsar.link import BrokerLink, ClientLink
from offloader.gateway.pulsar.lookups import Lookups, Received, learn_broker
from offloader.gateway.pulsar.requests import Requests
from offloader.gateway.pulsar.routes import Cluster
from offloader.gateway.pulsar.several_brokers import SeveralBrokers
from offloader.gateway.pulsar.subscribing import ClientConsumers, Handler
from offloader.gateway.pulsar.translation import awaits_masked, bits_in
from offloader.gateway.subscriptions.consumer import HotRun
from offloader.gateway.subscriptions.options import SubscriptionType
from offloader.gateway.subscriptions.registry import Subscriptions
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from offloader.wire.entries import message_count
from offloader.wire.frames import DEFAULT_MAX_MESSAGE_BYTES, Located, MalformedFrameError, body_of

_MAX_HANDSHAKE_FRAME_BYTES = 128 << 10
_FRAME_PADDING_BYTES = 10 << 10  # what the broker allows beyond its largest message
_FIRST_VERSION_WITH_BROKER_METADATA = 18
_OUTCOMES_OF_SEND = frozenset({Command.SEND_RECEIPT, Command.SEND_ERROR})


class Relay:
    def __init__(
        self,
        cluster: Cluster,
        subscriptions: Subscriptions,
        *,
        peers: Peers | None = None,
        reaches_all_brokers: bool = False,
    ) -> None:
        """With `peers`, a consumer is forwarded to the gateway that owns its subscription.

        With `reaches_all_brokers`, a client that names no broker can use the topics of any.
        """
        self._cluster = cluster
        self._services = services = subscriptions.services
        self._peers = peers
        self._reaches_all_brokers = reaches_all_brokers
        self._client = ClientLink(_MAX_HANDSHAKE_FRAME_BYTES)
        self._broker = BrokerLink()
        self._requests = Requests(self._client, services)
        self._forwarding = Forwarding(self._requests, subscriptions, self._on_writability)
        self._consumers = ClientConsumers(
            self._requests, self._broker, self._forwarding, subscriptions
        )
        self._lookups: Lookups | None = None
        self._is_challenged = False
        self._early: Received | None = None  # what the client sent while its broker was looked up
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
                if await self._wait_for(self._hello):
                    await self._dial(self._hello.result())
                    await self._wait_for(self._accepted)
            await self._wait_for()
        finally:
            self.close()
            loop.call_later(LINGER_SECONDS, self._abort)

    def stop_listening(self) -> None:
        """What a producer sends from now on is not stored, so it is safe for it to send again."""
        self._client.on_frames = lambda _block, _frames: None

    def close(self) -> None:
        self._consumers.close()
        self._forwarding.close()
        if self._lookups:
            self._lookups.close()
        self._client.close()
        self._broker.close()

    def _abort(self) -> None:
        self._client.abort()
        self._broker.abort()

    async def _wait_for(self, *events: asyncio.Future[Any]) -> bool:
        """Whether the event comes before the end of either connection."""
        ends = [self._client.closed, self._broker.closed]
        await asyncio.wait([*events, *ends], return_when=asyncio.FIRST_COMPLETED)
        for end in ends:
            if end.done() and (failure := end.result()):
                raise failure
        return not any(end.done() for end in ends)

    async def _dial(self, connect: pb.Connect) -> None:
        self._consumers.awaits_masked = awaits_masked(connect.client_version)
        self._consumers.wants_broker_metadata = (
            connect.features.broker_entry_metadata
            and connect.protocol_version >= _FIRST_VERSION_WITH_BROKER_METADATA
        )
        if not self._cluster.knows(connect):
            self._early = await learn_broker(self._cluster, self._requests, connect, self._greet)
        try:
            if self._reaches_all_brokers and not connect.proxy_to_broker_url:
                await SeveralBrokers(self._cluster, connect, self._services).open(self._broker)
            else:
                await self._cluster.dial(connect, self._broker)
        except OffloaderError:
            self._requests.refuse_connection("The gateway cannot reach that broker.")
            raise
        self._lookups = Lookups(self._cluster, self._broker, connect)
        if self._peers:
            self._forwarding.allow(self._peers, connect)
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
        for index, (command, start, _, end) in enumerate(frames):
            if start < passed:  # It was part of a run.
                continue
            kind, take = command.type, None
            if kind == Command.MESSAGE:
                if consumer := self._consumers.joined.get(command.message.consumer_id):
                    if consumer.bypasses_session():
                        continue
                    run = _run_from(block, frames, index, consumer.options.type)
                    end = start + len(run.data)
                    take = partial(consumer.session.take_hot, consumer, run)
                elif command.message.consumer_id in self._consumers.without_history:
                    continue
                # Else its consumer is closed. Drop it, or it would overtake cold or buffered ones.
            elif kind in self._broker_handlers:
                take = partial(self._broker_handlers[kind], body_of(command))
            elif kind in _OUTCOMES_OF_SEND:
                self._sends_under_way -= 1
                continue
            elif self._broker.is_awaited(command):
                take = partial(self._broker.resolve, command)
            else:
                continue
            if passed < start:
                self._client.write(view[passed:start])
            passed = end
            if take:
                take()
        if passed < end:
            self._client.write(view[passed:end])
        self._count_from_broker(end)

    def _on_writability(self) -> None:
        """Neither side can make the gateway buffer more than the other side takes."""
        onward = [self._broker, *self._forwarding.links.values()]
        if self._early is None:
            self._client.set_reading(all(each.is_writable for each in [self._client, *onward]))
        for link in onward:
            link.set_reading(self._client.is_writable)
        if self._client.is_writable:
            # A turn later, or cold entries would fill it again before either side had been read.
            asyncio.get_running_loop().call_soon(self._consumers.dispatch)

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
        largest = DEFAULT_MAX_MESSAGE_BYTES
        if self._services.has_broker and connected.max_message_size:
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


def _run_from(block: bytes, frames: list[Located], first: int, kind: SubscriptionType) -> HotRun:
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
        data = block[entry_at:end]
        unacknowledged = bits_in(delivery.ack_set).bit_count() if delivery.ack_set else 0
        run.messages += unacknowledged or message_count(data)
        if kind is SubscriptionType.KEY_SHARED:
            run.key_hash = key_hash_of(metadata_of(data))
            break
    last = first + run.stop - run.first - 1
    run.data = memoryview(block)[frames[first][1] : frames[last][3]]
    return run
