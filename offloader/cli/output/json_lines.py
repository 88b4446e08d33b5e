"""Messages as JSON lines."""

import json
import unicodedata
from base64 import b64encode
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from offloader.decoding import RowDecoder, Undecodable
from offloader.reading.row_fields import RowFields
from offloader.reading.selection import has_opaque

_LAST_PRINTABLE_TIME = 253_402_300_799_999  # the end of the year 9999
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False, ensure_ascii=False).encode
# Controls, bidi and other invisible characters, lone surrogates, and what some take for line ends.
_ESCAPED_CATEGORIES = {"Cc", "Cf", "Cs", "Zl", "Zp"}
_JOINERS = "\u200c\u200d"  # invisible, but part of the spelling of Persian words and of emoji


def json_line(value: object) -> str:
    """Text stays as it is, for grep, apart from what could control a terminal."""
    line = _encode(value)
    if not line.isprintable():
        line = line.translate({ord(char): _escaped(char) for char in set(line)})
    return f"{line}\n"


def _escaped(char: str) -> str:
    is_unsafe = unicodedata.category(char) in _ESCAPED_CATEGORIES and char not in _JOINERS
    return json.dumps(char)[1:-1] if is_unsafe else char


def json_lines(rows: pa.RecordBatch, decoder: RowDecoder | None, generation: int | None) -> str:
    """With no decoder, a value is the payload."""
    fields = RowFields(rows)
    values = fields.values if decoder is None else _decoded(fields, decoder)
    messages = _messages(fields, values)
    if generation is not None:
        messages = (message | {"generation": generation} for message in messages)
    return "".join(map(json_line, messages))


def _decoded(fields: RowFields, decoder: RowDecoder) -> list[Any]:
    """An entry that is kept whole has a line that says so, and is no error."""
    rows = fields.rows
    if not has_opaque(rows):
        return decoder.python_values(rows)
    ordinary = iter(decoder.python_values(rows.filter(rows["__opaque"].is_null())))
    pairs = zip(fields.opaque, fields.values, strict=True)
    return [whole if reason else next(ordinary) for reason, whole in pairs]


def _messages(fields: RowFields, values: list[Any]) -> Iterator[dict[str, Any]]:
    published, happened = _times(fields.publish_times), _times(fields.event_times)
    for row, (ledger, entry, batch) in enumerate(zip(*fields.positions, strict=True)):
        message: dict[str, Any] = {
            "id": f"{ledger}:{entry}:{fields.partition}:{batch}",
            "topic": fields.topic,
            "key": fields.keys[row],
        }
        if fields.key_is_base64[row]:
            message["key_base64"] = message.pop("key")
        value = values[row]
        if isinstance(value, bytes):
            message |= _text_or_base64("value", value, bool(fields.opaque[row]))
        elif isinstance(value, Undecodable):
            message |= _text_or_base64("value", fields.values[row], binary=True)
            message["error"] = value.reason
        else:
            message["value"] = value
        message |= {
            "properties": fields.properties_of(row),
            "publish_time": published[row],
            "event_time": happened[row],
        }
        if (ordering_key := fields.ordering_keys[row]) is not None:
            message |= _text_or_base64("ordering_key", ordering_key)
        if fields.opaque[row]:
            message["opaque"] = fields.opaque[row]
        if exact := fields.exact.get(row):
            if not fields.key_is_base64[row]:
                del message["key"]
                message |= _text_or_base64("key", exact.key)
            if exact.properties != [
                (k.encode(), v.encode()) for k, v in fields.properties_of(row).items()
            ]:
                message["properties_base64"] = [
                    list(map(_base64, pair)) for pair in exact.properties
                ]
        yield message


def _text_or_base64(name: str, raw: bytes | None, binary: bool = False) -> dict[str, Any]:
    if raw is None:
        return {name: None}
    if not binary:
        try:
            return {name: raw.decode()}
        except UnicodeDecodeError:
            pass
    return {f"{name}_base64": _base64(raw)}


def _base64(raw: bytes) -> str:
    return b64encode(raw).decode()


def _times(millis: list[int]) -> list[str | int | None]:
    """ISO 8601. A number that is no date, such as nanoseconds in an event time, stays a number."""
    dated = np.array([min(each, _LAST_PRINTABLE_TIME) for each in millis], "datetime64[ms]")
    texts = np.datetime_as_string(dated, timezone="UTC").tolist()
    return [
        (text if each <= _LAST_PRINTABLE_TIME else each) if each else None
        for each, text in zip(millis, texts, strict=True)
    ]
