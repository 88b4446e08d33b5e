"""Java's plain PROTOBUF, with the kinds of field that test_real_clients has no class for."""

import json
from datetime import UTC, datetime

from google.protobuf import timestamp_pb2, wrappers_pb2

from tests.support.typed_rows import PROTOBUF, array, decode, record, schema
from tests.support.typed_topics import protobuf_class


def entry(name, value):
    return f"""nested_type {{ name: "{name}" options {{ map_entry: true }}
        field {{ name: "key" number: 1 type: TYPE_STRING }}
        field {{ name: "value" number: 2 type: {value} }} }}"""


Event = protobuf_class(
    """
    field { name: "delta" number: 9 type: TYPE_SINT32 }
    field { name: "sizes" number: 2 type: TYPE_FIXED64 label: LABEL_REPEATED }
    field { name: "level" number: 3 type_name: "Level" }
    field { name: "at" number: 4 type_name: ".google.protobuf.Timestamp" }
    field { name: "until" number: 5 type_name: ".google.protobuf.Timestamp" }
    field { name: "boxed" number: 6 type_name: ".google.protobuf.BoolValue" }
    field { name: "user_tags" number: 7 type_name: "UserTagsEntry" label: LABEL_REPEATED }
    field { name: "counts" number: 8 type_name: "CountsEntry" label: LABEL_REPEATED }
    enum_type { name: "Level" value { name: "LOW" number: 0 } value { name: "HIGH" number: 10 } }
    """
    + entry("UserTagsEntry", "TYPE_STRING")
    + entry("CountsEntry", "TYPE_SINT64"),
    " ".join(f'dependency: "{each.DESCRIPTOR.name}"' for each in (timestamp_pb2, wrappers_pb2)),
)
GOOGLE = {"namespace": "com.google.protobuf"}
DEFINITION = record(
    "Event",
    delta=("int", {"default": 0}),
    sizes=array("long"),
    level=({"type": "enum", "name": "Level", "symbols": ["LOW", "HIGH"]}, {"default": "LOW"}),
    at=["null", record("Timestamp", seconds="long", nanos="int") | GOOGLE],
    until=["null", "com.google.protobuf.Timestamp"],
    boxed=["null", record("BoolValue", value="boolean") | GOOGLE],
    user_tags=array(record("UserTagsEntry", key="string", value="string")),
    counts=array(record("CountsEntry", key="string", value="long")),
)
TYPES = {"delta": "SINT32", "sizes": "FIXED64", "level": "ENUM"}
PARSING_INFO = [
    {
        "number": each.number,
        "name": each.name,
        "type": TYPES.get(each.name, "MESSAGE"),
        "label": "LABEL_REPEATED" if each.is_repeated else "LABEL_OPTIONAL",
    }
    for each in Event.DESCRIPTOR.fields
]


def test_what_the_schema_is_certain_of_is_decoded_and_the_rest_kept():
    schemas = [schema(PROTOBUF, DEFINITION, __PARSING_INFO__=json.dumps(PARSING_INFO))]
    times = {"at": {"seconds": 1}, "until": {"seconds": 2}}
    full = Event(
        delta=-1, sizes=[5], level=10, boxed={}, user_tags={"a": "b"}, counts={"n": -1}, **times
    )

    found, empty = decode(schemas, [full.SerializeToString(), b""])

    (count,) = map(Event.CountsEntry.FromString, found.pop("counts"))
    assert (count.key, count.value) == ("n", -1)
    at, until = (datetime.fromtimestamp(seconds, UTC) for seconds in (1, 2))
    assert list(found.values()) == [-1, [5], 10, at, until, False, {"a": "b"}]
    assert list(empty.values()) == [0, [], 0, None, None, None, {}, []]


def test_with_no_field_numbers_the_payload_stays_bytes():
    assert decode([schema(PROTOBUF, DEFINITION)], [b"\x48\1"]) == [{"value": b"\x48\1"}]
