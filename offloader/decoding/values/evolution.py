"""One set of columns for all versions of a schema, and how each version's values get there."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from offloader.decoding.values.printing import as_text
from offloader.decoding.values.scalars import capped_day, capped_timestamp, exact_double
from offloader.decoding.values.types import (
    MAX_DECIMAL_DIGITS,
    Convert,
    Field,
    Kind,
    Pairs,
    ValueType,
    for_each,
)

# What each kind can hold besides itself, narrowest first: Avro's promotions.
_WIDER = {
    Kind.LONG: {Kind.INT},
    Kind.DOUBLE: {Kind.INT, Kind.LONG, Kind.FLOAT},
    Kind.BYTES: {Kind.STRING},
}
_PROTOBUF_WIDEST = {
    **dict.fromkeys(("int32", "uint32", "uint64"), "int64"),
    "sint32": "sint64",
    "float": "double",
    "string": "bytes",
}
_WIDEN: dict[Kind, Convert] = {Kind.DOUBLE: exact_double, Kind.BYTES: str.encode}
_CAPS: dict[Kind, Convert] = {
    Kind.DATE: capped_day,
    Kind.TIMESTAMP: capped_timestamp,
    Kind.LOCAL_TIMESTAMP: capped_timestamp,
}


class IncompatibleError(ValueError):
    """A version that came after the columns were fixed has a value that they cannot hold."""


def can_hold(kind: Kind, other: Kind) -> bool:
    return kind is other or other in _WIDER.get(kind, ())


def merge(types: Sequence[ValueType]) -> ValueType:
    """The narrowest type that holds them all, newest first. Text holds anything."""
    types = [type_ for type_ in types if type_.kind is not Kind.NULL]
    kinds = {type_.kind for type_ in types}
    if Kind.UNION in kinds:
        return ValueType(Kind.UNION, fields=merge_fields([branches_of(type_) for type_ in types]))
    if len(kinds) != 1:
        holders = (kind for kind, held in _WIDER.items() if kinds and kinds <= {kind, *held})
        return ValueType(next(holders, Kind.STRING))
    kind = kinds.pop()
    match kind:
        case Kind.LIST | Kind.MAP:
            return ValueType(kind, inner=merge([type_.item for type_ in types]))
        case Kind.RECORD:
            # Neither Parquet nor DuckDB has a struct without fields.
            fields = merge_fields([type_.fields for type_ in types])
            return ValueType(kind if fields else Kind.STRING, fields=fields)
        case Kind.DECIMAL:
            scale = max(0, *(type_.scale for type_ in types))
            precision = scale + max(type_.precision - type_.scale for type_ in types)
            fits = precision <= MAX_DECIMAL_DIGITS
            return ValueType(kind if fits else Kind.STRING, precision=precision, scale=scale)
        case Kind.RECURSION:
            return ValueType(Kind.STRING)
    return ValueType(kind)


def merge_fields(
    versions: Sequence[Sequence[Field]], reserved: Collection[str] = ()
) -> list[Field]:
    """The newest version's fields, and then those that it dropped."""
    columns: list[Field] = []
    newer_numbers: set[int | None] = set()
    for age, fields in enumerate(versions):
        pairs = pair_up(columns, fields)
        for column, field in pairs.items():
            column.aliases |= field.aliases
            column.former_names |= {field.name}
        paired = set(pairs.values())
        columns += [
            replace(
                field,
                default=None if age else field.default,
                # Or it would draw a newer version's field out of the column of its name.
                number=None if field.number in newer_numbers else field.number,
            )
            for field in fields
            if field not in paired
        ]
        newer_numbers.update(field.number for field in fields)
    pairings = [pair_up(columns, fields) for fields in versions]
    types = [merge([pairs[each].type for pairs in pairings if each in pairs]) for each in columns]
    for column, type_ in zip(columns, types, strict=True):
        if column.default is not None and (adapt := adapter(column.type, type_)):
            default, column.default = column.default, None
            with suppress(ValueError):  # as for a default that is not of the field's type
                column.default = adapt(default)
        column.type = type_
    _name(columns, reserved)
    return columns


def pair_up(columns: Sequence[Field], fields: Sequence[Field]) -> Pairs:
    """Matches fields to columns by Protobuf number, else by name, else by alias.

    A number that has changed both its name and its type shows that the fields were renumbered, so
    numbers then count for nothing. If such types are of one family, numbers come after names.
    """
    left = {field.name: field for field in fields}
    by_number = {field.number: field for field in fields if field.number}
    numbered = [(each, by_number[each.number]) for each in columns if each.number in by_number]
    pairs: Pairs = {}

    def pair(column: Field, name: str | None) -> None:
        if name in left and column not in pairs:
            pairs[column] = left.pop(name)

    retyped = [
        (column.protobuf_type, field.protobuf_type)
        for column, field in numbered
        if column.name != field.name and column.protobuf_type != field.protobuf_type
    ]
    may_be_renamed = all(_family(new) == _family(old) for new, old in retyped)
    numbers = [(column, field.name) for column, field in numbered if may_be_renamed]
    names = [(column, column.name) for column in columns]
    for column, wanted in names + numbers if retyped else numbers + names:
        pair(column, wanted)
    by_alias = {alias: field.name for field in left.values() for alias in field.aliases}
    for column in columns:
        for name in (*sorted(column.aliases), by_alias.get(column.name)):
            pair(column, name)
    return pairs


def _family(protobuf_type: str) -> tuple[str, str]:
    """Without its width, or the name of its message or enum."""
    label, _, name = protobuf_type.partition(":")[0].rpartition(" ")
    return label, _PROTOBUF_WIDEST.get(name, name)


def has_more_fields(fields: Sequence[Field], columns: Sequence[Field]) -> bool:
    """Whether one of them, at any depth, has no column."""
    pairs = pair_up(columns, fields)
    for column, field in pairs.items():
        source, target = field.type, column.type
        while source.inner and target.inner:
            source, target = source.inner, target.inner
        if source.kind is target.kind and has_more_fields(source.fields, target.fields):
            return True
    return len(pairs) < len(fields)


def adapter(source: ValueType, target: ValueType) -> Convert | None:
    """From plain values of one type to those of a merged one. None: they need no change."""
    if source.kind is Kind.NULL:
        return None
    if target.kind is Kind.STRING:
        return None if source.kind is Kind.STRING else partial(as_text, source)
    if target.kind is Kind.UNION:
        return _union_adapter(source, target)
    if source.kind in _WIDER.get(target.kind, ()):
        return _WIDEN.get(target.kind)
    if source.kind is not target.kind:
        raise IncompatibleError(
            f"{source.kind.name.lower()} in place of {target.kind.name.lower()}"
        )
    match target.kind:
        case Kind.LIST | Kind.MAP:
            return for_each(target.kind, adapter(source.item, target.item))
        case Kind.RECORD:
            return _record_adapter(source.fields, target.fields)
    return _CAPS.get(target.kind)


def _record_adapter(fields: Sequence[Field], columns: Sequence[Field]) -> Convert | None:
    pairs = pair_up(columns, fields)
    defaults = {column.column: column.default for column in columns if column not in pairs}
    steps = [
        (column.column, field.name, adapter(field.type, column.type))
        for column, field in pairs.items()
    ]
    if not defaults and all(to == name and adapt is None for to, name, adapt in steps):
        return None

    def adapt_record(record: dict[str, Any]) -> dict[str, Any]:
        adapted = defaults.copy()
        for to, name, adapt in steps:
            value = record.get(name)
            adapted[to] = value if value is None or adapt is None else adapt(value)
        return adapted

    return adapt_record


def _union_adapter(source: ValueType, target: ValueType) -> Convert | None:
    branches = branches_of(source)
    if len(pair_up(target.fields, branches)) < len(branches):
        raise IncompatibleError("a union with a new branch")
    adapt = _record_adapter(branches, target.fields)
    if source.kind is Kind.UNION:
        return adapt
    name = branches[0].name
    return lambda value: adapt({name: value}) if adapt else {name: value}


def branches_of(type_: ValueType) -> Sequence[Field]:
    return type_.fields if type_.kind is Kind.UNION else [Field(type_.label, type_)]


def _name(columns: Sequence[Field], reserved: Collection[str]) -> None:
    """SQL engines ignore letter case, so names must differ in more than that."""
    taken = {name.casefold() for name in reserved}
    wanted = {column.name.casefold() for column in columns}
    numbers: dict[str, count[int]] = {}
    for column in columns:
        column.column = column.name
        if column.name.casefold() in taken:
            suffixes = numbers.setdefault(column.name.casefold(), count(2))
            while (name := column.column.casefold()) in taken or name in wanted:
                column.column = f"{column.name}_{next(suffixes)}"
        taken.add(column.column.casefold())
