"""The hosts that a Pulsar URL names."""

from typing import NamedTuple
from urllib.parse import urlsplit

from offloader.errors import UsageError

_DEFAULT_PORTS = {"pulsar": 6650, "pulsar+ssl": 6651}


class Address(NamedTuple):
    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def uses_tls(self) -> bool:
        return self.scheme == "pulsar+ssl"


def addresses_in(url: str) -> list[Address]:
    """Pulsar writes several hosts as `pulsar://a:6650,b:6650`."""
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower()
    try:
        hosts = [urlsplit(f"//{host.strip()}") for host in rest.partition("/")[0].split(",")]
        return [Address(scheme, h.hostname or "", h.port or _DEFAULT_PORTS[scheme]) for h in hosts]
    except (KeyError, ValueError) as error:
        raise UsageError(f"{url!r} is not the URL of a Pulsar broker.") from error
