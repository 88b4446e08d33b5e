"""Avro's binary encoding, through fastavro where a batch cannot be read at once."""

import json
from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from itertools import count
from operator import itemgetter
from typing import Any
from uuid import UUID

import fastavro
import pyarrow as pa
import pyarrow.compute as pc
from fastavro.schema import SchemaParseException

from offloader.decoding.avro.batches import read_batch
from offloader.decoding.avro_schema import logical_types
from offloader.decoding.avro_schema.builder import RECORDS, TypeBuilder, type_name_of
from offloader.decoding.avro_schema.logical_types import Definition
from offloader.decoding.parser import Parser
from offloader.decoding.values.scalars import decimal_text, iso_timestamp
from offloader.decoding.values.types import (
    MAX_VALUE_DEPTH,
    Columns,
    Convert,
    Field,
    Kind,
    Pairs,
    ValueType,
    for_each,
    whole_record,
)
from offloader.segment.kernels.avro import Walker, plan

_STRUCTURAL_KEYS = ("name", "namespace", "symbols", "size")
# How many bytes to pass over: Kafka Connect's converter starts with a zero and a schema id.
_READ_OFFSET = "__AVRO_READ_OFFSET__"


class AvroParser(Parser):
    def __init__(self, definition: bytes, properties: Mapping[str, str]) -> None:
        parsed = json.loads(definition)
        stated = {**(parsed if isinstance(parsed, dict) else {}), **properties}
        self._offset = max(int(stated.get(_READ_OFFSET, 0)), 0)
        self.type = _AvroTypeBuilder().build(parsed)
        named: dict[str, Any] = {}
        try:
            self._schema = fastavro.parse_schema(_bare(parsed, count()), named)
        except SchemaParseException as error:
            raise ValueError(error) from error
        self._steps = plan(self._schema, named)

    def parse(self, payload: bytes) -> Any:
        if len(payload) < self._offset:
            raise EOFError
        payload = payload[self._offset :]
        # fastavro believes any count, and takes an index of -1 for the last branch or symbol.
        Walker(self._steps, MAX_VALUE_DEPTH).check(payload)
        return fastavro.schemaless_reader(BytesIO(payload), self._schema)

    def read_batch(self, payloads: pa.Array, pairs: Pairs, *, wants_extra: bool) -> Columns | None:
        if self.columns() is not self.type.fields or not isinstance(self._schema, dict):
            return None
        if self._offset:
            if pc.any(pc.less_equal(pc.binary_length(payloads), self._offset)).as_py():
                return None
            payloads = pc.binary_slice(payloads, self._offset, 2**31 - 1)
        return read_batch(Walker(self._steps, MAX_VALUE_DEPTH), self.type.fields, payloads, pairs)


class _AvroTypeBuilder(TypeBuilder):
    def scalar(self, definition: Definition) -> ValueType:
        if logical := logical_types.logical_type(definition):
            return logical
        match definition:
            case {"type": "string", "connect.name": logical_types.ZONED_TIMESTAMP}:
                return ValueType(Kind.TIMESTAMP, iso_timestamp)
            case {"type": "int", "java-class": "java.lang.Character"}:
                return ValueType(Kind.STRING, chr)
            case {"type": "fixed"}:
                if (definition.get("logicalType"), definition["size"]) == ("uuid", 16):
                    return ValueType(Kind.STRING, lambda raw: str(UUID(bytes=raw)))
                return ValueType(Kind.BYTES)
            case {"type": "enum"}:
                return ValueType(Kind.STRING, symbols=definition["symbols"])
        return ValueType(Kind[definition["type"].upper()])  # Kinds are named as Avro's primitives.

    def collection(self, kind: Kind, item: ValueType, definition: Definition) -> ValueType:
        return ValueType(kind, for_each(kind, item.read), inner=item)

    def union_reader(self, branches: Sequence[Field]) -> Convert:
        by_wrapper = {f"branch{index}": branch for index, branch in enumerate(branches)}

        def read(wrapped: dict[str, Any]) -> dict[str, Any]:
            ((wrapper, parsed),) = wrapped.items()
            branch = by_wrapper[wrapper]
            return {branch.name: branch.type.plain(parsed)}

        return read

    def record_as_scalar(self, name: str, definition: Definition) -> ValueType | None:
        if name != logical_types.VARIABLE_SCALE_DECIMAL:
            return None
        return ValueType(Kind.STRING, lambda parts: decimal_text(parts["value"], parts["scale"]))

    def record_reader(self, record: ValueType) -> Convert | None:
        fields = record.fields
        return whole_record(fields) if any(field.type.read for field in fields) else None

    def taker(self, field: Field) -> Convert:
        name, type_ = field.name, field.type
        return (lambda record: type_.plain(record[name])) if type_.read else itemgetter(name)


def _bare(definition: Any, numbers: Iterator[int]) -> Any:
    """The same encoding, with nothing for fastavro to interpret.

    A record adds no bytes, so one around each branch of a union shows which was written.
    """
    if isinstance(definition, str):
        return definition
    if isinstance(definition, list):
        branches = [_bare(each, numbers) for each in definition]
        present = [index for index, each in enumerate(definition) if type_name_of(each) != "null"]
        for place, index in enumerate(present if len(present) > 1 else ()):
            field = {"name": f"branch{place}", "type": branches[index]}
            name = f"__branch{next(numbers)}"
            branches[index] = {"type": "record", "name": name, "fields": [field]}
        return branches
    type_name = definition["type"]
    bare = {key: definition[key] for key in _STRUCTURAL_KEYS if key in definition}
    if type_name in RECORDS:
        fields = [
            {"name": field["name"], "type": _bare(field["type"], numbers)}
            for field in definition["fields"]
        ]
        return bare | {"type": "record", "fields": fields}
    if type_name in ("array", "map"):
        part = "items" if type_name == "array" else "values"
        return {"type": type_name, part: _bare(definition[part], numbers)}
    if type_name in ("enum", "fixed"):
        return bare | {"type": type_name}
    return _bare(type_name, numbers)
