"""A JSON document that is not as its schema says loses nothing, and stops nothing."""

import json
from datetime import UTC, date, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offloader.decoding import RowDecoder
from offloader.decoding.version_reader import VersionReader
from tests.support.typed_rows import AVRO, JSON, array, decode, record, rows_of, schema

MILLIS = {"type": "long", "logicalType": "timestamp-millis"}
MICROS = {"type": "long", "logicalType": "timestamp-micros"}
DAY = {"type": "int", "logicalType": "date"}
TIME = {"type": "long", "logicalType": "time-micros"}
LONGS = {"type": "map", "values": "long"}
NOON = datetime(2024, 2, 29, 12, tzinfo=UTC)


def one(definition, document, **options):
    (row,) = decode([schema(JSON, definition)], [document.encode()], **options)
    return row


@pytest.mark.parametrize(
    ("declared", "written"),
    [
        ("orderId", "order_id"),
        ("orderId", "order-id"),
        ("orderId", "OrderID"),
        ("ID", "id"),
        ("id", "_id"),
        ("created_at", "createdAt"),
    ],
)
@pytest.mark.parametrize("only_that", [False, True])
def test_a_field_is_found_under_another_spelling(declared, written, only_that, caplog):
    fields = {declared: "long"}
    definition = record(**fields, items=array(record("N", **fields)))
    document = json.dumps({written: 7, "items": [{declared: 1}, {written: 2}]})
    expected = {declared: 7, "items": [{declared: 1}, {declared: 2}], "__extra": None}

    for names in [[name] for name in expected] if only_that else [list(expected)]:
        assert one(definition, document, fields=names) == {name: expected[name] for name in names}
    assert not caplog.records


def test_a_spelling_is_not_guessed_where_two_could_be_meant():
    both = record(orderId="long", order_id="long")
    assert one(both, '{"ORDERID":1}') == {
        "orderId": None,
        "order_id": None,
        "__extra": '{"ORDERID":1}',
    }
    assert one(record(id="long"), '{"ID":1,"id":2}') == {"id": 2, "__extra": '{"ID":1}'}
    assert one(record(id="long"), '{"ID":1,"Id":2}') == {"id": None, "__extra": '{"ID":1,"Id":2}'}


@pytest.mark.parametrize("column", ["code", "inner"])
def test_a_null_that_may_be_a_renamed_field_is_warned_of_once(column, caplog):
    definition = record(n="long", code="string", inner=record("N", code="string"))
    documents = {"code": b'{"n":1,"sku":"a","inner":null}', "inner": b'{"inner":{"sku":"a"}}'}
    decoder = RowDecoder([schema(JSON, definition)], fields=[column])

    for _ in range(2):
        decoder.decode(rows_of([b'{"n":1}', documents[column], documents[column]]))

    (warning,) = caplog.messages
    assert warning.startswith("Message 7:1:2:-1 of a/b/c-partition-2: ")
    assert "has no 'code', but has 'sku'" in warning
    assert "__extra" in warning


@pytest.mark.parametrize(
    ("kind", "written", "value"),
    [
        ("string", '{"a":[1.10,null]}', '{"a":[1.10,null]}'),
        (record("Empty"), '{"a":1}', '{"a":1}'),
        (record("Empty"), "12345678901234567890.10", "12345678901234567890.10"),
        ({"type": "object", "properties": {}}, '{"a":1}', '{"a":1}'),
        ("bytes", '{"a":1}', b'{"a":1}'),
        ("boolean", '"true"', True),
        ("boolean", "0", False),
        (MILLIS, '"2024-02-29T13:00:00+01:00[Europe/Zurich]"', NOON),
        (MILLIS, '"2024-02-29 12:00"', NOON),
        (MILLIS, "9223372036854775807", datetime.max.replace(microsecond=999_000, tzinfo=UTC)),
        (MILLIS, '"-1000000000-01-01T00:00:00Z"', datetime.min.replace(tzinfo=UTC)),
        (MICROS, "1709208000000", datetime(1970, 1, 20, 18, 46, 48, tzinfo=UTC)),
        (DAY, '"2024-02-29T00:00:00Z"', date(2024, 2, 29)),
        (DAY, "[999999999,12,31]", date.max),
        (TIME, "[1,2,3,4]", "01:02:03.000000004"),
        (TIME, '"1:02 PM"', "1:02 PM"),
        (["string", DAY], "[2024,2,29]", {"string": None, "date": date(2024, 2, 29)}),
        (["string", LONGS], '{"a":1}', {"string": None, "map": {"a": 1}}),
    ],
)
def test_a_value_in_another_form_is_read_where_its_meaning_is_certain(kind, written, value):
    assert one(record(f=kind), f'{{"f":{written}}}') == {"f": value, "__extra": None}


@pytest.mark.parametrize(
    ("kind", "written"),
    [
        ("long", '"x"'),
        ("long", "1.50"),
        ("long", "18446744073709551615"),
        ("double", "[]"),
        ("boolean", "2"),
        ("null", "false"),
        ("string", '"\\ud83d"'),
        ("bytes", "[1,2,3]"),
        ("bytes", '"not base64"'),
        (MILLIS, '"29.02.2024"'),
        (MILLIS, '"1701010112345"'),
        (MILLIS, "1709208000000.0"),
        (DAY, "1709208000000"),
        (DAY, '"2024-02-29T12:00:00Z"'),
        ({"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 1}, "1.25"),
        (record("N", a="long"), '""'),
        (array("long"), "{}"),
        (LONGS, "0"),
        (["long", "boolean"], '"x"'),
    ],
)
def test_any_other_is_kept_as_json_and_spoils_no_sibling(kind, written, caplog):
    definition = record(outer=record("O", f=kind, ok="long"))
    document = f'{{"outer":{{"f":{written},"ok":1}}}}'
    expected = {"outer": {"f": None, "ok": 1}, "__extra": f'{{"outer":{{"f":{written}}}}}'}

    assert one(definition, document, fields=["outer"]) == {"outer": expected["outer"]}
    (warning,) = caplog.messages
    assert ": outer.f: " in warning
    assert "kept in the column __extra" in warning
    assert one(definition, document) == expected
    flagged = one(definition, document, on_error="raw")
    assert "does not fit its schema: outer.f: " in flagged.pop("__error")
    assert flagged == expected | {"__raw": document.encode()}


def test_each_field_that_does_not_fit_is_warned_of_by_its_place(caplog):
    definition = record(
        a=array("long"), b=array("long"), m=LONGS, id="long", n=record("N", id="long")
    )

    one(definition, '{"a":["x"],"b":["x"],"m":{"k":"x"},"id":"x","n":{"id":"x"}}')

    places = {message.split(": ")[1] for message in caplog.messages}
    assert places == {"an item of a", "an item of b", "a value in m", "id", "n.id"}


@pytest.mark.parametrize("fields", [None, ["added"], ["dropped"], ["note"], ["items"]])
def test_a_member_fills_a_column_that_only_another_version_declares(fields, caplog):
    old = record(id="long", dropped="long", items=array(record("N", a="long")))
    items = array(record("N", a="long", b=("long", {"default": 6})))
    new = record(id="long", added=("long", {"default": 5}), note=["null", "string"], items=items)
    schemas = [schema(JSON, old), schema(JSON, new, 1)]
    whole = {"id": 1, "added": 7, "note": "x", "items": [{"a": 1, "b": 2}], "dropped": 3}
    bare = {"id": 1, "items": [{"a": 1}], "dropped": 3}
    with_defaults = bare | {"added": 5, "note": None, "items": [{"a": 1, "b": 6}]}

    for document, version, row in [(whole, 0, whole), (whole, 1, whole), (bare, 0, with_defaults)]:
        found = decode(schemas, [json.dumps(document).encode()], version, fields=fields)
        assert found == [{name: row.get(name) for name in fields or [*row, "__extra"]}]
    assert not caplog.records


OLD_DOG, NEW_DOG, CAT = (
    record("Dog", a="long"),
    record("Dog", a="long", b="long"),
    record("Cat", c="long"),
)


@pytest.mark.parametrize("old", [[OLD_DOG, CAT], OLD_DOG], ids=["a union", "not yet one"])
def test_a_member_that_only_another_version_declares_is_found_in_a_union(old):
    schemas = [schema(JSON, record(pet=old)), schema(JSON, record(pet=[NEW_DOG, CAT]), 1)]

    assert decode(schemas, [b'{"pet":{"a":1,"b":2}}']) == [
        {"pet": {"Dog": {"a": 1, "b": 2}, "Cat": None}, "__extra": None}
    ]


def test_a_member_that_only_another_version_declares_is_found_where_the_document_is_an_array():
    schemas = [schema(JSON, array(OLD_DOG)), schema(JSON, array(NEW_DOG), 1)]

    assert decode(schemas, [b'[{"a":1,"b":2}]']) == [{"value": [{"a": 1, "b": 2}], "__extra": None}]


@pytest.mark.parametrize("fields", [["a", "b"], ["b"]])
def test_a_version_that_is_registered_during_a_read_fills_the_columns_that_it_dropped(fields):
    late = schema(JSON, OLD_DOG, 1)

    [row] = decode(
        [schema(JSON, NEW_DOG)], [b'{"a":1,"b":2}'], 1, fields=fields, find=lambda _: late
    )

    assert row["b"] == 2


def test_a_member_that_only_an_avro_version_declares_is_warned_of(caplog):
    schemas = [schema(JSON, OLD_DOG), schema(AVRO, NEW_DOG, 1)]

    assert decode(schemas, [b'{"a":1}'], fields=["b"]) == [{"b": None}]
    assert not caplog.records
    assert decode(schemas, [b'{"a":1,"b":2}'], fields=["b"]) == [{"b": None}]
    assert "b: it is declared by a schema version that is not JSON" in caplog.text
    assert decode(schemas, [b'{"a":1,"b":2}']) == [{"a": 1, "b": None, "__extra": '{"b":2}'}]


def test_what_is_left_over_keeps_its_place():
    definition = record(items=array(record("N", a="long")), counts=LONGS, n=array("long"))
    document = '{"items":[{"a":1},{"a":2,"b":0}],"counts":{"x":1,"y":"?"},"n":[1,""],"more":{}}'

    row = one(definition, document)

    left = {"items": [None, {"b": 0}], "counts": {"y": "?"}, "n": [None, ""], "more": {}}
    assert json.loads(row.pop("__extra")) == left
    assert row == {"items": [{"a": 1}, {"a": 2}], "counts": {"x": 1, "y": None}, "n": [1, None]}


def test_a_document_need_not_be_an_object():
    assert one(record(a="long"), "[1]") == {"a": None, "__extra": "[1]"}
    assert one(record("JsonNode"), '{"a":1}') == {"value": '{"a":1}', "__extra": None}
    assert one(array("long"), '[1,"x"]') == {"value": [1, None], "__extra": '[null,"x"]'}


@pytest.mark.parametrize("fields", [None, ["orderId"], ["note"], ["to"]])
@pytest.mark.parametrize("name", ["orderId", "order_id"])
def test_well_behaved_documents_are_read_a_batch_at_a_time(monkeypatch, fields, name):
    declared = {"orderId": "long", "note": "string", "to": array(record("N", zipCode="long"))}
    members = {name: 1, "to": [{"zip_code": 2}, {}]} if "_" in name else {name: 1, "to": [{}]}
    if fields:
        declared |= {"counts": LONGS, "free": record("Object"), "at": MILLIS}
        members |= {"counts": {'a"': 1}, "free": {"x": [{"y": "]"}]}, "at": 1.5}
    decoder = RowDecoder([schema(JSON, record(**declared))], fields=fields)
    rows = rows_of([json.dumps(members).encode(), None, json.dumps(members, indent=1).encode()])
    first = decoder.decode(rows)

    monkeypatch.delattr(VersionReader, "_read_each")

    assert decoder.decode(rows) == first


KEYS = st.sampled_from(["aB", "a_b", "n", "l", "m", "other"])
VALUES = st.recursive(
    st.none() | st.integers(1, 9) | st.just("x"),
    lambda each: st.lists(each, max_size=2) | st.dictionaries(KEYS, each, max_size=2),
    max_leaves=4,
)
INNER = record("N", aB="long")
NESTED = [schema(JSON, record(aB="long", n=INNER, l=array("N"), m={"type": "map", "values": "N"}))]


def leaves(value):
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return sorted(leaf for part in parts for leaf in leaves(part))
    return [] if value is None else [str(value)]


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.lists(st.dictionaries(KEYS, VALUES, max_size=3), min_size=1, max_size=3))
def test_each_value_is_in_the_row_once_whichever_columns_are_read(documents):
    batches = [rows_of([json.dumps(each).encode()]) for each in documents]
    whole = RowDecoder(NESTED)
    rows = [whole.decode(each).to_pylist(maps_as_pydicts="strict")[0] for each in batches]

    for row, document in zip(rows, documents, strict=True):
        assert leaves(row | {"__extra": json.loads(row["__extra"] or "null")}) == leaves(document)
    for name in ("aB", "n", "l"):
        alone = RowDecoder(NESTED, fields=[name])
        assert [alone.decode(each)[name][0].as_py() for each in batches] == [r[name] for r in rows]
