"""Descriptors for Java's plain PROTOBUF schema.

Its definition is in Avro's language. A property adds the number and the Protobuf type of each of
the root's fields, but not those inside other messages, nor the numbers of an enum's symbols. To
guess would give wrong values, so such a message stays bytes, and an enum a number.
"""

import json
from typing import Any

from google.protobuf import descriptor_pb2, timestamp_pb2, wrappers_pb2
from google.protobuf.descriptor_pb2 import DescriptorProto
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Described

from offloader.decoding.avro_schema.builder import type_name_of

PARSING_INFO = "__PARSING_INFO__"

_ROOT = "Root"
_KNOWN_FILES = (timestamp_pb2.DESCRIPTOR, wrappers_pb2.DESCRIPTOR)
_KNOWN_MESSAGES = {name for file in _KNOWN_FILES for name in file.message_types_by_name}
# Avro's types that stand for just one of Protobuf's. An int or a long can be any of five.
_CERTAIN = {
    "string": Described.TYPE_STRING,
    "bytes": Described.TYPE_BYTES,
    "boolean": Described.TYPE_BOOL,
    "float": Described.TYPE_FLOAT,
    "double": Described.TYPE_DOUBLE,
}


def descriptors(definition: bytes, parsing_info: str) -> tuple[list[Any], str]:
    """The files, and the name of the root message."""
    record = json.loads(definition)
    declared = {field["name"]: field for field in record["fields"]}
    root = DescriptorProto(name=_ROOT)
    for info in json.loads(parsing_info):
        field = root.field.add(name=info["name"], number=info["number"])
        is_repeated = info["label"] == "LABEL_REPEATED"
        field.label = Described.LABEL_REPEATED if is_repeated else Described.LABEL_OPTIONAL
        if info["type"] == "MESSAGE":
            _describe_message(root, field, _single(declared[field.name]["type"]))
            continue
        type_ = "INT32" if info["type"] == "ENUM" else info["type"]
        field.type = Described.Type.Value(f"TYPE_{type_}")
        if not is_repeated:
            field.default_value = _default(info["type"], declared[field.name].get("default"))
    files = [descriptor_pb2.FileDescriptorProto.FromString(f.serialized_pb) for f in _KNOWN_FILES]
    imports = [file.name for file in files]
    own = descriptor_pb2.FileDescriptorProto(name="root", dependency=imports, message_type=[root])
    return [*files, own], _ROOT


def _describe_message(root: Any, field: Any, type_: Any) -> None:
    is_named = isinstance(type_, str)
    name = type_ if is_named else f"{type_.get('namespace')}.{type_.get('name')}"
    package, _, short_name = name.rpartition(".")
    entry = {} if is_named else {each["name"]: each["type"] for each in type_.get("fields", ())}
    map_name = "".join(word[:1].upper() + word[1:] for word in field.name.split("_")) + "Entry"
    is_map = short_name == map_name and list(entry) == ["key", "value"]
    parts = [_CERTAIN.get(str(type_name_of(each))) for each in entry.values()]
    field.type = Described.TYPE_MESSAGE
    if package.startswith("com.google.protobuf") and short_name in _KNOWN_MESSAGES:
        field.type_name = f".google.protobuf.{short_name}"
    elif is_map and all(parts) and field.label == Described.LABEL_REPEATED:
        nested = root.nested_type.add(name=map_name, options={"map_entry": True})
        for number, (part, its_type) in enumerate(zip(entry, parts, strict=True), 1):
            nested.field.add(name=part, number=number, type=its_type, label="LABEL_OPTIONAL")
        field.type_name = f".{_ROOT}.{map_name}"
    else:
        field.type = Described.TYPE_BYTES


def _single(type_: Any) -> Any:
    """Without the array or the union with null that is around it."""
    if isinstance(type_, list):
        return next(each for each in type_ if type_name_of(each) != "null")
    return type_["items"] if isinstance(type_, dict) and type_["type"] == "array" else type_


def _default(type_: str, default: Any) -> str:
    """Nothing says if a field has presence, so an absent one is what its getter gives."""
    if type_ == "STRING":
        return str(default or "")
    if type_ == "BYTES":
        return ""
    if type_ == "BOOL":
        return "true" if default is True else "false"
    is_number = isinstance(default, int | float) and type_ != "ENUM"
    return str(default) if is_number else "0"
