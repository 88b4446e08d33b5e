"""A Kafka client of single requests, written with kio's own reader and writer."""

import io
import socket
import struct

from kio.index import load_response_from_request
from kio.serial import entity_reader, entity_writer


def frame_of(request, correlation_id=1, client_id="test"):
    """Without the size that goes before it."""
    header = request.__header_schema__(
        request_api_key=request.__api_key__,
        request_api_version=request.__version__,
        correlation_id=correlation_id,
        client_id=client_id,
    )
    frame = io.BytesIO()
    for part in header, request:
        entity_writer(type(part))(frame, part)
    return frame.getvalue()


def response_in(frame, request):
    schema = load_response_from_request(request)
    _, start = entity_reader(schema.__header_schema__)(frame, 0)
    response, size = entity_reader(schema)(frame, start)
    assert start + size == len(frame)
    return response


class RawKafka:
    """`with RawKafka(gateway.kafka) as client: client.ask(MetadataRequest(...))`."""

    def __init__(self, address, *, tls=None):
        host, _, port = address.rpartition(":")
        self.socket = socket.create_connection((host, int(port)), timeout=120)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=host)
        self._incoming = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._incoming.close()
        self.socket.close()

    def send(self, frame):
        self.socket.sendall(struct.pack(">i", len(frame)) + frame)

    def receive(self):
        """The next frame, or None if the gateway has hung up."""
        try:
            size = self._incoming.read(4)
            return self._incoming.read(int.from_bytes(size)) if size else None
        except ConnectionResetError:
            return None

    def ask(self, request):
        """The response, or None if the gateway has hung up."""
        self.send(frame_of(request))
        frame = self.receive()
        return frame and response_in(frame, request)
