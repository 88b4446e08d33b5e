"""DuckDB over topics."""

import logging
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from offloader.errors import AccessDeniedError, OffloaderError, UnknownTopicError, UsageError
from offloader.extras import needing_extra
from offloader.reading.discovery import Discovery, every_topic
from offloader.reading.keys import may_have_keys
from offloader.reading.read_request import ReadRequest
from offloader.reading.tiers import Tiers
from offloader.reading.unreachable import UnreachableTopics
from offloader.tables.batch_reader import as_reader
from offloader.tables.map_lookups import Lookups, looked_up, lookups_in, narrowed
from offloader.tables.projection import Decoding, Projector, TableLayout, on_several_cores
from offloader.tables.pushdown import RowFilter
from offloader.tables.result_types import (
    LONGEST_ARROW_MICROS,
    refusing_long_intervals,
    with_lost_types_as_text,
)
from offloader.tables.scan import Part
from offloader.tables.snapshot import Snapshot
from offloader.tables.syntax import BYTES_AS_TEXT_MACROS, Query
from offloader.topics import Topic

with needing_extra("sql", "duckdb"):
    import duckdb

log = logging.getLogger(__name__)

Parameters = Sequence[object] | Mapping[str, object] | None

_RESULT_ROWS = 16_384
_CHEAPEST_COLUMN = "__publishTime"


def run_query(
    tiers: Tiers,
    query: str,
    decoding: Decoding,
    parameters: Parameters = None,
    variables: Mapping[str, object] | None = None,
    *,
    longest_interval_micros: int = LONGEST_ARROW_MICROS,
    **options: Any,
) -> pa.RecordBatchReader:
    """A table's name is looked up in `variables` if no topic has it.

    The `options` are those of `ReadRequest.of`, for every table. A longer interval than Arrow's
    comes overflowed, so only a caller that undoes that may allow one.
    """
    failures: list[Exception] = []
    with ExitStack() as resources, _translating(failures):
        connection = _connect(resources)
        snapshot = Snapshot(tiers)
        parsed = Query(_value_of(connection, "json_serialize_sql(?::varchar)", query))
        lookups = lookups_in(parsed.nodes)

        def add_topics(name: str, topic: str | Topic) -> pa.Schema:
            request = ReadRequest.of([topic], **options)
            topics = _Topics(tiers, request, decoding, lookups, snapshot, failures)
            columns = [duckdb.SQLExpression(_quoted(each)) for each in topics.layout.schema.names]
            connection.from_arrow(topics).select(*columns).create_view(name)
            return topics.layout.schema

        has_bytes = False
        for name in parsed.table_names:
            try:
                has_bytes |= pa.binary() in _types(add_topics(name, name))
            except (UnknownTopicError, AccessDeniedError):
                local = (variables or {}).get(name)
                if local is None or not _add_variable(connection, name, local):
                    raise
        for name, topic in _all_topics(tiers).items() if parsed.lists_tables else ():
            if parsed.lists_columns:
                add_topics(name, topic)
            else:
                connection.sql("select null").create_view(name)
        if has_bytes:
            connection.execute(BYTES_AS_TEXT_MACROS)
            if edited := parsed.with_bytes_as_text():
                query = _value_of(connection, "json_deserialize_sql(?::json)", edited)
        # DuckDB reads tables on the thread that calls it, and would garble a Ctrl-C raised there.
        engine = resources.enter_context(ThreadPoolExecutor(1, "sql"))
        resources.callback(connection.interrupt)

        def start() -> pa.RecordBatchReader:
            relation = with_lost_types_as_text(connection.sql(query, params=parameters))
            relation = refusing_long_intervals(relation, longest_interval_micros)
            return relation.to_arrow_reader(_RESULT_ROWS)

        result = engine.submit(start).result()
        return as_reader(result.schema, _results(result, engine, resources.pop_all(), failures))


def _connect(resources: ExitStack) -> duckdb.DuckDBPyConnection:
    spill = Path(resources.enter_context(TemporaryDirectory(prefix="offloader-sql-")))
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(spill),
        }
    )
    resources.enter_context(connection)
    # As everywhere in offloader, a time that names no zone is in UTC.
    connection.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")
    return connection


def _value_of(connection: duckdb.DuckDBPyConnection, expression: str, argument: str) -> str:
    [(value,)] = connection.execute(f"select {expression}", [argument]).fetchall()
    return str(value)


def _types(fields: Iterable[pa.Field]) -> Iterator[pa.DataType]:
    """Their types, at every depth."""
    for field in fields:
        yield field.type
        yield from _types(map(field.type.field, range(field.type.num_fields)))


def _add_variable(connection: duckdb.DuckDBPyConnection, name: str, value: object) -> bool:
    """False unless it is a DataFrame, an Arrow table or the like."""
    if isinstance(value, pa.RecordBatchReader):
        value = value.read_all()  # A second scan of it would find nothing.
    try:
        connection.register(name, value)
    except duckdb.InvalidInputException:
        return False
    return True


def _all_topics(tiers: Tiers) -> dict[str, Topic]:
    """Every topic, under a name that SQL, which ignores case, tells from the others."""
    try:
        topics = every_topic(tiers)
    except AccessDeniedError:
        log.warning("The broker does not list its topics for this role. These are the archive's.")
        topics = every_topic(replace(tiers, broker=None))
    names: dict[str, tuple[str, Topic]] = {}
    for topic in topics:
        name = topic.url if str(topic).lower() in names else str(topic)
        names[name.lower()] = name, topic
    return dict(names.values())


def _results(
    result: pa.RecordBatchReader, engine: Executor, resources: ExitStack, failures: list[Exception]
) -> Generator[pa.RecordBatch, None, None]:
    with closing(result), resources, _translating(failures):
        while (batch := engine.submit(next, result, None).result()) is not None:
            yield batch


@contextmanager
def _translating(failures: list[Exception]) -> Iterator[None]:
    """DuckDB turns a table's error into text, and the caller needs its kind."""
    try:
        yield
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        if failures:
            raise failures[0] from None
        is_mistake = isinstance(error, duckdb.ProgrammingError | duckdb.DataError)
        # An error is one line, in which DuckDB's arrow under the query would point at nothing.
        message = " ".join(str(error).partition("\n\nLINE ")[0].split())
        raise (UsageError if is_mistake else OffloaderError)(message) from error


class _Topics(ds.Dataset):  # type: ignore[misc]
    """One table. DuckDB gives a dataset its filter and columns, and may scan it many times.

    Only `schema` and `scanner` may be used: there is no Arrow dataset behind it.
    """

    def __init__(
        self,
        tiers: Tiers,
        request: ReadRequest,
        decoding: Decoding,
        lookups: Lookups,
        snapshot: Snapshot,
        failures: list[Exception],
    ) -> None:
        self._tiers = tiers
        self._request = request
        self._lookups = lookups
        self._snapshot = snapshot
        self._failures = failures
        self._sources = Discovery(tiers, request).sources
        self.layout = TableLayout.of(tiers, self._sources, decoding)

    @property
    def schema(self) -> pa.Schema:
        """To count rows, DuckDB reads the first column."""
        fields = (narrowed(field, self._lookups) for field in self.layout.schema)
        return pa.schema(sorted(fields, key=lambda f: f.name != _CHEAPEST_COLUMN))

    def scanner(self, columns: list[str] | None = None, filter: pc.Expression | None = None) -> Any:
        """Arrow's own scanner would read ahead on threads of its own, with no bound on memory."""
        names = self.schema.names if columns is None else columns
        schema = pa.schema(map(self.schema.field, names))
        return SimpleNamespace(to_reader=lambda: as_reader(schema, self._batches(names, filter)))

    def _batches(
        self, names: list[str], expression: pc.Expression | None
    ) -> Generator[pa.RecordBatch, None, None]:
        try:
            request, sources, needed = self._request, self._sources, names
            if expression is not None:
                wanted = RowFilter(expression, self.schema)
                since, before = wanted.time_range()
                request = request.selecting(since=since, before=before, keys=wanted.keys())
                sources = [each for each in sources if wanted.allows_topic(each.partition.url)]
                needed = [*names, *wanted.columns()]
            unreachable = UnreachableTopics(self._tiers, request)
            unreachable.look(sources)
            projector = Projector(self._tiers, self.layout.select(needed), takes_new_topics=False)
            parts = self._snapshot.parts(request, sources, projector.row_columns)
            if (keys := request.selection.keys) is not None:
                # Whether another key's message fails to decode must not depend on the index.
                parts = ((each, rows.filter(may_have_keys(rows, keys))) for each, rows in parts)

            def project(part: Part) -> pa.RecordBatch:
                batch = looked_up(projector.project(part), self._lookups)
                return (batch if expression is None else _filtered(batch, expression)).select(names)

            yield from on_several_cores(project, (part for part in parts if part[1]))
            unreachable.check()
        except Exception as error:
            self._failures.append(error)
            raise


def _filtered(batch: pa.RecordBatch, expression: pc.Expression) -> pa.RecordBatch:
    kept = pa.Table.from_batches([batch]).filter(expression).to_batches()
    return pa.concat_batches(kept) if kept else batch.slice(0, 0)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
