"""A TCP connection, with or without TLS, that one thread reads while others write."""

import contextlib
import socket
import ssl
import threading
from collections.abc import Callable

from offloader.broker.binary.addresses import Address
from offloader.broker.transport.retries import CONNECT_SECONDS

_READ_BYTES = 1 << 20
_TLS_RECORD_BYTES = 1 << 14

OnBytes = Callable[[bytes | memoryview], None]


class Channel:
    """Every method but `shut_down` and `close` raises OSError, and TimeoutError after `timeout`."""

    def __init__(self, address: Address, timeout: float) -> None:
        self._socket = socket.create_connection(
            (address.host, address.port), min(timeout, CONNECT_SECONDS)
        )
        self._socket.settimeout(timeout)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._received = memoryview(bytearray(_READ_BYTES))
        self._sending = threading.Lock()

    def handshake(self) -> None:
        """Plain TCP has none."""

    def send(self, data: bytes) -> None:
        with self._sending:
            self._socket.sendall(data)

    def receive_into(self, on_bytes: OnBytes) -> None:
        """Wait for bytes and pass them to `on_bytes`, which must copy them."""
        size = self._socket.recv_into(self._received)
        if not size:
            raise ConnectionResetError("the connection was closed by the other side")
        on_bytes(self._received[:size])

    def shut_down(self) -> None:
        """Wake every thread that waits on this channel."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with self._sending:
            self._socket.close()


class TlsChannel(Channel):
    """OpenSSL's state is not safe for a read and a write at once, which rules out SSLSocket.

    Here it works on memory, under a lock that is never held while waiting for the network.
    """

    def __init__(self, address: Address, timeout: float, context: ssl.SSLContext) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=address.host)
        self._using_tls = threading.Lock()
        super().__init__(address, timeout)

    def handshake(self) -> None:
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                super().send(self._outgoing.read())
                super().receive_into(self._take_records)
            else:
                super().send(self._outgoing.read())
                return

    def send(self, data: bytes) -> None:
        with self._sending:
            with self._using_tls:
                self._tls.write(data)
                records = self._outgoing.read()
            self._socket.sendall(records)

    def receive_into(self, on_bytes: OnBytes) -> None:
        super().receive_into(self._take_records)
        with self._using_tls, contextlib.suppress(ssl.SSLWantReadError):
            while plain := self._tls.read(_TLS_RECORD_BYTES):
                on_bytes(plain)

    def _take_records(self, records: bytes | memoryview) -> None:
        with self._using_tls:
            self._incoming.write(records)
