"""What binds everyone who writes or deletes a topic's data: its locks, its key and its erasures.

The record lies outside the catalog, so that it outlives the catalog's loss.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Self

from offloader.catalog import keys
from offloader.catalog.documents import Document, DocumentEditor
from offloader.catalog.key_checks import claim_key_name, new_wrapped_secret
from offloader.catalog.manifest import upgrade
from offloader.catalog.segment_records import Encryption
from offloader.encryption import Keyring
from offloader.errors import CorruptArchiveError, OffloaderError
from offloader.positions import Position
from offloader.store import Store
from offloader.topics import Topic
from offloader.units import format_time, now_millis


class LockedError(OffloaderError):
    """A lock forbids deleting or erasing anything of the topic."""


class Lock(Document):
    reason: str
    by: str
    at: int
    lifted_at: int | None = None
    lifted_by: str | None = None

    def __str__(self) -> str:
        return f"{self.reason} ({self.by}, {format_time(self.at)})"


class Erasure(Document):
    """Which messages of one partition are erased. It tells nothing else of them."""

    topic: str
    generation: int
    by: str
    at: int
    ids: dict[int, tuple[tuple[int, int], ...]]  # by ledger, each entry with its batch index

    @classmethod
    def load(cls, store: Store, key: str) -> Self:
        """An audit record. Nothing else has its ids, so no repair can make it again."""
        try:
            return cls.load_by_hash(store, key, digest_in(key))
        except CorruptArchiveError as error:
            raise CorruptArchiveError(
                error.problem,
                "Put it back from a backup or an older version. If there is none, delete it and "
                "give that `offloader erase` again.",
            ) from error

    @property
    def positions(self) -> Iterator[Position]:
        return (Position(ledger, *each) for ledger, ids in self.ids.items() for each in ids)

    def of_only(self, positions: Iterable[Position]) -> Self:
        ids = defaultdict(list)
        for ledger, entry, batch in sorted(positions):
            ids[ledger].append((entry, batch))
        return self.changed(ids={ledger: tuple(each) for ledger, each in ids.items()})


class PendingErasure(Erasure):
    """It is in force, and some of its messages may yet be in an object, or be copied to one."""

    is_recorded: bool = False  # once it is, only the ids that are still pending stay here


class Protection(Document):
    topic: str
    locks: tuple[Lock, ...] = ()  # lifted ones too, as a record
    encryption_key: str | None = None
    encryption_key_since: int | None = None
    # By master key, the topic's index key as that key wrapped it. No other key unwraps it.
    index_keys: dict[str, str] = {}  # noqa: RUF012 (pydantic copies defaults)
    erasing: tuple[PendingErasure, ...] = ()
    erased_through: int = -1  # no later ledger has an erased message

    @property
    def locks_in_force(self) -> list[Lock]:
        return [lock for lock in self.locks if lock.lifted_at is None]

    @property
    def encryption(self) -> Encryption | None:
        name = self.encryption_key
        return Encryption(name, self.index_keys[name]) if name else None

    def pending_in(self, partition: Topic, generation: int) -> list[PendingErasure]:
        ours = partition.url, generation
        return [each for each in self.erasing if (each.topic, each.generation) == ours]

    def require_unlocked(self) -> None:
        if locks := self.locks_in_force:
            raise LockedError(
                f"{Topic.parse(self.topic)} is locked: {'; '.join(map(str, locks))}.",
                "Nothing of it is deleted or erased until `offloader unlock`.",
            )


def digest_in(erasure_key: str) -> str:
    return erasure_key.removesuffix(".json").rpartition("-")[2]


def load_protection(store: Store, topic: Topic) -> Protection:
    found = DocumentEditor(store, keys.protection(topic), Protection).load()
    return found or Protection(topic=topic.base.url)


def load_protections(store: Store) -> Callable[[Topic], Protection]:
    """`load_protection` for many topics. Those with no record share one request."""
    existing = {listed.key for listed in store.list(keys.PROTECTION)}

    def load(topic: Topic) -> Protection:
        has_record = keys.protection(topic) in existing
        return load_protection(store, topic) if has_record else Protection(topic=topic.base.url)

    return load


def edit_protection(
    store: Store, topic: Topic, change: Callable[[Protection], Protection]
) -> Protection:
    upgrade(store)  # A release that knows nothing of the record must not write beside it.
    record = DocumentEditor(store, keys.protection(topic), Protection)
    record.load()
    return record.edit(lambda found: change(found or Protection(topic=topic.base.url)))


def require_encryption(store: Store, keyring: Keyring, topic: Topic, name: str) -> None:
    """Have all that is written from now on encrypted with this key, once it is shown to work."""
    found = load_protection(store, topic)
    if found.encryption_key == name:
        return
    wrapped = found.index_keys.get(name) or new_wrapped_secret(keyring, name)
    keyring.unwrap(name, wrapped)
    upgrade(store)  # which raises if we may not write
    claim_key_name(store, keyring, name)
    now = now_millis()

    def encrypted(latest: Protection) -> Protection:
        if latest.encryption_key == name:
            return latest
        index_keys = {name: wrapped} | latest.index_keys
        return latest.changed(encryption_key=name, encryption_key_since=now, index_keys=index_keys)

    edit_protection(store, topic, encrypted)
