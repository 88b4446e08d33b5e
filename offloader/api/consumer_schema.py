"""The schema that pulsar-client's own consumers get in place of the caller's.

Theirs would ask the broker for a writer's version, which a forced deletion has made it forget or
give to another definition.
"""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, lru_cache
from typing import Any

import pulsar

from offloader.api.writer_schemas import WriterSchemas
from offloader.errors import StoreUnavailableError, UnknownTopicError
from offloader.reading.tiers import Tiers, find_sources
from offloader.topics import Topic, partition_named

_MOST_LEDGERS_KEPT = 4096


class ConsumerSchema(pulsar.schema.Schema):  # type: ignore[misc]
    """Messages outlive their client, so after `close` each look-up uses `reopen`."""

    def __init__(
        self, tiers: Tiers, reopen: Callable[[], AbstractContextManager[Tiers]], schema: Any
    ) -> None:
        self._tiers: Tiers | None = tiers
        self._reopen = reopen
        self._schema = schema
        self._lock = threading.Lock()  # Listeners run on several threads.
        self._writers_of = cache(self._find_writers)
        self._schema_in = lru_cache(_MOST_LEDGERS_KEPT)(self._find_schema)
        self.schema_info, self.attach_client = schema.schema_info, schema.attach_client
        self.encode, self.decode = schema.encode, schema.decode

    def decode_message(self, message: Any) -> Any:
        ledger, version = message.message_id().ledger_id(), message.int_schema_version()
        return self._schema_in(message.topic_name(), ledger, version).decode_message(message)

    def close(self) -> None:
        with self._lock:
            self._tiers = None

    def _find_schema(self, name: str, ledger: int, version: int) -> Any:
        if (partition := partition_named(name.encode())) is None:
            return self._schema
        with self._lock, nullcontext(self._tiers) if self._tiers else self._reopen() as tiers:
            find = self._writers_of if self._tiers else self._find_writers
            try:
                return find(tiers, partition.base).schema_in(name, ledger, version)
            except UnknownTopicError:
                return self._schema  # The bucket has nothing of it.
            except StoreUnavailableError:
                if not _is_hot(tiers, partition, ledger):
                    raise
                return self._schema  # Live traffic does not need the store.

    def _find_writers(self, tiers: Tiers, topic: Topic) -> WriterSchemas:
        return WriterSchemas(tiers, find_sources(tiers, topic), self._schema)


def _is_hot(tiers: Tiers, partition: Topic, ledger: int) -> bool:
    listed = tiers.broker.admin.ledgers(partition).ledgers if tiers.broker else ()
    return any(each.id == ledger for each in listed)
