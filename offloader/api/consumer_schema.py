"""The schema that pulsar-client's own consumers get in place of the caller's.

Theirs would ask the broker for a writer's version, which a forced deletion has made it forget or
give to another definition.
"""

import threading
from functools import cache, lru_cache
from typing import Any

import pulsar

from offloader.api.writer_schemas import WriterSchemas
from offloader.reading.tiers import Tiers, find_sources
from offloader.topics import SCHEME, Topic

_MOST_LEDGERS_KEPT = 4096


class ConsumerSchema(pulsar.schema.Schema):  # type: ignore[misc]
    def __init__(self, tiers: Tiers, schema: Any) -> None:
        self._tiers = tiers
        self._schema = schema
        self._lock = threading.Lock()  # Listeners run on several threads.
        self._is_closed = False
        self._writers_of = cache(self._find_writers)
        self._schema_in = lru_cache(_MOST_LEDGERS_KEPT)(self._find_schema)
        self.schema_info, self.attach_client = schema.schema_info, schema.attach_client
        self.encode, self.decode = schema.encode, schema.decode

    def decode_message(self, message: Any) -> Any:
        ledger, version = message.message_id().ledger_id(), message.int_schema_version()
        return self._schema_in(message.topic_name(), ledger, version).decode_message(message)

    def close(self) -> None:
        """What it has not looked up by now is left to the caller's schema, as in pulsar-client."""
        self._is_closed = True

    def _find_schema(self, partition: str, ledger: int, version: int) -> Any:
        if self._is_closed or not partition.startswith(SCHEME):
            return self._schema
        with self._lock:
            writers = self._writers_of(Topic.parse(partition).base)
            return writers.schema_in(partition, ledger, version)

    def _find_writers(self, topic: Topic) -> WriterSchemas:
        return WriterSchemas(self._tiers, find_sources(self._tiers, topic), self._schema)
