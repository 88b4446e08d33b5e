"""Chooses the parser for a schema version. A new format is added here."""

import json
from collections.abc import Mapping

from offloader.broker import Schema
from offloader.decoding.avro.parser import AvroParser
from offloader.decoding.failures import BAD_INPUT, Undecodable, explain
from offloader.decoding.json.parser import JsonParser
from offloader.decoding.key_value import KeyValueParser
from offloader.decoding.parser import Parser
from offloader.decoding.primitives import FIXED_WIDTH, BytesParser, FixedWidthParser, StringParser
from offloader.decoding.protobuf.parser import ProtobufParser, native_descriptors
from offloader.decoding.protobuf.plain import PARSING_INFO, descriptors
from offloader.segment.kernels.encodings import halves

VERSION_BYTES = 8
LOST = -100  # in place of the type of a schema whose definition is gone. Pulsar has no such type

# By their numbers in Pulsar's protocol.
_TYPE_NAMES = (
    *("NONE", "STRING", "JSON", "PROTOBUF", "AVRO", "BOOLEAN", "INT8", "INT16", "INT32", "INT64"),
    *("FLOAT", "DOUBLE", "DATE", "TIME", "TIMESTAMP", "KEY_VALUE", "INSTANT", "LOCAL_DATE"),
    *("LOCAL_TIME", "LOCAL_DATE_TIME", "PROTOBUF_NATIVE", "AUTO_CONSUME", "EXTERNAL"),
)


def type_name(schema: Schema) -> str:
    if schema.type == LOST:
        return "lost"
    return _TYPE_NAMES[schema.type] if 0 <= schema.type < len(_TYPE_NAMES) else str(schema.type)


def format_version(version: bytes) -> str:
    is_number = len(version) == VERSION_BYTES
    return str(int.from_bytes(version)) if is_number else f"0x{version[:16].hex()}"


def parser_of(schema: Schema, *, is_little_endian: bool = False) -> Parser | Undecodable:
    if schema.type == LOST:
        return Undecodable("its definition was lost")
    try:
        return _parser(type_name(schema), schema.data, dict(schema.properties), is_little_endian)
    except BAD_INPUT as error:
        return Undecodable(f"its definition cannot be used: {explain(error)}")


def _parser(
    type_: str, definition: bytes, properties: Mapping[str, str], is_little_endian: bool
) -> Parser:
    match type_:
        case "AVRO":
            return AvroParser(definition, properties)
        case "JSON":
            return JsonParser(definition, properties)
        case "PROTOBUF_NATIVE":
            return ProtobufParser(*native_descriptors(definition))
        case "PROTOBUF" if PARSING_INFO in properties:  # Go's has no field numbers.
            return ProtobufParser(*descriptors(definition, properties[PARSING_INFO]))
        case "STRING":
            return StringParser(properties.get("__charset", "utf-8"))
        case "KEY_VALUE":
            parts = key_and_value(definition, properties)
            key, value = (_parser(*part, is_little_endian) for part in parts)
            is_separated = properties.get("kv.encoding.type") == "SEPARATED"
            return KeyValueParser(key, value, is_separated=is_separated)
    if type_ in FIXED_WIDTH:
        return FixedWidthParser(type_, is_little_endian=is_little_endian)
    return BytesParser()


def key_and_value(
    definition: bytes, properties: Mapping[str, str]
) -> list[tuple[str, bytes, dict[str, str]]]:
    """The type, definition and properties of each half of a KeyValue schema."""
    return [
        (
            properties.get(f"{part}.schema.type", "BYTES"),
            its_definition or b"",
            json.loads(properties.get(f"{part}.schema.properties") or "{}"),
        )
        for part, its_definition in zip(("key", "value"), halves(definition), strict=True)
    ]
