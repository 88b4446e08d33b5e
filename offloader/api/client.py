"""The Python API."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self
from weakref import WeakSet

import pulsar
import pyarrow as pa

from offloader.api.consumer_schema import ConsumerSchema
from offloader.api.message import Message
from offloader.api.reader import Reader
from offloader.api.stock import client_of_broker, client_of_gateway
from offloader.api.writer_schemas import asks_for_versions
from offloader.config import Config
from offloader.errors import UnknownTopicError, UsageError
from offloader.reading.bounds import GenerationChoice
from offloader.reading.discovery import Discovery
from offloader.reading.keys import Key
from offloader.reading.properties import Properties
from offloader.reading.read_request import ReadRequest
from offloader.reading.tiers import find_sources, open_tiers
from offloader.tables.batch_reader import as_reader
from offloader.tables.checkpoint import METADATA_KEY, Checkpoint
from offloader.tables.portable_config import PortableConfig
from offloader.tables.projection import Decoding, Projector, TableLayout
from offloader.tables.scan import Scan
from offloader.tables.splits import Split, plan_splits, present_spans
from offloader.topics import Topic


class _TopicNotFoundError(UnknownTopicError, pulsar.TopicNotFound):  # type: ignore[misc]
    """Code that was written for pulsar-client catches it too."""


class Client:
    """Stands in for `pulsar.Client`. All that reads sees both tiers."""

    def __init__(
        self, config: Config, *, cold_only: bool = False, private_keys: Sequence[Path] = ()
    ) -> None:
        self._config = config
        self._portable = PortableConfig.of(config, private_keys)
        self._resources = ExitStack()
        self._tiers = self._resources.enter_context(
            open_tiers(config, cold_only=cold_only, private_keys=private_keys)
        )
        self._readers: WeakSet[Reader] = WeakSet()
        self._consumer_schemas: WeakSet[ConsumerSchema] = WeakSet()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def create_reader(
        self,
        topic: str,
        start_message_id: Any,
        schema: Any = None,
        reader_listener: Callable[[Reader, Message], None] | None = None,
        receiver_queue_size: int = 1000,
        reader_name: str | None = None,
        subscription_role_prefix: str | None = None,
        is_read_compacted: bool = False,
        crypto_key_reader: Any = None,
        start_message_id_inclusive: bool = False,
        crypto_failure_action: Any = pulsar.ConsumerCryptoFailureAction.FAIL,
        *,
        generation: int | None = None,
        skip_gaps: bool = False,
        skip_unreadable: bool = False,
    ) -> Any:
        """As in pulsar-client. Buffering and the reader's name are ours to choose."""
        schema = schema or pulsar.schema.BytesSchema()
        if is_read_compacted:
            if generation is not None:
                raise UsageError(
                    "A compacted Reader reads the topic's newest generation. Leave out generation."
                )
            return self._through_gateway.create_reader(
                Topic.parse(topic).url,
                start_message_id,
                self._for_consumer(schema),
                reader_listener,
                receiver_queue_size,
                reader_name,
                subscription_role_prefix,
                is_read_compacted,
                crypto_key_reader,
                start_message_id_inclusive,
                crypto_failure_action,
            )
        name = Topic.parse(topic)
        request = ReadRequest.of(
            [name], generation=generation, skip_gaps=skip_gaps, skip_unreadable=skip_unreadable
        )
        if request.generation == "all":
            raise UsageError(
                "A Reader reads one generation, since a message id does not say which it is of. "
                'Give its number, or use scan(generation="all").'
            )
        reader = Reader(
            self._tiers,
            name,
            self._find_or_create(name, request),
            start_message_id,
            schema=schema,
            inclusive=start_message_id_inclusive,
            crypto_failure_action=crypto_failure_action,
        )
        self._readers.add(reader)
        if reader_listener is not None:
            reader.listen(reader_listener)
        return reader

    def scan(
        self,
        topics: str | Iterable[str],
        *,
        start: Any = None,
        end: Any = None,
        columns: Iterable[str] | None = None,
        key: Key | Iterable[Key] | None = None,
        key_hash_range: tuple[int, int] | None = None,
        properties: Properties | None = None,
        follow: bool = False,
        checkpoint: str | bytes | None = None,
        limit: int | None = None,
        raw: bool = False,
        on_error: str = "raise",
        generation: GenerationChoice = None,
        skip_gaps: bool = False,
        skip_unreadable: bool = False,
    ) -> pa.RecordBatchReader:
        """A topic, a pattern or several as a table, each partition in log order.

        `offloader.checkpoint_of(batch)` gives the `checkpoint` that goes on after that batch.
        """
        if limit is not None and limit < 0:
            raise UsageError(f"The limit is {limit}, and cannot be negative.")
        request = ReadRequest.of(
            topics,
            start,
            end,
            key,
            key_hash_range,
            generation,
            skip_gaps,
            skip_unreadable,
            properties,
        )
        resumed = None if checkpoint is None else Checkpoint.parse(checkpoint)
        scan = Scan(self._tiers, request, resumed, follow=follow)
        layout = TableLayout.of(self._tiers, scan.sources, Decoding(raw, on_error)).select(columns)
        projector = Projector(self._tiers, layout)

        def batches() -> Iterator[pa.RecordBatch]:
            with closing(scan.parts(projector.row_columns, limit)) as parts:
                noted = (
                    (source, rows.replace_schema_metadata({METADATA_KEY: str(scan.checkpoint)}))
                    for source, rows in parts
                    if rows
                )
                # Working ahead would keep a batch back until later messages had come.
                yield from (
                    map(projector.project, noted) if follow else projector.project_ahead(noted)
                )

        return as_reader(layout.schema, batches())

    def splits(
        self,
        topics: str | Iterable[str],
        *,
        start: Any = None,
        end: Any = None,
        columns: Iterable[str] | None = None,
        key: Key | Iterable[Key] | None = None,
        key_hash_range: tuple[int, int] | None = None,
        properties: Properties | None = None,
        raw: bool = False,
        on_error: str = "raise",
        generation: GenerationChoice = None,
        skip_gaps: bool = False,
        skip_unreadable: bool = False,
    ) -> list[Split]:
        """What `scan` would give now, in pieces that can be pickled and read anywhere."""
        tiers = self._tiers
        request = ReadRequest.of(
            topics,
            start,
            end,
            key,
            key_hash_range,
            generation,
            skip_gaps,
            skip_unreadable,
            properties,
        )
        spans = present_spans(tiers, request)
        # After the spans, so that every schema version that is used within them is known.
        layout = TableLayout.of(tiers, spans, Decoding(raw, on_error)).select(columns)
        return plan_splits(tiers, self._portable, request, layout, spans)

    def sql(
        self,
        query: str,
        parameters: Sequence[object] | Mapping[str, object] | None = None,
        *,
        raw: bool = False,
        on_error: str = "raise",
        generation: GenerationChoice = None,
        skip_gaps: bool = False,
        skip_unreadable: bool = False,
    ) -> pa.RecordBatchReader:
        """A DuckDB query in which topics and patterns are tables. It needs the extra `sql`.

        So are the caller's DataFrames and Arrow tables, by the names of their variables.
        """
        from offloader.tables.sql import run_query

        caller = sys._getframe(1)
        return run_query(
            self._tiers,
            query,
            Decoding(raw, on_error),
            parameters,
            variables={**caller.f_globals, **caller.f_locals},
            generation=generation,
            skip_gaps=skip_gaps,
            skip_unreadable=skip_unreadable,
        )

    def create_producer(self, *args: Any, **options: Any) -> Any:
        return self._stock.create_producer(*args, **options)

    def subscribe(
        self,
        topic: Any,
        subscription_name: str,
        consumer_type: Any = pulsar.ConsumerType.Exclusive,
        schema: Any = None,
        *args: Any,
        **options: Any,
    ) -> Any:
        schema = self._for_consumer(schema or pulsar.schema.BytesSchema())
        return self._through_gateway.subscribe(
            topic, subscription_name, consumer_type, schema, *args, **options
        )

    def create_table_view(self, *args: Any, **options: Any) -> Any:
        return self._through_gateway.create_table_view(*args, **options)

    def get_topic_partitions(self, topic: str) -> list[str]:
        return [source.partition.url for source in find_sources(self._tiers, Topic.parse(topic))]

    def close(self) -> None:
        for reader in list(self._readers):
            reader.close()
        for schema in list(self._consumer_schemas):
            schema.close()
        self._resources.close()

    shutdown = close

    def _for_consumer(self, schema: Any) -> Any:
        if not (isinstance(schema, pulsar.schema.Schema) and asks_for_versions(schema)):
            return schema
        cold_only = self._tiers.broker is None
        reopen = partial(open_tiers, self._config, cold_only=cold_only, is_checked=False)
        replacement = ConsumerSchema(self._tiers, reopen, schema)
        self._consumer_schemas.add(replacement)
        return replacement

    def _find_or_create(self, topic: Topic, request: ReadRequest) -> Discovery:
        """The broker's policy on auto-creation decides whether, and with how many partitions."""
        try:
            return Discovery(self._tiers, request)
        except UnknownTopicError:
            if self._tiers.broker is None or request.generation is not None:
                raise
        try:
            self._stock.create_reader(topic.url, pulsar.MessageId.latest).close()
        except pulsar.TopicNotFound as error:
            raise _TopicNotFoundError(
                f"There is no topic {topic}, and the broker does not create it."
            ) from error
        return Discovery(self._tiers, request)

    @cached_property
    def _stock(self) -> Any:
        client = client_of_broker(self._config.require_pulsar())
        self._resources.callback(client.close)
        return client

    @cached_property
    def _through_gateway(self) -> Any:
        from offloader.gateway.embedded import EmbeddedGateway

        gateway = EmbeddedGateway(self._config, cold_only=self._tiers.broker is None)
        self._resources.callback(gateway.close)
        client = client_of_gateway(gateway.url, gateway.token, self._config.pulsar)
        self._resources.callback(client.close)
        return client
