"""A field's default, which an Avro definition gives in JSON."""

from contextlib import suppress
from typing import Any

from offloader.decoding.values.scalars import exact_decimal, iso_timestamp, unscaled_decimal
from offloader.decoding.values.types import Kind, ValueType


def default_value(type_: ValueType, written: Any) -> Any:
    """As a plain value. Raises ValueError if it is not of that type."""
    match type_.kind, written:
        case _, None:
            return None
        case Kind.BOOLEAN, bool():
            return written
        case Kind.FLOAT | Kind.DOUBLE, int() | float() | str():
            return float(written)
        case Kind.STRING, str() | int():
            if isinstance(text := type_.plain(written), str):
                return text.encode().decode()
        case Kind.TIMESTAMP, str():
            return iso_timestamp(written)
        case Kind.BYTES, str():
            return written.encode("latin-1")
        case Kind.DECIMAL, str():
            number = unscaled_decimal(type_.scale, written.encode("latin-1"))
            return exact_decimal(str(number), type_.precision, type_.scale)
        case Kind.LIST, list():
            return [default_value(type_.item, item) for item in written]
        case Kind.MAP, dict():
            return {key: default_value(type_.item, item) for key, item in written.items()}
        case Kind.RECORD, dict():
            return {
                field.name: default_value(field.type, written[field.name])
                if field.name in written
                else field.default
                for field in type_.fields
            }
        case Kind.UNION, _:
            for branch in type_.fields:
                with suppress(ValueError, TypeError):
                    return {branch.name: default_value(branch.type, written)}
        case Kind.INT | Kind.DATE | Kind.LONG | Kind.TIMESTAMP | Kind.LOCAL_TIMESTAMP, int():
            limit = 2**31 if type_.kind in (Kind.INT, Kind.DATE) else 2**63
            if -limit <= written < limit:
                return int(type_.plain(written))
    raise ValueError("The default is not of the field's type.")
