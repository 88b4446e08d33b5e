"""Classes in Models.java whose JSON is not as their schemas say.

For each: an object, as Jackson writes it with ISO times, and the columns that it must give.
"""

from datetime import UTC, date, datetime

_AT, _EARLY = "2024-02-29T12:30:45.123Z", "1969-12-31T23:59:59.750Z"
_LOCAL = datetime.fromisoformat("2024-02-29T10:15")
_MOMENT = datetime.fromisoformat(_AT)


def _fields(**fields):
    """Each is what is written and its column, or one value for both."""
    pairs = {
        name: each if isinstance(each, tuple) else (each, each) for name, each in fields.items()
    }
    return tuple({name: pair[side] for name, pair in pairs.items()} for side in (0, 1))


def _with_extra(fields, extra):
    return fields[0], fields[1] | {"__extra": extra}


_TIMES = _fields(
    instant=(_AT, _MOMENT),
    early=(_EARLY, datetime.fromisoformat(_EARLY)),
    never=(
        "+1000000000-12-31T23:59:59.999999999Z",
        datetime.max.replace(microsecond=999_000, tzinfo=UTC),
    ),
    zoned=(_AT, _MOMENT),
    offset=(_AT, _MOMENT),
    calendar=("2024-02-29T12:30:45.123+00:00", _MOMENT),
    day=("2024-02-29", date(2024, 2, 29)),
    lastDay=("+999999999-12-31", date.max),
    time="10:15:30.000000001",
    local=("2024-02-29T10:15:00", _LOCAL),
    offsetTime=("10:15:30+01:00", '[10,15,30,"+01:00"]'),
    duration=(90.5, "90.500000000"),
    period="P1Y2M",
    year=("2024", "2024"),
    yearMonth=("2024-02", "[2024,2]"),
    monthDay="--02-29",
    month="FEBRUARY",
    weekday="THURSDAY",
    zone="Europe/Zurich",
    zoneOffset="+01:00",
)
_FORMATS = _fields(
    iso=(_AT, _MOMENT),
    millis=(1709209845123, _MOMENT),
    zoned=("2024-02-29T13:30:45.123+01:00[Europe/Zurich]", _MOMENT),
    spaced=("2024-02-29 10:15:00", _LOCAL),
    dotted=("29.02.2024", None),
    clock="10h15",
    quoted=(str(2**53 + 1), 2**53 + 1),
    flag=(1, True),
    status=(1, "1"),
    address=(["Oslo", 1], None),
    sku=("A-1", None),
)
_FREE_FORM = _fields(
    attributes=({"n": 1, "s": "x", "o": {"a": [True]}}, {"n": "1", "s": "x", "o": '{"a":[true]}'}),
    anything=([1, "a"], '[1,"a"]'),
    node=({"a": 1}, '{"a":1}'),
    object=({"b": {"c": None}}, '{"b":{"c":null}}'),
    nickname="Bo",
    huge=(10**30, str(10**30)),
    raw=({"d": 2}, '{"d":2}'),
)

CLASSES = {
    "Times": _TIMES,
    "Formats": _with_extra(_FORMATS, '{"address":["Oslo",1],"dotted":"29.02.2024","sku":"A-1"}'),
    "FreeForm": _FREE_FORM,
    "Renamed": (
        {"order_id": 7, "sku": "A-1", "lines": [{"unit-count": 2}], "paid": True, "etag": "e"},
        {"orderId": 7, "productCode": None, "lines": [{"unitCount": 2}], "isPaid": True}
        | {"eTag": "e", "__extra": '{"lineCount":1,"sku":"A-1"}'},
    ),
    "Household": (
        {"pets": [{"kind": "dog", "name": "Rex", "breed": "pug"}], "city": "Oslo", "zip": 1},
        {"pets": [{"name": "Rex"}], "address": None}
        | {"__extra": '{"city":"Oslo","pets":[{"kind":"dog","breed":"pug"}],"zip":1}'},
    ),
}
