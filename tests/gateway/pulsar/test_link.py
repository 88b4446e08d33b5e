"""The handshake of a link that the gateway opens in a client's name."""

import asyncio
import socket

import pytest

from offloader.gateway.pulsar.link import BrokerLink
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from offloader.wire.frames import Frame, command_of

CONNECTED = Frame(command_of(Command.CONNECTED, pb.Connected())).encode()
CHALLENGE = Frame(command_of(Command.AUTH_CHALLENGE, pb.Auth())).encode()
ERROR = Frame(command_of(Command.ERROR, pb.Error())).encode()


@pytest.mark.parametrize(
    ("answer", "is_accepted", "handled"),
    [(CONNECTED, True, []), (CONNECTED + CHALLENGE, True, [[CHALLENGE]]), (ERROR, False, [])],
    ids=["alone", "with-a-challenge", "refused"],
)
def test_what_arrives_together_with_connected_is_handled(answer, is_accepted, handled):
    async def scenario():
        link, blocks = BrokerLink(), []
        link.on_frames = lambda block, frames: blocks.append([block[f[1] : f[3]] for f in frames])
        broker, ours = socket.socketpair()
        with broker:
            await asyncio.get_running_loop().connect_accepted_socket(lambda: link, ours)
            broker.sendall(answer)
            outcome = await link.is_accepted(10)
            link.abort()
            await link.closed
        return outcome, blocks

    assert asyncio.run(scenario()) == (is_accepted, handled)
