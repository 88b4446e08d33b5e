"""Finds the broker that a client names, when it was another gateway that told it of that broker.

Only brokers that the cluster's own lookups name are dialled. So the client is first connected to
the service URL, and the first topic that it wants is looked up with its own credentials.
"""

import asyncio
from collections.abc import Callable
from contextlib import closing

from offloader.gateway.pulsar.link import BrokerLink, Link
from offloader.gateway.pulsar.requests import Requests
from offloader.gateway.pulsar.routes import Cluster, Lookups, UnknownBrokerError, addressed_to
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from offloader.wire.frames import Located, body_of

_KEEPING_ALIVE = frozenset({Command.PING, Command.PONG, Command.AUTH_RESPONSE})
_COORDINATORS = b"persistent://pulsar/system/transaction_coordinator_assign-partition-%d"

Received = list[tuple[bytes, list[Located]]]


async def learn_broker(
    cluster: Cluster,
    client: Link,
    requests: Requests,
    connect: pb.Connect,
    on_connected: Callable[[pb.Connected], None],
) -> Received:
    """Returns what the client has sent for that broker, and leaves it unread from there on."""
    service, received = BrokerLink(), Received()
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
        if not await service.comes(first):
            raise ConnectionResetError
        if topic := topic_in(first.result()):
            found = (await lookups.look_up(pb.Lookup(topic=topic))).lookup_response
            if not cluster.knows(connect):
                code = found.error if found.HasField("error") else pb.SERVICE_NOT_READY
                reason = found.message.decode(errors="replace") or "The topic has moved."
                requests.refuse(body_of(first.result()), reason, code)
    if not cluster.knows(connect):
        raise UnknownBrokerError("It asked for a broker that no lookup has named.")
    return received


def topic_in(command: Command) -> bytes | None:
    if command.type == Command.COORDINATOR_CONNECT:
        return _COORDINATORS % command.coordinator_connect.coordinator
    topic: bytes | None = getattr(body_of(command), "topic", None)
    return topic
