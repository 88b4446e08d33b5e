"""What every format needs to make cells of Arrow arrays."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from offloader.decoding.values.arrays import Mask as Mask
from offloader.segment.kernels.cells import Cell, Choice, Integer, Joined, Taken, Verbatim


def flags(array: pa.Array) -> Mask:
    """Null is false."""
    found: Mask = np.unpackbits(
        np.frombuffer(array.buffers()[1] or b"", np.uint8)[array.offset // 8 :],
        count=array.offset % 8 + len(array),
        bitorder="little",
    )[array.offset % 8 :].view(np.bool_)
    return found & flags(array.is_valid()) if array.null_count else found


def numbers(array: pa.Array, kind: str = "i") -> NDArray[Any]:
    """As they are stored, with 0 for null."""
    dtype = f"{kind}{array.type.byte_width}"
    end = array.offset + len(array) if len(array) else 0  # A buffer may have odd bytes after it.
    found = np.frombuffer(array.buffers()[1] or b"", dtype, end)[array.offset :]
    return np.where(flags(array.is_valid()), found, 0) if array.null_count else found


def either(chosen: Mask, cell: Cell, otherwise: Cell) -> Cell:
    """`cell` for the chosen rows."""
    if chosen.all():
        return cell
    return Choice(chosen, [otherwise, cell]) if chosen.any() else otherwise


def nullable(array: pa.Array, cell: Cell, null: bytes, inherited: int = 0) -> Cell:
    """`inherited` of a field's nulls are those of its record, and are never printed."""
    if array.null_count == inherited and not pa.types.is_union(array.type):  # It counts none.
        return cell
    return either(_are_valid(array), cell, Joined(null))


def _are_valid(array: pa.Array) -> Mask:
    if not pa.types.is_union(array.type):
        return flags(array.is_valid())
    # pyarrow 20 finds no null in a union.
    in_branches = np.array([_are_valid(array.field(n)) for n in range(array.type.num_fields)])
    found: Mask = in_branches[branches(array), np.arange(len(array))]
    return found


def branches(union: pa.Array) -> NDArray[Any]:
    """The index of each row's branch. DuckDB's unions are sparse: each branch has every row."""
    indexes = np.zeros(128, np.int64)
    indexes[union.type.type_codes] = range(union.type.num_fields)
    codes = np.frombuffer(union.buffers()[1] or b"", np.int8)[union.offset :][: len(union)]
    return indexes.take(codes)


def overridden(cell: Cell, count: int, texts: Mapping[int, bytes]) -> Cell:
    """With other text for some rows."""
    if not texts:
        return cell
    places = np.full(count, -1)
    places[list(texts)] = np.arange(len(texts))
    others = Verbatim(pa.array(texts.values(), pa.large_binary()))
    return either(places >= 0, Taken(places, others), cell)


def separated(cells: Iterable[Cell], separator: bytes) -> Cell:
    return Joined(*[part for cell in cells for part in (separator, cell)][1:])


def items_of(array: pa.Array) -> tuple[NDArray[Any], pa.Array]:
    """Of a list or a map: the offsets, and only those items that they cover."""
    if pa.types.is_fixed_size_list(array.type):
        offsets = (array.offset + np.arange(len(array) + 1)) * array.type.list_size
    else:
        offsets = array.offsets.to_numpy() if len(array) else np.zeros(1, np.int64)
    first, last = int(offsets[0]), int(offsets[-1])
    return offsets - first, array.values.slice(first, last - first)


def fields_of(array: pa.Array) -> list[pa.Array]:
    """Null where their record is. Arrow would end the process rather than do that to a union."""
    return [
        array.field(index) if pa.types.is_union(field.type) else pc.struct_field(array, [index])
        for index, field in enumerate(array.type)
    ]


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_bytes(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def is_number(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def is_moment(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date32(kind) or pa.types.is_time(kind))


def simplified(array: pa.Array) -> pa.Array:
    """The same values, in a type that has a cell."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        return simplified(array.dictionary_decode())
    if isinstance(kind, pa.BaseExtensionType):
        return simplified(array.storage)
    if pa.types.is_null(kind) or pa.types.is_string_view(kind):
        return array.cast(pa.large_string())
    if pa.types.is_fixed_size_binary(kind) or pa.types.is_binary_view(kind):
        return array.cast(pa.large_binary())
    return array


def as_arrow_writes(array: pa.Array) -> Cell:
    """Numbers and booleans."""
    if pa.types.is_signed_integer(array.type):
        return Integer(numbers(array))
    return Verbatim(array.cast(pa.large_string()))


def distinct(names: Iterable[str]) -> list[str]:
    """A join can give two columns one name, which neither JSON nor Parquet can tell apart."""
    given = list(names)
    own, taken = set(given), dict[str, None]()
    for wanted in given:
        name = wanted
        while name in taken or (name != wanted and name in own):
            name += "_"
        taken[name] = None
    return list(taken)
