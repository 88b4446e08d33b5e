"""Rows to typed columns, row for row."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from offloader.broker import Schema
from offloader.errors import OffloaderError, UsageError
from offloader.reading.rows import position_at
from offloader.reading.typed.book import Superseded
from offloader.reading.typed.codec import BAD_INPUT, Codec, explain
from offloader.reading.typed.evolution import MisfitError, merge_fields, pair_up
from offloader.reading.typed.primitives import BytesCodec
from offloader.reading.typed.versions import (
    Decoded,
    Undecodable,
    VersionReader,
    codec_of,
    spell_version,
)
from offloader.segment import POSITION_COLUMNS, ROW_SCHEMA, Opaque
from offloader.topics import Topic

OnError = Literal["raise", "raw"]
Indexes = NDArray[np.intp]
Key = bytes | Superseded  # of a codec: a version as it is now, or as it once was

DECODE_COLUMNS = (
    *("value", "__schemaVersion", "__opaque", "__key", "__keyIsBase64", "__topic"),
    *POSITION_COLUMNS,
)
_FAILURE_TYPES = {"__raw": pa.binary(), "__error": pa.string()}
_RESERVED = (
    *(name for name in ROW_SCHEMA.names if name != "value"),
    *("__messageId", "__partition", "__generation", *_FAILURE_TYPES),
)
_NO_VERSION = b""


class DecodeError(OffloaderError):
    """A message is not what its schema version says."""


class RowDecoder:
    """`schemas` (oldest first) fix the columns. `find` is asked for any other version."""

    def __init__(
        self,
        schemas: Sequence[Schema],
        *,
        fields: Sequence[str] | None = None,
        on_error: OnError = "raise",
        find: Callable[[bytes], Schema | None] = lambda _: None,
    ) -> None:
        if on_error not in ("raise", "raw"):
            raise UsageError(f'on_error must be "raise" or "raw", not {on_error!r}.')
        self._on_error = on_error
        self._find = find
        self._has_schema = bool(schemas)
        self._superseded = [schema for schema in schemas if isinstance(schema, Superseded)]
        self._codecs: dict[Key, Codec | Undecodable] = {
            schema if isinstance(schema, Superseded) else schema.version: codec_of(schema)
            for schema in reversed(schemas)
        }
        usable = {key: codec for key, codec in self._codecs.items() if isinstance(codec, Codec)}
        if not usable:
            usable[_NO_VERSION] = self._codecs[_NO_VERSION] = BytesCodec()
        self._newest_first = list(usable)
        self.columns = merge_fields([codec.columns() for codec in usable.values()], _RESERVED)
        self._readers: dict[Key, VersionReader | Undecodable] = {}

        types = {column.column: column.shape.arrow_type() for column in self.columns}
        types |= _FAILURE_TYPES if on_error == "raw" else {}
        names = list(types if fields is None else fields)
        if unknown := [name for name in names if name not in types]:
            raise UsageError(f"There is no field {unknown[0]!r}. There are: {', '.join(types)}.")
        self.schema = pa.schema([(name, types[name]) for name in names])
        # Whether a message has failed must not depend on what else is asked for beside `__error`.
        needed = set(types if _FAILURE_TYPES.keys() & names else names)
        self._wanted = [column for column in self.columns if column.column in needed]
        self.needs: tuple[str, ...] = DECODE_COLUMNS if names else ()

    def decode(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """`rows` must have the columns in `needs`."""
        if not self.needs:
            return rows.select([])
        arrays, failures = self._decode(rows.select(DECODE_COLUMNS))
        self._raise_if_asked(rows, failures)
        named = dict(zip((column.column for column in self._wanted), arrays, strict=True))
        if self._on_error == "raw":
            named |= _failure_columns(rows, failures)
        return pa.record_batch([named[name] for name in self.schema.names], schema=self.schema)

    def python_values(self, rows: pa.RecordBatch) -> list[Any]:
        """Each message by its own version, as JSON can hold it.

        A message with no schema gives its bytes. With "raw", one that fails gives an Undecodable.
        """
        rows = rows.select(DECODE_COLUMNS)
        values: list[Any] = [None] * rows.num_rows
        for version, indexes in self._by_definition(rows):
            for candidate in self._candidates(version):
                shown = self._show(candidate, _take(rows, indexes))
                for index, value in zip(indexes.tolist(), shown, strict=True):
                    if not (isinstance(value, Undecodable) and values[index]):
                        values[index] = value
                indexes = indexes[[isinstance(value, Undecodable) for value in shown]]
                if not len(indexes):
                    break
            for index in indexes.tolist():
                values[index] = Undecodable(_reason(version, values[index].reason))
        for index, reason in _opaque(rows).items():
            values[index] = Undecodable(reason)
        failed = {row: v.reason for row, v in enumerate(values) if isinstance(v, Undecodable)}
        self._raise_if_asked(rows, failed)
        return values

    def _decode(self, rows: pa.RecordBatch) -> Decoded:
        failures = _opaque(rows)
        parts: list[tuple[Indexes, list[pa.Array]]] = []
        for version, indexes in self._by_definition(rows):
            reasons: dict[int, str] = {}
            for candidate in self._candidates(version):
                arrays, failed = self._read(candidate, _take(rows, indexes))
                parts.append((indexes, arrays))
                indexes = indexes[list(failed)]
                reasons = dict(zip(indexes.tolist(), failed.values(), strict=True)) | reasons
                indexes = np.sort(indexes)
                if not failed:
                    break
            failures |= {index: _reason(version, reasons[index]) for index in indexes.tolist()}
        if len(parts) == 1 and len(parts[0][0]) == rows.num_rows:
            return Decoded(parts[0][1], failures)
        # The nulls come first, for rows that no part has. A later part overrides an earlier one.
        places, size = np.zeros(rows.num_rows, np.intp), 1
        for indexes, _ in parts:
            places[indexes] = np.arange(size, size + len(indexes))
            size += len(indexes)
        pieces = zip(self._nulls(1), *(arrays for _, arrays in parts), strict=True)
        return Decoded([pa.concat_arrays(each).take(places) for each in pieces], failures)

    def _by_definition(self, rows: pa.RecordBatch) -> Iterator[tuple[Key, Indexes]]:
        for version, indexes in _by_version(rows):
            for earlier in (each for each in self._superseded if each.version == version):
                is_its = np.isin(rows["__ledgerId"].to_numpy()[indexes], list(earlier.ledgers))
                if is_its.any():
                    yield earlier, indexes[is_its]
                    indexes = indexes[~is_its]
            if len(indexes):
                yield version, indexes

    def _candidates(self, version: Key) -> list[Key]:
        return self._newest_first if version == _NO_VERSION else [version]

    def _read(self, version: Key, rows: pa.RecordBatch) -> Decoded:
        if version not in self._readers:
            self._readers[version] = self._reader(version)
        reader = self._readers[version]
        if isinstance(reader, VersionReader):
            return reader.read(rows)
        present = np.flatnonzero(rows["value"].is_valid().to_numpy(zero_copy_only=False))
        return Decoded(self._nulls(rows.num_rows), dict.fromkeys(present.tolist(), reader.reason))

    def _reader(self, version: Key) -> VersionReader | Undecodable:
        # If a topic gains its first schema during a read, that read goes on giving bytes.
        codec = self._codec(version) if self._has_schema else BytesCodec()
        if isinstance(codec, Undecodable):
            return codec
        try:
            if not pair_up(self.columns, codec.columns()):
                raise MisfitError("it has none of them")
            return VersionReader(codec, self.columns, self._wanted)
        except MisfitError as error:
            return Undecodable(
                f"that version is newer than this read, and does not fit its columns ({error}); "
                "a new read will have columns for it"
            )

    def _show(self, version: Key, rows: pa.RecordBatch) -> list[Any]:
        codec = self._codec(version)
        if isinstance(codec, Undecodable):
            return [codec if present else None for present in rows["value"].is_valid().to_pylist()]
        values = codec.payloads(rows)
        if isinstance(codec, BytesCodec):
            return values
        for row, payload in enumerate(values):
            try:
                values[row] = None if payload is None else codec.show(payload)
            except BAD_INPUT as error:
                values[row] = Undecodable(explain(error))
        return values

    def _codec(self, version: Key) -> Codec | Undecodable:
        if isinstance(version, bytes) and version not in self._codecs:
            schema = self._find(version)
            missing = Undecodable("that version is neither in the bucket nor on the broker")
            otherwise = missing if self._has_schema else BytesCodec()
            self._codecs[version] = codec_of(schema) if schema else otherwise
        return self._codecs[version]

    def _nulls(self, count: int) -> list[pa.Array]:
        return [pa.nulls(count, column.shape.arrow_type()) for column in self._wanted]

    def _raise_if_asked(self, rows: pa.RecordBatch, failures: dict[int, str]) -> None:
        if failures and self._on_error == "raise":
            row = min(failures)
            topic = Topic.parse(rows["__topic"][row].as_py())
            ledger, entry, batch = position_at(rows, row)
            raise DecodeError(
                f"Message {ledger}:{entry}:{topic.index}:{batch} of {topic} {failures[row]}. "
                'To get such messages as raw bytes, use --on-error raw (on_error="raw").'
            )


def _by_version(rows: pa.RecordBatch) -> Iterator[tuple[bytes, Indexes]]:
    """The rows that are not opaque."""
    versions = rows["__schemaVersion"].fill_null(_NO_VERSION).dictionary_encode()
    codes = versions.indices.to_numpy()
    if rows["__opaque"].null_count < rows.num_rows:
        codes = np.where(rows["__opaque"].is_valid().to_numpy(zero_copy_only=False), -1, codes)
    for code, version in enumerate(versions.dictionary.to_pylist()):
        if len(indexes := np.flatnonzero(codes == code)):
            yield version, indexes


def _take(rows: pa.RecordBatch, indexes: Indexes) -> pa.RecordBatch:
    is_a_run = indexes[-1] - indexes[0] + 1 == len(indexes)
    return rows.slice(int(indexes[0]), len(indexes)) if is_a_run else rows.take(indexes)


def _opaque(rows: pa.RecordBatch) -> dict[int, str]:
    if rows["__opaque"].null_count == rows.num_rows:
        return {}
    return {
        row: "is encrypted, and no private key opens it"
        if why == Opaque.ENCRYPTED
        else f"is an entry that cannot be split into messages ({why})"
        for row, why in enumerate(rows["__opaque"].to_pylist())
        if why
    }


def _reason(version: Key, cause: str) -> str:
    if version == _NO_VERSION:
        return f"has no schema version, and none of the topic's decodes it: {cause}"
    number = spell_version(version if isinstance(version, bytes) else version.version)
    return f"does not decode by schema version {number}: {cause}"


def _failure_columns(rows: pa.RecordBatch, failures: dict[int, str]) -> dict[str, pa.Array]:
    failed = np.zeros(rows.num_rows, np.bool_)
    failed[list(failures)] = True
    reasons = pa.array([failures[row] for row in sorted(failures)], pa.string())
    return {
        "__raw": rows["value"].take(pa.array(np.arange(rows.num_rows), mask=~failed)),
        "__error": reasons.take(pa.array(np.cumsum(failed) - 1, mask=~failed)),
    }
