"""What gateways store of a Kafka consumer group. docs/internals/format.md specifies it."""

from collections.abc import Iterator
from enum import StrEnum
from itertools import islice
from typing import NamedTuple

from offloader.catalog import keys
from offloader.catalog.documents import Document
from offloader.errors import AccessDeniedError, CorruptArchiveError
from offloader.store import Store

GROUPS = f"{keys.GATEWAY}_groups/"  # No tenant's folder starts with an underscore.

# A store cannot delete on a condition, so this takes the place of a group that is no more.
_DELETED = b"{}"


class State(StrEnum):
    EMPTY = "Empty"
    PREPARING_REBALANCE = "PreparingRebalance"
    COMPLETING_REBALANCE = "CompletingRebalance"
    STABLE = "Stable"


class Member(Document):
    id: str
    instance_id: str | None = None  # that of a static member
    client_id: str = ""
    client_host: str = ""
    session_timeout_ms: int
    rebalance_timeout_ms: int
    topics: tuple[str, ...]  # by their full names
    protocols: tuple[tuple[str, bytes], ...]  # its assignors, best first, with their metadata
    assignment: bytes | None = None  # None until the leader has sent this generation's
    has_joined: bool = False  # the rebalance that is being prepared
    join_request: str = ""  # a random word for its latest JoinGroup
    heartbeat: str = ""  # a random word, which changes for as long as the member lives

    def metadata(self, protocol: str) -> bytes:
        return dict(self.protocols).get(protocol, b"")


class Committed(Document):
    offset: int
    metadata: str = ""


class TopicOffsets(Document):
    name: str  # as the client spelled it
    partitions: dict[int, Committed]


class Group(Document):
    name: str = ""
    state: State = State.EMPTY
    generation: int = 0
    protocol: str = ""
    members: tuple[Member, ...] = ()  # The first is the leader.
    offsets: dict[str, TopicOffsets] = {}  # noqa: RUF012 (pydantic copies it)

    @property
    def exists(self) -> bool:
        return bool(self.members or self.offsets)

    @property
    def leader(self) -> str:
        return self.members[0].id if self.members else ""

    @property
    def subscribed_topics(self) -> set[str]:
        return {topic for member in self.members for topic in member.topics}

    @property
    def topics(self) -> set[str]:
        return self.subscribed_topics | self.offsets.keys()

    def member(self, member_id: str) -> Member | None:
        return next((each for each in self.members if each.id == member_id), None)


class StoredGroup(NamedTuple):
    group: Group
    etag: str | None  # None if there is no object


def group_key(name: str) -> str:
    return f"{GROUPS}{keys.folder_name(name)}.json"


def group_keys(store: Store) -> Iterator[str]:
    return (each.key for each in store.list(GROUPS) if each.size != len(_DELETED))


def count_objects(store: Store, at_most: int) -> int:
    """Also those of groups that are no more."""
    return sum(1 for _ in islice(store.list(GROUPS), at_most))


def load_group(store: Store, key: str) -> StoredGroup:
    stored = store.get(key)
    if stored is None:
        return StoredGroup(Group(), None)
    try:
        return StoredGroup(Group.decode(key, stored.body), stored.etag)
    except CorruptArchiveError as error:
        raise CorruptArchiveError(
            error.problem,
            "Put back an earlier version of it, or delete it to start that Kafka group afresh, "
            "without its committed offsets.",
        ) from error


def save_group(store: Store, group: Group, etag: str | None) -> bool:
    """False if the object has changed, which can also be by this very write."""
    key, body = group_key(group.name), group.encode() if group.exists else _DELETED
    try:
        written = store.create(key, body) if etag is None else store.replace(key, body, etag)
    except AccessDeniedError as error:
        raise AccessDeniedError(
            f"Kafka groups are kept under {keys.GATEWAY} in the bucket, so the gateway must be "
            f"allowed to write there. {error}"
        ) from error
    return written is not None
