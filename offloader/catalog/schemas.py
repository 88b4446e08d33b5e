"""Which definition a schema version stands for.

A forced deletion of a topic's schemas numbers them from 0 again, so what a version means depends on
the ledger. Each segment records that, as the digest of a copy in the bucket.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from offloader.catalog.partition import PartitionCatalog
from offloader.catalog.segment_records import Segment


class SchemaCopy(NamedTuple):
    version: bytes
    digest: str


class SchemaHistory:
    """What each version meant in each segment of one generation, from any of its partitions."""

    def __init__(self, segments: Iterable[Segment]) -> None:
        self._digests: dict[tuple[int, bytes], str] = {}
        self.newest: dict[bytes, str] = {}  # what each version meant when it was last used
        self.lost: set[bytes] = set()  # versions that some ledger has no copy of
        self.ledgers: dict[SchemaCopy, set[int]] = defaultdict(set)  # in order of first use
        for segment in sorted(segments, key=lambda each: each.ledger):
            for in_hex, stored in segment.schemas.items():
                version = bytes.fromhex(in_hex)
                # If the broker had lost the version, an earlier segment's copy still holds.
                if digest := stored or self.newest.get(version):
                    self._digests[segment.ledger, version] = self.newest[version] = digest
                    self.ledgers[SchemaCopy(version, digest)].add(segment.ledger)
                else:
                    self.lost.add(version)

    def digest(self, ledger: int, version: bytes) -> str | None:
        return self._digests.get((ledger, version))

    def oldest_first(self) -> list[SchemaCopy]:
        """Versions are big-endian numbers, so within one numbering they sort as they were made."""
        meanings: dict[bytes, list[SchemaCopy]] = defaultdict(list)
        for copy in self.ledgers:
            meanings[copy.version].append(copy)
        numbered = (each for copies in meanings.values() for each in enumerate(copies))
        return [copy for _, copy in sorted(numbered)]


def newest_schemas(partitions: Sequence[PartitionCatalog]) -> dict[bytes, str]:
    """As `SchemaHistory.newest`. It reads segment records only where the heads disagree."""
    copies = {
        SchemaCopy(bytes.fromhex(version), digest)
        for partition in partitions
        if partition.head
        for version, digest in partition.head.schemas.items()
        if digest
    }
    newest = dict(copies)
    if len(newest) < len(copies):
        newest |= SchemaHistory(each for part in partitions for each in part.segments()).newest
    return newest
