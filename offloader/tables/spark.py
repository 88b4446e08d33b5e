"""Topics as a Spark data source, for batch and for streams."""

import json
import logging
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from offloader.catalog.archive import CatalogSnapshot
from offloader.config import load_config
from offloader.decoding import EXTRA
from offloader.errors import UsageError
from offloader.extras import needing_extra
from offloader.positions import Span
from offloader.reading.discovery import Discovery
from offloader.reading.ends import end_of
from offloader.reading.read_request import ReadRequest
from offloader.reading.tiers import PartitionSource, Tiers
from offloader.reading.unreachable import UnreachableTopics
from offloader.tables.checkpoint import Checkpoint
from offloader.tables.portable_config import PortableConfig
from offloader.tables.projection import Decoding, TableLayout
from offloader.tables.spark_filters import row_filter
from offloader.tables.splits import narrowed, plan_splits, present_spans
from offloader.units import parse_time

with needing_extra("spark", "pyspark"):
    from pyspark.sql import SparkSession
    from pyspark.sql import datasource as spark
    from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
    from pyspark.sql.types import StructType

# Since 4.2, Spark says where a stream stands when it asks how far the next batch goes.
_SPARK_GIVES_THE_START = "start" in signature(spark.DataSourceStreamReader.latestOffset).parameters
if TYPE_CHECKING or _SPARK_GIVES_THE_START:
    from pyspark.sql.streaming.datasource import SupportsTriggerAvailableNow
else:
    SupportsTriggerAvailableNow = object
_IN_UTC: dict[str, Any] = (
    {"timezone": "UTC"} if "timezone" in signature(to_arrow_schema).parameters else {}
)

log = logging.getLogger(__name__)

Offset = dict[str, Any]

# An idle query asks for the latest offset every 10 ms, and each look costs requests.
_LOOK_AGAIN_SECONDS = 1.0
_REQUEST_OPTIONS = ("start", "end", "key", "key_hash_range", "generation")
_OPTIONS = (
    *("config", "topics", "columns", *_REQUEST_OPTIONS),
    *("cold_only", "skip_gaps", "skip_unreadable", "raw", "on_error", "private_key"),
)
_PUSHED_FILTERS = "pushed_filters"  # an option that users do not give


@dataclass(frozen=True)
class _Options:
    """Spark's options, parsed. They are pickled for its workers."""

    config: PortableConfig
    cold_only: bool
    request: ReadRequest
    decoding: Decoding
    columns: list[str] | None
    pushed_filters: str | None

    @classmethod
    def of(cls, given: Mapping[str, str]) -> Self:
        options = _named_as_ours(given)
        if "topics" not in options:
            raise UsageError('Name the topics, as in .load("acme/shop/orders").')
        request = ReadRequest.of(
            _listed(options["topics"]),
            skip_gaps=_flag(options, "skip_gaps"),
            skip_unreadable=_flag(options, "skip_unreadable"),
            properties=None,
            **{name: options.get(name) for name in _REQUEST_OPTIONS},
        )
        key_files = [Path(options["private_key"])] if options.get("private_key") else []
        return cls(
            PortableConfig.of(load_config(options.get("config")), key_files),
            _flag(options, "cold_only"),
            request,
            Decoding(_flag(options, "raw"), options.get("on_error", "raise").strip().lower()),
            _listed(options["columns"]) if "columns" in options else None,
            options.get(_PUSHED_FILTERS),
        )

    def open_tiers(self) -> AbstractContextManager[Tiers]:
        return self.config.open_tiers(cold_only=self.cold_only)


class OffloaderDataSource(spark.DataSource):
    @classmethod
    def name(cls) -> str:
        return "offloader"

    def schema(self) -> StructType:
        options = _Options.of(self.options)
        with options.open_tiers() as tiers:
            sources = Discovery(tiers, options.request).sources
            layout = TableLayout.of(tiers, sources, options.decoding)
        return from_arrow_schema(layout.select(options.columns).schema, prefer_timestamp_ntz=True)

    def reader(self, schema: StructType) -> spark.DataSourceReader:
        return _BatchReader(_Options.of(self.options), schema)

    def streamReader(self, schema: StructType) -> spark.DataSourceStreamReader:  # noqa: N802
        options = _Options.of(self.options)
        if _SPARK_GIVES_THE_START:
            return _MicroBatchReader(options, schema)
        if options.request.selection.since is not None:
            _refuse_relative_time(self.options["start"])
        return _OlderMicroBatchReader(options, schema)


def register(session: SparkSession) -> None:
    session.dataSource.register(OffloaderDataSource)
    if hasattr(session, "_jvm"):  # A client of Spark Connect has none.
        from offloader.tables.spark_scans import push_down_into

        push_down_into(OffloaderDataSource.name())


class _Reader:
    def __init__(self, options: _Options, schema: StructType) -> None:
        self._options = options
        self._schema = to_arrow_schema(schema, **_IN_UTC)
        self._has_warned_of_json = False

    def read(self, partition: spark.InputPartition | None) -> Iterator[pa.RecordBatch]:
        # Spark runs one task, with no split, where there are none.
        for batch in partition.value.read() if partition and partition.value else ():
            yield batch.cast(self._schema)

    def _tasks(
        self, tiers: Tiers, request: ReadRequest, spans: Mapping[PartitionSource, Span]
    ) -> list[spark.InputPartition]:
        tiers = replace(tiers, catalog=CatalogSnapshot(tiers.catalog))
        whole = TableLayout.of(tiers, spans, self._options.decoding)
        layout = whole.select(self._schema.names)
        self._warn_about(whole)
        if self._options.pushed_filters:
            request, spans = narrowed(request, spans, row_filter(self._options.pushed_filters))
        splits = plan_splits(tiers, self._options.config, request, layout, spans)
        return list(map(spark.InputPartition, splits))

    def _warn_about(self, whole: TableLayout) -> None:
        if EXTRA in whole.schema.names and not self._has_warned_of_json:
            # Only the executors see the values, and nothing carries their warnings back.
            self._has_warned_of_json = True
            log.warning(
                "A JSON value that its schema misdescribes is null in its column, and kept in the "
                "column %s. Only the executors' logs name such values, so look for rows where "
                "%s is not null.",
                EXTRA,
                EXTRA,
            )


class _BatchReader(_Reader, spark.DataSourceReader):
    def partitions(self) -> Sequence[spark.InputPartition]:
        request = self._options.request
        with self._options.open_tiers() as tiers:
            return self._tasks(tiers, request, present_spans(tiers, request))


class _MicroBatchReader(_Reader, spark.DataSourceStreamReader, SupportsTriggerAvailableNow):
    """An offset is a checkpoint.

    Spark does not store the initial offset, and "latest" or "2h ago" would mean something else
    after a restart. So it is empty, and the first offset that is stored says where to begin.
    """

    def __init__(self, options: _Options, schema: StructType) -> None:
        if options.request.has_stop or options.request.selection.before is not None:
            raise UsageError("A stream has no end. Leave that option out, or use spark.read.")
        super().__init__(options, schema)
        self._resources = ExitStack()
        self._stops_at_next_offset = False
        self._look_at = 0.0
        self._known_fields = set(_field_names(self._schema))

    def initialOffset(self) -> Offset:  # noqa: N802
        return {}

    def prepareForTriggerAvailableNow(self) -> None:  # noqa: N802
        self._stops_at_next_offset = True

    def latestOffset(self, start: Offset, limit: object) -> Offset:  # noqa: N802
        if time.monotonic() < self._look_at:
            return start
        pause = math.inf if self._stops_at_next_offset else _LOOK_AGAIN_SECONDS
        self._look_at = time.monotonic() + pause
        tiers, request = self._tiers, self._options.request
        sources = Discovery(tiers, request, must_match=False).sources
        if self._unreachable.is_due or self._stops_at_next_offset:
            self._unreachable.require_none(sources)
        before = start["at"] if start else self._begin(sources)
        checkpoint = _checkpoint(before)
        checkpoint.continue_with(request)
        reached = checkpoint.positions_in(tiers, sources)
        for source, end in tiers.for_each(sources, partial(end_of, tiers)).items():
            checkpoint.move(source, max(end, reached[source]))
        after = json.loads(str(checkpoint))
        if not start:
            return {"origin": before, "at": after}
        return start if after == before else {"at": after}

    def partitions(self, start: Offset, end: Offset) -> Sequence[spark.InputPartition]:
        tiers = self._tiers
        first, last = _checkpoint(start["at"] if start else end["origin"]), _checkpoint(end["at"])
        sources = Discovery(tiers, self._options.request, must_match=False).sources
        found = {source.partition for source in sources}
        for partition, marks in last.marks.items():
            if partition not in found and marks != first.marks.get(partition):
                raise UsageError(f"This batch has messages of {partition}, which is not found.")
        starts, stops = (each.positions_in(tiers, sources) for each in (first, last))
        spans = {source: (starts[source], stops[source]) for source in sources}
        return self._tasks(tiers, self._options.request.selecting(since=last.since), spans)

    def stop(self) -> None:
        self._resources.close()

    def _warn_about(self, whole: TableLayout) -> None:
        """Each batch has the present schemas, so its executors take no field for a new one."""
        super()._warn_about(whole)
        columns = self._options.columns and self._schema.names
        names = _field_names(whole.select(columns).schema)
        if new := [name for name in names if name not in self._known_fields]:
            self._known_fields.update(new)
            log.warning(
                "This stream has no columns for the fields %s. To get them, load it again and "
                "restart it.",
                ", ".join(new),
            )

    @cached_property
    def _tiers(self) -> Tiers:
        return self._resources.enter_context(self._options.open_tiers())

    @cached_property
    def _unreachable(self) -> UnreachableTopics:
        return UnreachableTopics(self._tiers, self._options.request)

    def _begin(self, sources: Sequence[PartitionSource]) -> Offset:
        request = self._options.request
        origin = Checkpoint(request.selection.since)
        for source in sources:
            origin.move(source, request.start_in(self._tiers, source))
        begun: Offset = json.loads(str(origin))
        return begun


class _OlderMicroBatchReader(_MicroBatchReader):
    """For Spark 4.0 and 4.1. Each offset goes on from the last that this process gave.

    The first after a restart is the present end of each partition, which is never behind the
    offset that Spark has stored.
    """

    def __init__(self, options: _Options, schema: StructType) -> None:
        super().__init__(options, schema)
        self._latest: Offset = {}

    def latestOffset(self, *_: object) -> Offset:  # noqa: N802
        self._latest = super().latestOffset(self._latest, None)
        return self._latest


def _field_names(fields: Iterable[pa.Field], prefix: str = "") -> Iterator[str]:
    """At every depth, as in `address.zip`."""
    for field in fields:
        type_ = field.type
        while pa.types.is_list(type_) or pa.types.is_map(type_):
            type_ = type_.item_type if pa.types.is_map(type_) else type_.value_type
        if pa.types.is_struct(type_):
            yield from _field_names(type_, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name


def _refuse_relative_time(start: str) -> None:
    now = datetime.now(UTC)
    if parse_time(start, now) != parse_time(start, now + timedelta(days=1)):
        raise UsageError(
            f"Before Spark 4.2, a stream would take the start {start!r} for a later time after "
            "each restart, and skip messages. Give a date and time, or earliest or latest."
        )


def _checkpoint(offset: Offset) -> Checkpoint:
    return Checkpoint.parse(json.dumps(offset))


def _named_as_ours(given: Mapping[str, str]) -> dict[str, str]:
    """Spark's options ignore case, so coldOnly is cold_only. The path to load is the topics."""
    names = {name.replace("_", ""): name for name in (*_OPTIONS, _PUSHED_FILTERS)} | dict.fromkeys(
        ("path", "paths", "topic"), "topics"
    )
    options = {}
    for name, value in given.items():
        if (ours := names.get(name.lower().replace("_", ""))) is None:
            raise UsageError(f"There is no option {name!r}. There are: {', '.join(_OPTIONS)}.")
        if ours in options:
            raise UsageError(f"The option {ours} is given twice. What load() takes is the topics.")
        options[ours] = ",".join(json.loads(value)) if name.lower() == "paths" else value
    return options


def _listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _flag(options: Mapping[str, str], name: str) -> bool:
    text = options.get(name, "false")
    if text.strip().lower() not in ("true", "false"):
        raise UsageError(f"The option {name} is true or false, not {text!r}.")
    return text.strip().lower() == "true"
