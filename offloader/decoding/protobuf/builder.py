"""Builds the type that a Protobuf descriptor describes, with the steps that read it."""

import json
import struct
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from functools import partial
from operator import itemgetter
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Described
from google.protobuf.descriptor_pb2 import DescriptorProto, FeatureSet, FieldDescriptorProto

from offloader.decoding.tapes.plan import Cell, Step, hash_table
from offloader.decoding.values.scalars import MICRO, MICROS_A_SECOND
from offloader.decoding.values.types import (
    Field,
    Kind,
    SchemaLimits,
    ValueType,
    for_each,
    recursion,
    whole_record,
)
from offloader.segment.kernels import protobuf as kernel
from offloader.segment.kernels import tape

Built = tuple[ValueType, Step]
Inside = dict[str, Built]  # the messages that we are inside

_SCALARS = {
    Described.TYPE_BOOL: (Kind.BOOLEAN, kernel.READ_BOOL, tape.BOOLEAN),
    Described.TYPE_INT32: (Kind.INT, kernel.READ_INT32, tape.INTEGER),
    Described.TYPE_SINT32: (Kind.INT, kernel.READ_SINT32, tape.INTEGER),
    Described.TYPE_SFIXED32: (Kind.INT, kernel.READ_SFIXED32, tape.INTEGER),
    Described.TYPE_UINT32: (Kind.LONG, kernel.READ_UINT32, tape.INTEGER),
    Described.TYPE_FIXED32: (Kind.LONG, kernel.READ_FIXED32, tape.INTEGER),
    Described.TYPE_INT64: (Kind.LONG, kernel.READ_INT64, tape.INTEGER),
    Described.TYPE_SINT64: (Kind.LONG, kernel.READ_SINT64, tape.INTEGER),
    Described.TYPE_SFIXED64: (Kind.LONG, kernel.READ_SFIXED64, tape.INTEGER),
    Described.TYPE_UINT64: (Kind.DECIMAL, kernel.READ_UINT64, tape.UNSIGNED),
    Described.TYPE_FIXED64: (Kind.DECIMAL, kernel.READ_FIXED64, tape.UNSIGNED),
    Described.TYPE_FLOAT: (Kind.FLOAT, kernel.READ_FLOAT, tape.FLOAT),
    Described.TYPE_DOUBLE: (Kind.DOUBLE, kernel.READ_DOUBLE, tape.DOUBLE),
    Described.TYPE_ENUM: (Kind.STRING, kernel.READ_INT32, tape.INTEGER),
    Described.TYPE_STRING: (Kind.STRING, kernel.READ_STRING, tape.TEXT),
    Described.TYPE_BYTES: (Kind.BYTES, kernel.READ_BYTES, tape.BYTES),
}
_LAYOUTS = {tape.FLOAT: "<f", tape.DOUBLE: "<d", tape.UNSIGNED: "<Q"}
_UINT64_DIGITS = 20
_TIMESTAMP = "google.protobuf.Timestamp"
_WRAPPERS = "google/protobuf/wrappers.proto"


class MessageBuilder:
    """For one root message. `files` are the FileDescriptorProtos, by name."""

    def __init__(self, files: Mapping[str, Any]) -> None:
        self._files = files
        self._limits = SchemaLimits()

    def message(self, descriptor: Any, inside: Inside) -> Built:
        name, parts = descriptor.full_name, list[Step]()
        if name in inside:
            return recursion(inside[name][0]), inside[name][1]
        if name == _TIMESTAMP:
            described = [descriptor.fields_by_name[each] for each in ("seconds", "nanos")]
            return ValueType(Kind.TIMESTAMP, _micros), self._of_scalars(described)
        if descriptor.file.name == _WRAPPERS:
            value = descriptor.fields_by_name["value"]
            return self._scalar(value)[0], replace(
                self._of_scalars([value]), size=kernel.IS_WRAPPER
            )
        type_ = ValueType(Kind.RECORD, name=descriptor.name)
        table = hash_table([each.number for each in descriptor.fields])
        step = Step(kernel.READ_MESSAGE, parts=parts, table=table)
        built = [self._field(each, inside | {name: (type_, step)}) for each in descriptor.fields]
        type_.fields = [field for field, _ in built]
        type_.read = whole_record(type_.fields)
        parts += (part for _, part in built)
        return type_, step

    def _field(self, described: Any, inside: Inside) -> tuple[Field, Step]:
        self._limits.count(len(inside))
        name, entry = described.name, described.message_type
        default: Any
        if entry and entry.GetOptions().map_entry:
            key, value = (entry.fields_by_name[each] for each in ("key", "value"))
            item, item_step = self._single(value, inside)
            type_, default = ValueType(Kind.MAP, partial(_read_map, item), inner=item), {}
            parts, table = [self._scalar(key)[1], item_step], hash_table([key.number, value.number])
            step = Step(kernel.READ_MAP, parts=parts, table=table, blank=(tape.MAP, 0))
        elif described.is_repeated:
            item, item_step = self._single(described, inside)
            type_, default = ValueType(Kind.LIST, for_each(Kind.LIST, item.read), inner=item), []
            step = Step(kernel.READ_REPEATED, parts=[item_step], blank=(tape.LIST, 0))
        else:
            type_, step = self._single(described, inside)
            if described.has_presence and not described.has_default_value:
                step, default = replace(step, blank=(tape.ABSENT, 0)), None
            else:
                default = type_.plain(_default(described, step.blank[0]))
        oneof = described.containing_oneof
        others = [each.index for each in (oneof.fields if oneof else ()) if each.name != name]
        step = replace(step, name=name, key=[len(others), *others] if others else ())
        take = (lambda message: type_.plain(message[name])) if type_.read else itemgetter(name)
        number, declared = described.number, _declared_type(described)
        return Field(name, type_, default, number=number, protobuf_type=declared, take=take), step

    def _single(self, described: Any, inside: Inside) -> Built:
        if not described.message_type:
            return self._scalar(described)
        type_, step = self.message(described.message_type, inside)
        is_group = described.type == Described.TYPE_GROUP
        return type_, replace(step, op=kernel.READ_GROUP) if is_group else step

    def _of_scalars(self, fields: list[Any]) -> Step:
        parts = [replace(self._scalar(each)[1], name=each.name) for each in fields]
        table = hash_table([each.number for each in fields])
        return Step(kernel.READ_MESSAGE, parts=parts, table=table)

    def _scalar(self, described: Any) -> Built:
        kind, op, tag = _SCALARS[described.type]
        type_, table = ValueType(kind), []
        if enum := described.enum_type:
            names = {each.number: each.name for each in reversed(enum.values)}
            type_.read = lambda number: names.get(number) or str(number)
            table = hash_table(list(names)) if enum.is_closed else []
        elif kind is Kind.DECIMAL:
            type_ = ValueType(kind, Decimal, precision=_UINT64_DIGITS)
        elif kind is Kind.STRING and not self._checks_text(described):
            type_.read, op, tag = bytes.decode, kernel.READ_BYTES, tape.BYTES
        return type_, Step(op, table=table, blank=_cell(tag, _default(described, tag)))

    def _checks_text(self, described: Any) -> bool:
        """Whether text that is not UTF-8 spoils the whole message, and not only its field."""
        file = self._files[described.containing_type.file.name]
        if file.syntax != "editions":
            return bool(file.syntax == "proto3")
        message = DescriptorProto()
        described.containing_type.CopyToProto(message)  # `GetOptions` leaves the features out.
        own = message.field[described.index].options.features.utf8_validation
        return bool((own or file.options.features.utf8_validation) != FeatureSet.NONE)


def _declared_type(described: Any) -> str:
    message, named = described.message_type, described.message_type or described.enum_type
    name = FieldDescriptorProto.Type.Name(described.type).removeprefix("TYPE_").lower()
    if message and message.GetOptions().map_entry:
        return f"map of {_declared_type(message.fields_by_name['value'])}"
    if message and message.file.name == _WRAPPERS:
        name = _declared_type(message.fields_by_name["value"])
    elif message and message.full_name == _TIMESTAMP:
        name = _TIMESTAMP
    elif named:
        name += f":{named.name}"
    return f"repeated {name}" if described.is_repeated else name


def _default(described: Any, tag: int) -> Any:
    """As a tape gives it."""
    if described.is_repeated:
        return b"" if tag >= tape.TEXT else 0
    default = described.default_value
    return default.encode() if tag == tape.BYTES and isinstance(default, str) else default


def _cell(tag: int, value: Any) -> Cell:
    if tag in _LAYOUTS:
        return tag, int.from_bytes(struct.pack(_LAYOUTS[tag], value), "little", signed=True)
    return tag, value.encode() if isinstance(value, str) else value


def _micros(timestamp: dict[str, int]) -> int:
    return timestamp["seconds"] * MICROS_A_SECOND + timestamp["nanos"] // MICRO


def _read_map(item: ValueType, entries: dict[Any, Any]) -> dict[str, Any]:
    """Sorted, because writers put the entries of a map in any order."""
    return {_key_text(key): item.plain(entries[key]) for key in sorted(entries)}


def _key_text(key: Any) -> str:
    if isinstance(key, bytes):
        return key.decode()
    return key if isinstance(key, str) else json.dumps(key)
