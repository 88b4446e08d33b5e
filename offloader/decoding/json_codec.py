"""JSON payloads, one at a time."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa

from offloader.decoding import json_values
from offloader.decoding.codec import Codec
from offloader.decoding.json_batches import read_batch
from offloader.decoding.json_dialect import MISFIT, JsonDialect, members_of, read_leaving
from offloader.decoding.json_values import Fraction
from offloader.decoding.remarks import remark
from offloader.decoding.shapes import MAX_VALUE_DEPTH, Field, Kind, Shape, plain
from offloader.decoding.showing import shown

_PYTHON_CLIENT_OPENING = b'{\n "'  # It indents by one space.
_JAVA_CLIENT_PROPERTY = "__jsr310ConversionEnabled"

_parse_exactly = json.JSONDecoder(parse_float=Fraction, parse_constant=Fraction).decode
_parse_to_show = json.JSONDecoder(parse_float=lambda n: _shown_number(n), parse_constant=str).decode


class _Unread(dict[str, Any]):
    """A document that the fields cannot be taken from. To them it is empty."""

    def __init__(self, document: Any) -> None:
        self.document = document


class JsonCodec(Codec):
    has_extra = True

    def __init__(self, definition: bytes, properties: Mapping[str, str]) -> None:
        self._dialect = JsonDialect(is_from_java=_JAVA_CLIENT_PROPERTY in properties)
        self.shape = self._dialect.shape(json.loads(definition))
        self._names = self._dialect.names.get(self.shape)  # None unless it is a record

    def adopt_shape(self, merged: Shape) -> None:
        self._dialect.adopt(self.shape, merged)
        self._names = self._dialect.names.get(self.shape)

    def parse(self, payload: bytes) -> Any:
        if self._dialect.has_bytes:
            json_values.bytes_are_text.set(payload.startswith(_PYTHON_CLIENT_OPENING))
        document = _parse_exactly(payload.decode())
        if self._dialect.is_recursive:
            _check_depth(payload, document)
        if document is None:
            return None
        if self._names is None:
            return _Unread(document)
        try:
            return members_of(self._names, document)
        except MISFIT as error:
            remark("", str(error), is_misfit=True)
            return _Unread(document)

    def value(self, parsed: Any) -> Any:
        if not isinstance(parsed, _Unread):
            fields = () if parsed is None else self.shape.fields
            return {field.name: field.take(parsed) for field in fields if field.take} or None
        if self._names:
            return None
        value, parsed.document = read_leaving(self.shape, parsed.document, "value")
        return value

    def extra(self, parsed: Any) -> str | None:
        if isinstance(parsed, _Unread):
            left = parsed.document
        else:  # Sorted, since what was put back has lost its place.
            left = dict(sorted(parsed.items())) if parsed else None
        return None if left is None else json_values.as_json(left)

    def show(self, payload: bytes) -> Any:
        """The document as it is, with any fields that the schema leaves out."""
        document = _parse_to_show(payload.decode())
        _check_depth(payload, document)
        return (
            self._format_connect_values(self.shape, document)
            if self._dialect.connect_types
            else document
        )

    def _format_connect_values(self, shape: Shape, written: Any) -> Any:
        """Kafka Connect's decimals and times say nothing without their schema."""
        if shape in self._dialect.connect_types:
            with suppress(*MISFIT):
                exact = Fraction(written) if isinstance(written, float) else written
                return shown(shape, plain(shape, exact))
        match shape.kind, written:
            case Kind.RECORD, dict():
                fields: Sequence[Field] = [each for each in shape.fields if each.name in written]
                return written | {
                    f.name: self._format_connect_values(f.shape, written[f.name]) for f in fields
                }
            case Kind.LIST, list():
                return [self._format_connect_values(shape.item, each) for each in written]
            case Kind.MAP, dict():
                return {
                    key: self._format_connect_values(shape.item, each)
                    for key, each in written.items()
                }
        return written

    def read_at_once(
        self, payloads: pa.Array, pairs: dict[Field, Field], *, wants_extra: bool
    ) -> dict[Field, pa.Array] | None:
        if self._names is None:
            return None
        return read_batch(self.shape, payloads, pairs, wants_extra=wants_extra)


def _shown_number(written: str) -> float | str:
    """A number with more digits than a float has, such as a BigDecimal, stays text."""
    number = float(written)
    is_exact = len(written) < 16 or Decimal(repr(number)) == Decimal(written)
    return number if is_exact and math.isfinite(number) else written


def _check_depth(payload: bytes, document: Any) -> None:
    if payload.count(b"{") + payload.count(b"[") <= MAX_VALUE_DEPTH:
        return
    level = [document]
    for _ in range(MAX_VALUE_DEPTH + 1):
        nested = [each for each in level if isinstance(each, dict | list)]
        level = [v for each in nested for v in (each.values() if isinstance(each, dict) else each)]
    if level:
        raise RecursionError
