"""A topic's schema versions, as `offloader schema` reports them."""

import json
from base64 import b64encode
from typing import Any

from offloader.broker import Schema
from offloader.decoding.codec import BAD_INPUT, Codec
from offloader.decoding.decoder import RowDecoder
from offloader.decoding.evolution import merge
from offloader.decoding.registry import SchemaRegistry, Superseded
from offloader.decoding.shapes import Kind, Shape
from offloader.decoding.versions import codec_of, format_version, key_and_value, type_name

_SQL_NAMES = {
    Kind.INT: "integer",
    Kind.LONG: "bigint",
    Kind.BYTES: "binary",
    Kind.TIMESTAMP: "timestamptz",
    Kind.LOCAL_TIMESTAMP: "timestamp",
}


def describe(book: SchemaRegistry) -> dict[str, Any]:
    return {
        "versions": [_version(each, book.is_in_bucket(each)) for each in book.schemas],
        "columns": [
            {"name": column.column, "type": _format(column.shape)}
            for column in RowDecoder(book.schemas).columns
        ],
    }


def _version(schema: Schema, is_in_bucket: bool) -> dict[str, Any]:
    codec, number = codec_of(schema), format_version(schema.version)
    fields = codec.columns() if isinstance(codec, Codec) else ()
    return {
        "version": int(number) if number.isdigit() else number,
        "type": type_name(schema),
        "in_bucket": is_in_bucket,
        "superseded": isinstance(schema, Superseded),
        "fields": [{"name": each.name, "type": _format(merge([each.shape]))} for each in fields],
        "error": None if isinstance(codec, Codec) else codec.reason,
        "definition": _definition(type_name(schema), schema.data, dict(schema.properties)),
        "properties": dict(schema.properties),
    }


def _definition(type_: str, data: bytes, properties: dict[str, str]) -> Any:
    try:
        if type_ == "KEY_VALUE":
            key, value = (_definition(*part) for part in key_and_value(data, properties))
            return {"key": key, "value": value}
        return json.loads(data, parse_constant=str) if data else None
    except BAD_INPUT:
        return b64encode(data).decode()


def _format(shape: Shape) -> str:
    match shape.kind:
        case Kind.RECORD | Kind.UNION:
            fields = ", ".join(f"{each.column} {_format(each.shape)}" for each in shape.fields)
            return f"struct({fields})"
        case Kind.LIST:
            return f"list({_format(shape.item)})"
        case Kind.MAP:
            return f"map(string, {_format(shape.item)})"
        case Kind.DECIMAL:
            return f"decimal({shape.precision}, {shape.scale})"
    return _SQL_NAMES.get(shape.kind, shape.kind.name.lower())
