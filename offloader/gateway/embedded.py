"""A gateway on a thread of the application's own process, for its own stock client."""

import asyncio
import secrets
import threading
from concurrent.futures import Future

from offloader.config import Config
from offloader.gateway.server import open_gateway

_LOOPBACK = "127.0.0.1"


class EmbeddedGateway:
    """To other gateways it is one more replica.

    Other users of this host can reach its port. Where no broker would check their own credentials,
    it lets in only those who show `token`.
    """

    def __init__(self, config: Config, *, cold_only: bool) -> None:
        pulsar = None if cold_only else config.require_pulsar()
        has_token = pulsar and (pulsar.token or pulsar.token_file or pulsar.oauth2)
        needs_own = pulsar is None or (pulsar.tls.cert_file is not None and not has_token)
        self.token = secrets.token_hex(16) if needs_own else None
        self._stop = asyncio.Event()
        self._ready: Future[tuple[str, asyncio.AbstractEventLoop]] = Future()
        self._thread = threading.Thread(
            target=self._run, args=(_with_own_ports(config), cold_only), name="gateway", daemon=True
        )
        self._thread.start()
        self.url, self._loop = self._ready.result()

    def close(self) -> None:
        """Each subscription saves its progress first."""
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def _run(self, config: Config, cold_only: bool) -> None:
        def on_ready() -> None:
            self._ready.set_result((gateway.url, asyncio.get_running_loop()))

        try:
            with open_gateway(config, cold_only=cold_only, own_token=self.token) as gateway:
                asyncio.run(gateway.run(self._stop, on_ready))
        except Exception as error:
            if self._ready.done():
                raise
            self._ready.set_exception(error)


def _with_own_ports(config: Config) -> Config:
    """The configuration may be that of `serve` too, whose ports must be left alone."""
    peer_listen = config.gateway.peer_listen
    changes = {
        "listen": f"{_LOOPBACK}:0",
        "peer_listen": peer_listen and f"{peer_listen.rpartition(':')[0]}:0",
        "peer_host": peer_listen and config.gateway.peer_host,
        "workers": 1,
        **dict.fromkeys(["admin_listen", "kafka_listen", "cert_file", "key_file"]),
    }
    return config.model_copy(update={"gateway": config.gateway.model_copy(update=changes)})
