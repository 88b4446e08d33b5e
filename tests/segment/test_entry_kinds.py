"""Each kind of entry splits into the right rows, and joins again."""

import random
import zlib

import pytest

from offloader import segment
from offloader.wire.compression import Codec, compress, decompress
from offloader.wire.entries import Entry, build_entry, has_good_checksum, parse_entry, wrap_entry
from tests.support.entry_shapes import PUBLISHED, batch, field, item, outer, pairs, plain
from tests.support.reference_rows import LAST_TIMESTAMP, as_dicts, rows_of

UNKNOWN = field(34, 5) + field(900, b"new")
ODD_PAIRS = [(b"a", b"1"), (b"a", b"2"), (b"\xff", b"3"), (b"\xfe", b"\x80")]
MANY_PAIRS = [(b"name%d" % n, b"v") for n in range(100)]


def raw(metadata, payload=b"value", broker=None):
    return Entry(5, 0, wrap_entry(metadata, payload, broker))


def raw_item(metadata):
    return len(metadata).to_bytes(4) + metadata


KINDS = {
    "empty value": (plain(b""), {"value": [b""], "__key": [None], "__eventTime": [None]}),
    "null value": (plain(b"", null_value=True), {"value": [None]}),
    "zeros and empties": (
        plain(partition_key=b"", ordering_key=b"", event_time=0, schema_version=b""),
        {"__key": [""], "__orderingKey": [b""], "__eventTime": [0], "__schemaVersion": [b""]},
    ),
    "null and empty items": (
        batch([item(b"", null_value=True), item(b""), item(b"", null_value=False)]),
        {"value": [None, b"", b""], "__batchIndex": [0, 1, 2], "__batchSize": [3, 3, 3]},
    ),
    "batch of one": (batch([item()]), {"__batchIndex": [0], "__batchSize": [1]}),
    "batch of none": (batch([]), {"__opaque": ["malformed"], "__hidden": [True]}),
    "items inherit nothing of their own": (
        batch(
            [item(), item(partition_key=b"own", sequence_id=8)],
            partition_key=b"outer",
            ordering_key=b"outer",
            event_time=1,
            properties=pairs((b"outer", b"1")),
        ),
        {
            "__key": [None, "own"],
            "__orderingKey": [None, None],
            "__eventTime": [None, None],
            "__properties": [[], []],
            "__sequenceId": [None, 8],
            "__publishTime": [PUBLISHED, PUBLISHED],
        },
    ),
    "base64 key": (
        plain(partition_key=b"AP8=", partition_key_b64_encoded=True),
        {"__key": ["AP8="], "__keyIsBase64": [True], "__inexact": [False]},
    ),
    "binary key": (plain(partition_key=b"k\xff"), {"__key": ["k\ufffd"], "__inexact": [True]}),
    "duplicate and binary properties": (
        batch([item(properties=pairs(*ODD_PAIRS))]),
        {"__properties": [[("a", "1"), ("\ufffd", "3")]], "__inexact": [True]},
    ),
    "many properties": (
        plain(properties=pairs(*MANY_PAIRS)),
        {"__inexact": [False], "__metadata": [None]},
    ),
    "times past any calendar": (
        plain(publish_time=2**64 - 1, event_time=PUBLISHED * 10**6, sequence_id=2**64 - 1),
        {"__publishTime": [LAST_TIMESTAMP], "__eventTime": [LAST_TIMESTAMP], "__sequenceId": [-1]},
    ),
    "delayed, replicated and transactional": (
        plain(deliver_at_time=9, replicated_from=b"west", txnid_least_bits=0, txnid_most_bits=1),
        {"__opaque": [None]},
    ),
    "unknown fields": (raw(outer().SerializeToString() + UNKNOWN), {"__metadata": [UNKNOWN]}),
    "unknown fields of an item": (
        batch([raw_item(field(3, 0) + UNKNOWN)]),
        {"__metadata": [UNKNOWN]},
    ),
    "broker metadata": (
        raw(outer().SerializeToString(), broker=field(2, 41)),
        {"__brokerMetadata": [field(2, 41)]},
    ),
    "trailing bytes": (batch([item(), item()], b"?"), {"__batchTrailer": [b"?", None]}),
    "more items than claimed": (
        batch([item(b"a"), item(b"b")], num_messages_in_batch=1),
        {"value": [b"a"], "__batchTrailer": [item(b"b")]},
    ),
    "fewer items than claimed": (
        batch([item(bytes(50))] * 2, num_messages_in_batch=3),
        {"__opaque": ["malformed"], "__hidden": [False]},
    ),
    "absurd count": (batch([item()], num_messages_in_batch=2**31 - 1), {"__opaque": ["malformed"]}),
    "encrypted": (
        batch([item(), item()], encryption_keys=[b"key"], partition_key=b"k", schema_version=b"1"),
        {"__opaque": ["encrypted"], "__key": ["k"], "__batchSize": [2], "__schemaVersion": [b"1"]},
    ),
    "chunk": (plain(num_chunks_from_msg=2, encryption_keys=[b"key"]), {"__opaque": ["chunk"]}),
    "the only chunk": (plain(num_chunks_from_msg=1, chunk_id=0), {"value": [b"value"]}),
    "Kafka's format": (
        batch([bytes(61)], properties=pairs((b"entry.format", b"kafka"))),
        {"__opaque": ["foreign"]},
    ),
    "a user's property of that name": (
        plain(properties=pairs((b"entry.format", b"json"))),
        {"value": [b"value"]},
    ),
    "unknown codec": (plain(compression=9, uncompressed_size=5), {"__opaque": ["foreign"]}),
    "a length of six bytes": (
        raw(b"\x32\x81\x80\x80\x80\x80\x00\xff"),
        {"__opaque": ["malformed"]},
    ),
    "no bytes": (Entry(5, 0, b""), {"value": [b""], "__publishTime": [None]}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_entry_shows_the_right_columns_and_joins_byte_for_byte(kind):
    entry, expected = KINDS[kind]
    rows = rows_of(entry)
    assert {name: [row[name] for row in as_dicts(rows)] for name in expected} == expected
    assert segment.join(rows) == [entry]


def test_exact_values_are_found_for_just_the_rows_that_need_them():
    odd = item(partition_key=b"\xff", properties=pairs(*ODD_PAIRS))
    rows = rows_of(batch([item(), item(partition_key=b"k"), odd, item(event_time=2**63)]))
    rows = rows.select(segment.EXACT_COLUMNS).slice(1)
    assert segment.exact_text(rows) == {1: (b"\xff", ODD_PAIRS)}
    assert segment.exact_event_times(rows) == {2: 2**63}


def test_compacted_out_messages_are_stored_but_not_visible():
    rows = rows_of(batch([item(b"", compacted_out=True), item(b"latest", compacted_out=False)]))
    shown = segment.visible(rows.select(["value", *segment.VISIBILITY_COLUMNS]))
    assert shown["value"].to_pylist() == [b"latest"]
    assert segment.visible(shown) is shown


def test_javas_unfinished_zlib_stream_is_split():
    deflater = zlib.compressobj()
    payload = deflater.compress(item(b"java")) + deflater.flush(zlib.Z_SYNC_FLUSH)
    metadata = outer(compression=2, uncompressed_size=len(item(b"java")), num_messages_in_batch=1)
    assert rows_of(Entry(5, 0, build_entry(metadata, payload)))["value"].to_pylist() == [b"java"]


def test_an_entry_with_no_checksum_is_joined_with_one():
    entry = plain()
    [joined] = segment.join(rows_of(entry._replace(data=entry.data[6:])))
    assert joined == entry
    assert has_good_checksum(joined.data)


@pytest.mark.parametrize("kept", [[0, 1], [1, 2], [0, 2, 1], [0, 1, 5]])
def test_joining_part_of_an_entry_is_refused(kept):
    rows = rows_of(batch([item()] * 3), batch([item()] * 3, entry=1))
    with pytest.raises(ValueError, match="all rows of an entry"):
        segment.join(rows.take(kept))


@pytest.mark.parametrize("codec", [Codec.LZ4, Codec.ZLIB, Codec.ZSTD])
def test_a_large_entry_does_not_grow_however_well_it_was_compressed(codec):
    rng = random.Random(3)
    words = [rng.randbytes(rng.randint(1, 5)).hex().encode() for _ in range(300)]
    value = b" ".join(rng.choices(words, [1 / rank for rank in range(1, 301)], k=130_000))
    payload = compress(codec, value, hard=True)
    assert len(compress(codec, value)) > max(len(payload), 128 << 10)
    entry = Entry(
        5, 0, build_entry(outer(compression=codec, uncompressed_size=len(value)), payload)
    )
    [joined] = segment.join(rows_of(entry))
    assert len(joined.data) <= len(entry.data)
    assert parse_entry(joined.data).metadata.compression == codec


def test_a_large_entry_changes_codec_rather_than_grow():
    # Snappy can refer further back than the 64 KiB that our compressor looks.
    block = random.Random(4).randbytes(100_000)
    literal = b"\xf8" + (len(block) - 1).to_bytes(3, "little") + block
    copies = (b"\xff" + len(block).to_bytes(4, "little")) * 1500
    value = block + block[: 64 * 1500]
    payload = field(1, len(value))[1:] + literal + copies
    entry = Entry(5, 0, build_entry(outer(compression=4, uncompressed_size=len(value)), payload))
    [joined] = segment.join(rows_of(entry))
    _, metadata, packed = parse_entry(joined.data)
    assert len(packed) <= len(payload)
    assert decompress(metadata.compression, packed, metadata.uncompressed_size) == value
