"""What a handler is given, and how it says which requests it answers."""

import zlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Generic, Self, TypeVar

from kio.schema.types import BrokerId
from kio.static.primitive import i32, i32Timedelta
from kio.static.protocol import RequestPayload, ResponsePayload

from offloader.gateway.kafka.access import Access
from offloader.gateway.kafka.budgets import Share
from offloader.gateway.kafka.sasl import Sasl

Request = TypeVar("Request", bound=RequestPayload)

NO_THROTTLE = i32Timedelta.parse(timedelta(0))

# Java knows a coordinator as the greatest int32 minus its id, and that must be no other node's.
_NODE_ID_MASK = (1 << 30) - 1


@dataclass(frozen=True)
class Node:
    """A gateway, as clients are told of it."""

    id: BrokerId
    host: str
    port: i32

    @classmethod
    def at(cls, address: str) -> Self:
        """The id follows from the address, so all that stand behind one address agree on it."""
        host, _, port = address.rpartition(":")
        host = host.strip("[]")
        node_id = BrokerId(zlib.crc32(f"{host}:{port}".encode()) & _NODE_ID_MASK)
        return cls(node_id, host, i32(int(port)))


@dataclass(eq=False)
class Client:
    """The other end of one connection."""

    peer: str  # its HOST:PORT
    node: Node  # this gateway, which leads every partition and coordinates every group
    access: Access
    sasl: Sasl
    response: Share  # what its next answer takes so far
    software: str = ""  # its library, if it has named that


@dataclass(frozen=True)
class Call:
    client: Client
    version: int
    client_id: str


@dataclass(frozen=True)
class Api(Generic[Request]):
    """A handler for the versions from `oldest` to that of `request`.

    It sees only that newest version. What an older request lacks has its default, or is zero, empty
    or null. What an older response has no room for is left out. If a later version dropped a field
    that matters, give the versions before it an Api of their own.
    """

    request: type[Request]
    oldest: int
    answer: Callable[[Request, Call], Awaitable[ResponsePayload]]
    is_long: bool = False
    """It waits for others, so it is cancelled when the client leaves or the gateway stops."""

    @property
    def key(self) -> int:
        return self.request.__api_key__

    @property
    def versions(self) -> range:
        return range(self.oldest, self.request.__version__ + 1)
