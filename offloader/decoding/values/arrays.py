"""Arrays of values as they are written, to the types of their columns.

What converts a whole array raises ValueError unless every value is sure to come out as `read` and
`evolution.adapter` would make it. Those two then decide, through `by_value`.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from offloader.decoding.failures import BAD_INPUT
from offloader.decoding.values.evolution import adapter, can_hold
from offloader.decoding.values.scalars import (
    FIRST_DAY,
    FIRST_MICRO,
    LAST_DAY,
    LAST_MICRO,
    MICRO,
    NANO,
    capped_timestamp,
    has_capped,
)
from offloader.decoding.values.types import (
    MAX_DECIMAL_DIGITS,
    Convert,
    Kind,
    ValueType,
)
from offloader.segment.kernels.encodings import from_big_endian

Mask = NDArray[np.bool_]
Indexes = NDArray[np.intp]

MOST_BYTES = 2**31 - 1  # that Arrow's offsets reach
_TOO_LARGE = "a column of it has more than 2 GiB"
TIMESTAMPS = (Kind.TIMESTAMP, Kind.LOCAL_TIMESTAMP)
_PRINTED_ALIKE = (Kind.INT, Kind.LONG, Kind.BOOLEAN)  # by Arrow and as JSON
_ISO_FORMS = [
    (pa.timestamp(name, zone), unit)
    for name, unit in (("us", MICRO), ("ns", NANO))
    for zone in ("UTC", None)
]


class Values(NamedTuple):
    array: pa.Array
    doubtful: Mask  # Their messages must be read one by one.


def mask_of(flags: pa.Array) -> Mask:
    mask: Mask = flags.to_numpy(zero_copy_only=False)
    return mask


def only_where(flags: pa.Array, array: pa.Array) -> pa.Array:
    """Null elsewhere. In pyarrow 20, `if_else` with a scalar garbles a slice of text or bytes."""
    if flags.true_count == len(flags):
        return array
    return pc.if_else(flags, array, pa.nulls(len(array), array.type))


def in_bulk(written: pa.Array, source: ValueType, target: ValueType) -> pa.Array:
    """For the binary formats."""
    is_number = pa.types.is_integer(written.type)
    if source.kind is Kind.DECIMAL and target.kind in (Kind.DECIMAL, Kind.STRING):
        return written.cast(target.arrow_type()) if is_number else unscaled(written, source, target)
    if source.kind is target.kind and source.kind in TIMESTAMPS:
        return timestamps(written, source.unit, target) if is_number else from_iso(written, target)
    if source.read is not None and source.read is not bytes.decode:
        raise ValueError("Only its reader knows what it means.")
    return as_written(written, source, target)


def as_written(written: pa.Array, source: ValueType, target: ValueType) -> pa.Array:
    if source.kind is target.kind is Kind.DATE:
        days = written.cast(pa.int32())
        least, most = (each.as_py() or 0 for each in pc.min_max(days).values())
        if least < FIRST_DAY or most > LAST_DAY:
            has_capped.set(True)
            days = pc.min_element_wise(days, pa.scalar(LAST_DAY, pa.int32()), skip_nulls=False)
            days = pc.max_element_wise(days, pa.scalar(FIRST_DAY, pa.int32()), skip_nulls=False)
        return days.view(pa.date32())
    is_printed = target.kind is Kind.STRING and source.kind in _PRINTED_ALIKE
    if not (is_printed or can_hold(target.kind, source.kind)):
        raise ValueError("Arrow would not convert it in the same way.")
    # A cast checks that text is UTF-8, and that a double holds an integer exactly.
    for type_ in (source.arrow_type(), target.arrow_type()):
        if written.type != type_:  # Even an idle cast costs, with a thousand columns.
            written = written.cast(type_)
    return written


def timestamps(numbers: pa.Array, unit: int, target: ValueType) -> pa.Array:
    """Clipped first, to where no unit can overflow and all that is too far off stays so."""
    counts = numbers.fill_null(0).to_numpy()
    if unit == NANO:  # which are never too far off
        micros = counts // MICRO
    else:
        in_one = unit // MICRO
        micros = counts.clip(FIRST_MICRO // in_one - 1, LAST_MICRO // in_one + 1) * in_one
        if micros.min(initial=0) < FIRST_MICRO:
            micros[micros < FIRST_MICRO] = capped_timestamp(FIRST_MICRO - 1)
        if micros.max(initial=0) > LAST_MICRO:
            micros[micros > LAST_MICRO] = capped_timestamp(LAST_MICRO + 1)
    nulls = mask_of(numbers.is_null()) if numbers.null_count else None
    return pa.array(micros, mask=nulls).view(target.arrow_type())


def from_iso(texts: pa.Array, target: ValueType) -> pa.Array:
    first = texts.drop_null()[:1]  # Arrow takes long to refuse many.
    for form, unit in _ISO_FORMS:
        with suppress(pa.ArrowInvalid):
            first.cast(form)
            if unit == NANO and not all(map(_has_nanos, pc.min_max(texts).values())):
                break
            return timestamps(texts.cast(form).view(pa.int64()), unit, target)
    raise ValueError("They are not all in one of the usual forms.")


def _has_nanos(text: pa.Scalar) -> bool:
    """Whether 64 bits of nanoseconds reach its year. If not, pyarrow 20 gives another time."""
    return bool("1678" <= text.as_py() < "2262")


def unscaled(numbers: pa.Array, source: ValueType, target: ValueType) -> pa.Array:
    """Decimals from their digits as an integer, in big-endian bytes."""
    if not 0 <= source.scale <= MAX_DECIMAL_DIGITS:
        raise ValueError("Arrow has no such scale.")
    type_ = pa.decimal128(min(source.precision, MAX_DECIMAL_DIGITS), source.scale)
    valid = numbers.is_valid().buffers()[1] if numbers.null_count else None
    decimals = pa.Array.from_buffers(type_, len(numbers), [valid, from_big_endian(numbers)])
    decimals.validate(full=True)
    if target.kind is Kind.DECIMAL:
        return decimals.cast(target.arrow_type())
    if target.kind is not Kind.STRING:
        raise ValueError("It is a branch of a union.")
    texts = decimals.cast(pa.string())
    texts = pc.if_else(pc.equal(texts, f"0E-{source.scale}"), f"{0:.{source.scale}f}", texts)
    if pc.any(pc.match_substring(texts, "E")).as_py():
        raise ValueError("Arrow gives a very small number an exponent.")
    return texts


def converter(read: Convert, source: ValueType, target: ValueType) -> Convert:
    """To the column's plain value, of what `read` gives."""
    if (adapt := adapter(source, target)) is None:
        return read
    return lambda parsed: None if (value := read(parsed)) is None else adapt(value)


def by_value(parsed: Sequence[Any], convert: Convert, type_: pa.DataType) -> Values:
    plain, doubtful = [None] * len(parsed), np.zeros(len(parsed), np.bool_)
    for index, each in enumerate(parsed):
        try:
            plain[index] = convert(each)
        except BAD_INPUT:
            doubtful[index] = True
    with suppress(*BAD_INPUT):
        return Values(pa.array(plain, type_), doubtful)
    for index, each in enumerate(plain):
        try:
            pa.array([each], type_)
        except BAD_INPUT:
            plain[index], doubtful[index] = None, True
    return Values(pa.array(plain, type_), doubtful)


def by_distinct_value(written: pa.Array, convert: Convert, type_: pa.DataType) -> Values:
    coded = written.dictionary_encode()
    array, doubtful = by_value(coded.dictionary.to_pylist(), convert, type_)
    codes = coded.indices.fill_null(len(doubtful)).to_numpy()
    return Values(repeated(array, coded.indices), np.append(doubtful, False)[codes])


def where(flags: pa.Array, value: Any, type_: pa.DataType) -> pa.Array:
    """The value where a flag is set, and null elsewhere."""
    if value is None:
        return pa.nulls(len(flags), type_)
    return repeated(pa.array([None, value], type_), flags.cast(pa.int8()))


def repeated(values: pa.Array, indexes: pa.Array) -> pa.Array:
    """`take`, but it raises OverflowError past 2 GiB, where pyarrow 20 would garble the offsets."""
    if values.nbytes * len(indexes) > MOST_BYTES:
        counts = np.bincount(indexes.drop_null().to_numpy()).tolist()
        if sum(count * values.slice(at, 1).nbytes for at, count in enumerate(counts)) > MOST_BYTES:
            raise OverflowError(_TOO_LARGE)
    return values.take(indexes)


def overlaid(parts: Sequence[tuple[Indexes, Sequence[pa.Array]]], count: int) -> list[pa.Array]:
    """Columns, from those of some rows at a time.

    A later part overrides an earlier one. A row that is in none is null.
    """
    if len(parts) == 1 and len(parts[0][0]) == count:
        return list(parts[0][1])
    places, size = np.full(count, -1, np.intp), 0
    for indexes, _ in parts:
        places[indexes] = np.arange(size, size + len(indexes))
        size += len(indexes)
    taken = pa.array(places, mask=places < 0)
    pieces = zip(*(arrays for _, arrays in parts), strict=True)
    return [concatenated(each).take(taken) for each in pieces]


def concatenated(arrays: Sequence[pa.Array]) -> pa.Array:
    """Raises OverflowError past 2 GiB."""
    try:
        return arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)
    except (pa.ArrowInvalid, pa.ArrowCapacityError) as error:
        raise OverflowError(_TOO_LARGE) from error
