"""A field's default, which an Avro definition spells in JSON."""

from contextlib import suppress
from typing import Any

from offloader.decoding.scalars import exact_decimal, iso_timestamp, unscaled_decimal
from offloader.decoding.shapes import Kind, Shape, plain

_INTEGER_BITS = {
    Kind.INT: 32,
    Kind.DATE: 32,
    Kind.LONG: 64,
    Kind.TIMESTAMP: 64,
    Kind.LOCAL_TIMESTAMP: 64,
}


def default_value(shape: Shape, written: Any) -> Any:
    """As a plain value. Raises ValueError if it is not of that shape."""
    match shape.kind, written:
        case _, None:
            return None
        case Kind.BOOLEAN, bool():
            return written
        case Kind.FLOAT | Kind.DOUBLE, int() | float() | str():
            return float(written)
        case Kind.STRING, str() | int():
            if isinstance(text := plain(shape, written), str):
                return text.encode().decode()
        case Kind.TIMESTAMP, str():
            return iso_timestamp(written)
        case Kind.BYTES, str():
            return written.encode("latin-1")
        case Kind.DECIMAL, str():
            number = unscaled_decimal(written.encode("latin-1"), shape.scale)
            return exact_decimal(str(number), shape.precision, shape.scale)
        case Kind.LIST, list():
            return [default_value(shape.item, item) for item in written]
        case Kind.MAP, dict():
            return {key: default_value(shape.item, item) for key, item in written.items()}
        case Kind.RECORD, dict():
            return {
                field.name: default_value(field.shape, written[field.name])
                if field.name in written
                else field.default
                for field in shape.fields
            }
        case Kind.UNION, _:
            for branch in shape.fields:
                with suppress(ValueError, TypeError):
                    return {branch.name: default_value(branch.shape, written)}
        case kind, int() if kind in _INTEGER_BITS:
            limit = 1 << _INTEGER_BITS[kind] - 1
            if -limit <= written < limit:
                return int(plain(shape, written))
    raise ValueError("The default is not of the field's type.")
