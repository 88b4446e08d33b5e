"""Kafka's requests and responses as bytes, by kio's schemas. There are no sockets here.

kio's own reader reserves memory for as many items as an array claims to have, so four bytes can
abort the process. Here it reads only single values.
"""

import io
import struct
from collections.abc import Callable
from dataclasses import MISSING, Field, fields
from datetime import timedelta
from functools import cache
from types import NoneType, UnionType
from typing import Any, NamedTuple, cast, get_args, get_origin

from kio.index import load_request_schema, load_response_schema
from kio.serial import entity_writer, readers
from kio.serial._parse import get_reader
from kio.serial.errors import SerialError
from kio.static.protocol import ResponsePayload

from offloader.gateway.kafka.calls import Request
from offloader.gateway.listener import HangUpError

SIZE = struct.Struct(">i")
MAX_ITEMS = 50_000  # in all the arrays of one request

_HEADER = struct.Struct(">hhi")
_ZEROS = {"string": "", "bytes": b"", "bool": False, "timedelta_i32": timedelta(0)}


class MalformedRequestError(HangUpError):
    def __init__(self, cause: str) -> None:
        super().__init__("garbage", f"It does not speak Kafka's protocol: {cause}.")


class Header(NamedTuple):
    """What every version of every request starts with."""

    key: int
    version: int
    correlation_id: int


def read_header(frame: bytes) -> Header:
    if len(frame) < _HEADER.size:
        raise MalformedRequestError(f"a request has only {len(frame)} bytes")
    return Header(*_HEADER.unpack_from(frame))


def read_request(frame: bytes, header: Header, newest: type[Request]) -> tuple[str, Request, int]:
    """The client's id, its request as the `newest` version, and how many items that has."""
    sent, cursor = load_request_schema(header.key, header.version), _Cursor(frame)
    try:
        client_id = cursor.read(readers.read_nullable_legacy_string)
        if sent.__flexible__:
            cursor.skip_tagged_fields()
        return client_id or "", _entity_reader(sent, cast(Any, newest))(cursor), cursor.item_count
    except (SerialError, ValueError, OverflowError) as error:
        # kio's message may quote the request, which may hold a token.
        raise MalformedRequestError(f"its {sent.__name__} is malformed") from error


def write_response(header: Header, response: ResponsePayload) -> memoryview:
    """The whole frame. `response` may be of a later version, since kio takes fields by name."""
    schema: Any = load_response_schema(header.key, header.version)
    frame = io.BytesIO()
    frame.seek(SIZE.size)
    header_schema = schema.__header_schema__
    entity_writer(header_schema)(frame, header_schema(correlation_id=header.correlation_id))
    entity_writer(schema)(frame, response)
    written = frame.getbuffer()
    SIZE.pack_into(written, 0, len(written) - SIZE.size)
    return written


class _Cursor:
    def __init__(self, frame: bytes) -> None:
        self._frame = frame
        self._at = _HEADER.size
        self.item_count = 0

    def read(self, reader: readers.Reader[Any]) -> Any:
        value, size = reader(self._frame, self._at)
        self._at += size
        return value

    def items(self, count: int) -> range:
        self.item_count += count
        if count < 0 or count > len(self._frame) - self._at:
            raise ValueError("The request has no room for so many items.")
        if self.item_count > MAX_ITEMS:
            raise HangUpError("too_large", f"A request has more than {MAX_ITEMS:,} items.")
        return range(count)

    def skip_tagged_fields(self) -> None:
        """They are optional, and no handler needs one."""
        for _ in self.items(self.read(readers.read_unsigned_varint)):
            self.read(readers.read_unsigned_varint)
            size = self.read(readers.read_unsigned_varint)
            self._at += size
            if self._at > len(self._frame):
                raise ValueError("The request ends within a tagged field.")


class _Shape(NamedTuple):
    """Of a field."""

    item: Any  # the type of its value, or of each in its array
    is_array: bool
    is_nullable: bool


def _shape_of(field: Field[Any]) -> _Shape:
    kind: Any = field.type
    if is_nullable := get_origin(kind) is UnionType:
        (kind,) = set(get_args(kind)) - {NoneType}
    is_array = get_origin(kind) is tuple
    return _Shape(get_args(kind)[0] if is_array else kind, is_array, is_nullable)


@cache
def _entity_reader(sent: Any, newest: Any) -> Callable[[_Cursor], Any]:
    kept = {field.name: field for field in fields(newest)}
    steps = [
        (field.name, _field_reader(field, kept.get(field.name, field), sent.__flexible__))
        for field in fields(sent)
        if "tag" not in field.metadata
    ]
    zeros = {name: _zero_of(field) for name, field in kept.items() if field.default is MISSING}

    def read(cursor: _Cursor) -> Any:
        values = zeros | {name: step(cursor) for name, step in steps}
        if sent.__flexible__:
            cursor.skip_tagged_fields()
        return newest(**{name: value for name, value in values.items() if name in kept})

    return read


def _field_reader(sent: Field[Any], kept: Field[Any], flexible: bool) -> Callable[[_Cursor], Any]:
    item, is_array, is_nullable = _shape_of(sent)
    read_item: Callable[[_Cursor], Any]
    if "kafka_type" not in sent.metadata:
        read_item = _entity_reader(item, _shape_of(kept).item)
    else:
        reader = get_reader(sent.metadata["kafka_type"], flexible, is_nullable and not is_array)
        read_item = lambda cursor: cursor.read(reader)  # noqa: E731
    if not is_array:
        return read_item
    length = readers.read_compact_array_length if flexible else readers.read_legacy_array_length

    def read_array(cursor: _Cursor) -> tuple[Any, ...] | None:
        count = cursor.read(length)
        if count in (None, -1):  # Its readers of the two kinds of length say null differently.
            if is_nullable:
                return None
            raise ValueError("An array is null, and may not be.")
        return tuple([read_item(cursor) for _ in cursor.items(count)])

    return read_array


def _zero_of(field: Field[Any]) -> object:
    shape = _shape_of(field)
    if shape.is_nullable:
        return None
    return () if shape.is_array else _ZEROS.get(field.metadata.get("kafka_type", ""), 0)
