"""From a definition to the readers of a parsed JSON document.

They take out of the document what they have read. What is left, which is what the schema does not
declare and what does not fit its declared type, goes to a column of its own.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from offloader.decoding import connect, json_values
from offloader.decoding.codec import explain
from offloader.decoding.definitions import Definition, Dialect
from offloader.decoding.evolution import branches_of, pair_up
from offloader.decoding.json_names import MemberNames
from offloader.decoding.json_values import Fraction, unexpected
from offloader.decoding.remarks import remark
from offloader.decoding.shapes import Convert, Field, Kind, Shape, plain, whole_record

MISFIT = (ValueError, TypeError, ArithmeticError)

# Their readers leave a value empty if they have read all of it. The others read all or nothing.
_CONTAINERS = (Kind.RECORD, Kind.RECURSION, Kind.LIST, Kind.MAP, Kind.UNION)
_NATURAL_KINDS = {
    bool: (Kind.BOOLEAN,),
    int: (Kind.LONG, Kind.DOUBLE),
    Fraction: (Kind.DOUBLE,),
    str: (Kind.STRING,),
}


class JsonDialect(Dialect):
    has_bytes = False

    def __init__(self, *, is_from_java: bool) -> None:
        super().__init__()
        self._is_from_java = is_from_java
        self.names: dict[Shape, MemberNames] = {}  # of each record
        self.connect_types: set[Shape] = set()

    def shape(self, definition: Any, namespace: str = "", depth: int = 0) -> Shape:
        # Java's first clients described their classes in JSON Schema.
        if isinstance(definition, dict) and definition.get("type") == "object":
            return json_values.free_form()
        return super().shape(definition, namespace, depth)

    def scalar(self, definition: Definition) -> Shape:
        shape = json_values.scalar_shape(definition, is_from_java=self._is_from_java)
        self.has_bytes |= shape.kind is Kind.BYTES
        if connect.connect_name(definition):
            self.connect_types.add(shape)
        return shape

    def record_as_scalar(self, name: str, definition: Definition) -> Shape | None:
        shape = json_values.record_as_scalar(name, has_fields=bool(definition["fields"]))
        if shape and name == connect.VARIABLE_SCALE_DECIMAL:
            self.connect_types.add(shape)
        return shape

    def collection(self, kind: Kind, item: Shape, definition: Definition) -> Shape:
        is_pair = [field.name for field in item.fields] == ["key", "value"]
        if is_pair and item.name.startswith("Pair") and "Map" in definition.get("java-class", ""):
            # How reflection describes a Map whose keys are not strings. Jackson writes an object.
            kind, item = Kind.MAP, item.fields[1].shape
        place = ".".join(self._path) or "value"
        if kind is Kind.MAP:
            return Shape(kind, partial(_read_map, f"a value in {place}", item), inner=item)
        is_map = is_pair and connect.is_map_entry(definition["items"])
        read = _read_entries if is_map else _read_list
        return Shape(kind, partial(read, f"an item of {place}", item), inner=item)

    def union_reader(self, branches: Sequence[Field]) -> Convert:
        return partial(_read_union, branches)

    def record_reader(self, record: Shape) -> Convert:
        read_fields = whole_record(record.fields)
        names = self.names[record] = MemberNames(record.name, record.fields)
        return lambda value: read_fields(members_of(names, value))

    def taker(self, field: Field) -> Convert:
        name, shape, read = field.name, field.shape, field.shape.read
        assert read is not None
        place, field.json_origin = ".".join(self._path), field

        def take(members: dict[str, Any]) -> Any:
            if (written := members.pop(name, None)) is None:
                return None
            value, left = read_leaving(shape, written, place)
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

        return take if shape.kind in _CONTAINERS else take_scalar

    def adopt(self, own: Shape, merged: Shape) -> None:
        """Adds the fields that only other versions declare, at every depth.

        A schema is often put right after documents have long had the member.
        """
        if merged.kind is Kind.UNION:
            for column, branch in pair_up(merged.fields, branches_of(own)).items():
                self.adopt(branch.shape, column.shape)
        elif own.kind is merged.kind is Kind.RECORD:
            self._adopt_fields(own, merged.fields)
        elif own.kind is merged.kind and own.inner and merged.inner:
            self.adopt(own.inner, merged.inner)

    def _adopt_fields(self, record: Shape, columns: Sequence[Field]) -> None:
        pairs = pair_up(columns, record.fields)
        for column, field in pairs.items():
            self.adopt(field.shape, column.shape)
        adopted = [
            _adopted(
                column.json_origin or self._declared_in_another_format(column),
                has_default=column.default is not None,
            )
            for column in columns
            if column not in pairs and not self.names[record].could_mean(column)
        ]
        if adopted:
            self.has_bytes = True  # They may.
            record.fields = [*record.fields, *adopted]
            record.read = self.record_reader(record)

    def _declared_in_another_format(self, column: Field) -> Field:
        """No JSON schema says how it is written, so any value is kept as one that does not fit."""

        def refuse(_written: Any) -> None:
            raise ValueError("it is declared by a schema version that is not JSON")

        field = Field(column.name, Shape(Kind.NULL, refuse), default=column.default)
        self._path.append(column.name)
        field.take = self.taker(field)
        self._path.pop()
        return field


def _adopted(origin: Field, *, has_default: bool) -> Field:
    name, take, default = origin.name, origin.take, origin.default if has_default else None
    assert take is not None
    return replace(
        origin,
        default=default,
        take=lambda members: take(members) if name in members else default,
        is_adopted=True,
    )


def members_of(names: MemberNames, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise unexpected(value, "an object")
    if not names.declared.issuperset(value):
        names.rename(value)
    return value


def read_leaving(shape: Shape, written: Any, name: str) -> tuple[Any, Any]:
    """The plain value, and what is left of the written one. None is nothing."""
    try:
        value = plain(shape, written)
    except MISFIT as error:
        remark(name, f"{name}: {explain(error)}", is_misfit=True)
        return None, written
    is_left = written and isinstance(written, dict | list) and shape.kind in _CONTAINERS
    return value, written if is_left else None


def _read_list(place: str, item: Shape, written: Any) -> list[Any]:
    """What is left of an item keeps its index."""
    if not isinstance(written, list):
        raise unexpected(written, "an array")
    read = [read_leaving(item, each, place) for each in written]
    left = [rest for _, rest in read]
    written[:] = left if left.count(None) < len(left) else ()
    return [value for value, _ in read]


def _read_map(place: str, item: Shape, written: Any) -> dict[str, Any]:
    if not isinstance(written, dict):
        raise unexpected(written, "an object")
    read = {key: read_leaving(item, each, place) for key, each in written.items()}
    written.clear()
    written |= {key: rest for key, (_, rest) in read.items() if rest is not None}
    return {key: value for key, (value, _) in read.items()}


def _read_entries(place: str, entry: Shape, written: Any) -> list[Any]:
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
        if _holds(branch.shape, written):
            return {branch.name: plain(branch.shape, written)}
    for branch in ranked:
        if branch.shape.kind not in _CONTAINERS:
            with suppress(*MISFIT):
                value = plain(branch.shape, written)
                if isinstance(written, dict | list):
                    written.clear()
                return {branch.name: value}
    raise unexpected(written, "of any type in the union")


def _unlikeliness(written: Any, branch: Field) -> float:
    shape = branch.shape
    if not isinstance(written, dict | list):
        natural = _NATURAL_KINDS[type(written)]
        return natural.index(shape.kind) if shape.kind in natural else len(natural)
    if isinstance(written, dict) and shape.kind in (Kind.RECORD, Kind.RECURSION):
        return len(written.keys() - {field.name for field in (shape.inner or shape).fields})
    return float("inf") if shape.kind in (Kind.STRING, Kind.BYTES) else 0  # They take anything.


def _holds(shape: Shape, written: Any) -> bool:
    if isinstance(written, dict):
        return shape.kind in (Kind.MAP, Kind.RECORD, Kind.RECURSION)
    return isinstance(written, list) and shape.kind is Kind.LIST
