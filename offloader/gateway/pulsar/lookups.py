"""Finding the broker that has a topic, with a client's own credentials."""

import asyncio
from collections.abc import Callable
from contextlib import closing
from copy import deepcopy

from offloader.broker.transport.retries import MAX_REDIRECTS
from offloader.errors import BrokerUnavailableError
from offloader.gateway.listener import HangUpError
from offloader.gateway.pulsar.link import BrokerLink
from offloader.gateway.pulsar.requests import Requests
from offloader.gateway.pulsar.routes import Cluster, addressed_to, dial_for_client
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from offloader.wire.frames import Located, body_of

_KEEPING_ALIVE = frozenset({Command.PING, Command.PONG, Command.AUTH_RESPONSE})
_COORDINATORS = b"persistent://pulsar/system/transaction_coordinator_assign-partition-%d"

Received = list[tuple[bytes, list[Located]]]


class Lookups:
    """One client's lookups. Redirects are followed here, or it would go past the gateway."""

    def __init__(self, cluster: Cluster, broker: BrokerLink, connect: pb.Connect) -> None:
        self._cluster = cluster
        self._broker = broker
        self._connect = connect
        self._others: dict[str, BrokerLink] = {}
        self._dialling = asyncio.Lock()

    async def look_up(self, request: pb.Lookup) -> Command:
        """Brokers are dialled at our advertised listener, but the client's must exist too."""
        ours = deepcopy(request)
        ours.ClearField("listener_name")
        if self._cluster.listener_name:
            ours.listener_name = self._cluster.listener_name
        link = self._broker
        for _ in range(MAX_REDIRECTS):
            if not _is_success(reply := await link.ask(Command.LOOKUP, ours)):
                return reply
            found = reply.lookup_response
            name = self._cluster.learn(found)
            if found.result == found.CONNECT:
                break
            ours.authoritative = found.authoritative
            link = await self._link_to(name)
        else:
            raise BrokerUnavailableError(f"The brokers redirected it {MAX_REDIRECTS} times.")
        is_other = request.listener_name not in ("", ours.listener_name)
        if is_other and not _is_success(verdict := await link.ask(Command.LOOKUP, request)):
            return verdict
        found.url, found.tls_url = f"pulsar://{name}", f"pulsar+ssl://{name}"
        found.proxy_through_service_url = True
        return reply

    def close(self) -> None:
        for link in self._others.values():
            link.abort()

    async def _link_to(self, name: str) -> BrokerLink:
        async with self._dialling:
            if name not in self._others or self._others[name].closed.done():
                self._others[name] = await self._dial(name)
                if self._broker.closed.done():
                    self.close()
            return self._others[name]

    async def _dial(self, name: str) -> BrokerLink:
        """The link answers no PING, so the broker ends it when idle."""
        link = BrokerLink()

        def on_frames(_block: bytes, frames: list[Located]) -> None:
            for command, *_ in frames:
                if link.is_awaited(command):
                    link.resolve(command)
                elif command.type == Command.AUTH_CHALLENGE:
                    link.abort()  # Only the client can answer it.

        link.on_frames = on_frames
        await dial_for_client(self._cluster, self._connect, name, link)
        return link


async def learn_broker(
    cluster: Cluster,
    requests: Requests,
    connect: pb.Connect,
    on_connected: Callable[[pb.Connected], None],
) -> Received:
    """Learn of the broker that a client names, when it was another gateway that told it of that.

    Only brokers that the cluster's own lookups name are dialled. So the client is first connected
    to the service URL, and the first topic that it wants is looked up. Returns what the client has
    sent for that broker, and leaves it unread from there on.
    """
    client, service, received = requests.client, BrokerLink(), Received()
    first: asyncio.Future[Command] = asyncio.get_running_loop().create_future()

    def from_client(block: bytes, frames: list[Located]) -> None:
        while frames and not first.done() and frames[0][0].type in _KEEPING_ALIVE:
            command, start, _, end = frames.pop(0)
            if command.type == Command.AUTH_RESPONSE:
                connect.auth_data = command.auth_response.data.data
            service.write(block[start:end])
        if frames:
            received.append((block, frames))
            client.set_reading(False)
            if not first.done():
                first.set_result(frames[0][0])

    def from_service(block: bytes, frames: list[Located]) -> None:
        for command, start, _, end in frames:
            if command.type == Command.CONNECTED:
                on_connected(command.connected)
            elif service.is_awaited(command):
                service.resolve(command)
            else:
                client.write(block[start:end])

    client.on_frames, service.on_frames = from_client, from_service
    client.closed.add_done_callback(lambda _: service.abort())
    with closing(service), closing(Lookups(cluster, service, connect)) as lookups:
        await cluster.dial(addressed_to(connect, ""), service)
        if not await service.wait_for(first):
            raise ConnectionResetError
        if topic := topic_in(first.result()):
            found = (await lookups.look_up(pb.Lookup(topic=topic))).lookup_response
            if not cluster.knows(connect):
                code = found.error if found.HasField("error") else pb.SERVICE_NOT_READY
                reason = found.message.decode(errors="replace") or "The topic has moved."
                requests.refuse(body_of(first.result()), reason, code)
    if not cluster.knows(connect):
        raise HangUpError("unknown_broker", "It asked for a broker that no lookup has named.")
    return received


def topic_in(command: Command) -> bytes | None:
    if command.type == Command.COORDINATOR_CONNECT:
        return _COORDINATORS % command.coordinator_connect.coordinator
    topic: bytes | None = getattr(body_of(command), "topic", None)
    return topic


def _is_success(reply: Command) -> bool:
    found = reply.lookup_response
    return reply.type == Command.LOOKUP_RESPONSE and found.result != found.FAILED
