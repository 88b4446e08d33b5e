"""Topics that the Java and Python clients wrote with each type of schema, and what they read back.

What a topic's first schema version wrote is cold, and gone from the broker. What its second wrote,
if it has one, is only hot.
"""

import base64
import enum
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date, datetime, time
from decimal import Decimal

import pulsar
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from pulsar import schema as py

from localstack.programs import pulsar_major
from tests.support import typed_changes, typed_classes
from tests.support.rig import Rig
from tests.support.stack import create_namespace


@dataclass
class TypedTopic:
    topic: str
    # What the stock client read, as `to_pylist(maps_as_pydicts="strict")` gives columns.
    rows: list[dict] = field(default_factory=list)
    cold: int = 0  # how many of them
    schema: object = None  # the last that it was written with
    stock: list = field(default_factory=list)  # all messages, as the stock client read them by that


@dataclass(frozen=True)
class Phase:
    schema: object  # pulsar-client's, or the name of one of Java's
    values: list
    row: Callable  # from what the stock client read to the topic's columns


def _value(convert=lambda value: value):
    return lambda value: {"value": None if value is None else convert(value)}


def _formatted_time(text):
    return time.fromisoformat(text).isoformat()


_INSTANT = "2024-02-29T12:30:45.123Z"
_PRIMITIVES = {
    "STRING": (["héllo", "", None], _value()),
    "BYTES": (["AP8=", None], _value(base64.b64decode)),
    "BOOL": ([True, False], _value()),
    "INT8": ([-128, 127], _value()),
    "INT16": ([-32768, 258], _value()),
    "INT32": ([-(2**31), 7, None], _value()),
    "INT64": ([-(2**63), 2**53 + 1], _value()),
    "FLOAT": ([1.5, -0.25], _value()),
    "DOUBLE": ([0.1, -1e300], _value()),
    "DATE": ([_INSTANT], _value(datetime.fromisoformat)),
    "TIME": ([_INSTANT], _value(datetime.fromisoformat)),
    "TIMESTAMP": ([_INSTANT], _value(datetime.fromisoformat)),
    "INSTANT": (["1969-12-31T23:59:59.000001Z"], _value(datetime.fromisoformat)),
    "LOCAL_DATE": (["1969-07-20"], _value(date.fromisoformat)),
    "LOCAL_TIME": (["23:59:01.5"], _value(_formatted_time)),
    "LOCAL_DATE_TIME": (["2024-02-29T01:02:03.000004"], _value(datetime.fromisoformat)),
}

_ADDRESS = {"city": "Zürich", "zip": 8001}
_COMMON = {"weight": 1.5, "status": "PAID", "address": _ADDRESS, "tags": ["a"], "counts": {"x": 1}}
_ORDERS = [{"id": 1, "customer": "ann\nb", "coupon": "TEN", **_COMMON}, {"id": 2}, None]
_LATER_ORDERS = [{"id": 2**40, "buyer": "bo", "priority": 1, "note": "rush", **_COMMON}]
_ORDER_COLUMNS = ["id", "buyer", "coupon", "priority", "note", *_COMMON]


def _order(read):
    if read and "customer" in read:
        read = read | {"buyer": read["customer"], "priority": 3}
    return {name: (read or {}).get(name) for name in _ORDER_COLUMNS}


_LOGICAL = {
    "instant": (_INSTANT, datetime.fromisoformat),
    "day": ("2024-02-29", date.fromisoformat),
    "time": ("10:15:30.25", _formatted_time),
    "local": ("2024-02-29T10:15:00", datetime.fromisoformat),
    "uuid": ("123e4567-e89b-12d3-a456-426614174000", str),
    "amount": ("12345.678", str),
    "price": ("-19.99", lambda number: Decimal(str(number))),
    "blob": ("AP8Q", base64.b64decode),
    "ratio": ("-Infinity", float),
    "flag": (True, bool),
}
_LEGACY = {
    "date": (_INSTANT, datetime.fromisoformat),
    "stamp": (_INSTANT, datetime.fromisoformat),
    "letter": ("é", str),
    "names": ({"7": "seven"}, dict),
}

_OPTION = {
    # Nothing numbers the fields of a message inside another, so it stays as it was written.
    "name": ([{"name_part": "a", "is_extension": True}], lambda _: [b"\n\x01a\x10\x01"]),
    "identifier_value": ("é", str),
    "positive_int_value": (str(2**64 - 1), Decimal),
    "negative_int_value": ("-7", int),
    "double_value": (0.1, float),
    "string_value": ("AP8Q", base64.b64decode),
    "aggregate_value": ("", str),
}


def _one_object(schema, fields):
    value = {name: written for name, (written, _) in fields.items()}
    return [Phase(schema, [value], lambda read: {n: fields[n][1](v) for n, v in read.items()})]


def _node(read):
    """Where a type recurs, the column is JSON text."""
    tail = read["next"] and '{{"label":"{label}","next":null}}'.format(**read["next"])
    return read | {"next": tail}


def _enum_descriptor(read):
    return {
        "name": read["name"],
        "value": [each | {"options": None} for each in read.get("value", [])],
        "options": None,
        "reserved_range": [],
        "reserved_name": read.get("reserved_name", []),
        **({"visibility": None} if pulsar_major() >= 5 else {}),  # its protobuf has one more field
    }


def _pair(read):
    return read | {"value": read["value"] and _order(read["value"])}


def _java_cases():
    cases = {name.lower(): [Phase(name, *case)] for name, case in _PRIMITIVES.items()}
    nodes = [{"label": "a", "next": {"label": "b"}}, {"label": "c"}]
    for kind in ("AVRO", "JSON"):
        cases[kind.lower()] = [
            Phase(f"{kind}:Order", _ORDERS, _order),
            Phase(f"{kind}:LaterOrder", _LATER_ORDERS, _order),
        ]
        cases[f"{kind.lower()}_logical"] = _one_object(f"{kind}:Logical", _LOGICAL)
        cases[f"{kind.lower()}_recursive"] = [Phase(f"{kind}:Node", nodes, _node)]
        changes = typed_changes.messages(kind)
        cases[f"{kind.lower()}_debezium"] = [
            Phase(typed_changes.java_schema(kind), changes, typed_changes.row)
        ]
    cases["json_legacy"] = _one_object("JSON:Legacy", _LEGACY)
    enums = [{"name": "E", "value": [{"name": "A", "number": -1}], "reserved_name": ["B"]}]
    cases["protobuf"] = [Phase("PROTOBUF_NATIVE", [*enums, {"name": ""}], _enum_descriptor)]
    cases["plain_protobuf"] = _one_object("PROTOBUF", _OPTION)
    cases["avro_letter"] = _one_object("AVRO:Letter", {"letter": ("é", str)})
    for model, (written, columns) in typed_classes.CLASSES.items():
        cases[f"json_{model.lower()}"] = [
            Phase(f"PLAIN_JSON:{model}", [written], lambda _, row=columns: row)
        ]
    for encoding, key_schema, key, kind in (
        ("INLINE", "STRING", "k", "JSON"),
        ("SEPARATED", "AVRO:Address", _ADDRESS, "AVRO"),
    ):
        cases[encoding.lower()] = [
            Phase(
                f"{encoding},{key_schema},{kind}:{model}",
                [{"key": key, "value": each} for each in values] + keyless,
                _pair,
            )
            for model, values, keyless in (
                ("Order", _ORDERS, [{"key": None, "value": {"id": 3}}]),
                ("LaterOrder", _LATER_ORDERS, []),
            )
        ]
    return {f"java_{name}": phases for name, phases in cases.items()}


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


class Place(py.Record):
    city = py.String()


class Visit(py.Record):
    id = py.Integer()
    page = py.String()
    colour = Colour
    place = Place()
    scores = py.Array(py.Double())
    counts = py.Map(py.Long())
    blob = py.Bytes()


class LaterVisit(py.Record):
    id = py.Long()
    colour = Colour
    place = Place()
    scores = py.Array(py.Double())
    counts = py.Map(py.Long())
    blob = py.Bytes()
    source = py.String(default="web", required=True, required_default=True)


def _visit(format_enum):
    def row(read):
        fields = {name: getattr(read, name) for name in read._fields}
        fields["colour"] = read.colour and format_enum(read.colour)
        fields["place"] = read.place and {"city": read.place.city}
        return {"page": None, "source": "web"} | fields

    return row


def protobuf_class(fields, more=""):
    """The proto3 message `t.Event`, from the text form of its descriptor's fields."""
    text = f'name: "t.proto" package: "t" syntax: "proto3" {more} '
    text += f'message_type {{ name: "Event" {fields} }}'
    file = text_format.Parse(text, descriptor_pb2.FileDescriptorProto())
    pool = descriptor_pool.DescriptorPool()
    for name in file.dependency:
        pool.AddSerializedFile(descriptor_pool.Default().FindFileByName(name).serialized_pb)
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("t.Event"))


def numbered_in_order(**types):
    """A proto3 message with a field of each name and type, numbered from 1."""
    fields = (
        f'field {{ name: "{name}" number: {number} type: TYPE_{type_} }}'
        for number, (name, type_) in enumerate(types.items(), 1)
    )
    return protobuf_class(" ".join(fields))


def numbered_strings(**numbers):
    """A proto3 message with a string of each name and number."""
    fields = (f'field {{ name: "{k}" number: {n} type: TYPE_STRING }}' for k, n in numbers.items())
    return protobuf_class(" ".join(fields))


_BIG = 'field { name: "big" number: 2 type: TYPE_UINT64 }'
Event = protobuf_class(f'field {{ name: "name" number: 1 type: TYPE_STRING }} {_BIG}')
LaterEvent = protobuf_class(
    f'field {{ name: "title" number: 1 type: TYPE_STRING }} {_BIG} '
    'field { name: "sizes" number: 3 type: TYPE_SINT32 label: LABEL_REPEATED }'
)


def _event(read):
    read = LaterEvent.FromString(read.SerializeToString())
    return {"title": read.title, "big": Decimal(read.big), "sizes": list(read.sizes)}


def _python_cases():
    common = {"colour": Colour.BLUE, "place": Place(city="Oslo"), "scores": [0.1, 2.0]}
    common |= {"counts": {"a": 2**40}, "blob": b"abcd"}
    visits = [Visit(id=1, page="/é", **common), Visit(id=2, colour=None, place=None)]
    later = [LaterVisit(id=2**40, source="app", **common)]
    cases = {"string": [Phase(py.StringSchema(), ["héllo", ""], _value())]}
    # In JSON this client writes an enum's value, which the schema does not have.
    for name, kind, row in (
        ("avro", py.AvroSchema, _visit(lambda colour: colour.name)),
        ("json", py.JsonSchema, _visit(lambda colour: str(colour.value))),
    ):
        cases[name] = [Phase(kind(Visit), visits, row), Phase(kind(LaterVisit), later, row)]
    cases["protobuf"] = [
        Phase(py.ProtobufNativeSchema(Event), [Event(name="a", big=2**64 - 1), Event()], _event),
        Phase(py.ProtobufNativeSchema(LaterEvent), [LaterEvent(title="b", sizes=[-1])], _event),
    ]
    return {f"python_{name}": phases for name, phases in cases.items()}


CASES = _java_cases() | _python_cases()


def read_values(client, topic, schema, **options):
    """With pulsar-client or with ours."""
    reader = client.create_reader(
        f"persistent://{topic}", pulsar.MessageId.earliest, schema, **options
    )
    values = []
    while reader.has_message_available():
        values.append(reader.read_next(30_000).value())
    reader.close()
    return values


def write_values(client, topic, schema, values):
    producer = client.create_producer(f"persistent://{topic}", schema=schema)
    for value in values:
        producer.send(value)
    producer.close()


def allow_any_schema(rig):
    path = f"/admin/v2/namespaces/{rig.namespace}/schemaCompatibilityStrategy"
    rig.admin.put(path, json="ALWAYS_COMPATIBLE").raise_for_status()


class TypedTopics(dict):
    """A name in CASES -> its TypedTopic. Shared between tests, so change nothing."""

    def __init__(self, rig, java):
        self.rig, self._java = rig, java
        allow_any_schema(rig)
        with ThreadPoolExecutor(8) as pool:
            made = pool.map(lambda name: TypedTopic(rig.topic(name, held=False)), CASES)
            self.update(zip(CASES, made, strict=True))
            rig.run()
            ledgers = list(pool.map(self._write_to_go_cold, CASES))
            list(pool.map(self._write_hot, CASES))
        rig.run()
        for typed, ledger in zip(self.values(), ledgers, strict=True):
            rig.wait_until_trimmed(typed.topic, ledger)

    def _write_to_go_cold(self, name):
        self._write(self[name], CASES[name][0])
        self[name].cold = len(self[name].rows)
        return self.rig.seal(self[name].topic)

    def _write_hot(self, name):
        for phase in CASES[name][1:]:
            self._write(self[name], phase)

    def _write(self, typed, phase):
        if isinstance(phase.schema, str):
            self._java.write_objects(typed.topic, phase.schema, phase.values)
            read = self._java.read_objects(typed.topic, phase.schema)
        else:
            write_values(self.rig.client, typed.topic, phase.schema, phase.values)
            read = read_values(self.rig.client, typed.topic, phase.schema)
        assert len(read) == len(typed.rows) + len(phase.values)
        typed.schema, typed.stock = phase.schema, read
        is_json = isinstance(phase.schema, py.JsonSchema) or "JSON:" in str(phase.schema)
        for row in map(phase.row, read[len(typed.rows) :]):
            typed.rows.append(({"__extra": None} if is_json else {}) | row)


@pytest.fixture(scope="session")
def typed_topics(tmp_path_factory, pulsar_urls, admin, pulsar_client, s3, jvm):
    folder = tmp_path_factory.mktemp("typed")
    rig = Rig(folder, pulsar_urls, admin, pulsar_client, s3, create_namespace(admin))
    with jvm.connect(pulsar_urls.service_url) as java:
        return TypedTopics(rig, java)
