"""Rows to typed columns, row for row."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from offloader.broker import Schema
from offloader.decoding import failures
from offloader.decoding.failures import BAD_INPUT, EXTRA, Mismatches, Undecodable, explain
from offloader.decoding.parser import Parser
from offloader.decoding.primitives import BytesParser
from offloader.decoding.registry import SupersededSchema
from offloader.decoding.values.arrays import Indexes, overlaid
from offloader.decoding.values.evolution import (
    IncompatibleError,
    has_more_fields,
    merge_fields,
    pair_up,
)
from offloader.decoding.values.scalars import has_capped
from offloader.decoding.version_reader import EXTRA_COLUMN, Decoded, VersionReader
from offloader.decoding.versions import format_version, parser_of
from offloader.errors import UsageError
from offloader.reading.selection import has_opaque
from offloader.segment import POSITION_COLUMNS, ROW_SCHEMA
from offloader.topics import Topic

log = logging.getLogger(__name__)

Part = tuple[Indexes, list[pa.Array]]  # some rows, and their columns
Version = bytes | SupersededSchema  # a number, or the schema that it once stood for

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


class RowDecoder:
    """`schemas` (oldest first) fix the columns. `find` is asked for any other version.

    `raw_option` is how an error names on_error="raw" to this caller.
    `warned` holds what has been warned of. Decoders that share it do not repeat each other.
    """

    def __init__(
        self,
        schemas: Sequence[Schema],
        *,
        fields: Sequence[str] | None = None,
        on_error: str = "raise",
        raw_option: str = "--on-error raw",
        find: Callable[[bytes], Schema | None] = lambda _: None,
        is_little_endian: bool = False,
        warned: set[tuple[Topic, str]] | None = None,
    ) -> None:
        if on_error not in ("raise", "raw"):
            raise UsageError(f'on_error must be "raise" or "raw", not {on_error!r}.')
        self._on_error = on_error
        self._raw_option = raw_option
        self._find = find
        self._parser_of = partial(parser_of, is_little_endian=is_little_endian)
        self._warned = set() if warned is None else warned
        self._superseded = [schema for schema in schemas if isinstance(schema, SupersededSchema)]
        self._has_schema = len(schemas) > len(self._superseded)
        self._parsers: dict[Version, Parser | Undecodable] = {
            schema if isinstance(schema, SupersededSchema) else schema.version: (
                self._parser_of(schema) if self._has_schema else BytesParser()
            )
            for schema in reversed(schemas)
        }
        usable = {key: each for key, each in self._parsers.items() if isinstance(each, Parser)}
        if not usable:
            usable[_NO_VERSION] = self._parsers[_NO_VERSION] = BytesParser()
        self._newest_first = list(usable)
        versions = [parser.columns() for parser in usable.values()]
        self._declared = merge_fields(versions, (*_RESERVED, EXTRA))
        for parser in usable.values():
            parser.borrow(self._declared)
        has_extra = any(parser.has_extra for parser in usable.values())
        self.columns = [*self._declared, *([EXTRA_COLUMN] if has_extra else [])]
        # Even by a KeyValue version that is yet to come.
        self.may_decode_keys = any("key" in (c.name, *c.aliases) for c in self._declared)
        self._readers: dict[Version, VersionReader | Undecodable] = {}

        types = {column.column: column.type.arrow_type() for column in self.columns}
        types |= _FAILURE_TYPES if on_error == "raw" else {}
        names = list(types if fields is None else fields)
        if unknown := [name for name in names if name not in types]:
            raise UsageError(f"There is no field {unknown[0]!r}. There are: {', '.join(types)}.")
        self.schema = pa.schema([(name, types[name]) for name in names])
        # What has failed or is left over must not depend on what else is asked for.
        needed = set(types if {*_FAILURE_TYPES, EXTRA} & set(names) else names)
        self._wanted = [column for column in self.columns if column.column in needed]

    def decode(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """`rows` must have the DECODE_COLUMNS, unless no field is wanted."""
        if not self.schema:
            return rows.select([])
        has_capped.set(False)
        try:
            arrays, failed, mismatches = self._decode(rows.select(DECODE_COLUMNS))
        except OverflowError as error:
            raise failures.too_large(rows) from error
        self._raise_if_asked(rows, failed)
        failures.warn(rows, mismatches, self._warned)
        if has_capped.get():
            failures.warn_of_caps(rows, self._warned)
        named = dict(zip((column.column for column in self._wanted), arrays, strict=True))
        if self._on_error == "raw":
            named |= failures.failure_columns(rows, failures.misfits(mismatches) | failed)
        return pa.record_batch([named[name] for name in self.schema.names], schema=self.schema)

    def python_values(self, rows: pa.RecordBatch) -> list[Any]:
        """Each message by its own version, as JSON can hold it.

        A message with no schema gives its bytes. With "raw", one that fails gives an Undecodable.
        """
        rows = rows.select(DECODE_COLUMNS)
        values: list[Any] = [None] * rows.num_rows
        failed = failures.opaque_rows(rows)
        for version, indexes in self._by_version(rows):
            for candidate in self._candidates(version):
                found = self._printable(candidate, _take(rows, indexes))
                for index, value in zip(indexes.tolist(), found, strict=True):
                    if isinstance(value, Undecodable):
                        failed.setdefault(index, _reason(version, value.reason))
                    else:
                        values[index] = value
                        failed.pop(index, None)
                if not len(indexes := indexes[[isinstance(each, Undecodable) for each in found]]):
                    break
        self._raise_if_asked(rows, failed)
        return [Undecodable(failed[row]) if row in failed else v for row, v in enumerate(values)]

    def by_parser(self, rows: pa.RecordBatch) -> Iterator[tuple[Parser, Indexes, pa.RecordBatch]]:
        """Each parser that `python_values` tries first, with its rows. Some rows may have none."""
        for version, indexes in self._by_version(rows):
            if isinstance(parser := self._parser(self._candidates(version)[0]), Parser):
                yield parser, indexes, _take(rows, indexes)

    def _decode(self, rows: pa.RecordBatch) -> Decoded:
        failed = failures.opaque_rows(rows)
        parts: list[Part] = []
        mismatches: Mismatches = {}
        for version, indexes in self._by_version(rows):
            newest, *older = self._candidates(version)
            decoded = self._read(newest, _take(rows, indexes))
            parts.append((indexes, decoded.columns))
            for row, cause in decoded.failures.items():
                failed[int(indexes[row])] = _reason(version, cause)
            mismatches |= {int(indexes[row]): each for row, each in decoded.mismatches.items()}
            # What the newest makes of a message stands, unless another reads all of it.
            for candidate in older:
                if not len(indexes := indexes[_flawed(decoded, len(indexes))]):
                    break
                decoded = self._read(candidate, _take(rows, indexes))
                is_whole = ~_flawed(decoded, len(indexes))
                parts.append((indexes[is_whole], [a.filter(is_whole) for a in decoded.columns]))
                for index in indexes[is_whole].tolist():
                    failed.pop(index, None)
                    mismatches.pop(index, None)
        columns = overlaid(parts, rows.num_rows) if parts else self._nulls(rows.num_rows)
        return Decoded(columns, failed, mismatches)

    def _by_version(self, rows: pa.RecordBatch) -> Iterator[tuple[Version, Indexes]]:
        """Each version with its rows. Those that are kept whole are left out."""
        versions, codes = _coded(rows["__schemaVersion"])
        if has_opaque(rows):
            codes = np.where(rows["__opaque"].is_valid().to_numpy(zero_copy_only=False), -1, codes)
        for code, version in enumerate(versions):
            indexes = np.flatnonzero(codes == code)
            for earlier in (each for each in self._superseded if each.version == version):
                uses_it = _written_with(earlier, rows)[indexes]
                if uses_it.any():
                    yield earlier, indexes[uses_it]
                    indexes = indexes[~uses_it]
            if len(indexes):
                yield version, indexes

    def _candidates(self, version: Version) -> list[Version]:
        return self._newest_first if version == _NO_VERSION else [version]

    def _read(self, version: Version, rows: pa.RecordBatch) -> Decoded:
        if version not in self._readers:
            self._readers[version] = self._reader(version)
        reader = self._readers[version]
        if isinstance(reader, VersionReader):
            return reader.read(rows)
        present = np.flatnonzero(rows["value"].is_valid().to_numpy(zero_copy_only=False))
        failed = dict.fromkeys(present.tolist(), reader.reason)
        return Decoded(self._nulls(rows.num_rows), failed, {})

    def _reader(self, version: Version) -> VersionReader | Undecodable:
        # If a topic gains its first schema during a read, that read goes on giving bytes.
        parser = self._parser(version) if self._has_schema else BytesParser()
        if isinstance(parser, Undecodable):
            return parser
        try:
            own = [field for field in parser.columns() if not field.is_borrowed]
            if not pair_up(self._declared, own):
                raise IncompatibleError("it has none of them")
            reader = VersionReader(parser, self._declared, self._wanted)
        except IncompatibleError as error:
            return Undecodable(
                f"that version is newer than this read, and does not fit its columns ({error}); "
                "a new read will have columns for it"
            )
        if has_more_fields(parser.columns(), self._declared):
            log.warning(
                "Schema version %s is newer than this read, which has no columns for its new "
                "fields. A new read will have them.",
                _format_version(version),
            )
        return reader

    def _printable(self, version: Version, rows: pa.RecordBatch) -> list[Any]:
        parser = self._parser(version)
        if isinstance(parser, Undecodable):
            return [parser if present else None for present in rows["value"].is_valid().to_pylist()]
        values = parser.payloads(rows)
        if isinstance(parser, BytesParser):
            return values
        for row, payload in enumerate(values):
            try:
                values[row] = None if payload is None else parser.printable(payload)
            except BAD_INPUT as error:
                values[row] = Undecodable(explain(error))
        return values

    def _parser(self, version: Version) -> Parser | Undecodable:
        if isinstance(version, bytes) and version not in self._parsers:
            schema = self._find(version)
            missing = Undecodable("that version is neither in the bucket nor on the broker")
            otherwise = missing if self._has_schema else BytesParser()
            parser = self._parser_of(schema) if schema else otherwise
            if isinstance(parser, Parser):
                parser.borrow(self._declared)  # before any other thread can find it
            self._parsers[version] = parser
        return self._parsers[version]

    def _nulls(self, count: int) -> list[pa.Array]:
        return [pa.nulls(count, column.type.arrow_type()) for column in self._wanted]

    def _raise_if_asked(self, rows: pa.RecordBatch, failed: dict[int, str]) -> None:
        if failed and self._on_error == "raise":
            raise failures.first_error(rows, failed, self._raw_option)


def _coded(versions: pa.Array) -> tuple[list[bytes], NDArray[Any]]:
    """Those that differ, and each row's index among them."""
    if len(versions) and pc.equal(versions, versions[0]).true_count == len(versions):
        return [versions[0].as_py()], np.zeros(len(versions), np.int8)  # in a fifth of the time
    coded = versions.fill_null(_NO_VERSION).dictionary_encode()
    return coded.dictionary.to_pylist(), coded.indices.to_numpy()


def _flawed(decoded: Decoded, count: int) -> NDArray[np.bool_]:
    flawed = np.zeros(count, np.bool_)
    flawed[[*decoded.failures, *failures.misfits(decoded.mismatches)]] = True
    return flawed


def _written_with(schema: SupersededSchema, rows: pa.RecordBatch) -> NDArray[np.bool_]:
    """Which rows are of the ledgers in which its version stands for it."""
    ledgers, topics = rows["__ledgerId"].to_numpy(), rows["__topic"].dictionary_encode()
    codes = {url: code for code, url in enumerate(topics.dictionary.to_pylist())}
    found = np.zeros(len(rows), np.bool_)
    for url, first, last in schema.ledgers:
        if url in codes:
            found |= (
                (topics.indices.to_numpy() == codes[url]) & (first <= ledgers) & (ledgers <= last)
            )
    return found


def _take(rows: pa.RecordBatch, indexes: Indexes) -> pa.RecordBatch:
    is_a_run = indexes[-1] - indexes[0] + 1 == len(indexes)
    return rows.slice(int(indexes[0]), len(indexes)) if is_a_run else rows.take(indexes)


def _reason(version: Version, cause: str) -> str:
    if version == _NO_VERSION:
        return f"has no schema version, and none of the topic's decodes it: {cause}"
    return f"does not decode by schema version {_format_version(version)}: {cause}"


def _format_version(version: Version) -> str:
    return format_version(version if isinstance(version, bytes) else version.version)
