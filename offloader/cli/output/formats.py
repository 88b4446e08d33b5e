"""Arrow batches as CSV, Parquet, JSON lines or a table."""

import json
import math
import re
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from datetime import date, time
from decimal import Decimal
from functools import partial
from io import StringIO
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from offloader.cli.output.json_lines import json_line
from offloader.cli.output.terminal import console, plain, print_table
from offloader.errors import UsageError

Write = Callable[[pa.RecordBatch], None]

_ROW_GROUP_BYTES = 32 << 20
_ROWS_AT_ONCE = 2000
# What a spreadsheet would run as a formula.
_FORMULA = r"^([\t\r\n]|[\s\p{Z}]*[-=+@\x{ff0d}\x{ff1d}\x{ff0b}\x{ff20}])"
_PLAIN_NUMBER = r"^[-+]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"
# Tabs and line ends are safe in a quoted cell.
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def writing(form: str, schema: pa.Schema, file: BinaryIO) -> AbstractContextManager[Write]:
    if form == "parquet":
        return _parquet(schema, file)
    if form == "table":
        return _table(schema, file)
    to_bytes: Callable[[pa.RecordBatch], bytes] = _json_lines
    if form != "json":
        to_bytes = partial(_csv, exact=form == "exact-csv", for_terminal=file.isatty())
        file.write(to_bytes(pa.record_batch([[name] for name in schema.names], schema.names)))

    def write_text(batch: pa.RecordBatch) -> None:
        file.writelines(map(to_bytes, slices(batch)))
        file.flush()

    return nullcontext(write_text)


def slices(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Small enough to become Python objects."""
    return (batch.slice(at, _ROWS_AT_ONCE) for at in range(0, batch.num_rows, _ROWS_AT_ONCE))


@contextmanager
def _parquet(schema: pa.Schema, file: BinaryIO) -> Iterator[Write]:
    group: list[pa.RecordBatch] = []
    size = 0
    names = _distinct(schema.names)
    schema = pa.schema(map(pa.Field.with_name, schema, names))

    def write(batch: pa.RecordBatch) -> None:
        nonlocal size
        if batch.num_rows:
            group.append(batch.rename_columns(names))
        size += batch.nbytes
        if size >= _ROW_GROUP_BYTES:
            writer.write_table(pa.Table.from_batches(group, schema))
            group.clear()
            size = 0

    try:
        writer = pq.ParquetWriter(file, schema, compression="zstd")
    except pa.ArrowNotImplementedError as error:
        raise UsageError(f"Parquet cannot hold a column. Cast it to varchar. {error}.") from error
    with writer:
        yield write
        if group:
            writer.write_table(pa.Table.from_batches(group, schema))


@contextmanager
def _table(schema: pa.Schema, file: BinaryIO) -> Iterator[Write]:
    """A long result comes in pages, each with its own headers."""
    page: list[tuple[str, ...]] = []

    def show() -> None:
        if file.isatty():
            _print_page(schema, page)
        else:
            # Printing goes on in silence when a pipe has closed, and the query should end.
            with redirect_stdout(StringIO()) as printed:
                _print_page(schema, page)
            file.write(printed.getvalue().encode())
            file.flush()
        page.clear()

    def write(batch: pa.RecordBatch) -> None:
        for part in slices(batch):
            if len(page) >= _ROWS_AT_ONCE:
                show()
            cells = [_texts(column).fill_null("NULL").to_pylist() for column in part.columns]
            page.extend(zip(*cells, strict=True))

    yield write
    show()


def _print_page(schema: pa.Schema, rows: list[tuple[str, ...]]) -> None:
    """Rows that are too wide to read across go down the page, a line for each cell."""
    names = schema.names
    columns = zip(names, *rows, strict=True)
    widest = [max(len(word) for cell in column for word in cell.split(" ")) for column in columns]
    if not rows or sum(widest) + 2 * (len(widest) - 1) <= console().width:
        print_table(names, rows, right=[each.name for each in schema if _is_number(each.type)])
    else:
        lines = [pair for row in rows for pair in [*zip(names, row, strict=True), ("", "")]]
        print_table(["", ""], lines[:-1])


def _csv(batch: pa.RecordBatch, *, exact: bool, for_terminal: bool) -> bytes:
    def cells(column: pa.Array) -> pa.Array:
        if _is_number(column.type) or pa.types.is_boolean(column.type):
            return column
        if exact and not for_terminal and _is_bytes(column.type):
            return column.cast(pa.binary()).view(pa.string())
        texts = _texts(column)
        if for_terminal:
            texts = pa.array([text and plain(text) for text in texts.to_pylist()], pa.string())
        return texts if exact else _for_spreadsheets(texts)

    sink = pa.BufferOutputStream()
    safe = pa.record_batch(list(map(cells, batch.columns)), batch.schema.names)
    pyarrow.csv.write_csv(safe, sink, pyarrow.csv.WriteOptions(include_header=False))
    written: bytes = sink.getvalue().to_pybytes()
    return written


def _for_spreadsheets(texts: pa.Array) -> pa.Array:
    if pc.any(pc.match_substring_regex(texts, _CONTROL.pattern)).as_py():
        escape = partial(_CONTROL.sub, lambda found: plain(found[0]))
        texts = pa.array([text and escape(text) for text in texts.to_pylist()], pa.string())
    quoted = pc.replace_substring_regex(texts, _FORMULA, r"'\1")
    if quoted.equals(texts):
        return texts
    return pc.if_else(pc.match_substring_regex(texts, _PLAIN_NUMBER), texts, quoted)


def _json_lines(batch: pa.RecordBatch) -> bytes:
    names = _distinct(batch.schema.names)
    rows = zip(*map(_json_values, batch.columns), strict=True)
    return "".join([json_line(dict(zip(names, row, strict=True))) for row in rows]).encode()


def _distinct(names: list[str]) -> list[str]:
    """A join can give two columns one name, which neither JSON nor Parquet can tell apart."""
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)


def _is_number(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def _is_bytes(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_fixed_size_binary(kind))


def _texts(column: pa.Array) -> pa.Array:
    kind = column.type
    if _is_bytes(kind):
        values = column.to_pylist()
        texts = [None if raw is None else raw.decode(errors="backslashreplace") for raw in values]
    elif pa.types.is_nested(kind):
        values = _json_values(column)
        texts = [None if each is None else json.dumps(each, ensure_ascii=False) for each in values]
    elif pa.types.is_interval(kind):
        texts = _json_values(column)
    else:
        return column.cast(pa.string())
    return pa.array(texts, pa.string())


def _json_values(column: pa.Array) -> list[Any]:
    """Times become text while still in Arrow, since Python's have fewer years and digits."""
    kind = column.type
    if pa.types.is_timestamp(kind):
        column = pc.replace_substring(column.cast(pa.string()), " ", "T")
    elif pa.types.is_date(kind) or pa.types.is_time(kind):
        column = column.cast(pa.string())
    try:
        return list(map(_json_value, column.to_pylist(maps_as_pydicts="lossy")))
    except OverflowError as error:
        raise UsageError(
            f"A time inside a {kind} is outside the years 1 to 9999, and cannot be printed. "
            "Leave that column out, or write Parquet."
        ) from error


def _json_value(value: Any) -> Any:
    match value:
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else json.dumps(value)
        case Decimal():  # Every sum of integers is one.
            return int(value) if value.as_tuple().exponent == 0 else f"{value:f}"
        case bytes():
            return b64encode(value).decode()
        case dict():
            return {str(_json_value(key)): _json_value(item) for key, item in value.items()}
        case list():
            return list(map(_json_value, value))
        case date() | time():
            return value.isoformat().replace("+00:00", "Z")
        case pa.MonthDayNano():
            return f"P{value.months}M{value.days}DT{value.nanoseconds / 1e9:.6f}S"
    return str(value)
