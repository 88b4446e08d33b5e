"""Rows to typed columns, row for row."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from offloader.broker import Schema
from offloader.decoding.codec import BAD_INPUT, Codec, explain
from offloader.decoding.evolution import MisfitError, has_more_fields, merge_fields, pair_up
from offloader.decoding.failures import (
    failure_columns,
    first_error,
    misfits,
    opaque_rows,
    warn,
)
from offloader.decoding.primitives import BytesCodec
from offloader.decoding.registry import Superseded
from offloader.decoding.remarks import EXTRA, Remark
from offloader.decoding.shapes import Field, Kind, Shape
from offloader.decoding.version_reader import Decoded, VersionReader
from offloader.decoding.versions import Undecodable, codec_of, format_version
from offloader.errors import UsageError
from offloader.segment import POSITION_COLUMNS, ROW_SCHEMA
from offloader.topics import Topic

log = logging.getLogger(__name__)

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
_EXTRA_COLUMN = Field(EXTRA, Shape(Kind.STRING), column=EXTRA)


class RowDecoder:
    """`schemas` (oldest first) fix the columns. `find` is asked for any other version.

    `told` holds what has been warned of. Decoders that share it do not repeat each other.
    """

    def __init__(
        self,
        schemas: Sequence[Schema],
        *,
        fields: Sequence[str] | None = None,
        on_error: OnError = "raise",
        find: Callable[[bytes], Schema | None] = lambda _: None,
        is_little_endian: bool = False,
        told: set[tuple[Topic, str]] | None = None,
    ) -> None:
        if on_error not in ("raise", "raw"):
            raise UsageError(f'on_error must be "raise" or "raw", not {on_error!r}.')
        self._on_error = on_error
        self._find = find
        self._codec_of = partial(codec_of, is_little_endian=is_little_endian)
        self._told = set() if told is None else told
        self._has_schema = bool(schemas)
        self._superseded = [schema for schema in schemas if isinstance(schema, Superseded)]
        self._codecs: dict[Key, Codec | Undecodable] = {
            schema if isinstance(schema, Superseded) else schema.version: self._codec_of(schema)
            for schema in reversed(schemas)
        }
        usable = {key: codec for key, codec in self._codecs.items() if isinstance(codec, Codec)}
        if not usable:
            usable[_NO_VERSION] = self._codecs[_NO_VERSION] = BytesCodec()
        self._newest_first = list(usable)
        versions = [codec.columns() for codec in usable.values()]
        self._declared = merge_fields(versions, (*_RESERVED, EXTRA))
        for codec in usable.values():
            codec.adopt(self._declared)
        has_extra = any(codec.has_extra for codec in usable.values())
        self.columns = [*self._declared, *([_EXTRA_COLUMN] if has_extra else [])]
        self._readers: dict[Key, VersionReader | Undecodable] = {}

        types = {column.column: column.shape.arrow_type() for column in self.columns}
        types |= _FAILURE_TYPES if on_error == "raw" else {}
        names = list(types if fields is None else fields)
        if unknown := [name for name in names if name not in types]:
            raise UsageError(f"There is no field {unknown[0]!r}. There are: {', '.join(types)}.")
        self.schema = pa.schema([(name, types[name]) for name in names])
        # What has failed or is left over must not depend on what else is asked for.
        needed = set(types if {*_FAILURE_TYPES, EXTRA} & set(names) else names)
        self._wanted = [column for column in self.columns if column.column in needed]
        self.needs: tuple[str, ...] = DECODE_COLUMNS if names else ()

    def decode(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """`rows` must have the columns in `needs`."""
        if not self.needs:
            return rows.select([])
        arrays, failures, remarks = self._decode(rows.select(DECODE_COLUMNS))
        self._raise_if_asked(rows, failures)
        warn(rows, remarks, self._told)
        named = dict(zip((column.column for column in self._wanted), arrays, strict=True))
        if self._on_error == "raw":
            named |= failure_columns(rows, misfits(remarks) | failures)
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
        for index, reason in opaque_rows(rows).items():
            values[index] = Undecodable(reason)
        failed = {row: v.reason for row, v in enumerate(values) if isinstance(v, Undecodable)}
        self._raise_if_asked(rows, failed)
        return values

    def _decode(self, rows: pa.RecordBatch) -> Decoded:
        failures = opaque_rows(rows)
        parts: list[tuple[Indexes, list[pa.Array]]] = []
        remarks: dict[int, list[Remark]] = {}
        for version, indexes in self._by_definition(rows):
            newest, *older = self._candidates(version)
            decoded = self._read(newest, _take(rows, indexes))
            parts.append((indexes, decoded.columns))
            causes = {int(indexes[row]): cause for row, cause in decoded.failures.items()}
            remarks |= {int(indexes[row]): made for row, made in decoded.remarks.items()}
            # What the newest makes of a message stands, unless another reads all of it.
            for candidate in older:
                if not len(indexes := indexes[_flawed(decoded, len(indexes))]):
                    break
                decoded = self._read(candidate, _take(rows, indexes))
                is_whole = ~_flawed(decoded, len(indexes))
                parts.append((indexes[is_whole], [a.filter(is_whole) for a in decoded.columns]))
                for index in indexes[is_whole].tolist():
                    causes.pop(index, None)
                    remarks.pop(index, None)
            failures |= {index: _reason(version, cause) for index, cause in causes.items()}
        if len(parts) == 1 and len(parts[0][0]) == rows.num_rows:
            return Decoded(parts[0][1], failures, remarks)
        # The nulls come first, for rows that no part has. A later part overrides an earlier one.
        places, size = np.zeros(rows.num_rows, np.intp), 1
        for indexes, _ in parts:
            places[indexes] = np.arange(size, size + len(indexes))
            size += len(indexes)
        pieces = zip(self._nulls(1), *(arrays for _, arrays in parts), strict=True)
        return Decoded([pa.concat_arrays(each).take(places) for each in pieces], failures, remarks)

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
        return Decoded(
            self._nulls(rows.num_rows), dict.fromkeys(present.tolist(), reader.reason), {}
        )

    def _reader(self, version: Key) -> VersionReader | Undecodable:
        # If a topic gains its first schema during a read, that read goes on giving bytes.
        codec = self._codec(version) if self._has_schema else BytesCodec()
        if isinstance(codec, Undecodable):
            return codec
        try:
            own = [field for field in codec.columns() if not field.is_adopted]
            if not pair_up(self._declared, own):
                raise MisfitError("it has none of them")
            reader = VersionReader(codec, self._declared, self._wanted, _EXTRA_COLUMN)
        except MisfitError as error:
            return Undecodable(
                f"that version is newer than this read, and does not fit its columns ({error}); "
                "a new read will have columns for it"
            )
        if has_more_fields(codec.columns(), self._declared):
            log.warning(
                "Schema version %s is newer than this read, which has no columns for its new "
                "fields. A new read will have them.",
                _format_key(version),
            )
        return reader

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
            codec = self._codec_of(schema) if schema else otherwise
            if isinstance(codec, Codec):
                codec.adopt(self._declared)  # before any other thread can find it
            self._codecs[version] = codec
        return self._codecs[version]

    def _nulls(self, count: int) -> list[pa.Array]:
        return [pa.nulls(count, column.shape.arrow_type()) for column in self._wanted]

    def _raise_if_asked(self, rows: pa.RecordBatch, failures: dict[int, str]) -> None:
        if failures and self._on_error == "raise":
            raise first_error(rows, failures)


def _flawed(decoded: Decoded, count: int) -> NDArray[np.bool_]:
    flawed = np.zeros(count, np.bool_)
    flawed[[*decoded.failures, *misfits(decoded.remarks)]] = True
    return flawed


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


def _reason(version: Key, cause: str) -> str:
    if version == _NO_VERSION:
        return f"has no schema version, and none of the topic's decodes it: {cause}"
    return f"does not decode by schema version {_format_key(version)}: {cause}"


def _format_key(version: Key) -> str:
    return format_version(version if isinstance(version, bytes) else version.version)
