"""Topics as one table: the fields of their messages, beside what every message has."""

import logging
import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from offloader.broker import Schema
from offloader.decoding import DECODE_COLUMNS, EXTRA, DecodeError, RowDecoder, SchemaRegistry
from offloader.errors import UsageError
from offloader.reading.read_ahead import read_ahead
from offloader.reading.selection import has_opaque, position_at
from offloader.reading.tiers import PartitionSource, Tiers, group_by
from offloader.segment import POSITION_COLUMNS, ROW_SCHEMA
from offloader.tables.merging import merge_columns
from offloader.tables.scan import Part
from offloader.topics import Topic

log = logging.getLogger(__name__)

_USUAL = ("__key", "__publishTime", "__eventTime", "__messageId", "__topic", "__properties")
_ON_REQUEST = (
    *POSITION_COLUMNS,
    *("__producerName", "__sequenceId", "__orderingKey", "__schemaVersion", "__keyIsBase64"),
)
_METADATA = {
    name: pa.string() if name == "__messageId" else ROW_SCHEMA.field(name).type
    for name in (*_USUAL, *_ON_REQUEST)
} | {"__generation": pa.int32()}
_KEY_COLUMNS = ("__key", "__keyIsBase64")
_DECODERS = min(os.cpu_count() or 1, 8)
_USUAL_PART_BYTES = 16 << 20


@dataclass(frozen=True)
class Decoding:
    """How the user wants payloads decoded."""

    raw: bool = False  # take no notice of schemas: `value` is the payload
    on_error: str = "raise"

    def decoder(self, schemas: Sequence[Schema], **options: Any) -> RowDecoder:
        return RowDecoder(schemas, on_error=self.on_error, **options)


@dataclass(frozen=True)
class TableLayout:
    """Plain data: the columns, and the schema versions that they came from."""

    schema: pa.Schema
    decoding: Decoding
    versions: Mapping[tuple[Topic, int], tuple[Schema, ...]]  # by topic and generation
    may_decode_keys: bool = True  # whether a column of these topics can come from a message's key
    known_fields: frozenset[str] = frozenset()  # in lower case, whether selected or not

    @classmethod
    def of(cls, tiers: Tiers, sources: Iterable[PartitionSource], decoding: Decoding) -> Self:
        topics = group_by(sources, lambda each: each.topic_generation)
        versions = tiers.for_each(
            topics, lambda key: () if decoding.raw else SchemaRegistry(tiers, topics[key]).schemas
        )
        decoders = (decoding.decoder(each) for each in versions.values() or [()])
        schemas, use_keys = zip(*((d.schema, d.may_decode_keys) for d in decoders), strict=True)
        fields = merge_columns(schemas)
        usual = [pa.field(name, _METADATA[name]) for name in _USUAL]
        if len(topics) > len({topic for topic, _generation in topics}):
            usual.append(pa.field("__generation", _METADATA["__generation"]))
        known = frozenset(field.name.lower() for field in fields)
        return cls(pa.schema([*fields, *usual]), decoding, versions, any(use_keys), known)

    def select(self, columns: Iterable[str] | None) -> Self:
        if columns is None:
            return self
        types = dict(zip(self.schema.names, self.schema.types, strict=True)) | _METADATA
        names = list(dict.fromkeys([columns] if isinstance(columns, str) else columns))
        if unknown := [name for name in names if name not in types]:
            raise UsageError(f"There is no column {unknown[0]!r}. There are: {', '.join(types)}.")
        return replace(self, schema=pa.schema([(name, types[name]) for name in names]))

    def only(self, source: PartitionSource) -> Self:
        """The same columns, with no more than it takes to read this topic."""
        key = source.topic_generation
        return replace(self, versions={key: self.versions[key]})


class Projector:
    """Makes rows into batches of a table. Their Arrow metadata, such as a checkpoint, is kept."""

    def __init__(self, tiers: Tiers, layout: TableLayout, *, takes_new_topics: bool = True) -> None:
        self._tiers = tiers
        self._layout = layout
        names = layout.schema.names
        self._fields = {name.lower() for name in names if name not in _METADATA}
        self._decoders: dict[PartitionSource, RowDecoder] = {}
        self._warned: set[tuple[Topic, str]] = set()
        self._new_topics: set[Topic] = set()
        self._raw_option = tiers.format_option("on_error", "raw")
        unused = () if takes_new_topics or layout.may_decode_keys else _KEY_COLUMNS
        self.row_columns = (
            *(name for name in names if name in _METADATA and name in ROW_SCHEMA.names),
            *(name for name in DECODE_COLUMNS if self._fields and name not in unused),
        )

    def project(self, part: Part) -> pa.RecordBatch:
        source, rows = part
        schema = self._layout.schema
        if not self._fields and self._layout.decoding.on_error == "raise":
            self._refuse_opaque(source, rows)
        if not schema:
            return rows.select([])
        decoded = self._decode(source, rows) if self._fields else {}

        def column(field: pa.Field) -> pa.Array:
            if field.name == "__messageId":
                return _message_ids(source, rows)
            if field.name == "__generation":
                return pa.repeat(pa.scalar(source.number, field.type), len(rows))
            if field.name in _METADATA:
                return rows[field.name]
            values = decoded.get(field.name.lower())
            return (
                pa.nulls(len(rows), field.type) if values is None else _fit(source, values, field)
            )

        batch = pa.record_batch(list(map(column, schema)), schema=schema)
        return batch.replace_schema_metadata(rows.schema.metadata)

    def project_ahead(self, parts: Iterable[Part]) -> Generator[pa.RecordBatch, None, None]:
        return on_several_cores(self.project, parts)

    def _refuse_opaque(self, source: PartitionSource, rows: pa.RecordBatch) -> None:
        """One such row can stand for many messages, so even a count would be wrong."""
        if has_opaque(rows):
            row = pc.index(rows["__opaque"].is_valid(), True).as_py()
            raise DecodeError(
                f"Entry {position_at(rows, row)} of {source.partition} cannot be split into "
                f"messages: it is {rows['__opaque'][row].as_py()}. Give the private key of an "
                f"encrypted topic, or get each such entry as one row with {self._raw_option}."
            )

    def _decode(self, source: PartitionSource, rows: pa.RecordBatch) -> dict[str, pa.Array]:
        if source not in self._decoders:
            self._decoders[source] = self._decoder(source)
        if self._layout.decoding.raw:
            index = rows.schema.get_field_index("__schemaVersion")
            rows = rows.set_column(index, "__schemaVersion", pa.nulls(len(rows), pa.binary()))
        for field in map(ROW_SCHEMA.field, _KEY_COLUMNS):
            if field.name not in rows.schema.names:
                rows = rows.append_column(field.name, pa.nulls(len(rows), field.type))
        batch = self._decoders[source].decode(rows)
        return dict(zip(map(str.lower, batch.schema.names), batch.columns, strict=True))

    def _decoder(self, source: PartitionSource) -> RowDecoder:
        decoding, registry = self._layout.decoding, SchemaRegistry(self._tiers, [source])
        versions = self._layout.versions.get(source.topic_generation)
        is_new = versions is None
        if versions is None:
            versions = () if decoding.raw else registry.schemas
        own = decoding.decoder(versions).schema.names
        fields = [name for name in own if name.lower() in self._fields]
        if is_new and not set(fields) - {"__raw", "__error", EXTRA}:
            raise DecodeError(
                f"{source.partition.base} is newer than this read, and has none of its fields. "
                "A new read, from the last checkpoint, will have columns for it."
            )
        if is_new:
            self._warn_of_new_fields(source.partition.base, own)
        return decoding.decoder(
            versions,
            fields=fields,
            find=registry.find,
            is_little_endian=registry.is_little_endian,
            raw_option=self._raw_option,
            warned=self._warned,
        )

    def _warn_of_new_fields(self, topic: Topic, fields: Iterable[str]) -> None:
        new = [name for name in fields if name.lower() not in self._layout.known_fields]
        if new and topic not in self._new_topics:
            self._new_topics.add(topic)
            log.warning(
                "%s is newer than this read, which has no columns for its fields %s. "
                "A new read will have them.",
                topic,
                ", ".join(new),
            )


def on_several_cores(
    project: Callable[[Part], pa.RecordBatch], parts: Iterable[Part], most: int = _DECODERS
) -> Generator[pa.RecordBatch, None, None]:
    """In order. For parts that need no waiting for."""
    threads = min(most, _DECODERS)
    # Not the tiers' many threads: the allocator keeps a heap for each one that has decoded.
    with ThreadPoolExecutor(threads, "decode") as pool:
        yield from read_ahead(parts, project, pool, cost=_cost, budget=threads + 1)


def _cost(part: Part) -> int:
    """A part with a huge message counts as several, so that few such are in memory at once."""
    return max(1, int(part[1].get_total_buffer_size()) // _USUAL_PART_BYTES)


def _fit(source: PartitionSource, values: pa.Array, field: pa.Field) -> pa.Array:
    try:
        return values.cast(field.type)
    except pa.ArrowException as error:
        raise UsageError(
            f"The topics disagree on the type of {field.name!r}: {source.partition.base} has "
            f"{values.type}, which does not fit {field.type}. Read that topic on its own, "
            "or leave the column out."
        ) from error


def _message_ids(source: PartitionSource, rows: pa.RecordBatch) -> pa.Array:
    ledger, entry, batch = (rows[name].cast(pa.string()) for name in POSITION_COLUMNS)
    return pc.binary_join_element_wise(ledger, entry, str(source.partition.index), batch, ":")
