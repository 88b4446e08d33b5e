"""Avro's schema language, in which Pulsar defines both Avro and JSON payloads."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from offloader.decoding import connect
from offloader.decoding.defaults import default_value
from offloader.decoding.shapes import Budget, Convert, Field, Kind, Shape, recursion

Definition = dict[str, Any]

PRIMITIVES = {
    "null": Kind.NULL,
    "boolean": Kind.BOOLEAN,
    "int": Kind.INT,
    "long": Kind.LONG,
    "float": Kind.FLOAT,
    "double": Kind.DOUBLE,
    "string": Kind.STRING,
    "bytes": Kind.BYTES,
}
RECORDS = ("record", "error")

NANO, MICRO, MILLI = 1, 1000, 1_000_000
# Logical type -> the type that it must annotate, what it is, and nanoseconds in its unit.
_TEMPORAL = {
    "date": ("int", Kind.DATE, 0),
    "time-millis": ("int", Kind.STRING, MILLI),
    "time-micros": ("long", Kind.STRING, MICRO),
    "timestamp-millis": ("long", Kind.TIMESTAMP, MILLI),
    "timestamp-micros": ("long", Kind.TIMESTAMP, MICRO),
    "local-timestamp-millis": ("long", Kind.LOCAL_TIMESTAMP, MILLI),
    "local-timestamp-micros": ("long", Kind.LOCAL_TIMESTAMP, MICRO),
    "debezium-time-nanos": ("long", Kind.STRING, NANO),
    "debezium-timestamp-nanos": ("long", Kind.LOCAL_TIMESTAMP, NANO),
}
_MAX_PRECISION = 2000


def temporal(definition: Definition) -> tuple[Kind, int] | None:
    """Avro says to ignore a logical type that is unknown or invalid."""
    by_connect = connect.TEMPORAL_NAMES.get(connect.connect_name(definition))
    base, kind, unit = _TEMPORAL.get(
        by_connect or str(definition.get("logicalType")), (None, Kind.NULL, 0)
    )
    return (kind, unit) if base == definition["type"] else None


def decimal_digits(definition: Definition) -> tuple[int, int] | None:
    """Precision and scale."""
    definition = connect.as_avro_decimal(definition)
    precision, scale = definition.get("precision"), definition.get("scale", 0)
    if (
        definition.get("logicalType") == "decimal"
        and definition["type"] in ("bytes", "fixed")
        and isinstance(precision, int)
        and isinstance(scale, int)
        and 0 < precision <= _MAX_PRECISION
        and abs(scale) <= _MAX_PRECISION
        # A database's scale may be negative, or above the precision. Avro's may not.
        and (0 <= scale <= precision or connect.connect_name(definition))
    ):
        return max(precision, scale), scale
    return None


def is_null(definition: Any) -> bool:
    return bool((definition["type"] if isinstance(definition, dict) else definition) == "null")


class Dialect(ABC):
    """Unfolds one definition into a shape. Subclasses say how their encoding is read."""

    def __init__(self) -> None:
        self._budget = Budget()
        self._named: dict[str, tuple[Definition, str]] = {}
        self._open: dict[str, Shape] = {}  # the records that we are inside
        self._path: list[str] = []  # the fields that we are inside
        self.is_recursive = False

    @abstractmethod
    def scalar(self, definition: Definition) -> Shape: ...

    @abstractmethod
    def collection(self, kind: Kind, item: Shape, definition: Definition) -> Shape: ...

    @abstractmethod
    def union_reader(self, branches: Sequence[Field]) -> Convert: ...

    @abstractmethod
    def record_as_scalar(self, name: str, definition: Definition) -> Shape | None:
        """For a record that stands for one value."""

    @abstractmethod
    def record_reader(self, record: Shape) -> Convert | None: ...

    @abstractmethod
    def taker(self, field: Field) -> Convert: ...

    def shape(self, definition: Any, namespace: str = "", depth: int = 0) -> Shape:
        self._budget.spend(depth)
        if isinstance(definition, list):
            return self._union(definition, namespace, depth)
        if isinstance(definition, str):
            definition = {"type": definition}
        type_ = definition["type"]
        if not isinstance(type_, str):
            return self.shape(type_, namespace, depth)
        if type_ in PRIMITIVES:
            return self.scalar(definition)
        if type_ in ("array", "map"):
            kind, part = (Kind.LIST, "items") if type_ == "array" else (Kind.MAP, "values")
            item = self.shape(definition[part], namespace, depth + 1)
            return self.collection(kind, item, definition)
        if type_ in (*RECORDS, "enum", "fixed"):
            return self._named_type(definition, namespace, depth)
        for name in (_full_name(type_, namespace), type_):
            if name in self._open:
                self.is_recursive = True
                return recursion(self._open[name])
            if name in self._named:
                return self._named_type(*self._named[name], depth)
        raise ValueError(f"it uses the type {type_!r}, which it does not define")

    def _named_type(self, definition: Definition, enclosing: str, depth: int) -> Shape:
        name = _full_name(definition["name"], definition.get("namespace", enclosing))
        self._named[name] = definition, enclosing
        namespace, _, short_name = name.rpartition(".")
        if definition["type"] not in RECORDS:
            shape = self.scalar(definition)
            shape.name = short_name
            return shape
        shape = self._open[name] = Shape(Kind.RECORD, name=short_name)
        shape.fields = [self._field(each, namespace, depth) for each in definition["fields"]]
        if len({field.name for field in shape.fields}) < len(shape.fields):
            raise ValueError(f"two fields of {name} have the same name")
        shape.read = self.record_reader(shape)
        del self._open[name]
        # Only now, since its fields may define types that others use.
        shape = self.record_as_scalar(name, definition) or shape
        shape.name = short_name
        return shape

    def _field(self, definition: Definition, namespace: str, depth: int) -> Field:
        self._path.append(str(definition["name"]))
        shape = self.shape(definition["type"], namespace, depth + 1)
        aliases = frozenset(map(str, definition.get("aliases", ())))
        field = Field(str(definition["name"]), shape, aliases=aliases)
        # Brokers accept a default that is not of the field's type.
        with suppress(ValueError, TypeError, ArithmeticError):
            field.default = default_value(shape, definition.get("default"))
        field.take = self.taker(field)
        self._path.pop()
        return field

    def _union(self, definitions: list[Any], namespace: str, depth: int) -> Shape:
        definitions = [each for each in definitions if not is_null(each)]
        if len(definitions) < 2:
            return self.shape(definitions[0] if definitions else "null", namespace, depth)
        branches: dict[str, Field] = {}
        for definition in definitions:
            shape = self.shape(definition, namespace, depth + 1)
            label = shape.item.label if shape.kind is Kind.RECURSION else shape.label
            label = f"{label}_{len(branches) + 1}" if label in branches else label
            branches[label] = Field(label, shape)
        fields = list(branches.values())
        return Shape(Kind.UNION, self.union_reader(fields), fields)


def _full_name(name: str, namespace: str | None) -> str:
    return f"{namespace}.{name}" if namespace and "." not in name else name
