"""Plain values as JSON can hold them."""

import json
import math
from base64 import b64encode
from typing import Any

import numpy as np

from offloader.decoding.values.scalars import MICROS_A_DAY
from offloader.decoding.values.types import Kind, ValueType

_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


def printable(type_: ValueType, value: Any) -> Any:
    if value is None:
        return None
    match type_.kind:
        case Kind.STRING | Kind.LONG | Kind.INT | Kind.BOOLEAN:
            return value
        case Kind.RECORD:
            return {each.name: printable(each.type, value.get(each.name)) for each in type_.fields}
        case Kind.UNION:
            branch = next(each for each in type_.fields if each.name in value)
            return printable(branch.type, value[branch.name])
        case Kind.LIST:
            return [printable(type_.item, item) for item in value]
        case Kind.MAP:
            return {key: printable(type_.item, item) for key, item in value.items()}
        case Kind.RECURSION:
            return printable(type_.item, value)
        case Kind.FLOAT:
            return _number(float(str(np.float32(value))))  # 0.1, not 0.10000000149
        case Kind.DOUBLE:
            return _number(value)
        case Kind.BYTES:
            return b64encode(value).decode()
        case Kind.DECIMAL:
            return f"{value:f}"
        case Kind.DATE:
            return str(np.datetime64(value, "D"))
    days, micros = divmod(value, MICROS_A_DAY)  # Together they may not fit 64 bits.
    clock = str(np.datetime64(micros, "us")).partition("T")[2].removesuffix("000")
    return f"{np.datetime64(days, 'D')}T{clock}{'Z' if type_.kind is Kind.TIMESTAMP else ''}"


def _number(number: float) -> float | str:
    return number if math.isfinite(number) else _encode(number)


def as_text(type_: ValueType, value: Any) -> str | None:
    """For a column that no one type can hold: text as it is, and all else as JSON."""
    value = printable(type_, value)
    return value if value is None or isinstance(value, str) else _encode(value)
