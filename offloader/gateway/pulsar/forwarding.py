"""Sends a consumer on to the gateway that owns its subscription's cold backlog.

That gateway is dialled like a broker, with the client's own CONNECT, and treats the consumer as any
other. So one dispatcher sees all consumers, and the broker still judges each by its credentials.
"""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from offloader.catalog.cursors import Peer
from offloader.gateway.peers import Peers
from offloader.gateway.pulsar.link import BrokerLink
from offloader.gateway.pulsar.requests import Requests, closing_notice
from offloader.gateway.subscriptions.options import ConsumerOptions
from offloader.gateway.subscriptions.registry import Subscriptions
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from offloader.wire.frames import Located, body_of

log = logging.getLogger(__name__)

_HANDSHAKE_SECONDS = 10.0
_PING_SECONDS = 2.0
_MAX_SILENT_PINGS = 2
_REPLIES = frozenset(
    {
        Command.SUCCESS,
        Command.ERROR,
        Command.GET_LAST_MESSAGE_ID_RESPONSE,
        Command.CONSUMER_STATS_RESPONSE,
    }
)
# After these replies to these requests, there is no such consumer.
_ENDINGS: dict[int, int] = {Command.SUBSCRIBE: Command.ERROR, Command.UNSUBSCRIBE: Command.SUCCESS}


class PeerLink(BrokerLink):
    """One client's connection to one other gateway."""

    def __init__(self, requests: Requests, routes: dict[int, "PeerLink"]) -> None:
        """`routes` has the link of each of that client's consumers that is forwarded."""
        super().__init__()
        self.is_challenged = False
        self._client = requests.client
        self._requests = requests
        self._routes = routes
        # By request id: its consumer, and the reply that would be the end of that consumer.
        self._unanswered: dict[int, tuple[int, int | None]] = {}
        self._subscribing: set[int] = set()
        self._silent_pings = 0
        self.on_frames = self._on_frames
        self.closed.add_done_callback(lambda _: self._on_lost())

    def subscribe(self, request: pb.Subscribe) -> None:
        self._routes[request.consumer_id] = self
        self._subscribing.add(request.consumer_id)
        self.forward(Command.SUBSCRIBE, request)

    def forward(self, kind: int, body: Any) -> None:
        if kind not in (Command.FLOW, Command.ACK, Command.REDELIVER):
            self._unanswered[body.request_id] = body.consumer_id, _ENDINGS.get(kind)
        if kind == Command.CLOSE_CONSUMER:
            self._unroute(body.consumer_id)
        self.send(kind, body)

    async def keep_alive(self) -> None:
        """A host that has died closes no connection."""
        while not self.closed.done():
            if self._silent_pings > _MAX_SILENT_PINGS:
                self.abort()
            self._silent_pings = self._silent_pings + 1 if self._client.is_writable else 0
            self.send(Command.PING, pb.Empty())
            await asyncio.wait([self.closed], timeout=_PING_SECONDS)

    def _on_frames(self, block: bytes, frames: list[Located]) -> None:
        self._silent_pings = 0
        view = memoryview(block)
        for command, start, _, end in frames:
            if command.type == Command.MESSAGE or self._is_for_client(command):
                self._client.write(view[start:end])

    def _is_for_client(self, command: Command) -> bool:
        kind, body = command.type, body_of(command)
        if kind == Command.PING:
            self.send(Command.PONG, pb.Empty())
        elif kind == Command.AUTH_CHALLENGE:
            self.is_challenged = True
        elif kind == Command.CLOSE_CONSUMER:
            self._unroute(body.consumer_id)
        elif kind in _REPLIES:
            if (asked := self._unanswered.pop(body.request_id, None)) is None:
                return False
            consumer_id, ending = asked
            self._subscribing.discard(consumer_id)
            if kind == ending:
                self._unroute(consumer_id)
        return kind not in (Command.PING, Command.PONG)

    def _unroute(self, consumer_id: int) -> None:
        if self._routes.get(consumer_id) is self:
            del self._routes[consumer_id]

    def _on_lost(self) -> None:
        """Its consumers subscribe again, as they do after an unload."""
        for consumer_id in [each for each, link in self._routes.items() if link is self]:
            self._unroute(consumer_id)
            if consumer_id not in self._subscribing:
                self._client.send(Command.CLOSE_CONSUMER, closing_notice(consumer_id))
        for request_id in self._unanswered:
            reason = "The gateway that had this subscription has gone."
            self._requests.refuse(pb.Success(request_id=request_id), reason)


class Forwarding:
    """One client's links to other gateways."""

    def __init__(
        self, requests: Requests, subscriptions: Subscriptions, on_writability: Callable[[], None]
    ) -> None:
        self.links: dict[Peer, PeerLink] = {}
        self.routes: dict[int, PeerLink] = {}  # by consumer id
        self._requests = requests
        self._subscriptions = subscriptions
        self._spawn = subscriptions.services.spawn
        self._on_writability = on_writability
        self._allowed: tuple[Peers, pb.Connect] | None = None
        self._dialling: dict[Peer, asyncio.Task[None]] = {}

    def allow(self, peers: Peers, connect: pb.Connect) -> None:
        """Until then nothing is forwarded. The relay keeps the credentials in `connect` fresh."""
        self._allowed = peers, connect

    async def link_to_owner(self, options: ConsumerOptions) -> PeerLink | None:
        """None if the subscription has no owner elsewhere that answers."""
        if self._allowed is None or (owner := await self._subscriptions.owner(options)) is None:
            return None
        if owner not in self.links and self._allowed:
            if owner not in self._dialling:
                self._dialling[owner] = self._spawn(self._dial(owner, *self._allowed))
            await asyncio.wait([self._dialling[owner]])
        return self.links.get(owner)

    def answer_challenges(self, response: pb.Auth) -> None:
        for link in self.links.values():
            if link.is_challenged:
                link.is_challenged = False
                link.send(Command.AUTH_RESPONSE, response)

    def close(self) -> None:
        self._allowed = None
        for link in self.links.values():
            link.close()

    async def _dial(self, owner: Peer, peers: Peers, connect: pb.Connect) -> None:
        link = PeerLink(self._requests, self.routes)
        try:
            if not await peers.dial(owner, lambda: link):
                return
            link.send(Command.CONNECT, connect)
            if await link.is_accepted(_HANDSHAKE_SECONDS) and self._allowed:
                log.debug("Forwarding consumers to the gateway at %s:%d", owner.host, owner.port)
                self.links[owner] = link
                link.on_writability = self._on_writability
                link.closed.add_done_callback(lambda _: self._drop(owner))
                self._spawn(link.keep_alive())
            else:
                link.abort()
        finally:
            del self._dialling[owner]

    def _drop(self, owner: Peer) -> None:
        del self.links[owner]
        self._on_writability()
