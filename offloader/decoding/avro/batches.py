"""Scalar fields of Avro payloads, a batch at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from offloader.decoding.avro_schema.logical_types import MICRO, NANO
from offloader.decoding.values.scalars import (
    FIRST_DAY,
    FIRST_MICRO,
    LAST_DAY,
    LAST_MICRO,
    capped_timestamp,
)
from offloader.decoding.values.types import Columns, Field, Kind, Pairs, ValueType
from offloader.segment.kernels.avro import Walker

_FLOATS: dict[Kind, np.dtype[Any]] = {Kind.FLOAT: np.dtype("<f4"), Kind.DOUBLE: np.dtype("<f8")}
_TIMESTAMPS = (Kind.TIMESTAMP, Kind.LOCAL_TIMESTAMP)
_AS_WRITTEN = (Kind.BOOLEAN, Kind.INT, Kind.LONG, Kind.DATE, Kind.STRING, Kind.BYTES, *_FLOATS)


def read_batch(
    walker: Walker, fields: Sequence[Field], payloads: pa.Array, pairs: Pairs
) -> Columns | None:
    """None unless each column is a scalar, and every payload is valid."""
    _, offset_buffer, data = payloads.buffers()
    if not data or not all(
        _needs_no_python(field.type, each.type) for each, field in pairs.items()
    ):
        return None
    offsets = np.frombuffer(offset_buffer, np.int32, len(payloads) + 1, 4 * payloads.offset)
    slot_of = {field: slot for slot, field in enumerate(pairs.values())}
    slots = np.array([slot_of.get(field, -1) for field in fields], np.int64)
    found = walker.locate(data, offsets.astype(np.int64).data, slots.data)
    if found is None:
        return None
    try:
        return {
            column: _array(field.type, data, *located).cast(column.type.arrow_type())
            for (column, field), located in zip(pairs.items(), found, strict=True)
        }
    except pa.ArrowInvalid:  # an integer that a double may not hold exactly
        return None


def _needs_no_python(source: ValueType, target: ValueType) -> bool:
    if target.kind in (Kind.STRING, Kind.UNION) and source.kind is not target.kind:
        return False
    if source.kind in _TIMESTAMPS:
        return source.unit > 0  # written as a number
    return source.kind in _AS_WRITTEN and source.read is None


def _array(
    type_: ValueType, data: pa.Buffer, present: Any, numbers: Any, starts: Any, ends: Any
) -> pa.Array:
    absent = present == 0
    if (dtype := _FLOATS.get(type_.kind)) is not None:
        places = starts[:, None] + np.arange(dtype.itemsize)
        gathered = np.frombuffer(data, np.uint8).take(places, mode="clip")
        return pa.array(gathered.view(dtype).ravel(), mask=absent)
    if type_.symbols:
        return pa.array(type_.symbols, pa.string()).take(pa.array(numbers, mask=absent))
    if type_.kind in (Kind.STRING, Kind.BYTES):
        # Cut the data at each start and end, and take every other piece.
        cuts = pa.py_buffer(np.column_stack([starts, ends]).astype(np.int32))
        pieces = pa.Array.from_buffers(pa.binary(), 2 * len(starts) - 1, [None, cuts, data])
        return pieces.take(pa.array(2 * np.arange(len(starts)), mask=absent))
    if type_.kind is Kind.DATE:
        numbers = numbers.clip(FIRST_DAY, LAST_DAY).astype(np.int32)
    elif type_.kind in _TIMESTAMPS:
        numbers = _micros(type_.unit, numbers)
    return pa.array(numbers, mask=absent)


def _micros(unit: int, numbers: Any) -> Any:
    """Clipped first, to where no unit can overflow and all that is too far off stays so."""
    if unit == NANO:  # which are never too far off
        return numbers // MICRO
    in_one = unit // MICRO
    micros = numbers.clip(FIRST_MICRO // in_one, LAST_MICRO // in_one + 1) * in_one
    return np.where(micros > LAST_MICRO, capped_timestamp(LAST_MICRO + 1), micros)
