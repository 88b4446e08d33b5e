"""The schemas that a restore registers on its target."""

from collections.abc import Iterable, Iterator

from offloader.broker import Schema
from offloader.catalog import Catalog, PartitionCatalog
from offloader.catalog.schemas import SchemaHistory
from offloader.lifecycle.findings import Finding, Level
from offloader.topics import Topic


class Schemas:
    def __init__(self, catalog: Catalog, partitions: Iterable[PartitionCatalog]) -> None:
        self._history = SchemaHistory(each for part in partitions for each in part.segments())
        self.oldest_first: dict[str, Schema] = {
            copy.digest: catalog.schema(*copy) for copy in self._history.oldest_first()
        }

    def digest(self, ledger: int, version: bytes) -> str | None:
        return self._history.digest(ledger, version)

    def findings(self, topic: Topic) -> Iterator[Finding]:
        for version in sorted(self._history.lost):
            text = (
                f"schema version {int.from_bytes(version)} was gone before it could be archived, "
                "so its messages are restored without a schema."
            )
            yield Finding(Level.WARNING, text, topic)
