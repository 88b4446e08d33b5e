"""A client that sends exactly the commands that a test gives it."""

import socket
from contextlib import suppress

from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from offloader.wire.frames import Frame, FrameDecoder, body_of, command_of


class RawClient:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        self._decoder = FrameDecoder(max_frame_bytes=8 << 20)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, kind, body):
        self.socket.sendall(Frame(command_of(kind, body)).encode())

    def receive(self):
        """The next frame, or None once the other side has hung up."""
        while (frame := self._decoder.next_frame()) is None:
            data = b""
            with suppress(ConnectionResetError):
                data = self.socket.recv(1 << 16)
            if not data:
                return None
            self._decoder.feed(data)
        return frame

    def expect(self, kind):
        frame = self.receive()
        assert frame is not None, "it hung up"
        assert frame.command.type == kind, frame.command
        return body_of(frame.command)

    def connect(self, token=None, **fields):
        if token:
            fields |= {"auth_method": "token", "auth_data": token.encode()}
        self.send(Command.CONNECT, pb.Connect(client_version=b"raw", protocol_version=19, **fields))

    def subscribe(self, topic, name, *, consumer_id=1, request_id=1, **fields):
        request = pb.Subscribe(
            topic=topic.encode(),
            subscription=name.encode(),
            consumer_id=consumer_id,
            request_id=request_id,
            initial_position=pb.Subscribe.EARLIEST,
            **{"type": pb.Subscribe.EXCLUSIVE} | fields,
        )
        self.send(Command.SUBSCRIBE, request)

    def permit(self, permits, *, consumer_id=1):
        self.send(Command.FLOW, pb.Flow(consumer_id=consumer_id, permits=permits))


def connected(port, token=None, **fields):
    client = RawClient(port)
    client.connect(token, **fields)
    client.expect(Command.CONNECTED)
    return client
