"""Columns from a tape of JSON, for the forms that most values are written in."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from offloader.decoding.failures import Mismatch, noted_mismatches
from offloader.decoding.json import scalars
from offloader.decoding.json.builder import read_leaving
from offloader.decoding.tapes.columns import Cells, TapeColumns
from offloader.decoding.values import arrays
from offloader.decoding.values.scalars import MICRO, MILLI, NANO
from offloader.decoding.values.types import MAX_DECIMAL_DIGITS, Kind, ValueType
from offloader.segment.kernels import tape as tags
from offloader.segment.kernels.encodings import from_base64
from offloader.segment.limits import MAX_TIME

_AS_WRITTEN = {
    Kind.BOOLEAN: (tags.BOOLEAN,),
    Kind.LONG: (tags.INTEGER,),
    Kind.DOUBLE: (tags.DOUBLE, tags.INTEGER, tags.DIGITS, tags.EXPONENT),
    Kind.DATE: (tags.INTEGER,),
}
_AS_TEXT = (tags.TEXT, tags.BOOLEAN, tags.INTEGER, tags.DIGITS, tags.EXPONENT, tags.HUGE)
_WIDEST_SCALE = 18  # With the 19 digits of a short number, Arrow's decimals cannot overflow.


class JsonColumns(TapeColumns):
    @staticmethod
    def has_same_shape(source: ValueType, target: ValueType) -> bool:
        is_written_so = source.kind is not Kind.UNION and not source.is_written_as_pairs
        return is_written_so and TapeColumns.has_same_shape(source, target)

    def plain(self, source: ValueType, parsed: Any) -> Any:
        noted: list[Mismatch] = []
        token = noted_mismatches.set(noted)
        try:
            value, left = read_leaving(source, parsed, "")
        finally:
            noted_mismatches.reset(token)
        if noted or left is not None:
            raise ValueError("There is more to say of it than its column can.")
        return value

    def in_bulk(self, cells: Cells, tag: int, source: ValueType, target: ValueType) -> pa.Array:
        written, kind = self.written(cells, tag), source.kind
        if tag in _AS_WRITTEN.get(kind, ()) or (source.read is scalars.text and tag in _AS_TEXT):
            return arrays.as_written(written, source, target)
        if kind is Kind.DECIMAL:
            return _decimals(written, tag, source, target)
        if kind is target.kind and kind in arrays.TIMESTAMPS:
            return _timestamps(written, tag, source, target)
        if kind is target.kind is Kind.DATE and tag == tags.TEXT:
            return arrays.as_written(written.cast(pa.date32()), source, target)
        if kind is target.kind is Kind.BYTES and tag == tags.TEXT:
            return (
                written.view(pa.binary()) if scalars.bytes_are_text.get() else from_base64(written)
            )
        raise ValueError("Only its reader knows what it means.")


def _decimals(written: pa.Array, tag: int, source: ValueType, target: ValueType) -> pa.Array:
    if tag == tags.TEXT and getattr(source.read, "func", None) is scalars.connect_decimal:
        return arrays.unscaled(from_base64(written), source, target)
    fits = 0 <= source.scale <= _WIDEST_SCALE and source.precision <= MAX_DECIMAL_DIGITS
    if not (fits and target.kind is Kind.DECIMAL and tag in (tags.INTEGER, tags.DIGITS)):
        raise ValueError("It is not a short number.")
    decimals = written.cast(pa.string()).cast(source.arrow_type())
    decimals.validate(full=True)
    return decimals.cast(target.arrow_type())


def _timestamps(written: pa.Array, tag: int, source: ValueType, target: ValueType) -> pa.Array:
    if tag == tags.TEXT:
        return arrays.from_iso(written, target)
    if tag == tags.DIGITS:  # seconds
        nanos = written.cast(pa.decimal128(30, 9)).view(pa.decimal128(30, 0)).cast(pa.int64())
        if pc.min(nanos).as_py() < 0:
            raise ValueError("Before 1970, Jackson's fraction counts forward.")
        return arrays.timestamps(nanos, NANO, target)
    if tag != tags.INTEGER:
        raise ValueError("It is not a usual form.")
    if source.read is not scalars.java_instant:
        return arrays.timestamps(written, source.unit, target)
    counts = written.fill_null(0).to_numpy()
    is_millis = pa.array((counts >= -MAX_TIME) & (counts <= MAX_TIME))
    return pc.coalesce(
        arrays.timestamps(arrays.only_where(is_millis, written), MILLI, target),
        arrays.timestamps(arrays.only_where(pc.invert(is_millis), written), MICRO, target),
    )
