"""A gateway on a thread of the application's own process, for its own stock client."""

import asyncio
import secrets
import threading
from concurrent.futures import Future
from contextlib import ExitStack, closing

from offloader.config import Config
from offloader.gateway.listener import Listener
from offloader.gateway.peers import Peers, own_address
from offloader.gateway.pulsar.cold_only import NoBroker
from offloader.gateway.pulsar.routes import Brokers, Cluster
from offloader.gateway.server import Gateway
from offloader.gateway.services import Services
from offloader.reading.source import open_tiers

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
        self._config = config
        self._pulsar = pulsar
        self._stop = asyncio.Event()
        self._ready: Future[tuple[str, asyncio.AbstractEventLoop]] = Future()
        self._thread = threading.Thread(target=self._run, name="gateway", daemon=True)
        self._thread.start()
        self.url, self._loop = self._ready.result()

    def close(self) -> None:
        """Each subscription saves its progress first."""
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def _run(self) -> None:
        def on_ready(url: str) -> None:
            self._ready.set_result((url, asyncio.get_running_loop()))

        try:
            with ExitStack() as resources:
                asyncio.run(self._open(resources).run(self._stop, on_ready))
        except Exception as error:
            if self._ready.done():
                raise
            self._ready.set_exception(error)

    def _open(self, resources: ExitStack) -> Gateway:
        """The configuration may be that of `serve` too, so its ports are left alone."""
        settings = self._config.gateway.model_copy(update={"cert_file": None, "key_file": None})
        peer_host = settings.peer_listen.rpartition(":")[0] if settings.peer_listen else _LOOPBACK
        listener, for_peers = (
            resources.enter_context(closing(Listener(f"{host}:0", "gateway.peer_listen")))
            for host in (_LOOPBACK, peer_host)
        )
        peers = Peers(
            (settings.peer_listen and settings.peer_host) or own_address(for_peers),
            for_peers.port,
            can_forward=self.token is None,
        )
        opening = open_tiers(self._config, cold_only=self._pulsar is None, is_checked=False)
        tiers = resources.enter_context(opening)
        services = Services(
            tiers, peers, settings.cache, serves_unfiltered=settings.serve_unfiltered
        )
        resources.callback(services.close)
        cluster: Cluster
        if self._pulsar:
            cluster = Brokers(self._pulsar, token_for_certificate=self.token)
        else:
            cluster = NoBroker(lambda: self.token or "", services)
        return Gateway(settings, listener, for_peers, cluster, services)
