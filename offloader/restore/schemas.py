"""The schemas that a restore registers on its target."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from offloader.broker import Schema
from offloader.catalog import PartitionCatalog
from offloader.catalog.schema_uses import SchemaUses, with_uses_of
from offloader.catalog.schemas import SchemaCopy, SchemaHistory, load_copy
from offloader.findings import Finding, Level
from offloader.reading.tiers import PartitionSource, Tiers
from offloader.topics import Topic

Uses = Mapping[Topic, Collection[tuple[int, bytes]]]  # the ledgers and versions in each partition


def _uses_with_compacted(catalog: PartitionCatalog) -> SchemaUses:
    compacted = catalog.head.compacted if catalog.head else None
    return (*with_uses_of(filter(None, [compacted])), *catalog.schema_uses())


def _cold_ledgers(catalog: PartitionCatalog, ledgers: Collection[int]) -> Iterator[tuple[int, int]]:
    """Each with the ledger that its schemas were copied for. Compacted state has many in one."""
    if catalog.head and (compacted := catalog.head.compacted):
        yield from ((each, compacted.ledger) for each in ledgers if each <= compacted.ledger)
    if ledgers:
        yield from ((s.ledger, s.ledger) for s in catalog.segments(min(ledgers), max(ledgers)))


class SourceSchemas:
    """Of one generation. `uses` are those of what is to be sent."""

    def __init__(self, tiers: Tiers, sources: Sequence[PartitionSource], uses: Uses) -> None:
        catalogs = list(filter(None, (source.find_catalog(tiers.catalog) for source in sources)))
        self._cold = {
            ledger: (each.partition.url, copied_as)
            for each in catalogs
            for ledger, copied_as in _cold_ledgers(each, {n for n, _ in uses[each.partition]})
        }
        self._history = history = SchemaHistory(
            {each.partition.url: _uses_with_compacted(each) for each in catalogs}
        )
        self._copies = {c: load_copy(tiers.catalog, c, catalogs) for c in history.oldest_first()}
        self._lost = {*history.lost, *(c.version for c, found in self._copies.items() if not found)}
        self._hot: dict[bytes, Schema] = {}
        hot = {version for own in uses.values() for n, version in own if n not in self._cold}
        for version in sorted(hot):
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
        digest = self._history.digest(*self._cold[ledger], version)
        return self._copies[SchemaCopy(version, digest)] if digest else None

    def findings(self, topic: Topic) -> Iterator[Finding]:
        for version in sorted(self._lost):
            text = (
                f"{topic}: schema version {int.from_bytes(version)} was gone before it could be "
                "archived, or has been lost since, so its messages are restored without a "
                "schema."
            )
            remedy = "Read them as bytes."
            yield Finding("schema-lost", Level.WARNING, text, remedy, topic=topic)
