"""The messages of one schema version, as the topic's columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from offloader.decoding.failures import (
    BAD_INPUT,
    EXTRA,
    Mismatch,
    Mismatches,
    explain,
    noted_mismatches,
)
from offloader.decoding.parser import Parser
from offloader.decoding.values.evolution import IncompatibleError, adapter, pair_up
from offloader.decoding.values.types import Columns, Convert, Field, Kind, ValueType, salvaging

EXTRA_COLUMN = Field(EXTRA, ValueType(Kind.STRING), column=EXTRA)

# When a batch cannot be read at once, only the pieces that are to blame are read one by one.
_PIECE_ROWS = 1024


class Decoded(NamedTuple):
    columns: list[pa.Array]  # null where a value failed
    failures: dict[int, str]
    mismatches: Mismatches


class VersionReader:
    """Raises IncompatibleError if the `wanted` columns cannot hold this version's fields.

    If EXTRA_COLUMN is wanted, it must come last, since it gets what the others have left.
    """

    def __init__(self, parser: Parser, columns: Sequence[Field], wanted: Sequence[Field]) -> None:
        self._parser = parser
        self._types = {column: column.type.arrow_type() for column in wanted}
        pairs = pair_up(columns, parser.columns())
        self._pairs = {column: pairs[column] for column in wanted if column in pairs}
        self._takers = {column: _taker(field, column) for column, field in self._pairs.items()}
        if EXTRA_COLUMN in wanted and parser.has_extra:
            self._takers[EXTRA_COLUMN] = parser.extra
        self._wants_extra = EXTRA_COLUMN in self._takers

    def read(self, rows: pa.RecordBatch) -> Decoded:
        parser, payloads = self._parser, rows["value"]
        if self._pairs and (
            arrays := parser.read_batch(payloads, self._pairs, wants_extra=self._wants_extra)
        ):
            shortest = 0 if parser.has_empty_value else 1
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
            whole.mismatches.update({start + row: each for row, each in piece.mismatches.items()})
        return whole

    def _read_each(self, rows: pa.RecordBatch) -> Decoded:
        parse, takers = self._parser.parse, list(self._takers.values())
        blank: list[Any] = [None] * len(takers)
        records, failures, mismatches = [], {}, {}
        noted: list[Mismatch] = []
        token = noted_mismatches.set(noted)
        for row, payload in enumerate(self._parser.payloads(rows)):
            try:
                parsed = None if payload is None else parse(payload)
                records.append(blank if parsed is None else [take(parsed) for take in takers])
            except BAD_INPUT as error:
                record, failures[row] = self._salvage(payload) or (blank, explain(error))
                records.append(record)
            if noted:
                mismatches[row] = noted.copy()
                noted.clear()
        noted_mismatches.reset(token)
        arrays = {
            column: self._to_arrow(column, values, failures)
            for column, values in zip(self._takers, zip(*records, strict=True), strict=True)
        }
        present = pa.array([record is not blank for record in records], pa.bool_())
        return Decoded(self._with_defaults(arrays, present), failures, mismatches)

    def _salvage(self, payload: Any) -> tuple[list[Any], str] | None:
        """The fields that can be had of a message that has failed, and why another cannot."""
        try:
            parsed = self._parser.parse(payload)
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
            kept.append(_fitting(column.type, value, column.column, reasons))
            if reasons:
                failures.setdefault(row, reasons[0])
        return pa.array(kept, self._types[column])

    def _with_defaults(self, arrays: Columns, present: pa.Array) -> list[pa.Array]:
        return [
            arrays[column]
            if column in arrays
            else pa.array([None, column.default], type_).take(present.cast(pa.int8()))
            for column, type_ in self._types.items()
        ]


def _fitting(type_: ValueType, value: Any, name: str, reasons: list[str]) -> Any:
    """The value without those of its fields that Arrow refuses, each of which gets a reason."""
    try:
        pa.array([value], type_.arrow_type())
    except BAD_INPUT as error:
        if type_.kind is not Kind.RECORD:
            reasons.append(f"{name} does not fit {type_.arrow_type()}: {explain(error)}")
            return None
        return {
            f.column: _fitting(f.type, value.get(f.column), f"{name}.{f.column}", reasons)
            for f in type_.fields
        }
    return value


def _taker(field: Field, column: Field) -> Convert:
    take = field.take
    try:
        adapt = adapter(field.type, column.type)
    except IncompatibleError as error:
        raise IncompatibleError(f"{column.column} has {error}") from error
    if adapt is None:
        return take
    return lambda parsed: None if (value := take(parsed)) is None else adapt(value)
