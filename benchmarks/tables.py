"""SQL over the bucket, against the same aggregate in a loop over pulsar-client on the broker."""

import io
import json
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import fastavro

from benchmarks import workloads
from benchmarks.bench import Bench, Published, new_topic
from benchmarks.measuring import Sample, measure, medians
from benchmarks.report import Row, compare, format_megabytes
from benchmarks.schemas import AVRO, JSON, first_schema, publish_typed
from benchmarks.subjects.tables import ORDER
from offloader.wire.entries import build_entry, parse_entry
from offloader.wire.metadata_pb2 import SingleMessageMetadata

_SAMPLE_SECONDS = 3


def aggregates(bench: Bench) -> Iterator[Row]:
    hot, config = _archived(bench, JSON, bench.scaled(5_000_000), bytes)
    yield _compared(bench, hot, config, "JSON", "json.loads", 25)
    yield _one_percent(hot, config)
    hot, config = _archived(bench, AVRO, bench.scaled(1_000_000), cache(_as_avro))
    yield _compared(bench, hot, config, "Avro", "AvroSchema", 3)


def _compared(
    bench: Bench, hot: Published, config: Path, kind: str, decoder: str, at_least: float
) -> Row:
    def stock() -> Sample:
        bench.uncache(hot.topic)
        arguments = (bench.servers.service_url, hot.topic, hot.messages, kind == "Avro")
        seconds = bench.seconds(_SAMPLE_SECONDS)
        return measure("benchmarks.subjects.tables:loop", *arguments, seconds=seconds)

    query = partial(measure, "benchmarks.subjects.tables:query", config, hot.topic, hot.messages)
    ours, theirs = medians(query, stock)
    what = f"Count and sum by state, {hot.messages:,} {kind} messages"
    return compare(what, ours, f"pulsar-client with {decoder}", theirs, at_least)


def _one_percent(hot: Published, config: Path) -> Row:
    def fetched(since: int, until: int) -> float:
        first = workloads.FIRST_PUBLISH_TIME
        arguments = (config, hot.topic, first + since, first + until)
        return measure("benchmarks.subjects.tables:bytes_fetched", *arguments).messages

    span = hot.messages // workloads.MESSAGES_PER_MILLISECOND
    part, whole = fetched(span // 2, span // 2 + span // 100), fetched(0, span + 1)
    return Row(
        "Bytes fetched for 1% of the time range",
        format_megabytes(part),
        f"all of it: {format_megabytes(whole)}",
        f"{part / whole:.1%}",
        "< 5%",
        part < 0.05 * whole,
    )


def _archived(
    bench: Bench, schema_type: int, messages: int, repack: Callable[[bytes], bytes]
) -> tuple[Published, Path]:
    def entries() -> Iterator[tuple[bytes, int]]:
        for entry, count in workloads.entries(workloads.SMALL, messages):
            _, metadata, payload = parse_entry(entry)
            payload = repack(bytes(payload))
            metadata.uncompressed_size = len(payload)
            yield build_entry(metadata, payload), count

    schema = first_schema(schema_type, json.dumps(ORDER).encode())
    hot = publish_typed(bench, new_topic("typed"), entries(), schema)
    return hot, bench.archived(hot)


def _as_avro(batch: bytes) -> bytes:
    """The same orders, keys and properties."""
    schema, source, parts = fastavro.parse_schema(ORDER), io.BytesIO(batch), []
    while length := int.from_bytes(source.read(4)):
        single, value = SingleMessageMetadata.FromString(source.read(length)), io.BytesIO()
        fastavro.schemaless_writer(value, schema, json.loads(source.read(single.payload_size)))
        single.payload_size = value.tell()
        parts += [single.ByteSize().to_bytes(4), single.SerializeToString(), value.getvalue()]
    return b"".join(parts)
