"""The messages of one schema version, as the topic's columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from offloader.decoding.failures import (
    BAD_INPUT,
    EXTRA,
    Mismatch,
    Mismatches,
    explain,
    noted_mismatches,
)
from offloader.decoding.parser import Parser
from offloader.decoding.values.arrays import (
    MOST_BYTES,
    Mask,
    concatenated,
    converter,
    overlaid,
    where,
)
from offloader.decoding.values.evolution import IncompatibleError, pair_up
from offloader.decoding.values.types import (
    Columns,
    Convert,
    Field,
    Kind,
    ValueType,
    salvaging,
)

EXTRA_COLUMN = Field(EXTRA, ValueType(Kind.STRING), column=EXTRA)

# Messages that are read one by one take much memory, so only so many are read at once.
_PIECE_ROWS = 1024
# On a tape a field takes 16 bytes even if it is absent, which adds up in a wide, sparse record.
_MOST_FIELDS_AT_ONCE = 1 << 22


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
        widest = max(_widest_record(ValueType(Kind.RECORD, fields=wanted)), 1)
        self._most_rows = _MOST_FIELDS_AT_ONCE // widest

    def read(self, rows: pa.RecordBatch) -> Decoded:
        """Raises OverflowError if together they decode to more than one batch can hold."""
        columns, is_doubtful, too_large = self._read_in_bulk(rows)
        doubtful = np.flatnonzero(is_doubtful)
        parts = [(np.arange(len(rows)), columns)]
        whole = Decoded([], too_large, {})
        for start in range(0, len(doubtful), _PIECE_ROWS):
            indexes = doubtful[start : start + _PIECE_ROWS]
            piece, places = self._read_each(rows.take(indexes)), indexes.tolist()
            parts.append((indexes, piece.columns))
            whole.failures.update({places[row]: each for row, each in piece.failures.items()})
            whole.mismatches.update({places[row]: each for row, each in piece.mismatches.items()})
        return whole._replace(columns=overlaid(parts, len(rows)))

    def _read_in_bulk(self, rows: pa.RecordBatch) -> tuple[list[pa.Array], Mask, dict[int, str]]:
        """Rows that overflow are halved, until they fit or one alone fails, with its reason."""
        pieces: list[list[pa.Array]] = []
        doubtful, too_large = np.zeros(len(rows), np.bool_), {}
        start, count, has_overflowed, size = 0, self._most_rows, False, 0
        while piece := rows.slice(start, count):
            try:
                batch = self._parser.read_batch(piece, self._pairs, wants_extra=self._wants_extra)
                columns = self._with_defaults(batch.columns, batch.present)
                doubtful[start : start + len(piece)] = batch.doubtful
            except OverflowError as error:
                has_overflowed, count = True, (len(piece) + 1) // 2
                if len(piece) > 1:
                    continue
                columns = [pa.nulls(1, type_) for type_ in self._types.values()]
                too_large[start] = explain(error)
            size += sum(column.nbytes for column in columns) if has_overflowed else 0
            if size > MOST_BYTES:
                raise OverflowError
            pieces.append(columns)
            start, count = start + len(piece), min(2 * count, self._most_rows)
        return list(map(concatenated, zip(*pieces, strict=True))), doubtful, too_large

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
            arrays[column] if column in arrays else where(present, column.default, type_)
            for column, type_ in self._types.items()
        ]


def _widest_record(type_: ValueType) -> int:
    if type_.inner:
        return _widest_record(type_.inner)
    return max([len(type_.fields), *(_widest_record(field.type) for field in type_.fields)])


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
    try:
        return converter(field.take, field.type, column.type)
    except IncompatibleError as error:
        raise IncompatibleError(f"{column.column} has {error}") from error
