"""Stores entries byte for byte, for shapes that no client library will make."""

import socket
from urllib.parse import urlsplit

from offloader.wire import commands_pb2 as pb
from offloader.wire.entries import message_count
from offloader.wire.frames import Frame, FrameDecoder, body_of, command_of
from tests.support.topics import load

_IN_FLIGHT = 500


def send_raw(rig, partition, entries):
    """Publish the `data` of each entry on a standalone broker without authentication."""
    load(rig.admin, partition)  # nothing here tries again, as a client would
    address = urlsplit(rig.settings["pulsar"]["service_url"])
    decoder = FrameDecoder(max_frame_bytes=1 << 20)
    with socket.create_connection((address.hostname, address.port), timeout=60) as connection:

        def send(kind, body, payload=b""):
            connection.sendall(Frame(command_of(kind, body), payload).encode())

        def expect(kind):
            while (frame := decoder.next_frame()) is None or frame.command.type == pb.Command.PING:
                if frame is None:
                    data = connection.recv(1 << 16)
                    assert data, "the broker hung up"
                    decoder.feed(data)
            assert frame.command.type == kind, frame.command
            return body_of(frame.command)

        send(pb.Command.CONNECT, pb.Connect(client_version=b"tests", protocol_version=19))
        expect(pb.Command.CONNECTED)
        name = f"persistent://{partition}".encode()
        send(pb.Command.PRODUCER, pb.Producer(topic=name, producer_id=1, request_id=1))
        expect(pb.Command.PRODUCER_SUCCESS)
        for start in range(0, len(entries), _IN_FLIGHT):
            window = entries[start : start + _IN_FLIGHT]
            for number, entry in enumerate(window, start):
                count = message_count(entry.data)
                body = pb.Send(producer_id=1, sequence_id=number, num_messages=count)
                send(pb.Command.SEND, body, entry.data)
            for _ in window:
                expect(pb.Command.SEND_RECEIPT)
