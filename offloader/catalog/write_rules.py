"""How some ledgers of a partition must be written: with which key, and without which messages."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

from offloader.catalog.keys import PartitionKeys, ledger_of
from offloader.catalog.protection import Erasure, Protection, load_protection
from offloader.catalog.segment_records import Encryption
from offloader.encryption import Keyring
from offloader.positions import LATEST
from offloader.segment import ErasedMessages, SegmentWriter
from offloader.store import Store
from offloader.store.interface import UploadGoneError
from offloader.topics import Topic

ALL_LEDGERS = range(-1, LATEST.ledger)


@dataclass(frozen=True)
class WriteRules:
    encryption: Encryption | None
    erased: ErasedMessages

    @classmethod
    def load(cls, store: Store, partition: Topic, generation: int, ledgers: range) -> Self:
        protection = load_protection(store, partition)
        erasures = erasures_of(store, protection, partition, generation, ledgers.start)
        positions = (each for erasure in erasures for each in erasure.positions)
        erased = frozenset(each for each in positions if each.ledger in ledgers)
        return cls(protection.encryption, ErasedMessages(erased))

    def writer(self, write: Callable[[bytes], object], keyring: Keyring) -> SegmentWriter:
        if self.encryption is None:
            return SegmentWriter(write)
        from offloader.segment.encryption import SegmentKey  # Most archives never need it.

        index_key = keyring.unwrap(*self.encryption)
        return SegmentWriter(write, SegmentKey(keyring, self.encryption.key, index_key))

    def require_same(self, latest: "WriteRules", key: str) -> None:
        """Ask just before an upload completes. `repeating_lost_uploads` then makes it anew."""
        if latest != self:
            raise UploadGoneError(
                f"The key or the erasures of {key} changed while it was written. Try again."
            )


def erasures_of(
    store: Store, protection: Protection, partition: Topic, generation: int, first_ledger: int
) -> Iterator[Erasure]:
    """All that are in force, and may have a message from that ledger on. Some come twice."""
    yield from protection.pending_in(partition, generation)
    if protection.erased_through >= max(first_ledger, 0):
        yield from recorded_erasures(store, PartitionKeys(partition, generation), first_ledger)


def recorded_erasures(store: Store, keys: PartitionKeys, first_ledger: int) -> Iterator[Erasure]:
    after = keys.erasure(first_ledger, "").removesuffix("-.json") if first_ledger > 0 else ""
    for key, *_ in store.list(keys.erasures, after=after):
        if ledger_of(key) is not None:
            yield Erasure.load(store, key)
