"""A port at which connections are accepted, and what holds for those of every protocol."""

import asyncio
import ipaddress
import socket
import ssl
from pathlib import Path

from offloader.errors import OffloaderError, UsageError
from offloader.files.rotating import TlsFiles

HANDSHAKE_SECONDS = 30.0
LINGER_SECONDS = 2.0  # for what was written to a connection before it was closed
DRAIN_SECONDS = 10.0  # for what is under way when the gateway stops

_BACKLOG = 1024


class HangUpError(OffloaderError):
    """Ends a connection with no answer. `reason` is a label of the metric that counts those."""

    def __init__(self, reason: str, cause: str) -> None:
        super().__init__(cause)
        self.reason = reason


class Listener:
    def __init__(self, listen: str, setting: str, *, is_shared: bool = False) -> None:
        """`setting` is where the operator can change `listen`.

        The kernel spreads the connections to a shared port over the processes that listen at it.
        """
        self.host, _, port = listen.rpartition(":")
        try:
            family, address = _resolve(self.host, port)
            self._socket = socket.create_server(
                address, family=family, backlog=_BACKLOG, reuse_port=is_shared
            )
        except OSError as error:
            raise UsageError(
                f"Cannot listen at {listen}: {error.strerror}. Change {setting}."
            ) from error
        self._socket.setblocking(False)
        self.ip = ipaddress.ip_address(self._socket.getsockname()[0])
        self.port: int = self._socket.getsockname()[1]

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    async def accept(self) -> tuple[socket.socket, str]:
        accepted, (host, port, *_) = await asyncio.get_running_loop().sock_accept(self._socket)
        accepted.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return accepted, f"{host}:{port}"

    def close(self) -> None:
        self._socket.close()


def is_loopback(listen: str) -> bool:
    host, _, port = listen.rpartition(":")
    try:
        return ipaddress.ip_address(_resolve(host, port)[1][0]).is_loopback
    except OSError:
        return False


def _resolve(host: str, port: str) -> tuple[socket.AddressFamily, tuple[str, int]]:
    family, *_, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
    return family, (str(address[0]), int(address[1]))


class CertificateFiles(TlsFiles):
    """What clients are shown. The files may be renewed at any time."""

    def __init__(self, cert_file: Path, key_file: Path) -> None:
        super().__init__(f"{cert_file} and {key_file}", cert_file, key_file)
        self.current()  # so that bad files stop the start, and not each client

    def _load(self) -> ssl.SSLContext:
        cert_file, key_file = self._paths
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        # Without a password OpenSSL would ask the terminal for one.
        context.load_cert_chain(cert_file, key_file, password="")
        return context
