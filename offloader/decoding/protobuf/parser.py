"""Protobuf payloads, by their descriptors."""

import json
from base64 import b64decode
from collections.abc import Iterable
from decimal import Decimal
from functools import partial
from operator import attrgetter
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor as Described

from offloader.decoding.parser import Parser
from offloader.decoding.values.scalars import MICROS_A_SECOND
from offloader.decoding.values.types import (
    Field,
    Kind,
    SchemaLimits,
    ValueType,
    recursion,
    whole_record,
)

_SCALARS = {
    Described.CPPTYPE_BOOL: Kind.BOOLEAN,
    Described.CPPTYPE_INT32: Kind.INT,
    Described.CPPTYPE_UINT32: Kind.LONG,
    Described.CPPTYPE_INT64: Kind.LONG,
    Described.CPPTYPE_FLOAT: Kind.FLOAT,
    Described.CPPTYPE_DOUBLE: Kind.DOUBLE,
    Described.CPPTYPE_STRING: Kind.STRING,
}
_UINT64_DIGITS = 20
_WRAPPERS = "google/protobuf/wrappers.proto"


class ProtobufParser(Parser):
    has_empty_value = True

    def __init__(self, files: Iterable[Any], root_name: str) -> None:
        root = _pool_of({file.name: file for file in files}).FindMessageTypeByName(root_name)
        self._class = message_factory.GetMessageClass(root)
        self.type = _message(root, {}, SchemaLimits())

    def parse(self, payload: bytes) -> Any:
        return self._class.FromString(payload)


def native_descriptors(definition: bytes) -> tuple[Iterable[Any], str]:
    """The files, and the name of the root message."""
    described = json.loads(definition)
    files = descriptor_pb2.FileDescriptorSet.FromString(b64decode(described["fileDescriptorSet"]))
    return files.file, described["rootMessageTypeName"]


def _pool_of(files: dict[str, Any]) -> Any:
    """A file must be added after those that it imports, and Java lists them in any order."""
    pool = descriptor_pool.DescriptorPool()

    def add(name: str) -> None:
        if file := files.pop(name, None):
            for dependency in file.dependency:
                add(dependency)
            pool.Add(file)

    for name in list(files):
        add(name)
    return pool


def _message(descriptor: Any, inside: dict[str, ValueType], limits: SchemaLimits) -> ValueType:
    name = descriptor.full_name
    if name in inside:
        return recursion(inside[name])
    if name == "google.protobuf.Timestamp":
        return ValueType(Kind.TIMESTAMP, lambda at: at.seconds * MICROS_A_SECOND + at.nanos // 1000)
    if descriptor.file.name == _WRAPPERS:
        wrapped = _single(descriptor.fields_by_name["value"], inside, limits)
        read = wrapped.read
        wrapped.read = (lambda box: read(box.value)) if read else attrgetter("value")
        return wrapped
    type_ = ValueType(Kind.RECORD, name=descriptor.name)
    type_.fields = [_field(each, inside | {name: type_}, limits) for each in descriptor.fields]
    type_.read = whole_record(type_.fields)
    return type_


def _field(described: Any, inside: dict[str, ValueType], limits: SchemaLimits) -> Field:
    limits.count(len(inside))
    name, entry = described.name, described.message_type
    default: Any
    if entry and entry.GetOptions().map_entry:
        item = _single(entry.fields_by_name["value"], inside, limits)
        type_, default = ValueType(Kind.MAP, partial(_read_map, item), inner=item), {}
    elif described.is_repeated:
        item = _single(described, inside, limits)
        type_ = ValueType(Kind.LIST, lambda items: list(map(item.plain, items)), inner=item)
        default = []
    else:
        type_ = _single(described, inside, limits)
        is_nullable = described.has_presence and not described.has_default_value
        default = None if is_nullable else type_.plain(described.default_value)

    def take(message: Any) -> Any:
        if default is None and not message.HasField(name):
            return None
        return type_.plain(getattr(message, name))

    return Field(name, type_, default, number=described.number, take=take)


def _single(described: Any, inside: dict[str, ValueType], limits: SchemaLimits) -> ValueType:
    if described.message_type:
        return _message(described.message_type, inside, limits)
    if described.enum_type:
        names = {each.number: each.name for each in reversed(described.enum_type.values)}
        return ValueType(Kind.STRING, lambda number: names.get(number) or str(number))
    if described.cpp_type == Described.CPPTYPE_UINT64:
        return ValueType(Kind.DECIMAL, Decimal, precision=_UINT64_DIGITS)
    if described.type == Described.TYPE_BYTES:
        return ValueType(Kind.BYTES)
    kind = _SCALARS[described.cpp_type]
    return ValueType(kind, _checked_text if kind is Kind.STRING else None)


def _checked_text(text: str | bytes) -> str:
    """proto2 hands over a string that is not UTF-8 as bytes."""
    return text if isinstance(text, str) else text.decode()


def _read_map(item: ValueType, entries: Any) -> dict[str, Any]:
    # Sorted, because the order of a Protobuf map differs from one process to the next.
    return {
        key if isinstance(key, str) else json.dumps(key): item.plain(entries[key])
        for key in sorted(entries)
    }
