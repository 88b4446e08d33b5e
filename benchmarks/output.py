"""The processor time of `read` and `sql`, against DuckDB writing the same rows from Parquet."""

import io
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import fastavro

from benchmarks import payloads, workloads
from benchmarks.bench import Bench, Published
from benchmarks.measuring import measure
from benchmarks.report import Row
from benchmarks.schemas import AVRO, JSON, first_schema, publish_typed, record
from benchmarks.workloads import Workload

_FEW = 1000
# DuckDB would spell the quotes in bytes as \x22, and `sql` would use base64.
_AS_TEXT = "select * replace (decode(value) as value) from {}"
_TABLE = "select __messageId, __publishTime from {}"


_CUSTOMER = record(
    "Customer",
    id="string",
    name="string",
    balance="double",
    address=record("Address", street="string", city="string", floor=["null", "int"]),
    tags={"type": "array", "items": "string"},
)
_CHANGE = record(
    "Change",
    before=["null", _CUSTOMER],
    after=["null", "Customer"],
    source=record("Source", db="string", table="string", lsn="long"),
    op="string",
    ts_ms={"type": "long", "logicalType": "timestamp-millis"},
)
_PARSED_CHANGE = fastavro.parse_schema(_CHANGE)


def _avro_change(chance: payloads.Chance, number: int, size: int) -> payloads.Message:
    message, value = payloads.change(chance, number, size), io.BytesIO()
    fastavro.schemaless_writer(value, _PARSED_CHANGE, json.loads(message.value))
    return message._replace(value=value.getvalue())


class _Case(NamedTuple):
    title: str
    workload: Workload
    messages: int
    schema_type: int | None
    outputs: tuple[str, ...] = ("read json", "read csv", "sql json")


_EVERY_OUTPUT = (
    *("read json", "read csv", "read exact-csv", "read parquet"),
    *("sql json", "sql csv", "sql table"),
)
_CASES = (
    _Case("orders, no schema", workloads.SMALL, 500_000, None, _EVERY_OUTPUT),
    _Case("log lines, no schema", workloads.LOGS, 250_000, None, ("read json", "read csv")),
    _Case("nested JSON", workloads.CHANGES, 150_000, JSON),
    _Case("nested Avro", replace(workloads.CHANGES, make=_avro_change), 150_000, AVRO),
)


def formats(bench: Bench) -> Iterator[Row]:
    for case in _CASES:
        if bench.chosen([case.workload]):
            yield from _rows(bench, case._replace(messages=bench.scaled(case.messages)))
    for case in (_CASES[0], _CASES[-1]):
        if bench.chosen([case.workload]):
            yield from _rows(bench, case._replace(messages=_FEW, outputs=("read json",)))
    if bench.chosen([workloads.SMALL]):
        yield from _whole_process(bench)


def _whole_process(bench: Bench) -> Iterator[Row]:
    """With start-up, which is all that a short read takes."""
    topic, config = bench.hot(workloads.SMALL).topic, bench.cold(workloads.SMALL)
    for messages in (_FEW, bench.hot(workloads.SMALL).messages):
        read = ("read", topic, "--cold-only", "--limit", str(messages))
        same_rows = config.with_name("rows.parquet")
        bench.offloader(config, *read, "--output", str(same_rows))
        local = _AS_TEXT.format(f"'{same_rows}'")
        theirs = measure("benchmarks.subjects.writing:duckdb_once", local)
        what = f"The whole `read` process, to json, {messages:,} orders"
        yield _row(what, bench.offloader(config, *read).cpu, theirs.cpu)
        same_rows.unlink()


def _rows(bench: Bench, case: _Case) -> Iterator[Row]:
    name = f"output-{case.workload.name}-{case.schema_type}-{case.messages}"
    published = bench.kept(name, partial(_publish, bench, case))
    topic, config = published.topic, bench.kept_archive(published)
    same_rows, written = config.with_name("rows.parquet"), config.with_name("written.parquet")
    bench.offloader(config, "read", topic, "--cold-only", "--output", str(same_rows))
    for output in case.outputs:
        command, form = output.split()
        query = _TABLE if form == "table" else "select * from {}"
        if case.schema_type is None and form in ("json", "csv", "exact-csv"):
            query = _AS_TEXT
        source = topic if command == "read" else query.format(f'"{topic}"')
        subject = partial(measure, "benchmarks.subjects.writing:offloader", config, command)
        ours = subject(source, form, written)
        local = query.format(f"'{same_rows}'")
        theirs = measure("benchmarks.subjects.writing:duckdb", local, form, written)
        what = f"`{command}` to {form}, {case.messages:,} {case.title}"
        yield _row(what, ours.messages / 1e6, theirs.messages / 1e6)
    same_rows.unlink()
    written.unlink(missing_ok=True)


def _row(what: str, ours: float, theirs: float) -> Row:
    ratio = ours / theirs
    return Row(what, f"{ours:.3f} s", f"DuckDB: {theirs:.3f} s", f"{ratio:.2f}", "≤ 1", ratio <= 1)


def _publish(bench: Bench, case: _Case, topic: str) -> Published:
    entries = workloads.entries(case.workload, case.messages)
    if case.schema_type is None:
        return bench.publish(topic, entries)
    schema = first_schema(case.schema_type, json.dumps(_CHANGE).encode())
    return publish_typed(bench, topic, entries, schema)
