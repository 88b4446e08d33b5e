"""Which brokers may be dialled, and how."""

import asyncio
import hmac
from copy import deepcopy
from typing import NamedTuple, Protocol

from offloader.broker.binary.addresses import Address, addresses_in
from offloader.broker.transport.retries import CONNECT_SECONDS
from offloader.broker.transport.tls import TlsContexts, raise_if_tls_refusal
from offloader.config import PulsarSettings
from offloader.errors import BrokerUnavailableError, OffloaderError
from offloader.gateway.pulsar.link import BrokerLink
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command


class Cluster(Protocol):
    """The brokers, or what stands in for them."""

    listener_name: str | None

    def knows(self, connect: pb.Connect) -> bool:
        """Whether the broker that it names may be dialled."""

    async def dial(self, connect: pb.Connect, link: BrokerLink) -> None:
        """Connect `link` to the broker that `connect` names, and send it that."""

    def learn(self, reply: pb.LookupResponse) -> str:
        """The name by which clients may ask for the broker in this reply."""


def tls_for_clients(settings: PulsarSettings) -> TlsContexts:
    """Towards brokers, without our own certificate: they would take each client for us."""
    return TlsContexts(settings.tls.model_copy(update={"cert_file": None, "key_file": None}))


def addressed_to(connect: pb.Connect, broker: str) -> pb.Connect:
    hello = deepcopy(connect)
    hello.ClearField("proxy_to_broker_url")
    if broker:
        hello.proxy_to_broker_url = broker
    return hello


def _broker_in(connect: pb.Connect) -> str:
    """The C++ client gives a URL, and the others only its host and port."""
    return connect.proxy_to_broker_url.rpartition("://")[2].rstrip("/").lower()


class _Route(NamedTuple):
    addresses: list[Address]
    behind_proxy: str = ""


class Brokers:
    """Only the service URL is dialled, and what the cluster's own lookups have named."""

    def __init__(self, settings: PulsarSettings, token_for_certificate: str | None = None) -> None:
        """A client that shows that token is this very process, and so may use its certificate."""
        self._own_token = (token_for_certificate or "").encode()
        self._own_tls = TlsContexts(settings.tls) if self._own_token else None
        self.listener_name = settings.listener_name
        self._service = addresses_in(settings.service_url)
        self._routes = {"": _Route(self._service)}
        self._routes |= {str(address): _Route([address]) for address in self._service}
        self._tls = tls_for_clients(settings)

    def knows(self, connect: pb.Connect) -> bool:
        return _broker_in(connect) in self._routes

    async def dial(self, connect: pb.Connect, link: BrokerLink) -> None:
        route = self._routes[_broker_in(connect)]
        hello, tls = addressed_to(connect, route.behind_proxy), self._tls
        if self._own_tls and hmac.compare_digest(connect.auth_data, self._own_token):
            hello.auth_method, hello.auth_data, tls = "tls", b"", self._own_tls
        await self._open(route.addresses, tls, link)
        link.send(Command.CONNECT, hello)

    def learn(self, reply: pb.LookupResponse) -> str:
        service = self._service[0]
        if not (url := reply.tls_url if service.uses_tls else reply.url):
            raise OffloaderError(f"The topic's broker advertises no {service.scheme}:// address.")
        broker = addresses_in(url)[0]._replace(scheme=service.scheme)
        is_proxied = reply.proxy_through_service_url
        name = str(broker)
        self._routes[name] = _Route(self._service, name) if is_proxied else _Route([broker])
        return name

    async def _open(
        self, addresses: list[Address], contexts: TlsContexts, link: BrokerLink
    ) -> None:
        loop = asyncio.get_running_loop()
        for address in addresses[:]:
            tls = contexts.current() if address.uses_tls else None
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    await loop.create_connection(lambda: link, address.host, address.port, ssl=tls)
            except OSError as error:
                raise_if_tls_refusal(error, address)
                cause = f"{address}: {error.strerror or 'no answer'}"
                addresses.sort(key=address.__eq__)  # The next client tries it last.
            else:
                return
        raise BrokerUnavailableError(f"Cannot reach the broker at {cause}.")


async def dial_for_client(
    cluster: Cluster, connect: pb.Connect, broker: str, link: BrokerLink
) -> None:
    """Connect one more link with a client's credentials, and wait until the broker accepts it."""
    await cluster.dial(addressed_to(connect, broker), link)
    if not await link.is_accepted(CONNECT_SECONDS):
        raise BrokerUnavailableError(f"The broker at {broker} did not accept the client.")
