"""Builds the type that a definition in Avro's schema language describes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from offloader.decoding.avro_schema.defaults import default_value
from offloader.decoding.avro_schema.logical_types import Definition
from offloader.decoding.values.types import Convert, Field, Kind, SchemaLimits, ValueType, recursion

_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "string", "bytes")
RECORDS = ("record", "error")


def type_name_of(definition: Any) -> Any:
    """The same for `"int"` as for `{"type": "int"}`."""
    return definition["type"] if isinstance(definition, dict) else definition


class TypeBuilder(ABC):
    """For one definition. Subclasses say how their format is read."""

    def __init__(self) -> None:
        self._limits = SchemaLimits()
        self._named: dict[str, tuple[Definition, str]] = {}
        self._open: dict[str, ValueType] = {}  # the records that we are inside
        self._path: list[str] = []  # the fields that we are inside
        self.is_recursive = False

    @abstractmethod
    def scalar(self, definition: Definition) -> ValueType: ...

    @abstractmethod
    def collection(self, kind: Kind, item: ValueType, definition: Definition) -> ValueType: ...

    @abstractmethod
    def union_reader(self, branches: Sequence[Field]) -> Convert: ...

    @abstractmethod
    def record_as_scalar(self, name: str, record: ValueType) -> ValueType | None:
        """For a record that stands for one value."""

    @abstractmethod
    def record_reader(self, record: ValueType) -> Convert | None: ...

    @abstractmethod
    def taker(self, field: Field) -> Convert:
        """What gets the field's plain value from a parsed record."""

    def build(self, definition: Any, namespace: str = "", depth: int = 0) -> ValueType:
        self._limits.count(depth)
        if isinstance(definition, list):
            return self._union(definition, namespace, depth)
        if isinstance(definition, str):
            definition = {"type": definition}
        type_name = definition["type"]
        if not isinstance(type_name, str):
            return self.build(type_name, namespace, depth)
        if type_name in _PRIMITIVES:
            return self.scalar(definition)
        if type_name in ("array", "map"):
            kind, part = (Kind.LIST, "items") if type_name == "array" else (Kind.MAP, "values")
            item = self.build(definition[part], namespace, depth + 1)
            return self.collection(kind, item, definition)
        if type_name in (*RECORDS, "enum", "fixed"):
            return self._named_type(definition, namespace, depth)
        for name in (_full_name(type_name, namespace), type_name):
            if name in self._open:
                self.is_recursive = True
                return recursion(self._open[name])
            if name in self._named:
                return self._named_type(*self._named[name], depth)
        raise ValueError(f"it uses the type {type_name!r}, which it does not define")

    def _named_type(self, definition: Definition, enclosing: str, depth: int) -> ValueType:
        name = _full_name(definition["name"], definition.get("namespace", enclosing))
        self._named[name] = definition, enclosing
        namespace, _, short_name = name.rpartition(".")
        if definition["type"] not in RECORDS:
            type_ = self.scalar(definition)
        else:
            record = self._open[name] = ValueType(Kind.RECORD, name=short_name)
            record.fields = [self._field(each, namespace, depth) for each in definition["fields"]]
            if len({field.name for field in record.fields}) < len(record.fields):
                raise ValueError(f"two fields of {name} have the same name")
            record.read = self.record_reader(record)
            del self._open[name]
            # Only now, since its fields may define types that others use.
            type_ = self.record_as_scalar(name, record) or record
        type_.name = short_name
        return type_

    def _field(self, definition: Definition, namespace: str, depth: int) -> Field:
        self._path.append(str(definition["name"]))
        type_ = self.build(definition["type"], namespace, depth + 1)
        aliases = frozenset(map(str, definition.get("aliases", ())))
        field = Field(str(definition["name"]), type_, aliases=aliases)
        # Brokers accept a default that is not of the field's type.
        with suppress(ValueError, TypeError, ArithmeticError):
            field.default = default_value(type_, definition.get("default"))
        field.take = self.taker(field)
        self._path.pop()
        return field

    def _union(self, definitions: list[Any], namespace: str, depth: int) -> ValueType:
        definitions = [each for each in definitions if type_name_of(each) != "null"]
        if len(definitions) < 2:
            return self.build(definitions[0] if definitions else "null", namespace, depth)
        branches: dict[str, Field] = {}
        for definition in definitions:
            type_ = self.build(definition, namespace, depth + 1)
            label = type_.item.label if type_.kind is Kind.RECURSION else type_.label
            while label in branches:
                label = f"{label}_{len(branches) + 1}"
            branches[label] = Field(label, type_)
        fields = list(branches.values())
        return ValueType(Kind.UNION, self.union_reader(fields), fields)


def _full_name(name: str, namespace: str | None) -> str:
    return f"{namespace}.{name}" if namespace and "." not in name else name
