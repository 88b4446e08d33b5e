"""Rows of any type are written as Python's json and csv modules would have them."""

import csv
import io
import json
import math
import random
import subprocess
import sys
import tracemalloc
import unicodedata
from base64 import b64encode
from datetime import date, time
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from offloader.cli.output.formats import writing
from tests.support.awkward_values import arrow_batch

SEEDS = range(300)


class Terminal(io.BytesIO):
    def isatty(self):
        return True


class Counter(io.RawIOBase):
    size = 0

    def write(self, data):
        self.size += len(data)


def written(form, batch, kind=io.BytesIO):
    file = kind()
    with writing(form, batch.schema, file) as write:
        write(batch)
    return file.getvalue()


def cells(text):
    return list(csv.reader(io.StringIO(text.decode(errors="surrogateescape"), newline="")))


def python_rows(batch):
    """With each map as a dict, which pyarrow 20 does not do for an empty one."""

    def convert(value, kind):
        if value is None or not pa.types.is_nested(kind):
            return value
        if pa.types.is_map(kind):
            return {key: convert(item, kind.item_type) for key, item in value}
        if pa.types.is_struct(kind):
            return {field.name: convert(value[field.name], field.type) for field in kind}
        return [convert(item, kind.value_type) for item in value]

    return [convert(row, pa.struct(batch.schema)) for row in batch.to_pylist()]


def plain(value, timespec="auto"):
    match value:
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case Decimal():
            return f"{value:f}" if value.as_tuple().exponent else int(value)
        case bytes():
            return b64encode(value).decode()
        case dict():
            return {str(key): plain(item) for key, item in value.items()}
        case list():
            return list(map(plain, value))
        case date() | time():
            options = {} if type(value) is date else {"timespec": timespec}
            return value.isoformat(**options).replace("+00:00", "Z")
    return value


def is_invisible(char):
    return unicodedata.category(char) in ("Cc", "Cf", "Zl", "Zp") and char not in "\u200c\u200d"


def check_json(batch):
    expected = ""
    for row in python_rows(batch):
        members = {name: plain(value, "microseconds") for name, value in row.items()}
        line = json.dumps(members, ensure_ascii=False, separators=(",", ":"))
        expected += "".join(json.dumps(c)[1:-1] if is_invisible(c) else c for c in line) + "\n"
    assert written("json", batch).decode() == expected


def check_exact_csv(batch):
    header, *rows = cells(written("exact-csv", batch))
    assert header == batch.schema.names
    for row, values in zip(rows, python_rows(batch), strict=True):
        for cell, value, kind in zip(row, values.values(), batch.schema.types, strict=True):
            match value:
                case None | str():
                    assert cell == (value or "")
                case bytes():
                    assert cell.encode(errors="surrogateescape") == value
                case dict() | list():
                    assert cell == json.dumps(plain(value), ensure_ascii=False)
                case float():
                    assert repr(pa.scalar(float(cell), kind).as_py()) == repr(value)
                case Decimal():
                    assert Decimal(cell) == value
                case int():
                    assert cell == json.dumps(value)
                case _:
                    assert cell == plain(value, "microseconds").replace("T", " ")


def test_json_lines_are_those_of_pythons_json():
    for seed in SEEDS:
        check_json(arrow_batch(random.Random(seed)))


def test_exact_csv_reads_back_as_it_was():
    for seed in SEEDS:
        check_exact_csv(arrow_batch(random.Random(seed)))


@pytest.mark.parametrize("kind", [io.BytesIO, Terminal])
def test_safe_csv_has_no_control_or_formula_and_nested_values_stay_json(kind):
    for seed in SEEDS:
        batch = arrow_batch(random.Random(seed))
        text = written("csv", batch, kind)

        shown = set(text.decode()) - set("\n" if kind is Terminal else "\t\r\n")
        assert not any(unicodedata.category(char) == "Cc" for char in shown)
        assert kind is not Terminal or not any(map(is_invisible, shown))
        rows = zip(cells(text)[1:], python_rows(batch), strict=True)
        for row, values in rows:
            for cell, value in zip(row, values.values(), strict=True):
                if isinstance(value, dict | list):
                    assert json.loads(cell) == plain(value)
                elif cell.lstrip(" \t\r\n\xa0\u2028\u3000").startswith((*"-=+@\uff1d",)):
                    float(cell)  # Only a number may start so.


def test_a_column_of_only_nulls_is_printed():
    """Its fields share one buffer, whose size need not fit any of them."""
    kind = pa.struct({"n": pa.int64(), "s": pa.string(), "d": pa.list_(pa.float64())})

    check_json(pa.record_batch({"v": pa.nulls(2, pa.list_(kind))}))


def test_the_kernels_print_the_same_interpreted():
    script = """
from tests.support.interpreted import ignore_compiled_kernels
ignore_compiled_kernels()
import random
from offloader.segment import COMPILED
from tests.cli.text import test_messages, test_rows
for seed in range(25):
    batch = test_rows.arrow_batch(random.Random(seed))
    test_rows.check_json(batch)
    test_rows.check_exact_csv(batch)
    test_messages.check_values(random.Random(seed))
print("compiled:", COMPILED)
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ran.stdout == "compiled: False\n", ran.stderr


@pytest.mark.parametrize(
    ("expression", "shown"),
    [
        ("[union_value(n := 2)::union(n int, s text), 'a', null]", '[2,"a",null]'),
        ("[[1, 2], null]::int[2][]", "[[1,2],null]"),
        ("map {true: 1}", '{"true":1}'),
        ("map {date '2026-01-02': ['a'::enum('a')]}", '{"2026-01-02":["a"]}'),
        ("map {[1, 2]: interval 1 day}", '{"[1,2]":"P0M1DT0.000000S"}'),
        ("[timestamp_ns '2026-01-02 03:04:05.000000006']", '["2026-01-02T03:04:05.000000006"]'),
        ("timestamp_s '1969-12-31 23:59:59'", '"1969-12-31T23:59:59"'),
        ("date '20000-01-01'", '"20000-01-01"'),
        ("time '24:00:00'", '"24:00:00.000000"'),
        ("(2::hugeint << 100)", str(2 << 100)),
        ("[{'u': union_value(n := 2)}, null]", '[{"u":2},null]'),
        ("interval '2500000 hours 0.000001 seconds'", '"P0M0DT9000000000.000001S"'),
        ("interval '3000000 hours 0.000001 seconds'", '"P0M0DT10800000000.000001S"'),
        ("[-interval 300000000 hours]", '["P0M0DT-1080000000000.000000S"]'),
        ("timestamptz '70000-01-01 00:00:00Z'", '"70000-01-01T00:00:00.000000Z"'),
        ("date '0044-03-15 (BC)'", '"-0043-03-15"'),
        ("'infinity'::date", '"infinity"'),
        ("'infinity'::timestamp_ns", '"infinity"'),
        ("'-infinity'::timestamptz", '"-infinity"'),
    ],
)
def test_duckdbs_rarer_types_are_printed(expression, shown):
    with duckdb.connect() as connection:
        [batch] = connection.sql(f"select {expression} v").to_arrow_reader()

    assert written("json", batch).decode() == f'{{"v":{shown}}}\n'


@pytest.mark.parametrize(
    ("expression", "shown"),
    [
        ("0::decimal(18, 10)", "0.0000000000"),
        ("union_value(n := 2)", '"2"'),
        ("date '0044-03-15 (BC)'", '"\'-0043-03-15"'),
        ("'-infinity'::timestamp", '"\'-infinity"'),
    ],
)
def test_rarer_values_in_csv_are_no_formula_and_null_is_empty(expression, shown):
    with duckdb.connect() as connection:
        [batch] = connection.sql(f"select unnest([{expression}, null]) v").to_arrow_reader()

    assert written("csv", batch).decode() == f'"v"\n{shown}\n\n'


@pytest.mark.parametrize("form", ["json", "csv", "exact-csv"])
@pytest.mark.parametrize("kind", [pa.binary(), pa.string(), pa.list_(pa.string())])
def test_a_huge_value_is_never_copied(form, kind):
    value = '"é\0' * 2_000_000
    batch = pa.record_batch({"v": pa.array([[value] if kind.num_fields else value], kind)})
    file, before = Counter(), pa.total_allocated_bytes()
    file.write = lambda data: peaks.append((len(data), pa.total_allocated_bytes() - before))
    peaks = []

    tracemalloc.start()
    try:
        with writing(form, batch.schema, file) as write:
            write(batch)
        in_python = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert sum(size for size, _ in peaks) > batch.nbytes
    assert max(in_python, *(in_arrow for _, in_arrow in peaks)) < batch.nbytes / 2


def test_a_value_that_fills_many_buffers_is_whole():
    batch = pa.record_batch(
        {"s": ['a"é\u202e😀' * 70_000 + "x" * 600_000], "b": [b"\xff" * 400_000]}
    )

    check_json(batch)
    assert written("exact-csv", batch.select(["b"])) == b'"b"\n"' + b"\xff" * 400_000 + b'"\n'


@pytest.mark.heavy
def test_a_line_may_be_longer_than_2_gib():
    size, file = 400_000_000, Counter()
    batch = pa.record_batch({"v": ["\0" * size]})

    with writing("json", batch.schema, file) as write:
        write(batch)

    assert file.size == len('{"v":""}\n') + size * len(r"\u0000")
