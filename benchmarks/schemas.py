"""Topics that have a schema."""

from collections.abc import Iterable, Iterator
from typing import Any

from benchmarks.bench import Bench, Published
from offloader.broker import Schema
from offloader.topics import Topic
from offloader.wire.entries import build_entry, parse_entry

JSON, AVRO, KEY_VALUE, PROTOBUF_NATIVE = 2, 4, 15, 20  # Pulsar's numbers for the types

_FIRST_VERSION = bytes(8)


def record(name: str, /, **fields: object) -> dict[str, Any]:
    """An Avro record's schema."""
    listed = [{"name": key, "type": type_} for key, type_ in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def first_schema(type_: int, definition: bytes, *properties: tuple[str, str]) -> Schema:
    return Schema(_FIRST_VERSION, "benchmark", type_, definition, properties)


def publish_typed(
    bench: Bench, topic: str, entries: Iterable[tuple[bytes, int]], schema: Schema
) -> Published:
    """As `Bench.publish`, with the schema's version in each entry."""

    def typed() -> Iterator[tuple[bytes, int]]:
        for entry, count in entries:
            _, metadata, payload = parse_entry(entry)
            metadata.schema_version = schema.version
            yield build_entry(metadata, bytes(payload)), count

    published = bench.publish(topic, typed())
    bench.broker.register_schema(Topic.parse(topic), schema)
    return published
