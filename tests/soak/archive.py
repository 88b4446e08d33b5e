"""Reads a bucket by docs/internals/format.md and segments.md alone, with nothing of offloader."""

import hashlib
import json
import zlib

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tests.soak.records import Message

# Of Pulsar's MessageMetadata.
_COMPRESSION, _UNCOMPRESSED_SIZE, _UUID, _CHUNK_COUNT, _CHUNK_ID = 8, 9, 26, 27, 29
_ZLIB = 2
_CODECS = {1: "lz4_raw", 3: "zstd", 4: "snappy"}


class DamageError(Exception):
    """The bucket is not as the format says, or it admits to a loss."""


class Archive:
    """`get` gives the bytes under a key, or None."""

    def __init__(self, get, namespace):
        self._get = get
        self._namespace = namespace

    def segments(self, partition):
        topic, name = self._locate(partition)
        head = json.loads(self._read(f"catalog/heads/{topic}/g0001/{name}.json"))
        if gaps := head["gaps"] + head["partial_gaps"]:
            raise DamageError(f"the head has gaps: {gaps}")
        records = []
        for page in head["pages"]:
            key = f"catalog/pages/{topic}/g0001/{name}/{page['first_ledger']:019}-{page['hash']}"
            records += json.loads(self._read(f"{key}.json", page["hash"]))["segments"]
        segments = [each for record in records + head["recent"] for each in _spread(record)]
        for segment in segments:
            ledgers = (segment.get("shared") or [segment["ledger"]])[:2]
            stem = "-".join(f"{ledger:019}" for ledger in ledgers)
            segment["key"] = f"data/{topic}/g0001/{name}/{stem}.parquet"
            if (rewrite := head["rewrite"]) and rewrite["checksum"] == segment["checksum"]:
                segment["key"] = rewrite["staged"]
        return segments

    def messages(self, partition):
        """In the order stored. A chunked one has the id of its last chunk."""
        chunks = {}
        for row in self._rows(partition):
            value = row["value"]
            if row["__opaque"] == "chunk":
                if (value := _join(chunks, value)) is None:
                    continue
            elif row["__opaque"] or row["__hidden"]:
                raise DamageError(f"a row of ledger {row['__ledgerId']} is opaque or hidden")
            yield message_of_row(row, value)

    def first_owed(self, partition, subscription):
        """The entry before which a gateway has saved all as acknowledged, if it says."""
        topic, name = self._locate(partition)
        cursor = self._get(f"gateway/{topic}/{name}/durable/{subscription}.json")
        owed = cursor and json.loads(cursor)["owed"]
        return owed[0][:2] if owed else None

    def _rows(self, partition):
        key = table = None
        for segment in self.segments(partition):
            if segment["key"] != key:
                key = segment["key"]
                table = pq.read_table(pa.BufferReader(self._read(key, segment["checksum"])))
            rows = table.filter(pc.field("__ledgerId") == segment["ledger"])
            if len(rows) != segment["messages"]:
                raise DamageError(f"{key} has {len(rows)} rows of ledger {segment['ledger']}")
            yield from rows_of(rows)

    def _locate(self, partition):
        topic, _, index = partition.partition("-partition-")
        return f"{self._namespace}/{topic}", f"p{int(index):05}" if index else "unpartitioned"

    def _read(self, key, checksum=None):
        if (data := self._get(key)) is None:
            raise DamageError(f"{key} is missing")
        if checksum not in (None, hashlib.sha256(data).hexdigest()):
            raise DamageError(f"{key} does not have its checksum")
        return data


def rows_of(table):
    """As dicts, with times in milliseconds."""
    columns = [
        each.cast(pa.timestamp("ms", "UTC")).cast(pa.int64())
        if pa.types.is_timestamp(each.type)
        else each
        for each in table.columns
    ]
    return pa.table(columns, names=table.column_names).to_pylist()


def message_of_row(row, value):
    return Message.of(
        row["__topic"],
        value,
        row["__key"],
        dict(row["__properties"]),
        row["__eventTime"],
        publish_time=row["__publishTime"],
        id=(row["__ledgerId"], row["__entryId"], row["__batchIndex"]),
    )


def _spread(record):
    each = record.get("each") or {}
    if not each:
        return [record]
    rows = zip(*each.values(), strict=True)
    return [record | dict(zip(each, values, strict=True)) for values in rows]


def _join(chunks, entry):
    """Keep this chunk, and return the value if it was the last."""
    start = 6 if entry[:2] == b"\x0e\x01" else 0  # the checksum
    end = start + 4 + int.from_bytes(entry[start : start + 4])
    metadata = _protobuf_fields(entry[start + 4 : end])
    parts = chunks.setdefault(metadata[_UUID], {})
    parts[metadata.get(_CHUNK_ID, 0)] = entry[end:]
    if len(parts) < metadata[_CHUNK_COUNT]:
        return None
    del chunks[metadata[_UUID]]
    payload = b"".join(part for _, part in sorted(parts.items()))
    if not (codec := metadata.get(_COMPRESSION)):
        return payload
    if codec == _ZLIB:
        return zlib.decompressobj().decompress(payload)  # Java leaves the stream unfinished
    return pa.decompress(payload, metadata[_UNCOMPRESSED_SIZE], _CODECS[codec], asbytes=True)


def _protobuf_fields(data):
    """Pulsar's metadata has only integers and lengths of bytes."""
    fields, at = {}, 0
    while at < len(data):
        tag, at = _varint(data, at)
        value, at = _varint(data, at)
        if tag & 7 == 2:
            value, at = data[at : at + value], at + value
        fields[tag >> 3] = value
    return fields


def _varint(data, at):
    value = shift = 0
    while True:
        value |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 128:
            return value, at
