"""SQL on each shape of message, against flat Avro of the same size; and `read` of a wide schema."""

import io
import json
import random
from base64 import b64encode
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import fastavro
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from benchmarks import workloads
from benchmarks.bench import Bench, Published, new_topic
from benchmarks.measuring import measure, medians
from benchmarks.report import Row
from benchmarks.schemas import (
    AVRO,
    JSON,
    KEY_VALUE,
    PROTOBUF_NATIVE,
    first_schema,
    publish_typed,
    record,
)
from benchmarks.workloads import MB
from offloader.wire.entries import build_entry
from offloader.wire.metadata_pb2 import MessageMetadata, SingleMessageMetadata

Order = dict[str, Any]

_TOPIC_BYTES = 150 * MB
_SMALL_SHARE = 100
_DISTINCT_MESSAGES = 10_000
_BATCH_BYTES = 128 << 10
_MESSAGE_BYTES = 280  # A note brings each shape to about this.
_STATES = ("placed", "paid", "packed", "shipped", "delivered", "returned")


_HEAD = {"id": "string", "created": "long", "note": "string"}
_ITEM = {"sku": "string", "quantity": "int", "price": "double"}
_CUSTOMER = {"name": "string", "city": "string", "zip": "int"}
_MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}
_ITEM_COLUMNS = {f"{name}{index}": type_ for index in (0, 1) for name, type_ in _ITEM.items()}
_FLAT = record("Order", **_HEAD, state="string", total="double", **_CUSTOMER, **_ITEM_COLUMNS)
_NESTED = record(
    "Order",
    **_HEAD,
    status=record("Status", state="string", total="double"),
    customer=["null", record("Customer", **_CUSTOMER)],
    items={"type": "array", "items": record("Item", **_ITEM)},
)
_WITH_MAPS = record(
    "Order",
    **_HEAD,
    labels={"type": "map", "values": "string"},
    amounts={"type": "map", "values": "double"},
)
_WITH_DECIMALS = _FLAT | {
    "fields": [f | {"type": _MONEY} if f["type"] == "double" else f for f in _FLAT["fields"]]
}
_KEY = record("Key", id="string")
_PROTO = """name: "order.proto" syntax: "proto3"
message_type { name: "Order"
  field { name: "id" number: 1 type: TYPE_STRING }
  field { name: "created" number: 2 type: TYPE_INT64 }
  field { name: "note" number: 3 type: TYPE_STRING }
  field { name: "status" number: 4 type_name: "Status" }
  field { name: "customer" number: 5 type_name: "Customer" }
  field { name: "items" number: 6 type_name: "Item" label: LABEL_REPEATED } }
message_type { name: "Status"
  field { name: "state" number: 1 type: TYPE_STRING }
  field { name: "total" number: 2 type: TYPE_DOUBLE } }
message_type { name: "Customer"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "city" number: 2 type: TYPE_STRING }
  field { name: "zip" number: 3 type: TYPE_INT32 } }
message_type { name: "Item"
  field { name: "sku" number: 1 type: TYPE_STRING }
  field { name: "quantity" number: 2 type: TYPE_INT32 }
  field { name: "price" number: 3 type: TYPE_DOUBLE } }"""

# Each query groups by state, and sums the total and the prices of the items.
_OF_FLAT = "state, sum(total), sum(price0 + price1)"
_OF_NESTED = "status.state, sum(status.total), sum(items[1].price + items[2].price)"
_OF_MAPS = "labels['state'], sum(amounts['total']), sum(amounts['price0'] + amounts['price1'])"
_OF_VALUE = "value.state, sum(value.total), sum(value.price0 + value.price1)"


@dataclass(frozen=True)
class _Shape:
    title: str
    schema_type: int
    definition: bytes
    encode: Callable[[Order], bytes]
    aggregates: str = ""
    properties: dict[str, str] = field(default_factory=dict)


def shapes(bench: Bench) -> Iterator[Row]:
    flat, *others = _shapes()
    size = bench.scaled(_TOPIC_BYTES)
    for its_size, compared in ((size, others), (size // _SMALL_SHARE, others[:2])):
        every = [flat, *compared]
        topics, config = _archived(bench, [(each, _orders(each)) for each in every], its_size)
        subject = partial(measure, "benchmarks.subjects.tables:aggregate", config)
        queries = (
            partial(subject, hot.topic, shape.aggregates, hot.messages)
            for shape, hot in zip(every, topics, strict=True)
        )
        samples = zip(medians(*queries), topics, strict=True)
        baseline, *speeds = (sample.rate * hot.size / hot.messages for sample, hot in samples)
        for shape, speed in zip(compared, speeds, strict=True):
            yield _row(
                f"SQL on {its_size / MB:g} MB of {shape.title}", speed, "flat Avro", baseline
            )
    yield _wide(bench, size // 4)


def _wide(bench: Bench, size: int) -> Row:
    topics, config = _archived(bench, [_numbered_fields(1000), _numbered_fields(20)], size)
    reads = (partial(bench.offloader, config, "read", hot.topic, "--cold-only") for hot in topics)
    samples = zip(medians(*reads), topics, strict=True)
    wide, narrow = (hot.size / sample.seconds for sample, hot in samples)
    return _row(f"`read` of {size / MB:g} MB of Avro with 1,000 fields", wide, "20 fields", narrow)


def _row(what: str, speed: float, baseline: str, its_speed: float) -> Row:
    """The speeds are in bytes a second, and the ratio is of the times."""
    ratio, against = its_speed / speed, f"{baseline}: {its_speed / MB:.0f} MB/s"
    return Row(what, f"{speed / MB:.0f} MB/s", against, f"{ratio:.2f}", "≤ 2", ratio <= 2)


def _shapes() -> list[_Shape]:
    def avro(title: str, schema: Any, reshape: Callable[[Order], Order], query: str) -> _Shape:
        write = _avro_writer(schema)
        return _Shape(title, AVRO, _text(schema), lambda order: write(reshape(order)), query)

    file = text_format.Parse(_PROTO, descriptor_pb2.FileDescriptorProto())
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    message = message_factory.GetMessageClass(pool.FindMessageTypeByName("Order"))
    files = descriptor_pb2.FileDescriptorSet(file=[file]).SerializeToString()
    described = {
        "fileDescriptorSet": b64encode(files).decode(),
        "rootMessageTypeName": "Order",
        "rootFileDescriptorName": file.name,
    }
    key, value = _avro_writer(_KEY), _avro_writer(_FLAT)
    return [
        avro("flat Avro", _FLAT, _flattened, _OF_FLAT),
        avro("nested Avro", _NESTED, dict, _OF_NESTED),
        _Shape("nested JSON", JSON, _text(_NESTED), _text, _OF_NESTED),
        avro("Avro with maps", _WITH_MAPS, _in_maps, _OF_MAPS),
        avro("Avro with decimals", _WITH_DECIMALS, _with_decimals, _OF_FLAT),
        _Shape(
            "nested Protobuf",
            PROTOBUF_NATIVE,
            _text(described),
            lambda order: message(**order).SerializeToString(),
            _OF_NESTED,
        ),
        _Shape(
            "KeyValue of Avro",
            KEY_VALUE,
            _joined(_text(_KEY), _text(_FLAT)),
            lambda order: _joined(key(order), value(_flattened(order))),
            _OF_VALUE,
            {"key.schema.type": "AVRO", "value.schema.type": "AVRO", "kv.encoding.type": "INLINE"},
        ),
    ]


def _orders(shape: _Shape) -> list[bytes]:
    chance = random.Random(0)

    def order() -> Order:
        prices = [chance.randrange(100, 20_000) / 100 for _ in range(2)]
        name, city = chance.randbytes(6).hex(), f"city-{chance.randrange(300)}"
        return {
            "id": chance.randbytes(8).hex(),
            "created": workloads.FIRST_PUBLISH_TIME + chance.randrange(10**9),
            "note": "",
            "status": {"state": chance.choice(_STATES), "total": round(sum(prices), 2)},
            "customer": {"name": name, "city": city, "zip": chance.randrange(100_000)},
            "items": [
                {"sku": f"SKU-{chance.randrange(10**5)}", "quantity": 1, "price": price}
                for price in prices
            ],
        }

    room = max(0, _MESSAGE_BYTES - len(shape.encode(order())))
    words = [chance.randbytes(3).hex() for _ in range(2000)]
    notes = (" ".join(chance.choices(words, k=room // 7)) for _ in range(_DISTINCT_MESSAGES))
    return [shape.encode(order() | {"note": note}) for note in notes]


def _flattened(order: Order) -> Order:
    items = {f"{k}{i}": v for i, item in enumerate(order["items"]) for k, v in item.items()}
    return {**order, **order["status"], **order["customer"], **items}


def _in_maps(order: Order) -> Order:
    flat = _flattened(order)
    labels = {name: flat[name] for name in ("state", "name", "city", "sku0", "sku1")}
    amounts = {name: flat[name] for name in ("total", "price0", "price1")}
    return order | {"labels": labels, "amounts": amounts}


def _with_decimals(order: Order) -> Order:
    return {k: Decimal(str(v)) if isinstance(v, float) else v for k, v in _flattened(order).items()}


def _numbered_fields(count: int) -> tuple[_Shape, list[bytes]]:
    """Nullable numbers and strings, of which a third are null."""
    chance = random.Random(count)
    types = dict(
        zip((f"field{n}" for n in range(count)), cycle(("long", "string", "double")), strict=False)
    )
    schema = record("Wide", **{name: ["null", type_] for name, type_ in types.items()})
    shape = _Shape(f"{count} fields", AVRO, _text(schema), _avro_writer(schema))

    def value(type_: str) -> Any:
        number = chance.randrange(3_000_000)
        typed = {"long": number, "string": f"{number:x}", "double": number / 100}
        return typed[type_] if number % 3 else None

    records = ({k: value(v) for k, v in types.items()} for _ in range(200_000 // count))
    return shape, list(map(shape.encode, records))


def _archived(
    bench: Bench, contents: list[tuple[_Shape, list[bytes]]], size: int
) -> tuple[list[Published], Path]:
    topics = []
    for shape, payloads in contents:
        schema = first_schema(shape.schema_type, shape.definition, *shape.properties.items())
        topics.append(publish_typed(bench, new_topic("shape"), _entries(payloads, size), schema))
    return topics, bench.archived(*topics)


def _entries(payloads: list[bytes], size: int) -> Iterator[tuple[bytes, int]]:
    count = min(len(payloads), _BATCH_BYTES // len(payloads[0]))
    singles = (SingleMessageMetadata(payload_size=len(p)).SerializeToString() for p in payloads)
    framed = [_joined(single) + each for single, each in zip(singles, payloads, strict=True)]
    batches = [b"".join(framed[at : at + count]) for at in range(0, len(framed) - count + 1, count)]
    for number, batch in zip(range(size // len(batches[0]) + 1), cycle(batches)):
        metadata = MessageMetadata(
            producer_name=b"benchmark",
            sequence_id=number * count,
            publish_time=workloads.FIRST_PUBLISH_TIME + number,
            num_messages_in_batch=count,
            uncompressed_size=len(batch),
        )
        yield build_entry(metadata, batch), count


def _avro_writer(schema: Any) -> Callable[[Order], bytes]:
    parsed = fastavro.parse_schema(schema)

    def write(value: Order) -> bytes:
        stream = io.BytesIO()
        fastavro.schemaless_writer(stream, parsed, value)
        return stream.getvalue()

    return write


def _text(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _joined(*parts: bytes) -> bytes:
    return b"".join(len(each).to_bytes(4) + each for each in parts)
