"""JSON payloads a batch at a time, in Arrow's reader."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from numpy.typing import NDArray

from offloader.decoding.json import scalars
from offloader.decoding.values.types import Columns, Field, Kind, Pairs, ValueType

_LITERAL = (Kind.BOOLEAN, Kind.LONG, Kind.DOUBLE)
_STRING = r'"(?:[^"\\]|\\.)*"'
_SCALAR = rf'(?:{_STRING}|[^"\[\]{{}},\s]+)'
# An expression cannot count brackets. A value that nests deeper sends its batch the slow way.
_NESTED = reduce(
    lambda inner, _: rf'[\[{{](?:[^"\[\]{{}}]|{_STRING}|{inner})*[\]}}]', range(8), _STRING
)
_ANYTHING = f"(?:{_SCALAR}|{_NESTED})"


def read_batch(
    record: ValueType, payloads: pa.Array, pairs: Pairs, *, wants_extra: bool
) -> Columns | None:
    """None unless every payload is one object of just the declared types."""
    if not all(_is_literal_field(field, column) for column, field in pairs.items()):
        return None
    # Other threads may learn new names meanwhile.
    names = {field: field.written_as or field.name for field in _fields_in(record)}
    schema = pa.schema([(names[f], _written_type(f.type, names)) for f in pairs.values()])
    try:
        texts = _as_objects(payloads)
        if texts is None:
            return None
        in_one_list = pa.ListArray.from_arrays([0, len(texts)], texts)
        lines = pc.binary_join(in_one_list, "\n")[0].as_buffer()
        undeclared = "error" if wants_extra else "ignore"
        table = pyarrow.json.read_json(
            pa.BufferReader(lines),
            pyarrow.json.ReadOptions(use_threads=False, block_size=lines.size + 1),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior=undeclared),
        )
        table.validate(full=True)  # An escape can stand for half of a surrogate pair.
        if table.num_rows != len(payloads):
            return None
        found = {field: table[names[field]].combine_chunks() for field in pairs.values()}
        if not wants_extra and _may_misname(record, names, texts, found):
            return None
        declared = {f: array.view(_written_type(f.type, {})) for f, array in found.items()}
        return {column: declared[f].cast(column.type.arrow_type()) for column, f in pairs.items()}
    except pa.ArrowException:
        return None


def _may_misname(
    record: ValueType, names: dict[Field, str], texts: pa.Array, found: Columns
) -> bool:
    """Whether a document with a null field has a member that could be that field, renamed."""
    if all(field.name == name for field, name in names.items()):
        has_null = np.zeros(len(texts), np.bool_)
        for array in found.values():
            has_null[_rows_with_nulls(array)] = True
        if not has_null.any():
            return False
        texts = texts.filter(pa.array(has_null))
    pattern = _object_pattern(record, names, wanted=found)
    return not pc.all(pc.match_substring_regex(texts, f"^{pattern}$")).as_py()


def _rows_with_nulls(array: pa.Array) -> NDArray[np.intp]:
    """At any depth."""
    found = [np.flatnonzero(array.is_null().to_numpy(zero_copy_only=False))]
    if pa.types.is_struct(array.type):
        found += map(_rows_with_nulls, array.flatten())
    elif pa.types.is_list(array.type) and len(items := _rows_with_nulls(array.flatten())):
        found.append(array.value_parent_indices().to_numpy()[items])
    return np.concatenate(found)


def _object_pattern(record: ValueType, names: dict[Field, str], wanted: Collection[Field]) -> str:
    """For RE2. Of valid JSON, it matches only objects whose members are all declared.

    So must those of the records in the wanted fields be.
    """
    members = defaultdict(list)
    for field in record.fields:
        value = _value_pattern(field.type, names) if field in wanted else _ANYTHING
        members[value].append(re.escape(names[field]))
    choices = (rf'"(?:{"|".join(keys)})"\s*:\s*{value}' for value, keys in members.items())
    return rf"\{{(?:[\s,]|{'|'.join(choices)})*\}}"


def _value_pattern(type_: ValueType, names: dict[Field, str]) -> str:
    if type_.kind is Kind.RECORD:
        return f"(?:null|{_object_pattern(type_, names, frozenset(type_.fields))})"
    if type_.kind is Kind.LIST:
        return rf"(?:null|\[(?:[\s,]|{_value_pattern(type_.item, names)})*\])"
    return _SCALAR


def _fields_in(type_: ValueType) -> Iterator[Field]:
    if type_.kind is Kind.LIST:
        yield from _fields_in(type_.item)
    for field in type_.fields:
        yield field
        yield from _fields_in(field.type)


def _written_type(type_: ValueType, names: dict[Field, str]) -> pa.DataType:
    if type_.kind is Kind.LIST:
        return pa.list_(_written_type(type_.item, names))
    if type_.kind is Kind.RECORD:
        return pa.struct(
            [(names.get(f, f.name), _written_type(f.type, names)) for f in type_.fields]
        )
    return type_.arrow_type()


def _as_objects(payloads: pa.Array) -> pa.Array | None:
    """Text that can be joined by newlines, with no payload running into the next.

    Where they meet stands `}`, a newline and `{`, which is valid nowhere inside a document. So
    each holds at least one, and if the total is right, each holds exactly one.
    """
    texts = payloads.cast(pa.string())  # Arrow's reader would not check that it is UTF-8.
    if texts.null_count:
        texts = texts.fill_null("{}")
    if _are_braced(texts):
        return texts
    texts = pc.utf8_trim(texts, " \t\r\n")
    return texts if _are_braced(texts) else None


def _are_braced(texts: pa.Array) -> bool:
    return bool(pc.all(pc.and_(pc.starts_with(texts, "{"), pc.ends_with(texts, "}"))).as_py())


def _is_literal_field(field: Field, column: Field) -> bool:
    """Arrow does not tell an absent member, which has its default, from one that is null."""
    has_default = field.is_borrowed and field.default is not None
    return not has_default and _is_literal(field.type, column.type)


def _is_literal(source: ValueType, target: ValueType) -> bool:
    """Whether the column holds what the JSON says, with nothing to convert, rename or fill in."""
    if source.kind is not target.kind:
        return (source.kind, target.kind) == (Kind.LONG, Kind.DOUBLE)
    match source.kind:
        case Kind.STRING:
            return source.read is scalars.text
        case Kind.LIST:
            return _is_literal(source.item, target.item)
        case Kind.RECORD:
            fields = {field.name: field for field in source.fields}
            return len(fields) == len(target.fields) and all(
                each.column == each.name
                and each.name in fields
                and _is_literal_field(fields[each.name], each)
                for each in target.fields
            )
    return source.kind in _LITERAL
