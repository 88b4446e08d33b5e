"""Scalars as clients write them in JSON, which is often not as the definition says.

A reader raises ValueError, TypeError or ArithmeticError if it is not sure what a value means.
"""

import json
import re
from base64 import b64decode
from contextlib import suppress
from contextvars import ContextVar
from datetime import time
from decimal import Decimal
from functools import partial
from typing import Any

from offloader.decoding import connect
from offloader.decoding.definitions import (
    MICRO,
    MILLI,
    PRIMITIVES,
    Definition,
    decimal_digits,
    temporal,
)
from offloader.decoding.scalars import (
    LAST_MICRO,
    MICROS_A_DAY,
    MICROS_A_SECOND,
    NANOS_A_SECOND,
    day_number,
    decimal_text,
    exact_decimal,
    iso_timestamp,
    time_of_day,
    unscaled_decimal,
)
from offloader.decoding.shapes import Kind, Shape
from offloader.segment.limits import MAX_TIME

_LONG_DIGITS = 19
_LEAST_LONG, _GREATEST_LONG = -(2**63), 2**63 - 1
_INTS = range(-(2**31), 2**31)
_NESTED: dict[type, str] = {dict: "an object", list: "an array"}
_BOOLEANS = {True: True, False: False, "true": True, "false": False}  # also 1 and 0
_ISO_CLOCK = re.compile(r"(\d\d):(\d\d)(?::(\d\d)(?:\.(\d{1,9}))?)?")
# Seconds and nanoseconds. These count forward even before 1970, so -1.750000000 is -0.25 seconds.
_JACKSON_INSTANT = re.compile(r"(-?[1-9]\d*)\.(\d{9})")
# Reflection describes these as records with no fields. Jackson writes each as one instant.
_JAVA_INSTANTS = {
    *("java.util.Date", "java.util.Calendar", "java.util.GregorianCalendar"),
    *("java.sql.Timestamp", "java.sql.Date"),
    *("java.time.Instant", "java.time.OffsetDateTime", "java.time.ZonedDateTime"),
}
_JACKSON_NODES = "com.fasterxml.jackson.databind.node."

_encode = json.JSONEncoder(ensure_ascii=False).encode

# Python's client writes bytes as UTF-8 text. Java's and Go's write base64.
bytes_are_text = ContextVar("bytes_are_text", default=False)


class Fraction(str):
    """A number with a point or an exponent, as it was written."""

    __slots__ = ()


def scalar_shape(definition: Definition, *, is_from_java: bool) -> Shape:
    if timed := temporal(definition):
        kind, unit = timed
        if kind is Kind.STRING:
            return Shape(kind, partial(_time, unit), name="time")
        if kind is Kind.DATE:
            return Shape(kind, _date)
        is_instant = is_from_java and (kind, unit) == (Kind.TIMESTAMP, MICRO)
        return Shape(kind, _java_instant if is_instant else partial(_timestamp, unit))
    if digits := decimal_digits(definition):
        precision, scale = digits
        read = _connect_decimal if connect.connect_name(definition) else _decimal
        return Shape(
            Kind.DECIMAL, partial(read, precision, scale), precision=precision, scale=scale
        )
    if connect.connect_name(definition) == connect.ZONED_TIMESTAMP:
        return Shape(Kind.TIMESTAMP, partial(_timestamp, MILLI))
    if definition.get("java-class") == "java.lang.Character":
        return Shape(Kind.STRING, text)
    # JSON numbers have no width, and Python's client does not keep to the declared one.
    match PRIMITIVES.get(definition["type"]):
        case Kind.NULL:
            return Shape(Kind.NULL, _null)
        case Kind.BOOLEAN:
            return Shape(Kind.BOOLEAN, _boolean)
        case Kind.INT | Kind.LONG:
            return Shape(Kind.LONG, _long)
        case Kind.FLOAT | Kind.DOUBLE:
            return Shape(Kind.DOUBLE, _double)
    if definition["type"] in ("bytes", "fixed"):
        return Shape(Kind.BYTES, _bytes)
    return Shape(Kind.STRING, text)


def record_as_scalar(name: str, *, has_fields: bool) -> Shape | None:
    """For a record whose fields do not describe what is written."""
    if name in _JAVA_INSTANTS:
        return Shape(Kind.TIMESTAMP, partial(_timestamp, MILLI))
    if name == connect.VARIABLE_SCALE_DECIMAL:
        return Shape(Kind.STRING, _variable_scale_decimal)
    # Reflection finds no fields in the JDK's classes, in an interface or in a JsonNode.
    return free_form() if not has_fields or name.startswith(_JACKSON_NODES) else None


def free_form() -> Shape:
    return Shape(Kind.STRING, text)


def unexpected(value: Any, wanted: str) -> ValueError:
    found = _NESTED.get(type(value)) or repr(value)[:40]
    return ValueError(f"{found} is not {wanted}")


def as_json(value: Any) -> str:
    """With each number's own digits."""
    if isinstance(value, dict):
        return f"{{{','.join([f'{as_json(k)}:{as_json(v)}' for k, v in value.items()])}}}"
    if isinstance(value, list):
        return f"[{','.join(map(as_json, value))}]"
    if isinstance(value, Fraction):
        return str(value)
    # Half of a surrogate pair is not UTF-8, and Python's escape for it is JSON's too.
    return _encode(value).encode(errors="backslashreplace").decode()


def text(value: Any) -> str:
    """Java writes a BigDecimal as a number, and Go a RawMessage as anything."""
    if type(value) is not str:
        return as_json(value)
    return value if value.isascii() else value.encode().decode()


def _null(value: Any) -> None:
    raise unexpected(value, "null")


def _timestamp(unit: int, value: Any) -> int:
    if type(value) is int:
        return value * unit // MICRO
    if isinstance(value, Fraction):
        micros = int(_bounded(value) * MICROS_A_SECOND // 1)
        if parts := _JACKSON_INSTANT.fullmatch(value):
            return int(parts[1]) * MICROS_A_SECOND + int(parts[2]) // MICRO
        if abs(micros) <= LAST_MICRO:  # seconds
            return micros
    elif isinstance(value, str):
        return iso_timestamp(value)
    elif isinstance(value, list):
        return day_number(*value[:3]) * MICROS_A_DAY + _clock(*value[3:]) // MICRO
    raise unexpected(value, "a timestamp")


def _java_instant(value: Any) -> int:
    """Java declares microseconds, but an Instant that Jackson writes whole is in milliseconds.

    The two differ in size for any time since 1978.
    """
    return _timestamp(MILLI if type(value) is int and abs(value) <= MAX_TIME else MICRO, value)


def _boolean(value: Any) -> bool:
    if not isinstance(value, dict | list) and value in _BOOLEANS:
        return _BOOLEANS[value]
    raise unexpected(value, "true or false")


def _long(value: Any) -> int:
    if type(value) is int:
        if _LEAST_LONG <= value <= _GREATEST_LONG:
            return value
    elif isinstance(value, bool):
        return int(value)  # To Python's client, True is an integer.
    elif isinstance(value, str) and (number := _bounded(value)) == int(number):
        return _long(int(number))
    raise unexpected(value, "an integer of 64 bits")


def _double(value: Any) -> float:
    try:
        return float(value)  # also "NaN", as Jackson writes it
    except (TypeError, ValueError):
        raise unexpected(value, "a number") from None


def _decimal(precision: int, scale: int, value: Any) -> Decimal:
    return exact_decimal(text(value), precision, scale)


def _connect_decimal(precision: int, scale: int, value: Any) -> Decimal:
    """A string is always base64, even if it is all digits. `decimal.format` can ask for numbers."""
    if type(value) is str:
        value = str(unscaled_decimal(b64decode(value, validate=True), scale))
    return _decimal(precision, scale, value)


def _variable_scale_decimal(value: Any) -> str:
    match value:
        case {"scale": int(scale), "value": str(digits)}:
            return decimal_text(b64decode(digits, validate=True), scale)
    return text(value)


def _bytes(value: Any) -> bytes:
    if type(value) is str:
        if bytes_are_text.get():
            return value.encode()
        with suppress(ValueError):
            return b64decode(value, validate=True)
    # Go writes a RawMessage as the JSON that it holds, but a [4]byte as an array of numbers.
    elif not (isinstance(value, list) and value and all(each in range(256) for each in value)):
        return as_json(value).encode()
    raise unexpected(value, "base64")


def _date(value: Any) -> int:
    if type(value) is int and value in _INTS:
        return value
    if isinstance(value, list):
        return day_number(*value)
    if type(value) is str:
        days, rest = divmod(iso_timestamp(value), MICROS_A_DAY)
        if not rest:
            return days
    raise unexpected(value, "a date")


def _time(unit: int, value: Any) -> str:
    if type(value) is int:
        return time_of_day(value * unit)
    if isinstance(value, list):
        return time_of_day(_clock(*value))
    if type(value) is str and (parts := _ISO_CLOCK.fullmatch(value)):
        *whole, fraction = parts.groups("0")
        with suppress(ValueError):
            return time_of_day(_clock(*map(int, [*whole, fraction.ljust(9, "0")])))
    return text(value)


def _clock(hour: int, minute: int, second: int = 0, nanos: int = 0) -> int:
    time(hour, minute, second, nanos // MICRO)  # which checks each
    return (hour * 3600 + minute * 60 + second) * NANOS_A_SECOND + nanos


def _bounded(written: str) -> Decimal:
    """1e999999999 is short to write, and endless to make an integer of."""
    try:
        number = Decimal(written)
    except ArithmeticError:
        raise unexpected(written, "a number") from None
    if not number.is_finite() or number.adjusted() > _LONG_DIGITS:
        raise unexpected(written, "a number of 64 bits")
    return number
