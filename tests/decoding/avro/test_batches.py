"""Avro read a batch at a time agrees with fastavro, compiled or not."""

import subprocess
import sys
from datetime import UTC, date, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offloader.decoding import RowDecoder
from tests.support.typed_rows import AVRO, JSON, array, decode, encode, record, rows_of, schema

LONGS = st.integers(-(2**63), 2**63 - 1)
SCALARS = {
    "b": ("boolean", st.booleans()),
    "i": ("int", st.integers(-(2**31), 2**31 - 1)),
    "l": ("long", LONGS),
    "f": ("float", st.floats(width=32, allow_nan=False)),
    "d": ("double", st.floats(allow_nan=False)),
    "s": ("string", st.text(max_size=3)),
    "y": ("bytes", st.binary(max_size=3)),
    "x": ({"type": "fixed", "name": "X", "size": 2}, st.binary(min_size=2, max_size=2)),
    "e": ({"type": "enum", "name": "E", "symbols": ["A", "B"]}, st.sampled_from("AB")),
}
DEFINITION = record(
    skipped={"type": "map", "values": array(record("N", n="long"))},
    **{name: ["null", type_] for name, (type_, _) in SCALARS.items()},
)
SCHEMAS = [schema(AVRO, DEFINITION)]
RECORDS = st.fixed_dictionaries({name: st.none() | each for name, (_, each) in SCALARS.items()})

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def payload_of(value):
    return value and encode(AVRO, DEFINITION, value | {"skipped": {"k": [{"n": -1}]}})


@seeded
@given(st.lists(st.none() | RECORDS, max_size=4))
def test_scalars_come_back_as_they_were_written(values):
    found = decode(SCHEMAS, list(map(payload_of, values)), fields=list(SCALARS))
    assert found == [value or dict.fromkeys(SCALARS) for value in values]


@seeded
@given(RECORDS, st.integers(0, 60), st.integers(0, 255))
def test_a_damaged_payload_gives_the_same_by_either_way(value, place, byte):
    payload = bytearray(payload_of(value))
    payload[place % len(payload)] = byte
    (one_by_one,) = decode(SCHEMAS, [bytes(payload)], on_error="raw")
    (at_once,) = decode(SCHEMAS, [bytes(payload)], on_error="raw", fields=list(SCALARS))
    assert repr(at_once) == repr({name: one_by_one[name] for name in SCALARS})


def test_a_block_may_give_its_size():
    schemas = [schema(AVRO, record(a=array("int"), b="int"))]
    assert decode(schemas, [b"\3\4\2\4\0\2"], fields=["b"]) == [{"b": 1}]


@pytest.mark.parametrize("unit", ["millis", "micros"])
def test_times_beyond_the_calendar_are_capped_by_either_way_and_printed_whole(unit):
    moment = {"type": "long", "logicalType": f"timestamp-{unit}"}
    day = {"type": "int", "logicalType": "date"}
    schemas = [schema(AVRO, record(t=moment, d=day, a=array(moment)))]
    ends = [(2**63 - 1, 2**31 - 1), (-(2**63), -(2**31))]
    written = record(t="long", d="int", a=array("long"))
    payloads = [encode(AVRO, written, {"t": t, "d": d, "a": [t]}) for t, d in ends]
    last = datetime.max.replace(microsecond=999_000, tzinfo=UTC)
    capped = [{"t": last, "d": date.max}, {"t": datetime.min.replace(tzinfo=UTC), "d": date.min}]

    assert decode(schemas, payloads, fields=["t", "d"]) == capped
    assert decode(schemas, payloads) == [row | {"a": [row["t"]]} for row in capped]
    printed = RowDecoder(schemas).python_values(rows_of(payloads))[0]["t"]
    whole = {"millis": "292278994-08-17T07:12:55.807Z", "micros": "294247-01-10T04:00:54.775807Z"}
    assert printed == whole[unit]


@pytest.mark.parametrize(
    ("type_", "beside"), [(AVRO, 1), (JSON, 1), (JSON, "x")], ids=["avro", "json", "one-by-one"]
)
@pytest.mark.parametrize(
    ("logical", "first", "last"),
    [("date", -719_162, 2_932_896), ("timestamp-millis", -62_135_596_800_000, 253_402_300_799_999)],
)
def test_a_read_warns_once_if_it_has_capped_a_time(caplog, type_, beside, logical, first, last):
    number = "int" if logical == "date" else "long"
    schemas = [schema(type_, record(t=array({"type": number, "logicalType": logical}), s="int"))]
    written = record(t=array(number), s="long")

    def warnings(*times):
        caplog.clear()
        decoder = RowDecoder(schemas)
        for _ in range(2):
            decoder.decode(rows_of([encode(type_, written, {"t": times, "s": beside})]))
        return caplog.text.count("a/b/c has dates or timestamps outside the years 1 to 9999")

    assert [warnings(first, last), warnings(first - 1), warnings(last + 1)] == [0, 1, 1]


def test_javas_instants_in_either_unit_are_not_taken_for_capped(caplog):
    moment = {"type": "long", "logicalType": "timestamp-micros"}
    schemas = [schema(JSON, record(t=moment), __jsr310ConversionEnabled="true")]
    rows = decode(schemas, [b'{"t":1700000000000}', b'{"t":1700000000000000}', b"{}"], fields=["t"])
    assert rows == [{"t": datetime.fromtimestamp(1_700_000_000, UTC)}] * 2 + [{"t": None}]
    assert not caplog.text


def test_it_gives_the_same_interpreted():
    program = """
from tests.support.interpreted import ignore_compiled_kernels
ignore_compiled_kernels()
from offloader.segment.kernels import avro
from tests.decoding.avro.test_batches import test_scalars_come_back_as_they_were_written as check
assert avro.__file__.endswith(".py")
check()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
