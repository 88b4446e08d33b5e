"""pulsar-client's Message, over a row."""

from typing import Any

import _pulsar
import pulsar

from offloader.reading.row_fields import RowFields


class Message(pulsar.Message):  # type: ignore[misc]
    """Where pulsar-client raises on text that is not UTF-8, this escapes it with surrogates."""

    __slots__ = ("_fields", "_row", "_schema")

    def __init__(self, fields: RowFields, row: int, schema: Any) -> None:
        self._fields = fields
        self._row = row
        self._schema = schema

    def data(self) -> bytes:
        return self._fields.values[self._row] or b""

    def value(self) -> Any:
        return self._schema.decode_message(self)

    def has_null_value(self) -> bool:
        return self._fields.values[self._row] is None

    def properties(self) -> dict[str, str]:
        if exact := self._fields.exact.get(self._row):
            # Of properties with the same name, pulsar-client shows the first.
            return {_text(name): _text(value) for name, value in reversed(exact.properties)}
        return self._fields.properties_of(self._row)

    def partition_key(self) -> str:
        if exact := self._fields.exact.get(self._row):
            return _text(exact.key)
        return self._fields.keys[self._row] or ""

    def ordering_key(self) -> str:
        return _text(self._fields.ordering_keys[self._row])

    def publish_timestamp(self) -> int:
        return self._fields.publish_times[self._row]

    def event_timestamp(self) -> int:
        return self._fields.event_times[self._row]

    def message_id(self) -> _pulsar.MessageId:
        fields, row = self._fields, self._row
        ledgers, entries, indexes = fields.positions
        return _pulsar.MessageId(fields.partition, ledgers[row], entries[row], indexes[row])

    def topic_name(self) -> str:
        return self._fields.topic

    def redelivery_count(self) -> int:
        return 0

    def schema_version(self) -> str:
        return _text(self._fields.schema_versions[self._row])

    def int_schema_version(self) -> int:
        """-1 if there is none. A schema's `decode_message` asks for it."""
        version = self._fields.schema_versions[self._row]
        return int.from_bytes(version[:8], signed=True) if version else -1

    def producer_name(self) -> str:
        return self._fields.producer_names[self._row] or ""

    def encryption_context(self) -> Any:
        return None


def _text(raw: bytes | None) -> str:
    return raw.decode(errors="surrogateescape") if raw else ""
