"""The types of values, described in one way for every format.

Each format reads payloads into *plain* values, which Arrow takes as they are: days for a date,
microseconds for a timestamp, a Decimal, a dict for a record or a map, and `{branch: value}` for a
union. Any value may be None.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum
from typing import Any

import pyarrow as pa

MAX_SCHEMA_DEPTH = 30  # Arrow's IPC format stops at 64 levels, and a map takes two.
MAX_SCHEMA_SIZE = 50_000  # types, counting a named one each time that it is used
MAX_VALUE_DEPTH = 100
MAX_DECIMAL_DIGITS = 38

Convert = Callable[[Any], Any]

# While it is set, a field that cannot be read is noted here, and is null in its record.
salvaging: ContextVar[list[tuple[str, Exception]] | None] = ContextVar("salvaging", default=None)


class Kind(Enum):
    """The value of a scalar kind is what `offloader schema` calls it."""

    NULL = "null"
    BOOLEAN = "boolean"
    INT = "integer"
    LONG = "bigint"
    FLOAT = "float"
    DOUBLE = "double"
    STRING = "string"
    BYTES = "binary"
    DECIMAL = "decimal"
    DATE = "date"
    TIMESTAMP = "timestamptz"
    LOCAL_TIMESTAMP = "timestamp"
    LIST = "list"
    MAP = "map"
    RECORD = "record"
    UNION = "union"
    RECURSION = "recursion"


_SCALAR_TYPES = {
    Kind.NULL: pa.string(),  # Spark cannot write Arrow's null type.
    Kind.BOOLEAN: pa.bool_(),
    Kind.INT: pa.int32(),
    Kind.LONG: pa.int64(),
    Kind.FLOAT: pa.float32(),
    Kind.DOUBLE: pa.float64(),
    Kind.STRING: pa.string(),
    Kind.BYTES: pa.binary(),
    Kind.DATE: pa.date32(),
    Kind.TIMESTAMP: pa.timestamp("us", "UTC"),
    Kind.LOCAL_TIMESTAMP: pa.timestamp("us"),
}


@dataclass(eq=False)
class ValueType:
    kind: Kind
    read: Convert | None = None  # from what the format's parser gives; None: that is plain already
    fields: Sequence["Field"] = ()  # of a record, or a union's branches
    inner: "ValueType | None" = None  # a list's items, a map's values, the record that recurs
    precision: int = 0
    scale: int = 0
    unit: int = 0  # of a time that is written as a number, in nanoseconds
    name: str = ""  # of a named type
    is_written_as_pairs: bool = False  # in JSON: a list of a map's entries

    @property
    def label(self) -> str:
        """What it is called as a branch of a union."""
        return self.name or self.kind.name.lower()

    @property
    def item(self) -> "ValueType":
        assert self.inner is not None
        return self.inner

    def plain(self, parsed: Any) -> Any:
        return parsed if parsed is None or self.read is None else self.read(parsed)

    def arrow_type(self) -> pa.DataType:
        """Only for a type that `evolution.merge` made."""
        match self.kind:
            case Kind.DECIMAL:
                return pa.decimal128(self.precision, self.scale)
            case Kind.LIST:
                return pa.list_(self.item.arrow_type())
            case Kind.MAP:
                return pa.map_(pa.string(), self.item.arrow_type())
            case Kind.RECORD | Kind.UNION:
                return pa.struct([(each.column, each.type.arrow_type()) for each in self.fields])
        return _SCALAR_TYPES[self.kind]


@dataclass(eq=False)
class Field:
    name: str
    type: ValueType
    default: Any = None  # plain; for messages whose version lacks the field
    aliases: frozenset[str] = frozenset()
    number: int | None = None  # in Protobuf, where it outlasts a change of name
    protobuf_type: str = ""  # as declared beside that number: "repeated int32", "enum:Size"
    column: str = ""  # once merged: the name, changed if it clashes
    former_names: frozenset[str] = frozenset()  # once merged: those of older versions' fields in it
    take: Convert = lambda _: None  # gets its plain value from the parser's record
    spellings: frozenset[str] = frozenset()  # in JSON: other names that it has been found under
    json_origin: "Field | None" = None  # in JSON: itself, so that a column made from it leads back
    is_borrowed: bool = False  # in JSON: only another version declares it


Pairs = dict[Field, Field]  # column -> the field of one version that fills it
Columns = dict[Field, pa.Array]


class SchemaLimits:
    """Stops a small definition from unfolding into an enormous type."""

    def __init__(self) -> None:
        self._types = 0

    def count(self, depth: int) -> None:
        self._types += 1
        if depth > MAX_SCHEMA_DEPTH:
            raise ValueError(f"it nests more than {MAX_SCHEMA_DEPTH} levels deep")
        if self._types > MAX_SCHEMA_SIZE:
            raise ValueError(f"it unfolds into more than {MAX_SCHEMA_SIZE:,} fields")


def for_each(kind: Kind, convert: Convert | None) -> Convert | None:
    """Applies `convert` to each item of a list, or each value of a map."""
    if convert is None:
        return None
    if kind is Kind.LIST:
        return lambda items: [None if item is None else convert(item) for item in items]
    return lambda items: {k: None if v is None else convert(v) for k, v in items.items()}


def whole_record(fields: Sequence[Field]) -> Convert:
    """A reader that takes every field."""
    takers = [(field.name, field.take) for field in fields]

    def read(record: Any) -> dict[str, Any]:
        if (causes := salvaging.get()) is None:
            return {name: take(record) for name, take in takers}
        kept = dict.fromkeys(name for name, _ in takers)
        for name, take in takers:
            try:
                kept[name] = take(record)
            except (ValueError, ArithmeticError) as error:
                causes.append((name, error))
        return kept

    return read


def recursion(record: ValueType) -> ValueType:
    """A record inside itself. It is still being built, so `record.read` is not there yet."""
    return ValueType(Kind.RECURSION, record.plain, inner=record)
