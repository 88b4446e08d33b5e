"""Iceberg tables: filling one, and querying it in DuckDB with none of our code."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from benchmarks import workloads
from benchmarks.bench import Bench, Published, new_topic
from benchmarks.measuring import Sample, measure, medians
from benchmarks.report import Row, compare, format_megabytes
from benchmarks.schemas import JSON, first_schema, publish_typed
from benchmarks.subjects.tables import ORDER
from benchmarks.workloads import MB, Workload
from localstack.engines import sessions
from offloader.cli.table_statements import ENGINES, Opening
from offloader.config import load_config
from offloader.iceberg import open_tables
from offloader.iceberg.records import record_keys
from offloader.iceberg.status import TableStatus
from offloader.store import open_store
from offloader.topics import Topic
from offloader.units import to_millis
from offloader.wire.entries import build_entry, parse_entry

_MOST_MEMORY = 600 * MB
_SAMPLE_SECONDS = 2
_AGGREGATE = "SELECT state, count(*) AS orders, sum(total) AS total FROM {} GROUP BY 1"
_NEW_YEAR = datetime(2025, 1, 1, tzinfo=UTC)
_YEAR = timedelta(days=365)
_ONE_DAY = "__publishTime >= '2025-07-01' AND __publishTime < '2025-07-02'"


@dataclass(frozen=True)
class _Archived:
    hot: Published
    config: Path

    @property
    def topic(self) -> Topic:
        return Topic.parse(self.hot.topic)

    def status(self) -> TableStatus:
        with open_tables(load_config(self.config), cold_only=True) as tables:
            return tables.status(self.topic)

    def run(self, subject: str) -> Sample:
        arguments = (self.config, self.hot.topic, self.hot.messages)
        return measure(f"benchmarks.subjects.iceberg:{subject}", *arguments)

    def backfill(self) -> Sample:
        config = load_config(self.config)
        with open_store(config.store) as store, open_tables(config, cold_only=True) as tables:
            if record_keys(store):
                tables.drop(self.topic)
        return self.run("backfill")


def tables(bench: Bench) -> Iterator[Row]:
    sessions.install_duckdb()
    yield from _backfill(_archive(bench, workloads.LARGE, bench.scaled(300_000)), "1 KB")
    large = _archive(bench, workloads.SMALL, bench.scaled(4_000_000))
    yield from _backfill(large, "160 B")
    yield _aggregate(bench, large)
    # Each day has at least one batch, at any scale.
    year = _archive(bench, workloads.LARGE, max(bench.scaled(100_000), 50_000), over=_YEAR)
    year.backfill()
    yield _one_day(bench, year)


def _backfill(archived: _Archived, size: str) -> Iterator[Row]:
    ours, scan = medians(archived.backfill, partial(archived.run, "scan"))
    what = f"{archived.hot.messages:,} JSON messages of {size}"
    yield compare(f"Backfill, {what}", ours, "a scan of every column", scan, 0.5)
    yield Row(
        f"Peak memory of that, {what}",
        format_megabytes(ours.memory),
        f"the scan: {format_megabytes(scan.memory)}",
        target=f"< {format_megabytes(_MOST_MEMORY)}",
        met=ours.memory < _MOST_MEMORY,
    )


def _aggregate(bench: Bench, archived: _Archived) -> Row:
    hot = archived.hot
    opening = ENGINES["duckdb"](archived.status(), load_config(archived.config))

    def query() -> Sample:
        asked = time.monotonic()
        with _duckdb(bench) as duckdb:
            _open(duckdb, opening)
            began = time.monotonic()
            result = duckdb.query(_AGGREGATE.format(opening.table))
            ended = time.monotonic()
        assert sum(result["orders"].to_pylist()) == hot.messages
        return Sample(hot.messages / (ended - began), began - asked, ended - asked, hot.messages, 0)

    def stock() -> Sample:
        bench.uncache(hot.topic)
        arguments = (bench.servers.service_url, hot.topic, hot.messages, False)
        seconds = bench.seconds(_SAMPLE_SECONDS)
        return measure("benchmarks.subjects.tables:loop", *arguments, seconds=seconds)

    ours, theirs = medians(query, stock)
    what = f"Count and sum by state in DuckDB, {hot.messages:,} rows"
    return compare(what, ours, "pulsar-client with json.loads", theirs, 100)


def _one_day(bench: Bench, year: _Archived) -> Row:
    """By DuckDB's own log of its requests."""
    status = year.status()
    opening = ENGINES["duckdb"](status, load_config(year.config))
    with _duckdb(bench) as duckdb:
        duckdb.execute("CALL enable_logging('HTTP', storage = 'memory')")
        _open(duckdb, opening)
        result = duckdb.query(_AGGREGATE.format(f"{opening.table} WHERE {_ONE_DAY}"))
        urls = duckdb.query("SELECT DISTINCT request.url AS url FROM duckdb_logs_parsed('HTTP')")
    assert result.num_rows
    days = [day for url in urls["url"].to_pylist() for day in re.findall("/data/([^/]+)/", url)]
    return Row(
        "Data files that DuckDB opens for one day of a year",
        f"{len(days):,}",
        f"the table: {status.files:,}",
        target="only that day's",
        met=set(days) == {"2025-07-01"},
    )


@contextmanager
def _duckdb(bench: Bench) -> Iterator[sessions.Session]:
    """A new process, with nothing cached."""
    with closing(sessions.duckdb(bench.folder / "duckdb")) as session:
        session.execute("LOAD httpfs; LOAD aws; LOAD avro; LOAD iceberg")
        yield session


def _open(duckdb: sessions.Session, opening: Opening) -> None:
    for statement in opening.statements:
        duckdb.execute(statement)


def _archive(
    bench: Bench, workload: Workload, messages: int, over: timedelta | None = None
) -> _Archived:
    """Orders with a JSON schema. `over` spreads their publish times."""

    def entries() -> Iterator[tuple[bytes, int]]:
        for entry, count in workloads.entries(workload, messages):
            _, metadata, payload = parse_entry(entry)
            if over:
                since = over * metadata.sequence_id / messages
                metadata.publish_time = to_millis(_NEW_YEAR + since)
            yield build_entry(metadata, bytes(payload)), count

    schema = first_schema(JSON, json.dumps(ORDER).encode())
    hot = publish_typed(bench, new_topic("table"), entries(), schema)
    return _Archived(hot, bench.archived(hot))
