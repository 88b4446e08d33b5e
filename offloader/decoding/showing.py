"""Plain values as JSON can hold them."""

import json
import math
from base64 import b64encode
from typing import Any

import numpy as np

from offloader.decoding.scalars import MICROS_A_DAY
from offloader.decoding.shapes import Kind, Shape

_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


def shown(shape: Shape, value: Any) -> Any:
    if value is None:
        return None
    match shape.kind:
        case Kind.STRING | Kind.LONG | Kind.INT | Kind.BOOLEAN:
            return value
        case Kind.RECORD:
            return {each.name: shown(each.shape, value.get(each.name)) for each in shape.fields}
        case Kind.UNION:
            branch = next(each for each in shape.fields if each.name in value)
            return shown(branch.shape, value[branch.name])
        case Kind.LIST:
            return [shown(shape.item, item) for item in value]
        case Kind.MAP:
            return {key: shown(shape.item, item) for key, item in value.items()}
        case Kind.RECURSION:
            return shown(shape.item, value)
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
    return f"{np.datetime64(days, 'D')}T{clock}{'Z' if shape.kind is Kind.TIMESTAMP else ''}"


def _number(number: float) -> float | str:
    return number if math.isfinite(number) else _encode(number)


def as_text(shape: Shape, value: Any) -> str | None:
    """For a column that no one type can hold: text as it is, and all else as JSON."""
    value = shown(shape, value)
    return value if value is None or isinstance(value, str) else _encode(value)
