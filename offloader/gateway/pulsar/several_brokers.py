"""One client connection that several brokers serve.

The answer to an HTTP lookup cannot ask for proxying. Clients then name no broker in CONNECT, and
keep one connection for each address, so all their topics arrive on one. Each producer, consumer
and transaction coordinator is looked up again here, with the client's credentials, and its
commands go to the broker that has it.
"""

import asyncio
import socket
from functools import partial
from typing import Any

from offloader.errors import OffloaderError
from offloader.gateway.pulsar.link import BrokerLink
from offloader.gateway.pulsar.lookups import Lookups, topic_in
from offloader.gateway.pulsar.requests import Requests, error_reply
from offloader.gateway.pulsar.routes import Cluster, dial_for_client
from offloader.gateway.services import Services
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from offloader.wire.frames import Located, body_of

_NEED_THE_OWNER = frozenset(
    {Command.PRODUCER, Command.SUBSCRIBE, Command.COORDINATOR_CONNECT, Command.GET_OR_CREATE_SCHEMA}
)
_CLOSING = frozenset({Command.CLOSE_PRODUCER, Command.CLOSE_CONSUMER})
_ID_FIELDS = ("producer_id", "consumer_id", "coordinator")
# Ids that the broker refused or ended stay, so past this many the client must connect afresh.
_MAX_ROUTES = 100_000

_Id = tuple[str, int]


class SeveralBrokers:
    """To the relay it is one broker. When any of its links ends, all do."""

    def __init__(self, cluster: Cluster, connect: pb.Connect, services: Services) -> None:
        """The relay keeps the credentials in `connect` fresh."""
        self._cluster = cluster
        self._connect = connect
        self._relay = BrokerLink()
        self._service = BrokerLink()
        self._requests = Requests(self._relay, services)
        self._lookups = Lookups(cluster, self._service, connect)
        self._links = {"": self._service}  # by URL
        self._dialling = asyncio.Lock()
        self._routes: dict[_Id, BrokerLink] = {}
        self._opening: dict[_Id, Command] = {}
        self._challenged: set[BrokerLink] = set()
        self._is_closed = False

    async def open(self, link: BrokerLink) -> None:
        loop = asyncio.get_running_loop()
        self._relay.on_frames = self._from_relay
        self._service.on_frames = partial(self._from_broker, self._service)
        for each in self._relay, self._service:
            self._watch(each)
        near, far = socket.socketpair()
        try:
            await loop.connect_accepted_socket(lambda: self._relay, far)
            await self._cluster.dial(self._connect, self._service)
            await loop.connect_accepted_socket(lambda: link, near)
        except BaseException:
            near.close()
            self._close()
            raise

    def _from_relay(self, block: bytes, frames: list[Located]) -> None:
        view = memoryview(block)
        for command, start, _, end in frames:
            kind, body = command.type, body_of(command)
            id_ = _id_in(body)
            if kind == Command.AUTH_RESPONSE:
                while self._challenged:
                    self._challenged.pop().write(view[start:end])
            elif kind in _NEED_THE_OWNER:
                if not self._requests.refuses_for_load(body):
                    if id_:
                        self._opening[id_] = command
                    work = partial(self._send_to_owner, command, id_, block[start:end])
                    self._requests.start(body, "find a topic's broker", work)
            elif id_ is None:
                self._service.write(view[start:end])
            else:
                self._routes.get(id_, self._service).write(view[start:end])
                if kind in _CLOSING:
                    self._routes.pop(id_, None)
                    self._opening.pop(id_, None)

    def _from_broker(self, link: BrokerLink, block: bytes, frames: list[Located]) -> None:
        view, passed = memoryview(block), frames[0][1]
        for command, start, _, end in frames:
            # The client answers only one link's PING, which is enough to show that it is alive.
            is_ping = command.type == Command.PING and link is not self._service
            if command.type == Command.AUTH_CHALLENGE:
                self._challenged.add(link)
            elif is_ping or link.is_awaited(command):
                self._relay.write(view[passed:start])
                passed = end
                if is_ping:
                    link.send(Command.PONG, pb.Empty())
                else:
                    link.resolve(command)
        self._relay.write(view[passed:end])

    async def _send_to_owner(
        self, command: Command, id_: _Id | None, frame: bytes
    ) -> Command | None:
        """Gives a refusal, or None if the broker will answer."""
        try:
            reply = await self._lookups.look_up(pb.Lookup(topic=topic_in(command)))
            found = reply.lookup_response
            if reply.type != Command.LOOKUP_RESPONSE:
                return reply
            if found.result == found.FAILED:
                return error_reply(found.error, found.message.decode(errors="replace"))
            owner = await self._link_to(found.url)
        except OffloaderError as error:
            return error_reply(pb.SERVICE_NOT_READY, str(error))
        finally:
            if is_wanted := id_ is not None and self._opening.get(id_) is command:
                del self._opening[id_]
        if id_ is not None:
            if not is_wanted:
                return error_reply(pb.SERVICE_NOT_READY, "It was closed, or asked for again.")
            self._routes[id_] = owner
        owner.write(frame)
        if len(self._routes) > _MAX_ROUTES:
            self._close()
        return None

    async def _link_to(self, url: str) -> BrokerLink:
        if url not in self._links:
            async with self._dialling:
                if url not in self._links:
                    link = BrokerLink()
                    link.on_frames = partial(self._from_broker, link)
                    await dial_for_client(self._cluster, self._connect, url, link)
                    self._links[url] = link
                    self._watch(link)
                    if self._is_closed:
                        link.abort()
        return self._links[url]

    def _watch(self, link: BrokerLink) -> None:
        link.on_writability = self._on_writability
        link.closed.add_done_callback(lambda _: self._close())

    def _on_writability(self) -> None:
        self._relay.set_reading(all(link.is_writable for link in self._links.values()))
        for link in self._links.values():
            link.set_reading(self._relay.is_writable)

    def _close(self) -> None:
        self._is_closed = True
        self._lookups.close()
        for link in self._relay, *self._links.values():
            link.close()


def _id_in(body: Any) -> _Id | None:
    return next(((name, getattr(body, name)) for name in _ID_FIELDS if hasattr(body, name)), None)
