"""Finding a topic's schema versions."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import cached_property

from offloader.broker import Schema
from offloader.catalog import PartitionCatalog
from offloader.catalog.schema_uses import SchemaUses
from offloader.catalog.schemas import (
    LedgerRange,
    SchemaCopy,
    SchemaHistory,
    load_copy,
    newest_schemas,
)
from offloader.decoding.versions import LOST, VERSION_BYTES
from offloader.reading.tiers import PartitionSource, Tiers

# Deleting a schema uses up a version number, so one that is missing need not be the last.
_MISSING_IN_A_ROW = 3
_PARTITIONS_AT_ONCE = 16


@dataclass(frozen=True)
class SupersededSchema(Schema):
    """What a version meant before a forced deletion let the broker use its number again."""

    ledgers: tuple[LedgerRange, ...] = ()  # in which it still does


class SchemaRegistry:
    """The versions of one generation of a topic. A cold ledger goes by the copies made with it."""

    def __init__(self, tiers: Tiers, sources: Sequence[PartitionSource]) -> None:
        self._catalog = tiers.catalog
        self._fetched = tiers.schemas
        self._sources = sources
        self.is_little_endian = any(
            pattern.matches(source.partition)
            for pattern in tiers.little_endian
            for source in sources
        )
        # The broker's versions belong to whichever topic has the name now.
        self._broker = tiers.broker if any(each.is_on_broker for each in sources) else None

    @cached_property
    def schemas(self) -> tuple[Schema, ...]:
        """Oldest first, as they were when first asked for. Plain data."""
        history = self._history
        current = {v: self._copies[SchemaCopy(v, digest)] for v, digest in history.newest.items()}
        current |= self._on_broker()
        superseded = [
            SupersededSchema(**asdict(schema), ledgers=tuple(history.ledgers[copy]))
            for copy, schema in self._copies.items()
            if schema != current[schema.version]
        ]
        never_copied = [
            SupersededSchema(**asdict(_lost(version)), ledgers=tuple(ledgers))
            for version, ledgers in history.lost.items()
        ]
        return (*never_copied, *superseded, *(current[version] for version in sorted(current)))

    def find(self, version: bytes) -> Schema | None:
        """What it means now, even if it was registered or offloaded since `schemas` was made."""
        if schema := self._ask_broker(version):
            return schema
        digest = newest_schemas(list(self._catalogs())).get(version)
        return self._copy(SchemaCopy(version, digest)) if digest else None

    def is_in_bucket(self, schema: Schema) -> bool:
        is_copy = isinstance(schema, SupersededSchema) or schema in self._copies.values()
        return is_copy and schema.type != LOST

    @cached_property
    def _history(self) -> SchemaHistory:
        # Not the read-ahead pool, whose threads may be the ones that are waiting for this.
        with ThreadPoolExecutor(_PARTITIONS_AT_ONCE) as pool:
            urls = (source.partition.url for source in self._sources)
            return SchemaHistory(dict(zip(urls, pool.map(self._uses, self._sources), strict=True)))

    @cached_property
    def _copies(self) -> dict[SchemaCopy, Schema]:
        return {copy: self._copy(copy) for copy in self._history.oldest_first()}

    def _copy(self, copy: SchemaCopy) -> Schema:
        if copy not in self._fetched:
            if (schema := load_copy(self._catalog, copy, self._catalogs())) is None:
                return _lost(copy.version)
            self._fetched[copy] = schema
        return self._fetched[copy]

    def _catalogs(self) -> Iterator[PartitionCatalog]:
        return filter(None, (source.find_catalog(self._catalog) for source in self._sources))

    def _uses(self, source: PartitionSource) -> SchemaUses:
        catalog = source.find_catalog(self._catalog)
        return catalog.schema_uses() if catalog else ()

    def _on_broker(self) -> dict[bytes, Schema]:
        versions = (each.version for each in self._copies if len(each.version) == VERSION_BYTES)
        newest = max(map(int.from_bytes, versions), default=-1)
        found, number = {}, 0
        while self._broker and number <= newest + _MISSING_IN_A_ROW:
            if schema := self._ask_broker(number.to_bytes(VERSION_BYTES)):
                found[schema.version], newest = schema, max(newest, number)
            number += 1
        return found

    def _ask_broker(self, version: bytes) -> Schema | None:
        return self._broker.schema(self._sources[0].partition, version) if self._broker else None


def _lost(version: bytes) -> Schema:
    """It keeps its place, so that no other meaning of its version decodes for it."""
    return Schema(version, "", LOST, b"", ())
