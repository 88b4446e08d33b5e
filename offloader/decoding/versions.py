"""One schema version, and its codec."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from offloader.broker import Schema
from offloader.decoding.avro import AvroCodec
from offloader.decoding.codec import BAD_INPUT, Codec, explain
from offloader.decoding.json_codec import JsonCodec
from offloader.decoding.key_value import KeyValueCodec, halves
from offloader.decoding.plain_protobuf import PARSING_INFO, descriptors
from offloader.decoding.primitives import FIXED_WIDTH, BytesCodec, FixedWidthCodec, StringCodec
from offloader.decoding.protobuf import ProtobufCodec, native_descriptors

VERSION_BYTES = 8

# By their numbers in Pulsar's protocol.
_TYPE_NAMES = dict(
    enumerate(
        [
            *("NONE", "STRING", "JSON", "PROTOBUF", "AVRO", "BOOLEAN", "INT8", "INT16", "INT32"),
            *("INT64", "FLOAT", "DOUBLE", "DATE", "TIME", "TIMESTAMP", "KEY_VALUE", "INSTANT"),
            *("LOCAL_DATE", "LOCAL_TIME", "LOCAL_DATE_TIME", "PROTOBUF_NATIVE", "AUTO_CONSUME"),
            "EXTERNAL",
        ]
    )
)


@dataclass(frozen=True)
class Undecodable:
    reason: str


def type_name(schema: Schema) -> str:
    return _TYPE_NAMES.get(schema.type, str(schema.type))


def format_version(version: bytes) -> str:
    is_number = len(version) == VERSION_BYTES
    return str(int.from_bytes(version)) if is_number else f"0x{version[:16].hex()}"


def codec_of(schema: Schema, *, is_little_endian: bool = False) -> Codec | Undecodable:
    try:
        return _codec(type_name(schema), schema.data, dict(schema.properties), is_little_endian)
    except BAD_INPUT as error:
        return Undecodable(f"its definition cannot be used: {explain(error)}")


def _codec(
    type_: str, definition: bytes, properties: Mapping[str, str], is_little_endian: bool
) -> Codec:
    match type_:
        case "AVRO":
            return AvroCodec(definition, properties)
        case "JSON":
            return JsonCodec(definition, properties)
        case "PROTOBUF_NATIVE":
            return ProtobufCodec(*native_descriptors(definition))
        case "PROTOBUF" if PARSING_INFO in properties:  # Go's has no field numbers.
            return ProtobufCodec(*descriptors(definition, properties[PARSING_INFO]))
        case "STRING":
            return StringCodec(properties.get("__charset", "utf-8"))
        case "KEY_VALUE":
            parts = key_and_value(definition, properties)
            key, value = (_codec(*part, is_little_endian) for part in parts)
            is_separated = properties.get("kv.encoding.type") == "SEPARATED"
            return KeyValueCodec(key, value, is_separated=is_separated)
    if type_ in FIXED_WIDTH:
        return FixedWidthCodec(type_, is_little_endian=is_little_endian)
    return BytesCodec()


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
