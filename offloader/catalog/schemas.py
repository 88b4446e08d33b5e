"""Which definition a schema version stands for.

A forced deletion of a topic's schemas numbers them from 0 again, so what a version means depends on
the ledger. Each segment records that, as the digest of a copy in the bucket, and its head sums it
up. Partitions change over at different ledgers.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from offloader.broker import Schema
from offloader.catalog.archive import Catalog
from offloader.catalog.partition import PartitionCatalog
from offloader.catalog.schema_uses import SchemaUse
from offloader.errors import CorruptArchiveError


class SchemaCopy(NamedTuple):
    version: bytes
    digest: str


class LedgerRange(NamedTuple):
    partition: str  # its URL
    first: int
    last: int

    def has(self, partition: str, ledger: int) -> bool:
        return partition == self.partition and self.first <= ledger <= self.last


class SchemaHistory:
    """What each version meant in each segment of one generation, by the uses of each partition."""

    def __init__(self, partitions: Mapping[str, Iterable[SchemaUse]]) -> None:
        uses = [(use, url) for url, own in partitions.items() for use in own]
        uses.sort(key=lambda each: each[0].first)
        stored: dict[str, list[SchemaUse]] = defaultdict(list)
        for use in (use for use, _ in uses if use.hash):
            stored[use.version].append(use)
        # What each version meant when it was last used.
        self.newest: dict[bytes, str] = {
            bytes.fromhex(version): digest
            for version, own in stored.items()
            if (digest := max(own, key=lambda use: use.last).hash)
        }
        self.lost: dict[bytes, list[LedgerRange]] = {}  # the ledgers with no copy of a version
        self.ledgers: dict[SchemaCopy, list[LedgerRange]] = {}  # in order of first use
        for use, url in uses:
            version = bytes.fromhex(use.version)
            for digest, first, last in _meanings(use, stored[use.version]):
                if digest:
                    ranges = self.ledgers.setdefault(SchemaCopy(version, digest), [])
                else:
                    ranges = self.lost.setdefault(version, [])
                ranges.append(LedgerRange(url, first, last))

    def digest(self, partition: str, ledger: int, version: bytes) -> str | None:
        for copy, ranges in self.ledgers.items():
            if copy.version == version and any(each.has(partition, ledger) for each in ranges):
                return copy.digest
        return None

    def oldest_first(self) -> list[SchemaCopy]:
        """Versions are big-endian numbers, so within one numbering they sort as they were made."""
        meanings: dict[bytes, list[SchemaCopy]] = defaultdict(list)
        for copy in self.ledgers:
            meanings[copy.version].append(copy)
        numbered = (each for copies in meanings.values() for each in enumerate(copies))
        return [copy for _, copy in sorted(numbered)]


def _meanings(use: SchemaUse, stored: Sequence[SchemaUse]) -> Iterator[tuple[str | None, int, int]]:
    """If the broker had lost the version, an earlier segment's copy still holds."""
    if use.hash:
        yield use.hash, use.first, use.last
        return
    ends = {end for each in stored for end in (each.first, each.last)}
    cuts = sorted(end for end in ends if use.first < end <= use.last)
    for first, stop in pairwise([use.first, *cuts, use.last + 1]):
        earlier = {
            each.last if each.last <= first else each.first: each.hash
            for each in stored
            if each.first <= first
        }
        yield earlier[max(earlier)] if earlier else None, first, stop - 1


def load_copy(
    catalog: Catalog, copy: SchemaCopy, partitions: Iterable[PartitionCatalog]
) -> Schema | None:
    """None if it is lost, and a repair of one of these partitions has given it up."""
    try:
        return catalog.schema(*copy)
    except CorruptArchiveError:
        if any(each.head and copy.digest in each.head.lost_schemas for each in partitions):
            return None
        raise


def history_of(partitions: Iterable[PartitionCatalog]) -> SchemaHistory:
    return SchemaHistory({each.partition.url: each.schema_uses() for each in partitions})


def newest_schemas(partitions: Sequence[PartitionCatalog]) -> dict[bytes, str]:
    """As `SchemaHistory.newest`, and with the versions that only expired ledgers used."""
    copies = {
        SchemaCopy(bytes.fromhex(version), digest)
        for partition in partitions
        if partition.head
        for version, digest in partition.head.schemas.items()
        if digest
    }
    newest = dict(copies)
    if len(newest) < len(copies):
        newest |= history_of(partitions).newest
    return newest
