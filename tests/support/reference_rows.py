"""The rows of an entry, worked out one message at a time with the protobuf library."""

import pyarrow as pa
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from offloader import segment
from offloader.wire.compression import decompress
from offloader.wire.entries import Entry, MalformedEntryError, has_good_checksum, parse_entry
from offloader.wire.metadata_pb2 import MessageMetadata, SingleMessageMetadata
from tests.support.entry_shapes import TOPIC

LAST_TIMESTAMP = 253_402_300_799_999
_GROUP = 3


class UnsplittableError(Exception):
    pass


def rows_of(*entries):
    batches = list(segment.split(entries, TOPIC))
    for rows in batches:
        rows.validate(full=True)
    return pa.concat_batches(batches)


def as_dicts(rows):
    """With times as milliseconds."""
    for name in ("__publishTime", "__eventTime"):
        rows = rows.set_column(rows.schema.get_field_index(name), name, rows[name].cast(pa.int64()))
    return rows.to_pylist()


def check_against_reference(stored):
    """Splits and joins these entries' bytes, and compares every row with the reference."""
    entries = [Entry(5, index, data) for index, data in enumerate(stored)]
    rows = rows_of(*entries)
    texts, times = segment.exact_text(rows), segment.exact_event_times(rows)
    found = as_dicts(rows)
    for index, row in enumerate(found):
        key = None if row["__key"] is None else row["__key"].encode()
        properties = [(name.encode(), text.encode()) for name, text in row["__properties"]]
        row["exact"] = (*texts.get(index, (key, properties)), times.get(index, row["__eventTime"]))
    expected = [row for entry in entries for row in _rows(entry)]
    assert len(found) == len(expected)
    for row, wanted in zip(found, expected, strict=True):
        assert {name: row[name] for name in wanted} == wanted

    for entry, joined in zip(entries, segment.join(rows), strict=True):
        assert joined.position == entry.position
        try:
            contents = contents_of(entry.data)
        except UnsplittableError:
            assert joined.data == entry.data
        else:
            assert contents_of(joined.data) == contents
            assert b"\x0e\x01" in joined.data
            assert has_good_checksum(joined.data)


def _strictly(message):
    for part in (message, *message.properties):
        if any(unknown.wire_type == _GROUP for unknown in UnknownFieldSet(part)):
            raise DecodeError("Pulsar refuses groups.")
    return message


def _envelope(data):
    try:
        parsed = parse_entry(data)
        _strictly(parsed.metadata)
    except (MalformedEntryError, DecodeError):
        raise UnsplittableError("malformed", MessageMetadata()) from None
    return parsed


def contents_of(data):
    """Broker metadata, outer metadata, each message's metadata and value, and what trails."""
    broker, outer, payload = _envelope(data)
    if outer.num_chunks_from_msg > 1:
        raise UnsplittableError("chunk", outer)
    if outer.encryption_keys:
        raise UnsplittableError("encrypted", outer)
    if outer.compression and outer.uncompressed_size > 64 * 2**20:
        raise UnsplittableError("oversized", outer)
    try:
        if outer.compression:
            payload = bytes(decompress(outer.compression, payload, outer.uncompressed_size))
        if not outer.HasField("num_messages_in_batch"):
            return broker, outer, [(outer, payload)], b""
        if outer.num_messages_in_batch < 1:
            raise UnsplittableError("malformed", outer)
        return broker, outer, *_items(payload, outer.num_messages_in_batch)
    except (MalformedEntryError, DecodeError):
        named = any(pair.key == b"entry.format" for pair in outer.properties)
        foreign = named or outer.compression not in range(5)
        raise UnsplittableError("foreign" if foreign else "malformed", outer) from None


def _items(payload, count):
    items = []
    for _ in range(count):
        start = 4 + int.from_bytes(payload[:4])
        own = _strictly(SingleMessageMetadata.FromString(payload[4:start]))
        end = start + own.payload_size
        if not own.HasField("payload_size") or not start <= end <= len(payload):
            raise DecodeError("The batch ends early.")
        items.append((own, payload[start:end]))
        payload = payload[end:]
    return items, payload


def _rows(entry):
    try:
        _, outer, messages, _ = contents_of(entry.data)
    except UnsplittableError as error:
        reason, outer = error.args
        whole = {"value": entry.data, "__opaque": reason, "__batchIndex": -1}
        empty = reason == "malformed" and outer.num_messages_in_batch < 1 and _inflates(entry.data)
        return [_row(entry, outer, outer) | whole | {"__hidden": empty}]
    batched = outer.HasField("num_messages_in_batch")
    return [
        _row(entry, outer, own)
        | {
            "value": None if own.null_value and not value else value,
            "__opaque": None,
            "__batchIndex": index if batched else -1,
            "__hidden": batched and own.compacted_out,
        }
        for index, (own, value) in enumerate(messages)
    ]


def _inflates(data):
    _, outer, payload = parse_entry(data)
    try:
        if outer.compression:
            decompress(outer.compression, payload, outer.uncompressed_size)
    except MalformedEntryError:
        return False
    return True


def _row(entry, outer, own):
    def get(message, name, convert=lambda value: value):
        return convert(getattr(message, name)) if message.HasField(name) else None

    def text(raw):
        return raw.decode(errors="replace")

    def time(raw):
        return min(raw, LAST_TIMESTAMP)

    properties = {}
    for pair in own.properties:
        properties.setdefault(text(pair.key), text(pair.value))
    return {
        "__key": get(own, "partition_key", text),
        "__keyIsBase64": own.partition_key_b64_encoded,
        "__properties": list(properties.items()),
        "__publishTime": get(outer, "publish_time", time),
        "__eventTime": get(own, "event_time", time),
        "__topic": TOPIC,
        "__ledgerId": entry.ledger,
        "__entryId": entry.entry,
        "__batchSize": get(outer, "num_messages_in_batch", lambda count: max(count, 0)) or 0,
        "__producerName": get(outer, "producer_name", text),
        "__sequenceId": get(own, "sequence_id", lambda raw: raw - (raw >> 63 << 64)),
        "__orderingKey": get(own, "ordering_key"),
        "__schemaVersion": get(outer, "schema_version"),
        "exact": (
            get(own, "partition_key"),
            [(pair.key, pair.value) for pair in own.properties],
            get(own, "event_time"),
        ),
    }
