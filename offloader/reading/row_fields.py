"""A batch's fields as Python values. Each column is converted at once, and only if it is used."""

from functools import cached_property
from typing import Any

import pyarrow as pa

from offloader.segment import POSITION_COLUMNS, ExactText, exact_event_times, exact_text
from offloader.topics import Topic


class Fields:
    """For rows of one partition. It keeps no container for each row, to spare the collector."""

    def __init__(self, rows: pa.RecordBatch) -> None:
        self.rows = rows

    @cached_property
    def topic(self) -> str:
        topic: str = self.rows["__topic"][0].as_py()
        return topic

    @cached_property
    def partition(self) -> int:
        return Topic.parse(self.topic).index

    @cached_property
    def positions(self) -> list[list[int]]:
        """The ledger ids, the entry ids and the batch indexes."""
        return [_values(self.rows[name]) for name in POSITION_COLUMNS]

    @cached_property
    def values(self) -> list[bytes | None]:
        return _values(self.rows["value"])

    @cached_property
    def keys(self) -> list[str | None]:
        return _values(self.rows["__key"])

    @cached_property
    def key_is_base64(self) -> list[bool]:
        return _values(self.rows["__keyIsBase64"])

    @cached_property
    def ordering_keys(self) -> list[bytes | None]:
        return _values(self.rows["__orderingKey"])

    def properties_of(self, row: int) -> dict[str, str]:
        offsets, names, texts = self._properties
        found, at, end = {}, offsets[row], offsets[row + 1]
        while at < end:  # for the usual few, faster than zipping two slices
            found[names[at]] = texts[at]
            at += 1
        return found

    @cached_property
    def _properties(self) -> tuple[list[int], list[str], list[str]]:
        maps = self.rows["__properties"]
        # A slice shares its parent's keys and items, so take only the part that is ours.
        offsets = maps.offsets.to_numpy()
        first, count = int(offsets[0]), int(offsets[-1] - offsets[0])
        names, texts = (_values(part.slice(first, count)) for part in (maps.keys, maps.items))
        return (offsets - first).tolist(), names, texts

    @cached_property
    def publish_times(self) -> list[int]:
        return _millis(self.rows["__publishTime"])

    @cached_property
    def event_times(self) -> list[int]:
        """0 where there is none, as in Pulsar."""
        times = _millis(self.rows["__eventTime"])
        for row, exact in exact_event_times(self.rows).items():
            times[row] = exact
        return times

    @cached_property
    def producer_names(self) -> list[str | None]:
        return _values(self.rows["__producerName"])

    @cached_property
    def schema_versions(self) -> list[bytes | None]:
        return _values(self.rows["__schemaVersion"])

    @cached_property
    def opaque(self) -> list[str | None]:
        return _values(self.rows["__opaque"])

    @cached_property
    def exact(self) -> dict[int, ExactText]:
        return exact_text(self.rows)


def _values(column: pa.Array) -> list[Any]:
    # Many times faster than `to_pylist`, which makes an Arrow scalar of each value.
    values: list[Any] = column.to_numpy(zero_copy_only=False).tolist()
    return values


def _millis(column: pa.Array) -> list[int]:
    return _values(column.view(pa.int64()).fill_null(0))
