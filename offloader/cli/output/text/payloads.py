"""Payloads as JSON, each by the schema version that it was written with."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offloader.cli.output.text import arrays
from offloader.cli.output.text.arrays import Mask, flags
from offloader.cli.output.text.connect_values import ConnectValues
from offloader.cli.output.text.json_values import NULL, Json
from offloader.cli.output.text.spellings import json_text
from offloader.cli.output.text.typed_values import documents, typed_value
from offloader.decoding import DECODE_COLUMNS, RowDecoder, Undecodable
from offloader.decoding.json.parser import JsonParser
from offloader.decoding.key_value import KeyValueParser
from offloader.decoding.parser import Parser
from offloader.decoding.primitives import BytesParser
from offloader.decoding.values.evolution import merge
from offloader.decoding.values.types import ValueType
from offloader.segment.kernels.cells import Cell, Choice, Joined, Taken

# Gives a cell, and the rows that it may not be right for.
Printing = Callable[[pa.RecordBatch], tuple[Cell, Mask]]


class Values(NamedTuple):
    cell: Cell
    has_schema: Mask  # The other rows have only their bytes.
    errors: dict[int, str]


class Payloads:
    """What a batch cannot give, such as an error or a time past a column's range, is got singly."""

    def __init__(self, decoder: RowDecoder) -> None:
        self._decoder = decoder
        self._printing = cache(_printing)

    def decode(self, rows: pa.RecordBatch) -> Values:
        rows, count = rows.select(DECODE_COLUMNS), rows.num_rows
        has_schema = flags(rows["__opaque"].is_null())
        cells: list[Cell] = [Joined()]
        chosen, places = np.zeros(count, np.int64), np.zeros(count, np.int64)
        for parser, indexes, part in self._decoder.by_parser(rows):
            if isinstance(parser, BytesParser):
                has_schema[indexes] = False
                continue
            try:
                cell, is_doubtful = self._printing(parser)(part)
            except OverflowError:  # They are too large for one batch.
                continue
            chosen[indexes[~is_doubtful]], places[indexes] = len(cells), np.arange(len(indexes))
            cells.append(Taken(places, cell))

        texts, errors = {}, {}
        if len(left := np.flatnonzero(has_schema & (chosen == 0))):
            values = self._decoder.python_values(rows if len(left) == count else rows.take(left))
            for row, value in zip(left.tolist(), values, strict=True):
                if isinstance(value, Undecodable):
                    errors[row] = value.reason
                elif isinstance(value, bytes):
                    has_schema[row] = False
                else:
                    texts[row] = json_text(value)
        return Values(arrays.overridden(Choice(chosen, cells), count, texts), has_schema, errors)


def _printing(parser: Parser) -> Printing:
    if isinstance(parser, KeyValueParser):
        parts = {name: _printing(part) for name, part in parser.parts.items()}
        return partial(_pairs, parser, parts)
    if isinstance(parser, JsonParser):
        return partial(_documents, ConnectValues(parser))
    return partial(_typed, parser, merge([parser.type]))


def _documents(connect: ConnectValues, rows: pa.RecordBatch) -> tuple[Cell, Mask]:
    cell = documents(rows["value"])
    is_valid = cell.check()
    connect.replace_in(cell, rows["value"])
    is_tombstone = ~flags(pc.greater(pc.binary_length(rows["value"]), 0))
    return arrays.either(is_tombstone, Joined(NULL), cell), ~(is_valid | is_tombstone)


def _typed(parser: Parser, column: ValueType, rows: pa.RecordBatch) -> tuple[Cell, Mask]:
    array, is_unread = parser.read_values(rows["value"], column, wants_extra=False)
    cell, is_doubtful = typed_value(parser.type, array)
    return cell, is_unread | is_doubtful


def _pairs(
    parser: KeyValueParser, parts: dict[str, Printing], rows: pa.RecordBatch
) -> tuple[Cell, Mask]:
    halves, present, is_doubtful = parser.split(rows)
    cells = {}
    for name, printing in parts.items():
        if isinstance(parser.parts[name], KeyValueParser):
            return Joined(), np.ones(len(rows), np.bool_)
        cells[name], doubts = printing(pa.record_batch({"value": halves[name]}))
        is_doubtful = is_doubtful | doubts
    return arrays.either(flags(present), Json().record(cells.items()), Joined(NULL)), is_doubtful
