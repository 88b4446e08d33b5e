"""Pulsar's topics under the names that Kafka's clients use.

`acme..shop..orders` is `acme/shop/orders`, for tools that take only Kafka's own characters.
"""

import re

from offloader.errors import UnknownTopicError, UsageError
from offloader.topics import UNPARTITIONED, Topic

_SEPARATOR = ".."
_MAX_LENGTH = 4096
_LEGAL = re.compile(r"(?!\.\.?\Z)[A-Za-z0-9._-]+")
_ESCAPE = re.compile(rb"_x([0-9A-F]{2})")
# What Kafka forbids, what looks like an escape, and a dot that could be part of a separator.
_TO_ESCAPE = re.compile(rb"[^A-Za-z0-9._-]|_(?=x[0-9A-F]{2})|\A\.|\.(?=\.|\Z)")


class InvalidTopicError(UnknownTopicError):
    """No topic could have that name."""


def topic_of(name: str) -> Topic:
    """Several names can stand for one topic."""
    if len(name) > _MAX_LENGTH:
        raise InvalidTopicError(f"A topic's name has {len(name):,} characters.")
    full_name = _with_slashes(name) or name
    try:
        topic = Topic.parse(full_name)
    except UsageError as error:
        raise InvalidTopicError(str(error)) from error
    if topic.index != UNPARTITIONED or full_name != full_name.strip() or "\0" in full_name:
        raise InvalidTopicError(f"{name!r} is not the name of a whole topic.")
    return topic


def name_of(topic: Topic) -> str:
    """The name in listings, which is the shortest that Pulsar's own clients take."""
    is_default = (topic.tenant, topic.namespace) == ("public", "default")
    is_plain = topic.name == topic.name.strip() and not _with_slashes(topic.name)
    return topic.name if is_default and is_plain else str(topic.base)


def legal_name_of(topic: Topic) -> str:
    """The same, for a client that takes only Kafka's own characters."""
    name = name_of(topic)
    return name if _LEGAL.fullmatch(name) else without_slashes(str(topic.base))


def without_slashes(full_name: str) -> str:
    parts = (part.encode() for part in full_name.split("/"))
    escaped = (_TO_ESCAPE.sub(lambda found: b"_x%02X" % found[0][0], part) for part in parts)
    return _SEPARATOR.join(part.decode() for part in escaped)


def _with_slashes(name: str) -> str | None:
    """None unless `without_slashes` gives exactly that name."""
    parts = name.split(_SEPARATOR)
    if len(parts) != 3 or not all(parts):
        return None
    unescaped = _ESCAPE.sub(lambda found: bytes([int(found[1], 16)]), "/".join(parts).encode())
    full_name = unescaped.decode(errors="replace")
    return full_name if without_slashes(full_name) == name else None
