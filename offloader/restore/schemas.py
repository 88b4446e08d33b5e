"""The schemas that a restore registers on its target."""

from collections.abc import Iterable, Iterator, Sequence

from offloader.broker import Schema
from offloader.catalog import PartitionCatalog
from offloader.catalog.schema_uses import SchemaUses, with_uses_of
from offloader.catalog.schemas import SchemaCopy, SchemaHistory, load_copy
from offloader.findings import Finding, Level
from offloader.reading.tiers import PartitionSource, Tiers
from offloader.topics import Topic


def _uses_with_compacted(catalog: PartitionCatalog) -> SchemaUses:
    compacted = catalog.head.compacted if catalog.head else None
    return (*with_uses_of(filter(None, [compacted])), *catalog.schema_uses())


class SourceSchemas:
    """Of one generation. `uses` are the ledgers and versions of what is to be sent."""

    def __init__(
        self, tiers: Tiers, sources: Sequence[PartitionSource], uses: Iterable[tuple[int, bytes]]
    ) -> None:
        catalogs = list(filter(None, (source.find_catalog(tiers.catalog) for source in sources)))
        uses = list(uses)
        ledgers = [ledger for ledger, _ in uses]
        self._cold = {  # the partition of each cold ledger that is to be sent
            segment.ledger: each.partition.url
            for each in (catalogs if ledgers else ())
            for segment in each.segments(min(ledgers), max(ledgers))
        }
        self._history = history = SchemaHistory(
            {each.partition.url: _uses_with_compacted(each) for each in catalogs}
        )
        self._copies = {c: load_copy(tiers.catalog, c, catalogs) for c in history.oldest_first()}
        self._lost = history.lost | {c.version for c, found in self._copies.items() if not found}
        self._hot: dict[bytes, Schema] = {}
        # Those ledgers are on the broker, or only a compacted ledger had entries of them.
        for version in sorted({v for ledger, v in uses if ledger not in self._cold}):
            found = tiers.broker.schema(sources[0].partition, version) if tiers.broker else None
            if found is None and version in history.newest:
                found = self._copies[SchemaCopy(version, history.newest[version])]
            if found:
                self._hot[version] = found
            else:
                self._lost.add(version)
        cold = filter(None, self._copies.values())
        self.oldest_first = list(dict.fromkeys([*cold, *self._hot.values()]))

    def meaning(self, ledger: int, version: bytes) -> Schema | None:
        if ledger not in self._cold:
            return self._hot.get(version)
        digest = self._history.digest(self._cold[ledger], ledger, version)
        return self._copies[SchemaCopy(version, digest)] if digest else None

    def findings(self, topic: Topic) -> Iterator[Finding]:
        for version in sorted(self._lost):
            text = (
                f"{topic}: schema version {int.from_bytes(version)} was gone before it could be "
                "archived, or has been lost since, so its messages are restored without a "
                "schema."
            )
            yield Finding("schema-lost", Level.WARNING, text, topic=topic)
