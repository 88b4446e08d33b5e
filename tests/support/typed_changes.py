"""A change to a database's row, as Debezium and Pulsar's Kafka Connect adaptor write it."""

import base64
import json
from datetime import UTC, date, datetime
from decimal import Decimal

from tests.support.typed_rows import AVRO, array, encode, record

_MILLIS = 1_709_209_845_123
_MOMENT = datetime(2024, 2, 29, 12, 30, 45, 123_000, UTC)
_LOCAL = _MOMENT.replace(tzinfo=None)
_AVRO_HEADER = b"\0\0\0\0\1"  # a zero, and the id that a schema registry gave


def _connect(name, type_, **more):
    return {"type": type_, "connect.name": f"org.apache.kafka.connect.data.{name}", **more}


def _debezium(name, type_):
    return {"type": type_, "connect.version": 1, "connect.name": f"io.debezium.{name}"}


def _decimal(scale, precision=None):
    stated = {"connect.decimal.precision": str(precision)} if precision else {}
    more = {"logicalType": "decimal", "scale": scale, "precision": precision or 64}
    return _connect("Decimal", "bytes", **more) | {
        "connect.parameters": {"scale": str(scale)} | stated
    }


_VARIABLE = record("io.debezium.data.VariableScaleDecimal", scale="int", value="bytes")
_MAP = array(record("io.confluent.connect.avro.MapEntry", key="int", value="string"))
_ENTRIES = [{"key": 1, "value": "one"}]

# Each column's definition, what Kafka Connect hands to a converter, and what that means.
_COLUMNS = {
    "id": ("int", 7, 7),
    "small": ({"type": "int", "connect.type": "int16"}, -2, -2),
    "price": (_decimal(2, 10), b"\x07\xcf", Decimal("19.99")),
    "unbounded": (_decimal(2), b"\xfb", "-0.05"),
    "digits": (_decimal(0, 10), base64.b64decode("1234"), Decimal(-2658824)),
    "ratio": (_VARIABLE, {"scale": 5, "value": b"\x04\xcb\x2f"}, "3.14159"),
    "connect_date": (_connect("Date", "int", logicalType="date"), 19782, date(2024, 2, 29)),
    "connect_time": (_connect("Time", "int"), 36_930_250, "10:15:30.250000"),
    "connect_stamp": (_connect("Timestamp", "long"), _MILLIS, _MOMENT),
    "day": (_debezium("time.Date", "int"), 19782, date(2024, 2, 29)),
    "time": (_debezium("time.Time", "int"), 36_930_250, "10:15:30.250000"),
    "micro_time": (_debezium("time.MicroTime", "long"), -3_020_399_000_000, "-838:59:59"),
    "nano_time": (_debezium("time.NanoTime", "long"), 36_930_000_000_100, "10:15:30.000000100"),
    "stamp": (_debezium("time.Timestamp", "long"), _MILLIS, _LOCAL),
    "micro_stamp": (
        _debezium("time.MicroTimestamp", "long"),
        _MILLIS * 1000 + 456,
        _LOCAL.replace(microsecond=123_456),
    ),
    "nano_stamp": (
        _debezium("time.NanoTimestamp", "long"),
        _MILLIS * 10**6 + 456_700,
        _LOCAL.replace(microsecond=123_456),
    ),
    "zoned": (_debezium("time.ZonedTimestamp", "string"), "2024-02-29T13:30:45.123+01:00", _MOMENT),
    "never": (
        _debezium("time.ZonedTimestamp", "string"),
        "infinity",
        datetime.max.replace(microsecond=999_000, tzinfo=UTC),
    ),
    "document": (_debezium("data.Json", "string"), '{"a": 1}', '{"a": 1}'),
    "blob": ("bytes", b"\0\xff", b"\0\xff"),
    "by_number": (_MAP, _ENTRIES, _ENTRIES),
}

KEY = record("shop.orders.Key", id="int")
ROW = record("shop.orders.Value", **{n: ["null", type_] for n, (type_, _, _) in _COLUMNS.items()})
ENVELOPE = record(
    "shop.orders.Envelope", before=["null", ROW], after=["null", "Value"], op="string"
)
WRITTEN = {name: written for name, (_, written, _) in _COLUMNS.items()}
MEANT = {name: meant for name, (_, _, meant) in _COLUMNS.items()}


def _base64(raw):
    return base64.b64encode(raw).decode()


def converted(converter, definition, value):
    if converter == "AVRO":
        return _AVRO_HEADER + encode(AVRO, definition, value)
    if value.get("after"):
        pairs = [list(entry.values()) for entry in value["after"]["by_number"]]
        value = value | {"after": value["after"] | {"by_number": pairs}}
    return json.dumps(value, default=_base64, separators=(",", ":")).encode()


def java_schema(converter):
    """As Typing.java names it."""
    halves = (_base64(json.dumps(each).encode()) for each in (KEY, ENVELOPE))
    return ",".join(["SEPARATED", *(f"CONNECT:{converter}:{half}" for half in halves)])


def messages(converter):
    """An insert, and then the tombstone that follows a deletion."""
    key = _base64(converted(converter, KEY, {"id": 7}))
    insert = converted(converter, ENVELOPE, {"before": None, "after": WRITTEN, "op": "c"})
    return [{"key": key, "value": _base64(insert)}, {"key": key, "value": None}]


def row(read):
    return {
        "key": {"id": 7},
        "value": read["value"] and {"before": None, "after": MEANT, "op": "c"},
    }
