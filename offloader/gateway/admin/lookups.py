"""HTTP lookups, which must lead a client back to the gateway and not to a broker."""

import re

import httpx

from offloader.gateway.admin.call import edited
from offloader.gateway.admin.upstream import HttpRequest, refusal

_LOOKUP = re.compile(r"/lookup/v2/(topic|destination)/.*")
_HOST = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+)(:[0-9]+)?", re.ASCII)


def is_lookup(request: HttpRequest, reply: httpx.Response) -> bool:
    """The same paths also tell a topic's bundle, as a bare string."""
    return bool(_LOOKUP.match(request.path)) and reply.is_success and reply.content[:1] == b"{"


def pointing_at_gateway(
    request: HttpRequest, reply: httpx.Response, advertised: str | None, port: int
) -> httpx.Response:
    """`port` is that of the binary protocol. The client takes the URL that suits its own TLS."""
    host = _HOST.fullmatch(dict(request.headers).get(b"host", b"").decode("latin-1"))
    if host is None:
        return refusal(httpx.codes.BAD_REQUEST, "A lookup needs a valid Host header.")
    address = advertised or f"{host[1]}:{port}"
    plain, tls = f"pulsar://{address}", f"pulsar+ssl://{address}"
    urls = {"brokerUrl": plain, "nativeUrl": plain, "brokerUrlTls": tls, "brokerUrlSsl": tls}
    return edited(
        reply, urls | {"httpUrl": f"http://{host[0]}", "httpUrlTls": f"https://{host[0]}"}
    )
