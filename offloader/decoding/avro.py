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

from offloader.decoding import connect
from offloader.decoding.avro_batches import read_batch
from offloader.decoding.codec import Codec
from offloader.decoding.definitions import (
    MICRO,
    PRIMITIVES,
    RECORDS,
    Definition,
    Dialect,
    decimal_digits,
    is_null,
    temporal,
)
from offloader.decoding.scalars import (
    decimal_text,
    iso_timestamp,
    time_of_day,
    unscaled_decimal,
)
from offloader.decoding.shapes import (
    MAX_VALUE_DEPTH,
    Convert,
    Field,
    Kind,
    Shape,
    each_item,
    each_value,
    plain,
    whole_record,
)
from offloader.segment.kernels.avro import Walker, plan

_STRUCTURAL_KEYS = ("name", "namespace", "symbols", "size")
# How many bytes to pass over: Kafka Connect's converter starts with a zero and a schema id.
_READ_OFFSET = "__AVRO_READ_OFFSET__"


class AvroCodec(Codec):
    def __init__(self, definition: bytes, properties: Mapping[str, str]) -> None:
        parsed = json.loads(definition)
        stated = {**(parsed if isinstance(parsed, dict) else {}), **properties}
        self._offset = max(int(stated.get(_READ_OFFSET, 0)), 0)
        self.shape = _Binary().shape(parsed)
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

    def read_at_once(
        self, payloads: pa.Array, pairs: dict[Field, Field], *, wants_extra: bool
    ) -> dict[Field, pa.Array] | None:
        if self.columns() is not self.shape.fields or not isinstance(self._schema, dict):
            return None
        if self._offset:
            if pc.any(pc.less_equal(pc.binary_length(payloads), self._offset)).as_py():
                return None
            payloads = pc.binary_slice(payloads, self._offset, 2**31 - 1)
        return read_batch(Walker(self._steps, MAX_VALUE_DEPTH), self.shape.fields, payloads, pairs)


class _Binary(Dialect):
    def scalar(self, definition: Definition) -> Shape:
        type_ = definition["type"]
        if timed := temporal(definition):
            kind, unit = timed
            if kind is Kind.STRING:
                return Shape(kind, lambda number: time_of_day(number * unit), name="time")
            is_plain = kind is Kind.DATE or unit == MICRO
            return Shape(kind, None if is_plain else lambda number: number * unit // MICRO)
        if (type_, connect.connect_name(definition)) == ("string", connect.ZONED_TIMESTAMP):
            return Shape(Kind.TIMESTAMP, iso_timestamp)
        if (type_, definition.get("java-class")) == ("int", "java.lang.Character"):
            return Shape(Kind.STRING, chr)
        if digits := decimal_digits(definition):
            precision, scale = digits
            return Shape(
                Kind.DECIMAL,
                lambda raw: unscaled_decimal(raw, scale),
                precision=precision,
                scale=scale,
            )
        if type_ == "fixed" and (definition.get("logicalType"), definition["size"]) == ("uuid", 16):
            return Shape(Kind.STRING, lambda raw: str(UUID(bytes=raw)))
        if type_ == "fixed":
            return Shape(Kind.BYTES)
        if type_ == "enum":
            return Shape(Kind.STRING, symbols=definition["symbols"])
        return Shape(PRIMITIVES[type_])

    def collection(self, kind: Kind, item: Shape, definition: Definition) -> Shape:
        each = each_item if kind is Kind.LIST else each_value
        return Shape(kind, each(item.read), inner=item)

    def union_reader(self, branches: Sequence[Field]) -> Convert:
        by_wrapper = {f"branch{index}": branch for index, branch in enumerate(branches)}

        def read(wrapped: dict[str, Any]) -> dict[str, Any]:
            ((wrapper, parsed),) = wrapped.items()
            branch = by_wrapper[wrapper]
            return {branch.name: plain(branch.shape, parsed)}

        return read

    def record_as_scalar(self, name: str, definition: Definition) -> Shape | None:
        if name != connect.VARIABLE_SCALE_DECIMAL:
            return None
        return Shape(Kind.STRING, lambda parts: decimal_text(parts["value"], parts["scale"]))

    def record_reader(self, record: Shape) -> Convert | None:
        fields = record.fields
        return whole_record(fields) if any(field.shape.read for field in fields) else None

    def taker(self, field: Field) -> Convert:
        name, shape = field.name, field.shape
        return (lambda record: plain(shape, record[name])) if shape.read else itemgetter(name)


def _bare(definition: Any, numbers: Iterator[int]) -> Any:
    """The same encoding, with nothing for fastavro to interpret.

    A record adds no bytes, so one around each branch of a union shows which was written.
    """
    if isinstance(definition, str):
        return definition
    if isinstance(definition, list):
        branches = [_bare(each, numbers) for each in definition]
        present = [index for index, each in enumerate(definition) if not is_null(each)]
        for place, index in enumerate(present if len(present) > 1 else ()):
            field = {"name": f"branch{place}", "type": branches[index]}
            name = f"__branch{next(numbers)}"
            branches[index] = {"type": "record", "name": name, "fields": [field]}
        return branches
    type_ = definition["type"]
    bare = {key: definition[key] for key in _STRUCTURAL_KEYS if key in definition}
    if type_ in RECORDS:
        fields = [
            {"name": field["name"], "type": _bare(field["type"], numbers)}
            for field in definition["fields"]
        ]
        return bare | {"type": "record", "fields": fields}
    if type_ in ("array", "map"):
        part = "items" if type_ == "array" else "values"
        return {"type": type_, part: _bare(definition[part], numbers)}
    return bare | {"type": type_} if type_ in ("enum", "fixed") else _bare(type_, numbers)
