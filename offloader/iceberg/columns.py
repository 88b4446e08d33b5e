"""A table's columns, and how they follow a scan's through changes of the topic's schema."""

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import pyarrow as pa
from pyiceberg import types
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.transforms import DayTransform

from offloader.decoding.failures import BAD_INPUT
from offloader.decoding.values.types import Field
from offloader.iceberg.arrays import GENERATION, Defaults, field_id, primitive_type, with_id

PUBLISH_TIME = "__publishTime"
# Beside a scan's usual columns. They tell which rows have expired, or are to be erased.
ADDED_COLUMNS = (GENERATION, "__ledgerId", "__keyIsBase64")
DEFAULTS = "offloader.defaults"

_ORIGINS = "offloader.fields"
_DAY = "__publishTime_day"
_PROMOTIONS = {(types.IntegerType(), types.LongType()), (types.FloatType(), types.DoubleType())}

# A table is made with these alone, since a catalog gives the ids. Its first commit adds the rest.
FIRST_SCHEMA = Schema(types.NestedField(1, PUBLISH_TIME, types.TimestamptzType()))
BY_DAY = PartitionSpec(PartitionField(1, 1000, DayTransform(), _DAY))


class Origin(NamedTuple):
    """The scan's field that a table's field is filled from."""

    name: str
    number: int | None = None  # in Protobuf


class Scanned(NamedTuple):
    """The columns of a scan of one generation."""

    schema: pa.Schema
    declared: Sequence[Field]  # with the aliases, numbers and defaults


class Columns(NamedTuple):
    schema: Schema
    # By generation, the scan's, each field with the id of the one that it fills.
    scanned: dict[int, pa.Schema]
    properties: dict[str, str]  # to be committed with the schema


def follow(metadata: TableMetadata, generations: Mapping[int, Scanned]) -> Columns:
    """A column is dropped only from an empty table, such as one that came before any schema."""
    snapshot = metadata.current_snapshot()
    is_empty = not snapshot or (snapshot.summary and snapshot.summary["total-records"] == "0")
    evolution = _Evolution(metadata, is_empty=bool(is_empty), generations=len(generations))
    fields, labelled = list(metadata.schema().fields), {}
    for number in sorted(generations):
        evolution.generation = number
        fields, own = evolution.record(fields, *generations[number])
        labelled[number] = pa.schema(own)
    return Columns(Schema(*fields), labelled, evolution.properties())


def defaults_of(properties: Mapping[str, str]) -> Defaults:
    """Of the fields that were added with one, for as long as an older file lacks them."""
    encoded = json.loads(properties.get(DEFAULTS, "{}"))
    streams = (pa.ipc.open_stream(base64.b64decode(each)) for each in encoded.values())
    return {field_id(each.schema[0]): each.read_next_batch() for each in streams}


class _Evolution:
    def __init__(self, metadata: TableMetadata, *, is_empty: bool, generations: int) -> None:
        properties = metadata.properties
        self._ids = count(metadata.last_column_id + 1)
        self._has_rows = not is_empty or generations > 1
        self.generation = 1  # whose columns are being followed
        self._first_generations: dict[int, int] = {}  # by field id, the first that fills it
        origins = json.loads(properties.get(_ORIGINS, "{}"))
        self._origins = {int(number): Origin(*each) for number, each in origins.items()}
        self._defaults: dict[str, str] = json.loads(properties.get(DEFAULTS, "{}"))

    def properties(self) -> dict[str, str]:
        return {_ORIGINS: json.dumps(self._origins), DEFAULTS: json.dumps(self._defaults)}

    def record(
        self,
        existing: Sequence[types.NestedField],
        scanned: Iterable[pa.Field],
        declared: Sequence[Field],
        *,
        is_new: bool = False,
    ) -> tuple[list[types.NestedField], list[pa.Field]]:
        """In the scan's order, and then the fields that it no longer fills."""
        existing = self._named_as_in_scan(existing, declared)
        wanted, by_name = list(scanned), {each.column: each for each in declared}
        names = {each.name.casefold() for each in wanted}
        taken = {_DAY.casefold(), *(each.name.casefold() for each in existing if self._has_rows)}
        left: dict[str, list[types.NestedField]] = {}
        for each in existing:
            left.setdefault(self._origin(each).name.casefold(), []).append(each)
        fields, labelled, superseded = [], [], []
        for field in wanted:
            details = by_name.get(field.name)
            own = left.pop(field.name.casefold(), None) or self._renamed(left, names, details)
            inner = _inner_fields(details)
            for former in sorted(own, key=lambda each: -each.field_id):
                if fitted := self._fit(former.field_type, field.type, inner):
                    (kind, arrow), number, name = fitted, former.field_id, former.name
                    if self._origin(former).name != field.name or not self._has_rows:
                        taken -= {name.casefold()} if self._has_rows else set()
                        name = _free_name(field.name, taken, names)
                    column = types.NestedField(number, name, kind, doc=former.doc)
                    break
            else:
                number, (kind, arrow) = next(self._ids), self._new(field.type, inner)
                column = types.NestedField(number, _free_name(field.name, taken, names), kind)
                if details and not (own or is_new):
                    self._note_default(with_id(field.with_type(arrow), number), details.default)
            origin = Origin(field.name, details.number if details else None)
            self._origins.pop(number, None)
            if origin != Origin(column.name):
                self._origins[number] = origin
            for each in (*own, column):
                self._first_generations.setdefault(each.field_id, self.generation)
            fields.append(column)
            labelled.append(with_id(field.with_type(arrow), number))
            superseded += [each for each in own if each.field_id != number]
        unused = [*superseded, *(each for alike in left.values() for each in alike)]
        self._origins = dict(sorted(self._origins.items()))
        fields += sorted(unused, key=lambda each: each.field_id) if self._has_rows else []
        return fields, labelled

    def _origin(self, field: types.NestedField) -> Origin:
        return self._origins.get(field.field_id, Origin(field.name))

    def _may_follow_rename(self, field: types.NestedField) -> bool:
        """An earlier generation may have meant something else by a Protobuf number or a name."""
        return self._first_generations.get(field.field_id, self.generation) == self.generation

    def _named_as_in_scan(
        self, existing: Sequence[types.NestedField], declared: Sequence[Field]
    ) -> list[types.NestedField]:
        """For a field whose name a newer one has taken, if only in another letter case."""
        filled = {self._origin(each).name for each in existing}
        numbered = {
            each.name: each.column
            for each in declared
            if each.column not in filled and not each.name.startswith("__")
        }
        renamed = {
            Origin(name, each.number): each.column
            for each in declared
            if each.number and each.column not in filled
            for name in each.former_names
        }
        scanned = {each.column for each in declared}
        fields, taken = list(existing), {each.name.casefold() for each in existing}
        for index, each in enumerate(existing):
            origin = self._origin(each)
            may_move = origin.name in scanned and self._may_follow_rename(each)
            column = renamed.get(origin) if may_move else None
            if column := column or numbered.get(origin.name):
                self._origins[each.field_id] = origin._replace(name=column)
                fields[index] = each.model_copy(update={"name": _free_name(column, taken, set())})
        return fields

    def _renamed(
        self, left: dict[str, list[types.NestedField]], scanned: set[str], details: Field | None
    ) -> list[types.NestedField]:
        """Takes from `left` what was filled from this field under an earlier name."""
        if details and (details.aliases or details.number):
            aliases = {each.casefold() for each in details.aliases}
            for name, alike in left.items():
                has_number = details.number and details.number == self._origin(alike[0]).number
                is_free = name not in scanned and self._may_follow_rename(alike[0])
                if is_free and (name in aliases or has_number):
                    return left.pop(name)
        return []

    def _fit(
        self, kind: types.IcebergType, arrow: pa.DataType, declared: Sequence[Field]
    ) -> tuple[types.IcebergType, pa.DataType] | None:
        """The type evolved to hold these values, and theirs with ids. None if Iceberg refuses."""
        if isinstance(kind, types.StructType) and pa.types.is_struct(arrow):
            fields, labelled = self.record(kind.fields, arrow, declared)
            return types.StructType(*fields), pa.struct(labelled)
        if isinstance(kind, types.ListType) and pa.types.is_list(arrow):
            inner = self._fit(kind.element_type, arrow.value_type, declared)
            return inner and _list(kind.element_id, *inner)
        if isinstance(kind, types.MapType) and pa.types.is_map(arrow):
            inner = self._fit(kind.value_type, arrow.item_type, declared)
            return inner and _map(kind.key_id, kind.value_id, *inner)
        if pa.types.is_nested(arrow):
            return None
        wanted = primitive_type(arrow)
        if kind == wanted or _is_promotion(wanted, kind):
            return kind, arrow
        return (wanted, arrow) if _is_promotion(kind, wanted) else None

    def _new(
        self, arrow: pa.DataType, declared: Sequence[Field]
    ) -> tuple[types.IcebergType, pa.DataType]:
        if pa.types.is_struct(arrow):
            fields, labelled = self.record((), arrow, declared, is_new=True)
            return types.StructType(*fields), pa.struct(labelled)
        if pa.types.is_map(arrow):
            return _map(next(self._ids), next(self._ids), *self._new(arrow.item_type, declared))
        if pa.types.is_list(arrow):
            return _list(next(self._ids), *self._new(arrow.value_type, declared))
        return primitive_type(arrow), arrow

    def _note_default(self, field: pa.Field, default: object) -> None:
        """A scan gives it to the earlier messages. Format 2 of Iceberg would give them null."""
        if default is not None and self._has_rows:
            with suppress(*BAD_INPUT):
                columns = [pa.array([default], field.type), pa.array([self.generation], pa.int32())]
                row = pa.record_batch(columns, pa.schema([field, (GENERATION, pa.int32())]))
                sink = pa.BufferOutputStream()
                with pa.ipc.new_stream(sink, row.schema) as stream:
                    stream.write_batch(row)
                self._defaults[str(field_id(field))] = base64.b64encode(sink.getvalue()).decode()


def _inner_fields(field: Field | None) -> Sequence[Field]:
    """Of the record that it is, or that its lists and maps hold."""
    if field is None:
        return ()
    kind = field.type
    while kind.inner:
        kind = kind.inner
    return kind.fields


def _list(
    number: int, kind: types.IcebergType, arrow: pa.DataType
) -> tuple[types.IcebergType, pa.DataType]:
    element = with_id(pa.field("element", arrow), number)
    return types.ListType(number, kind, element_required=False), pa.list_(element)


def _map(
    key: int, value: int, kind: types.IcebergType, arrow: pa.DataType
) -> tuple[types.IcebergType, pa.DataType]:
    keys = with_id(pa.field("key", pa.string(), nullable=False), key)
    labelled = pa.map_(keys, with_id(pa.field("value", arrow), value))
    return types.MapType(key, types.StringType(), value, kind, value_required=False), labelled


def _is_promotion(narrow: types.IcebergType, wide: types.IcebergType) -> bool:
    if isinstance(narrow, types.DecimalType) and isinstance(wide, types.DecimalType):
        return narrow.scale == wide.scale and narrow.precision < wide.precision
    return narrow.is_primitive and wide.is_primitive and (narrow, wide) in _PROMOTIONS


def _free_name(wanted: str, taken: set[str], scanned: set[str]) -> str:
    """Adds it to `taken`. A numbered name leaves another field of the scan its own."""
    name, numbers = wanted or "_", count(2)
    while name.casefold() in taken or (name != wanted and name.casefold() in scanned):
        name = f"{wanted}_{next(numbers)}"
    taken.add(name.casefold())
    return name
