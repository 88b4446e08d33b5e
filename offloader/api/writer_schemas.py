"""Lets pulsar-client's own schema objects find a writer's version in the bucket."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import _pulsar
import pulsar
import pyarrow as pa

from offloader.broker import Schema
from offloader.decoding.registry import SchemaRegistry, SupersededSchema
from offloader.decoding.versions import LOST, VERSION_BYTES, format_version
from offloader.errors import OffloaderError
from offloader.positions import LATEST
from offloader.reading.tiers import PartitionSource, Tiers

_NO_VERSION = b""


class WriterSchemas:
    def __init__(self, tiers: Tiers, sources: Sequence[PartitionSource], schema: Any) -> None:
        self._registry = SchemaRegistry(tiers, sources)
        self._schema = self._attached = schema
        self._known: dict[bytes, Schema | None] = {}
        self._late: dict[bytes, Schema | None] = {}

    def schema_for(self, rows: pa.RecordBatch) -> tuple[Any, pa.RecordBatch]:
        """The caller's schema, and the rows that it is ready for: all, until a version is reused.

        Versions are fetched now, because AvroSchema answers a failure to fetch by guessing.
        """
        if not asks_for_versions(self._schema):
            return self._schema, rows
        ledgers = rows["__ledgerId"].to_numpy()
        known, stop = self._meanings(rows["__topic"][0].as_py(), ledgers[0])
        rows = rows.slice(0, int(ledgers.searchsorted(stop)))
        return self._attach(known, rows["__schemaVersion"].drop_null().unique().to_pylist()), rows

    def schema_in(self, partition: str, ledger: int, version: int) -> Any:
        """The caller's schema, ready for that version in that ledger."""
        return self._attach(self._meanings(partition, ledger)[0], [_as_bytes(version)])

    def _meanings(self, partition: str, ledger: int) -> tuple[dict[bytes, Schema | None], int]:
        """What the versions mean in that ledger, and the first ledger in which that may differ."""
        schemas, stop = self._registry.schemas, LATEST.ledger
        known: dict[bytes, Schema | None] = {
            each.version: each for each in schemas if not isinstance(each, SupersededSchema)
        }
        for schema in schemas:
            for span in schema.ledgers if isinstance(schema, SupersededSchema) else ():
                if span.has(partition, ledger):
                    known[schema.version], stop = schema, min(stop, span.last + 1)
                elif span.partition == partition and span.first > ledger:
                    stop = min(stop, span.first)
        known[_NO_VERSION] = next((each for each in schemas[::-1] if each.type != LOST), None)
        return known, stop

    def _attach(self, known: dict[bytes, Schema | None], versions: Iterable[bytes]) -> Any:
        for version in versions:
            if version not in known and version not in self._late:
                self._late[version] = self._registry.find(version)
        known = self._late | known
        if known != self._known:
            # A copy: the caller may share theirs, and it remembers versions by topic name alone.
            self._known, self._attached = known, copy.copy(self._schema)
            self._attached._writer_schemas = {}
            self._attached.attach_client(_SchemaClient(known))
            if lost := {version for version, each in known.items() if each and each.type == LOST}:
                self._attached = _RefusingSchema(self._attached, lost)
        return self._attached


def asks_for_versions(schema: Any) -> bool:
    return type(schema).decode_message is not pulsar.schema.Schema.decode_message


class _RefusingSchema:
    """Fails on the messages of a lost definition, which the caller's schema would guess at."""

    def __init__(self, schema: Any, lost: set[bytes]) -> None:
        self._schema = schema
        self._lost = lost

    def decode_message(self, message: Any) -> Any:
        if (version := _as_bytes(message.int_schema_version())) in self._lost:
            raise OffloaderError(
                f"Schema version {format_version(version)} of {message.topic_name()} was lost.",
                "Its messages can still be read as bytes, with data().",
            )
        return self._schema.decode_message(message)


class _SchemaClient:
    """Stands in for the client that a schema is attached to."""

    def __init__(self, schemas: dict[bytes, Schema | None]) -> None:
        self._schemas = schemas

    def get_schema_info(self, topic: str, version: int) -> Any:
        schema = self._schemas.get(_as_bytes(version))
        if schema is None:
            raise pulsar.TopicNotFound(f"{topic} has no schema version {version}.")
        return _pulsar.SchemaInfo(_pulsar.SchemaType(schema.type), schema.name, schema.data)


def _as_bytes(version: int) -> bytes:
    return version.to_bytes(VERSION_BYTES) if version >= 0 else _NO_VERSION
