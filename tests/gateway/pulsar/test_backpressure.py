"""A connection that cold messages keep full."""

import asyncio
import socket
from types import SimpleNamespace

from offloader.gateway.metrics import Metrics
from offloader.gateway.pulsar.relay import Relay
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from offloader.wire.frames import Frame, command_of

PING = Frame(command_of(Command.PING, pb.Empty())).encode()


def test_the_broker_is_still_heard_while_a_slow_client_is_sent_an_endless_history():
    """Or its receipts, its pings and its closing of the consumer would never arrive."""

    async def scenario():
        loop = asyncio.get_running_loop()
        services = SimpleNamespace(metrics=Metrics(), spawn=None)
        relay = Relay(None, SimpleNamespace(services=services))
        (client, to_client), (broker, to_broker) = socket.socketpair(), socket.socketpair()
        to_client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 32 << 10)
        client.setblocking(False)
        await loop.connect_accepted_socket(lambda: relay._client, to_client)
        await loop.connect_accepted_socket(lambda: relay._broker, to_broker)

        def send_cold():
            while relay._client.is_writable:
                relay._client.write(bytes(300 << 10))

        relay._consumers.dispatch = send_cold
        send_cold()
        received = await loop.sock_recv(client, 1)
        broker.sendall(PING)
        while len(received) < 4 << 20:
            received += await loop.sock_recv(client, 1 << 16)
        relay._abort()
        client.close()
        broker.close()
        return PING in received

    assert asyncio.run(scenario())
