"""The sockets to the store: how long each may wait, and a way to end every wait."""

import socket
import ssl
import threading
import weakref
from contextlib import suppress
from typing import Any

import urllib3

SHORT_TIMEOUT = 2.5


class Sockets:
    """Waits are short until the store has shown that it is there, and again after `cut`."""

    def __init__(self) -> None:
        self.ever_connected = False
        self._ever_answered = False
        self._is_cut = False
        self._open: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._lock = threading.RLock()  # `cut` may run in a signal handler

    def pool_classes(self) -> dict[str, Any]:
        """For urllib3 to make its connections with, by scheme."""
        return {
            pool.scheme: type(
                pool.__name__, (pool,), {"ConnectionCls": self._watched(pool.ConnectionCls)}
            )
            for pool in (urllib3.HTTPConnectionPool, urllib3.HTTPSConnectionPool)
        }

    def cut(self) -> None:
        """Wake every thread that is blocked on the store."""
        with self._lock:
            self._is_cut = True
            for sock in list(self._open):
                with suppress(OSError):
                    # SSLSocket's own shutdown drops the TLS state under the thread that uses it.
                    socket.socket.shutdown(sock, socket.SHUT_RDWR)

    def limit(self, timeout: float) -> float:
        """How much of the configured timeout a wait gets now."""
        short = min(timeout, SHORT_TIMEOUT)
        if self._is_cut or not self.ever_connected:
            return short
        # A frozen server, or a port forwarded to nothing, accepts connections too.
        return timeout if self._ever_answered else max(short, timeout / 10)

    def _add(self, sock: socket.socket) -> None:
        with self._lock:
            self.ever_connected = True
            self._open.add(sock)

    def _watched(self, connection_class: Any) -> type:
        sockets = self

        class WatchedConnection(connection_class):  # type: ignore[misc]
            @property
            def timeout(self) -> float:
                return sockets.limit(self._timeout)

            @timeout.setter
            def timeout(self, seconds: float) -> None:
                self._timeout = seconds

            def connect(self) -> None:
                super().connect()
                sockets._add(self.sock)
                self.sock.settimeout(self.timeout)

            def request(self, *args: Any, **options: Any) -> None:
                # A store that refuses a body may hang up on it. Its answer says why.
                with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                    super().request(*args, **options)

            def getresponse(self) -> Any:
                response = super().getresponse()
                sockets._ever_answered = True
                return response

        return WatchedConnection
