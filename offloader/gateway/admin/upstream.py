"""Requests to the brokers' web ports, made with a caller's own headers and nothing of ours."""

import ssl
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote_plus

import httpx

from offloader.broker.transport.retries import CONNECT_SECONDS, MAX_REDIRECTS
from offloader.broker.transport.tls import raise_if_tls_refusal
from offloader.config import PulsarSettings
from offloader.errors import BrokerUnavailableError, UsageError
from offloader.gateway.pulsar.routes import tls_for_clients

Headers = Sequence[tuple[bytes, bytes]]

_POOL = httpx.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=15)
_AUTHORITATIVE = "authoritative"
_OF_ONE_HOP = frozenset(
    {
        *(b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization", b"te"),
        *(b"trailer", b"transfer-encoding", b"upgrade", b"http2-settings", b"expect", b"host"),
        *(b"content-length", b"accept-encoding"),
    }
)


class HttpRequest(NamedTuple):
    """Its path and query are still encoded, exactly as they were sent."""

    method: str
    path: str
    query: str = ""
    headers: Headers = ()
    body: bytes = b""

    @property
    def target(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path

    def parameter(self, name: str, default: str = "") -> str:
        pairs = (pair.partition("=") for pair in self.query.split("&"))
        return next((unquote_plus(v) for k, _, v in pairs if unquote_plus(k) == name), default)

    def flag(self, name: str, *, default: bool) -> bool:
        return self.parameter(name, str(default)).lower() == "true"

    def with_parameter(self, name: str, value: str | None) -> "HttpRequest":
        """None removes it."""
        pairs = filter(None, self.query.split("&"))
        kept = [pair for pair in pairs if unquote_plus(pair.partition("=")[0]) != name]
        return self._replace(query="&".join(kept if value is None else [*kept, f"{name}={value}"]))


def end_to_end(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name, value) for name, value in headers if name.lower() not in _OF_ONE_HOP]


def refusal(status: int, reason: str) -> httpx.Response:
    """In the broker's form, so that its clients show the reason."""
    return httpx.Response(status, json={"reason": reason})


def redirecting(request: HttpRequest, redirect: httpx.Response) -> httpx.Response:
    """Sends that request to the server that the redirect names."""
    server = httpx.URL(redirect.headers["location"])
    location = f"{server.scheme}://{server.netloc.decode()}{request.target}"
    return httpx.Response(redirect.status_code, headers={"Location": location})


class Upstream:
    """Calls `pulsar.admin_url`, and the brokers of the same cluster that it redirects to."""

    def __init__(self, settings: PulsarSettings) -> None:
        self._root = httpx.URL(settings.admin_url)
        self._prefix = self._root.raw_path.decode().rstrip("/")
        self._tls = tls_for_clients(settings)
        self._transports: dict[ssl.SSLContext | None, httpx.AsyncHTTPTransport] = {}

    async def send(self, request: HttpRequest) -> httpx.Response:
        """A redirect to another cluster is the caller's to follow, so it is the answer."""
        request = request.with_parameter(_AUTHORITATIVE, None)
        url, target = first = self._root, self._prefix + request.target
        for _ in range(MAX_REDIRECTS):
            reply = await self._exchange(url, target, request)
            if reply.status_code != httpx.codes.TEMPORARY_REDIRECT:
                return reply
            location = reply.headers.get("location", "")
            onward = url.join(location)
            if not await self._is_of_this_cluster(url, onward, request.headers):
                if _AUTHORITATIVE not in onward.params:
                    return reply
                # Another cluster, or a topic that has just moved. The first broker knows which.
                url, target = first
                continue
            if url.scheme == "https" and onward.scheme != "https":
                raise UsageError(
                    f"{url.host} redirects to {onward.netloc.decode()}, which would get a caller's "
                    "credentials without TLS. Give every broker a TLS web port."
                )
            # Parsing a URL drops a name such as "..", which is a topic to the broker.
            _, slash, path = location.partition("://")[2].partition("/")
            url, target = onward, slash + path if slash else onward.raw_path.decode()
        raise BrokerUnavailableError(f"The brokers redirected it {MAX_REDIRECTS} times.")

    async def close(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()

    async def _is_of_this_cluster(self, asked: httpx.URL, url: httpx.URL, headers: Headers) -> bool:
        # A broker sets that parameter only when it names the owner of a topic, or the leader. Any
        # other redirect repeats what it was sent.
        is_set = url.params.get(_AUTHORITATIVE) not in (None, asked.params.get(_AUTHORITATIVE))
        if is_set or url.netloc == self._root.netloc:
            return True
        listing = HttpRequest("GET", "/admin/v2/brokers", headers=headers)
        reply = await self._exchange(self._root, self._prefix + listing.path, listing)
        brokers: list[str] = reply.json() if reply.is_success else []
        # A broker with two web ports is listed under the plain one.
        hosts = [each.rpartition(":")[0] for each in brokers] if url.scheme == "https" else []
        return url.netloc.decode() in brokers or url.host in hosts

    async def _exchange(self, url: httpx.URL, target: str, request: HttpRequest) -> httpx.Response:
        sent = httpx.Request(
            request.method,
            url,
            headers=end_to_end(request.headers),
            content=request.body,
            extensions={"target": target.encode(), "timeout": {"connect": CONNECT_SECONDS}},
        )
        try:
            reply = await self._transport(url).handle_async_request(sent)
            try:
                await reply.aread()
            finally:
                await reply.aclose()
        except httpx.RequestError as error:
            peer = url.netloc.decode()
            raise_if_tls_refusal(error, peer)
            # The error's text can quote a header, and so a token or a message's property.
            raise BrokerUnavailableError(
                f"No answer from {peer}: {type(error).__name__}."
            ) from None
        return reply

    def _transport(self, url: httpx.URL) -> httpx.AsyncHTTPTransport:
        context = self._tls.current() if url.scheme == "https" else None
        if context not in self._transports:
            self._transports[context] = httpx.AsyncHTTPTransport(
                verify=context or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), limits=_POOL
            )
        return self._transports[context]
