"""Builds a JSON schema's type, with the readers of a parsed document.

Each reader removes from the document what it has read. What is left, which is what the schema does
not declare and what does not fit its declared type, goes to a column of its own.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from offloader.decoding.avro_schema import logical_types
from offloader.decoding.avro_schema.builder import TypeBuilder
from offloader.decoding.avro_schema.logical_types import Definition
from offloader.decoding.failures import explain, note_mismatch
from offloader.decoding.json import scalars
from offloader.decoding.json.names import MemberNames
from offloader.decoding.json.scalars import NumberText, unexpected
from offloader.decoding.values.evolution import branches_of, pair_up
from offloader.decoding.values.types import Convert, Field, Kind, ValueType, whole_record

MISFIT = (ValueError, TypeError, ArithmeticError)

# Their readers leave a value empty if they have read all of it. The others read all or nothing.
_CONTAINERS = (Kind.RECORD, Kind.RECURSION, Kind.LIST, Kind.MAP, Kind.UNION)
_NATURAL_KINDS = {
    bool: (Kind.BOOLEAN,),
    int: (Kind.LONG, Kind.DOUBLE),
    NumberText: (Kind.DOUBLE,),
    str: (Kind.STRING,),
}


class JsonTypeBuilder(TypeBuilder):
    has_bytes = False

    def __init__(self, *, is_from_java: bool) -> None:
        super().__init__()
        self._is_from_java = is_from_java
        self.names: dict[ValueType, MemberNames] = {}  # of each record
        self.connect_types: set[ValueType] = set()

    def build(self, definition: Any, namespace: str = "", depth: int = 0) -> ValueType:
        # Java's first clients described their classes in JSON Schema.
        if isinstance(definition, dict) and definition.get("type") == "object":
            return ValueType(Kind.STRING, scalars.text)
        return super().build(definition, namespace, depth)

    def scalar(self, definition: Definition) -> ValueType:
        type_ = scalars.scalar_type(definition, is_from_java=self._is_from_java)
        self.has_bytes |= type_.kind is Kind.BYTES
        if logical_types.connect_name(definition):
            self.connect_types.add(type_)
        return type_

    def record_as_scalar(self, name: str, record: ValueType) -> ValueType | None:
        type_ = scalars.record_as_scalar(name, has_fields=bool(record.fields))
        if type_ and name == logical_types.VARIABLE_SCALE_DECIMAL:
            self.connect_types.add(type_)
        return type_

    def collection(self, kind: Kind, item: ValueType, definition: Definition) -> ValueType:
        is_pair = [field.name for field in item.fields] == ["key", "value"]
        if is_pair and item.name.startswith("Pair") and "Map" in definition.get("java-class", ""):
            # How reflection describes a Map whose keys are not strings. Jackson writes an object.
            kind, item = Kind.MAP, item.fields[1].type
        place = ".".join(self._path) or "value"
        if kind is Kind.MAP:
            return ValueType(kind, partial(_read_map, f"a value in {place}", item), inner=item)
        is_map = is_pair and logical_types.is_map_entry(definition["items"])
        read = partial(_read_entries if is_map else _read_list, f"an item of {place}", item)
        return ValueType(kind, read, inner=item, is_written_as_pairs=is_map)

    def union_reader(self, branches: Sequence[Field]) -> Convert:
        return partial(_read_union, branches)

    def record_reader(self, record: ValueType) -> Convert:
        read_fields = whole_record(record.fields)
        names = self.names[record] = MemberNames(record.name, record.fields)
        return lambda value: read_fields(names.members_of(value))

    def taker(self, field: Field) -> Convert:
        name, type_, read = field.name, field.type, field.type.read
        assert read is not None
        place, field.json_origin = ".".join(self._path), field

        def take(members: dict[str, Any]) -> Any:
            if (written := members.pop(name, None)) is None:
                return None
            value, left = read_leaving(type_, written, place)
            if left is not None:
                members[name] = left
            return value

        def take_scalar(members: dict[str, Any]) -> Any:
            """The same with fewer calls, since most of a slow read is spent here."""
            written = members.pop(name, None)
            try:
                return None if written is None else read(written)
            except MISFIT:
                members[name] = written
                return take(members)

        return take if type_.kind in _CONTAINERS else take_scalar

    def borrow(self, own: ValueType, merged: ValueType) -> None:
        """Adds the fields that only other versions declare, at every depth.

        A schema is often put right after documents have long had the member.
        """
        if merged.kind is Kind.UNION:
            for column, branch in pair_up(merged.fields, branches_of(own)).items():
                self.borrow(branch.type, column.type)
        elif own.kind is merged.kind is Kind.RECORD:
            self._borrow_fields(own, merged.fields)
        elif own.kind is merged.kind and own.inner and merged.inner:
            self.borrow(own.inner, merged.inner)

    def _borrow_fields(self, record: ValueType, columns: Sequence[Field]) -> None:
        pairs = pair_up(columns, record.fields)
        for column, field in pairs.items():
            self.borrow(field.type, column.type)
        # Two numbers of Protobuf's can have had one name, which is the newer column's.
        newest = {column.name: column for column in reversed(columns)}
        borrowed = [
            _borrowed(
                column.json_origin or self._declared_in_another_format(column),
                has_default=column.default is not None,
            )
            for column in columns
            if column is newest[column.name]
            and column not in pairs
            and not self.names[record].could_mean(column)
        ]
        if borrowed:
            self.has_bytes = True  # They may.
            record.fields = [*record.fields, *borrowed]
            record.read = self.record_reader(record)

    def _declared_in_another_format(self, column: Field) -> Field:
        """No JSON schema says how it is written, so any value is kept as one that does not fit."""

        def refuse(_written: Any) -> None:
            raise ValueError("it is declared by a schema version that is not JSON")

        field = Field(column.name, ValueType(Kind.NULL, refuse), default=column.default)
        self._path.append(column.name)
        field.take = self.taker(field)
        self._path.pop()
        return field


def _borrowed(origin: Field, *, has_default: bool) -> Field:
    name, take, default = origin.name, origin.take, origin.default if has_default else None
    return replace(
        origin,
        default=default,
        take=lambda members: take(members) if name in members else default,
        spellings=frozenset(),
        is_borrowed=True,
    )


def read_leaving(type_: ValueType, written: Any, name: str) -> tuple[Any, Any]:
    """The plain value, and what is left of the written one, or None if nothing is."""
    try:
        value = type_.plain(written)
    except MISFIT as error:
        note_mismatch(name, f"{name}: {explain(error)}", is_misfit=True)
        return None, written
    is_left = written and isinstance(written, dict | list) and type_.kind in _CONTAINERS
    return value, written if is_left else None


def _read_list(place: str, item: ValueType, written: Any) -> list[Any]:
    """What is left of an item keeps its index."""
    if not isinstance(written, list):
        raise unexpected(written, "an array")
    read = [read_leaving(item, each, place) for each in written]
    left = [rest for _, rest in read]
    written[:] = left if left.count(None) < len(left) else ()
    return [value for value, _ in read]


def _read_map(place: str, item: ValueType, written: Any) -> dict[str, Any]:
    if not isinstance(written, dict):
        raise unexpected(written, "an object")
    read = {key: read_leaving(item, each, place) for key, each in written.items()}
    written.clear()
    written |= {key: rest for key, (_, rest) in read.items() if rest is not None}
    return {key: value for key, (value, _) in read.items()}


def _read_entries(place: str, entry: ValueType, written: Any) -> list[Any]:
    """Kafka Connect writes such a map as an array of pairs, or as an object."""
    pairs = written.items() if isinstance(written, dict) else written
    if not isinstance(written, dict | list) or any(type(p) not in (list, tuple) for p in pairs):
        raise unexpected(written, "a map")
    entries = [{"key": key, "value": value} for key, value in pairs]
    values = _read_list(place, entry, entries)
    if isinstance(written, list):
        written[:] = entries
    else:
        left = {key: rest for key, rest in zip(written, entries, strict=False) if rest}
        written.clear()
        written |= left
    return values


def _read_union(branches: Sequence[Field], written: Any) -> dict[str, Any]:
    """JSON does not say which branch was meant, so the likeliest that fits is taken."""
    ranked = sorted(branches, key=partial(_unlikeliness, written))
    # To try each branch at every level of a nested value would take exponential time.
    for branch in ranked:
        if _holds(branch.type, written):
            return {branch.name: branch.type.plain(written)}
    for branch in ranked:
        if branch.type.kind not in _CONTAINERS:
            with suppress(*MISFIT):
                value = branch.type.plain(written)
                if isinstance(written, dict | list):
                    written.clear()
                return {branch.name: value}
    raise unexpected(written, "of any type in the union")


def _unlikeliness(written: Any, branch: Field) -> float:
    type_ = branch.type
    if not isinstance(written, dict | list):
        natural = _NATURAL_KINDS[type(written)]
        return natural.index(type_.kind) if type_.kind in natural else len(natural)
    if isinstance(written, dict) and type_.kind in (Kind.RECORD, Kind.RECURSION):
        return len(written.keys() - {field.name for field in (type_.inner or type_).fields})
    return float("inf") if type_.kind in (Kind.STRING, Kind.BYTES) else 0  # They take anything.


def _holds(type_: ValueType, written: Any) -> bool:
    if isinstance(written, dict):
        return type_.kind in (Kind.MAP, Kind.RECORD, Kind.RECURSION)
    return isinstance(written, list) and type_.kind is Kind.LIST
