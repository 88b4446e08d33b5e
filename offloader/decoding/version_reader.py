"""The messages of one schema version, as the topic's columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from offloader.decoding.codec import BAD_INPUT, Codec, explain
from offloader.decoding.evolution import MisfitError, adapter, pair_up
from offloader.decoding.remarks import Remark, remarks
from offloader.decoding.shapes import Convert, Field, Kind, Shape, salvaging

# When a batch cannot be read at once, only the pieces that are to blame are read one by one.
_PIECE_ROWS = 1024


class Decoded(NamedTuple):
    columns: list[pa.Array]  # null where a value failed
    failures: dict[int, str]
    remarks: dict[int, list[Remark]]


class VersionReader:
    """Raises MisfitError if the `wanted` columns cannot hold this version's fields.

    `extra` is the column for what no other holds. If it is wanted, it comes after all the others.
    """

    def __init__(
        self, codec: Codec, columns: Sequence[Field], wanted: Sequence[Field], extra: Field
    ) -> None:
        self._codec = codec
        self._types = {column: column.shape.arrow_type() for column in wanted}
        pairs = pair_up(columns, codec.columns())
        self._pairs = {column: pairs[column] for column in wanted if column in pairs}
        self._takers = {column: _taker(field, column) for column, field in self._pairs.items()}
        if extra in wanted and codec.has_extra:
            self._takers[extra] = codec.extra
        self._wants_extra = extra in self._takers

    def read(self, rows: pa.RecordBatch) -> Decoded:
        codec, payloads = self._codec, rows["value"]
        if self._pairs and (
            arrays := codec.read_at_once(payloads, self._pairs, wants_extra=self._wants_extra)
        ):
            shortest = 0 if codec.has_empty_value else 1
            present = pc.greater_equal(pc.binary_length(payloads), shortest)
            return Decoded(self._with_defaults(arrays, present), {}, {})
        if rows.num_rows <= _PIECE_ROWS:
            return self._read_each(rows)
        starts = range(0, rows.num_rows, _PIECE_ROWS)
        pieces = {start: self.read(rows.slice(start, _PIECE_ROWS)) for start in starts}
        columns = zip(*(piece.columns for piece in pieces.values()), strict=True)
        whole = Decoded([pa.concat_arrays(parts) for parts in columns], {}, {})
        for start, piece in pieces.items():
            whole.failures.update({start + row: each for row, each in piece.failures.items()})
            whole.remarks.update({start + row: each for row, each in piece.remarks.items()})
        return whole

    def _read_each(self, rows: pa.RecordBatch) -> Decoded:
        parse, takers = self._codec.parse, list(self._takers.values())
        blank: list[Any] = [None] * len(takers)
        records, failures, remarked = [], {}, {}
        made: list[Remark] = []
        token = remarks.set(made)
        for row, payload in enumerate(self._codec.payloads(rows)):
            try:
                parsed = None if payload is None else parse(payload)
                records.append(blank if parsed is None else [take(parsed) for take in takers])
            except BAD_INPUT as error:
                record, failures[row] = self._salvage(payload) or (blank, explain(error))
                records.append(record)
            if made:
                remarked[row] = made.copy()
                made.clear()
        remarks.reset(token)
        arrays = {
            column: self._to_arrow(column, values, failures)
            for column, values in zip(self._takers, zip(*records, strict=True), strict=True)
        }
        present = pa.array([record is not blank for record in records], pa.bool_())
        return Decoded(self._with_defaults(arrays, present), failures, remarked)

    def _salvage(self, payload: Any) -> tuple[list[Any], str] | None:
        """The fields that can be had of a message that has failed, and why another cannot."""
        try:
            parsed = self._codec.parse(payload)
        except BAD_INPUT:
            return None
        record = []
        causes: list[tuple[str, Exception]] = []
        token = salvaging.set(causes)
        for column, take in self._takers.items():
            try:
                record.append(take(parsed))
            except BAD_INPUT as error:
                record.append(None)
                causes.append((column.column, error))
        salvaging.reset(token)
        return (record, f"{causes[0][0]}: {explain(causes[0][1])}") if causes else None

    def _to_arrow(self, column: Field, values: Sequence[Any], failures: dict[int, str]) -> pa.Array:
        try:
            return pa.array(values, self._types[column])
        except BAD_INPUT:
            kept = []
        for row, value in enumerate(values):
            reasons: list[str] = []
            kept.append(_fitting(column.shape, value, column.column, reasons))
            if reasons:
                failures.setdefault(row, reasons[0])
        return pa.array(kept, self._types[column])

    def _with_defaults(self, arrays: dict[Field, pa.Array], present: pa.Array) -> list[pa.Array]:
        return [
            arrays[column]
            if column in arrays
            else pa.array([None, column.default], type_).take(present.cast(pa.int8()))
            for column, type_ in self._types.items()
        ]


def _fitting(shape: Shape, value: Any, name: str, reasons: list[str]) -> Any:
    """The value without those of its fields that Arrow refuses, each of which gets a reason."""
    try:
        pa.array([value], shape.arrow_type())
    except BAD_INPUT as error:
        if shape.kind is not Kind.RECORD:
            reasons.append(f"{name} does not fit {shape.arrow_type()}: {explain(error)}")
            return None
        return {
            f.column: _fitting(f.shape, value.get(f.column), f"{name}.{f.column}", reasons)
            for f in shape.fields
        }
    return value


def _taker(field: Field, column: Field) -> Convert:
    take = field.take
    assert take is not None
    try:
        adapt = adapter(field.shape, column.shape)
    except MisfitError as error:
        raise MisfitError(f"{column.column} has {error}") from error
    if adapt is None:
        return take
    return lambda parsed: None if (value := take(parsed)) is None else adapt(value)
