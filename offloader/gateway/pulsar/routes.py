"""Which brokers may be dialled, and how a client's lookup finds one of them."""

import asyncio
import hmac
from typing import NamedTuple, Protocol

from offloader.broker.binary.addresses import Address, addresses_in
from offloader.broker.transport.retries import CONNECT_SECONDS, MAX_REDIRECTS
from offloader.broker.transport.tls import TlsContexts, raise_if_tls_refusal
from offloader.config import PulsarSettings
from offloader.errors import BrokerUnavailableError, OffloaderError
from offloader.gateway.pulsar.link import BrokerLink
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from offloader.wire.frames import Located


class UnknownBrokerError(OffloaderError):
    """A client named a broker that no lookup has."""


class Cluster(Protocol):
    """The brokers, or what stands in for them."""

    listener_name: str | None

    def knows(self, connect: pb.Connect) -> bool:
        """Whether the broker that it names may be dialled."""

    async def dial(self, connect: pb.Connect, link: BrokerLink) -> None:
        """Connect `link` to the broker that `connect` names, and send it that."""

    def learn(self, reply: pb.LookupResponse) -> str:
        """The name by which clients may ask for the broker in this reply."""


def addressed_to(connect: pb.Connect, broker: str) -> pb.Connect:
    hello = pb.Connect()
    hello.CopyFrom(connect)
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
        # Never our own certificate: the broker would take each client for us.
        self._tls = TlsContexts(
            settings.tls.model_copy(update={"cert_file": None, "key_file": None})
        )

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


class Lookups:
    """One client's. Clients would follow a redirect past the gateway, so it is followed here."""

    def __init__(self, cluster: Cluster, broker: BrokerLink, connect: pb.Connect) -> None:
        self._cluster = cluster
        self._broker = broker
        self._connect = connect
        self._others: dict[str, BrokerLink] = {}
        self._dialling = asyncio.Lock()

    async def look_up(self, request: pb.Lookup) -> Command:
        """The client's listener must exist, though it is at ours that brokers are dialled."""
        ours = pb.Lookup()
        ours.CopyFrom(request)
        ours.ClearField("listener_name")
        if self._cluster.listener_name:
            ours.listener_name = self._cluster.listener_name
        link = self._broker
        for _ in range(MAX_REDIRECTS):
            if not _is_success(reply := await link.ask(Command.LOOKUP, ours)):
                return reply
            found = reply.lookup_response
            name = self._cluster.learn(found)
            if found.result == found.CONNECT:
                break
            ours.authoritative = found.authoritative
            link = await self._link_to(name)
        else:
            raise BrokerUnavailableError(f"The brokers redirected it {MAX_REDIRECTS} times.")
        is_other = request.listener_name not in ("", ours.listener_name)
        if is_other and not _is_success(verdict := await link.ask(Command.LOOKUP, request)):
            return verdict
        found.url, found.tls_url = f"pulsar://{name}", f"pulsar+ssl://{name}"
        found.proxy_through_service_url = True
        return reply

    def close(self) -> None:
        for link in self._others.values():
            link.abort()

    async def _link_to(self, name: str) -> BrokerLink:
        async with self._dialling:
            if name not in self._others or self._others[name].closed.done():
                self._others[name] = await self._dial(name)
                if self._broker.closed.done():
                    self.close()
            return self._others[name]

    async def _dial(self, name: str) -> BrokerLink:
        """With the client's credentials. It answers no PING, so the broker ends it when idle."""
        link = BrokerLink()
        connected = asyncio.get_running_loop().create_future()

        def on_frames(_block: bytes, frames: list[Located]) -> None:
            for command, *_ in frames:
                if command.type == Command.CONNECTED:
                    connected.set_result(None)
                elif link.is_awaited(command):
                    link.resolve(command)
                elif command.type == Command.AUTH_CHALLENGE:
                    link.abort()  # Only the client can answer it.

        link.on_frames = on_frames
        await self._cluster.dial(addressed_to(self._connect, name), link)
        if not await link.comes(connected, timeout=CONNECT_SECONDS):
            link.abort()
            raise BrokerUnavailableError(f"The broker at {name} did not accept the client.")
        return link


def _is_success(reply: Command) -> bool:
    found = reply.lookup_response
    return reply.type == Command.LOOKUP_RESPONSE and found.result != found.FAILED
