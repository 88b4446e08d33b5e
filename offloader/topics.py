"""Topic names, as people type them and as Pulsar writes them."""

import re
from dataclasses import dataclass, replace
from typing import Self

from offloader.errors import UsageError

SCHEME = "persistent://"
UNPARTITIONED = -1

_PARTITION_SUFFIX = re.compile(r"(.+)-partition-(0|[1-9][0-9]{0,8})", re.DOTALL)
_NOT_UTF8 = re.compile("[\ud800-\udfff]")  # as Python gives the bytes of such an argument
_SYSTEM_NAME = re.compile(r"__change_events|__transaction_.*|.*__transaction_pending_ack")


def is_v1_namespace(namespace: str) -> bool:
    """Before Pulsar 2, a cluster stood between tenant and namespace. No Topic can be in one."""
    return "/" in namespace


@dataclass(frozen=True, order=True, slots=True)
class Topic:
    """A topic, or one partition of it. `name` never has the partition suffix."""

    tenant: str
    namespace: str
    name: str
    index: int = UNPARTITIONED

    @classmethod
    def parse(cls, text: str) -> Self:
        """Accept `orders`, `acme/shop/orders` or `persistent://acme/shop/orders-partition-3`."""
        text = text.strip()
        if text.startswith("non-persistent://"):
            raise UsageError(f"{text} is not persistent, so it has no ledgers and no history.")
        if _NOT_UTF8.search(text):
            raise UsageError(f"{text!r} is not UTF-8, as every topic's name is. Check the locale.")
        parts = text.removeprefix(SCHEME).split("/")
        if len(parts) == 1 and not text.startswith(SCHEME):
            parts = ["public", "default", *parts]
        if len(parts) != 3 or not all(parts):
            raise UsageError(
                f"{text!r} is not a topic name. Write it as `orders`, `tenant/namespace/orders` "
                "or `persistent://tenant/namespace/orders`."
            )
        tenant, namespace, name = parts
        if suffixed := _PARTITION_SUFFIX.fullmatch(name):
            return cls(tenant, namespace, suffixed[1], int(suffixed[2]))
        return cls(tenant, namespace, name)

    def __str__(self) -> str:
        return f"{self.tenant}/{self.namespace}/{self.local_name}"

    @property
    def local_name(self) -> str:
        return self.name if self.index == UNPARTITIONED else f"{self.name}-partition-{self.index}"

    @property
    def url(self) -> str:
        return f"{SCHEME}{self}"

    @property
    def base(self) -> Self:
        return self.partition(UNPARTITIONED)

    @property
    def for_kafka(self) -> Self:
        """A topic that is not partitioned is its own partition 0 there."""
        return self.partition(max(self.index, 0))

    @property
    def is_system(self) -> bool:
        in_system_namespace = (self.tenant, self.namespace) == ("pulsar", "system")
        return in_system_namespace or _SYSTEM_NAME.fullmatch(self.name) is not None

    def partition(self, index: int) -> Self:
        if index == self.index:
            return self
        return type(self)(self.tenant, self.namespace, self.name, index)


def partition_named(name: bytes) -> Topic | None:
    """None for what cannot have a history: a system topic, or one that is not persistent."""
    try:
        text = name.decode()
        if text == text.rstrip():
            topic = Topic.parse(text)
        else:
            # Parsing forgives the trailing space of a typed name, but here it is part of the name.
            marked = Topic.parse(f"{text}.")
            topic = replace(marked, name=marked.name[:-1])
    except (UnicodeDecodeError, UsageError):
        return None
    return None if topic.is_system or not topic.url.endswith(text) else topic
