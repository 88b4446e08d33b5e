"""No entry takes more memory than the limits allow."""

import gc
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from offloader import segment
from offloader.segment.limits import MAX_INFLATED_SIZE, MAX_PROPERTIES
from offloader.wire.compression import Codec
from tests.support.entry_shapes import TOPIC, batch, item, pairs, plain
from tests.support.reference_rows import rows_of
from tests.support.segments import StoredSegment

CODECS = [codec for codec in Codec if codec]


def assert_kept_whole(entry, reason):
    rows = rows_of(plain(b"before"), entry, plain(b"after"))
    assert rows["__opaque"].to_pylist() == [None, reason, None]
    assert rows["value"].to_pylist() == [b"before", entry.data, b"after"]


@pytest.mark.parametrize("codec", CODECS)
def test_a_bomb_that_hides_its_size_is_not_inflated(codec):
    bomb = plain(bytes(20 << 20), codec, uncompressed_size=100)
    tracemalloc.start()
    try:
        assert_kept_whole(bomb, "malformed")
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("size", [MAX_INFLATED_SIZE + 1, 2**32 - 1])
def test_an_entry_that_claims_too_much_is_kept_whole(size):
    assert_kept_whole(plain(b"small", Codec.ZSTD, uncompressed_size=size), "oversized")


def test_an_entry_at_the_limit_is_split():
    rows = rows_of(plain(bytes(MAX_INFLATED_SIZE), Codec.ZSTD))
    assert rows["value"][0].as_buffer().size == MAX_INFLATED_SIZE


@pytest.mark.parametrize(
    "entry",
    [
        batch([item(b"")] * 1_000_000, codec=Codec.ZSTD),
        batch([item(b"")] * 5000, producer_name=b"p" * 10_000),
        batch([item(b"")] * 5000, schema_version=b"s" * 10_000),
        batch([item(b"", partition_key=b"k" * 2**20)] * 33, codec=Codec.ZSTD),
        batch([item(), item(properties=pairs(*[(b"", b"")] * (MAX_PROPERTIES + 1)))]),
        plain(properties=pairs(*[(b"", b"")] * (MAX_PROPERTIES + 1))),
    ],
    ids=["rows", "producer", "schema", "keys", "item's properties", "properties"],
)
def test_a_small_entry_cannot_make_enormous_rows(entry):
    assert_kept_whole(entry, "oversized")


@pytest.mark.parametrize(
    "entry",
    [
        batch([item(bytes(100_000))] * 10, codec=Codec.ZSTD),
        batch([item(b"")] * 1000, producer_name=b"p" * 1000),
    ],
    ids=["values", "shared fields"],
)
def test_entries_that_inflate_come_a_few_at_a_time_and_whole(entry):
    entries = [entry._replace(entry=index) for index in range(30)]
    joined = []
    for rows in segment.split(entries, TOPIC):
        assert rows.nbytes < 6 << 20
        joined += segment.join(rows)
    assert joined == entries


def test_rows_that_were_taken_back_hold_no_memory():
    entry = batch([item(bytes(8 << 20))], codec=Codec.ZSTD, num_messages_in_batch=2)
    before = pa.total_allocated_bytes()
    batches = list(segment.split([entry] * 4, TOPIC))
    assert [rows["__opaque"].to_pylist() for rows in batches] == [["malformed"]] * 4
    assert pa.total_allocated_bytes() - before < 1 << 20


def test_no_entries_make_no_rows():
    assert list(segment.split([], TOPIC)) == []
    assert segment.join(rows_of(plain()).slice(0, 0)) == []


def test_a_footer_is_freed_without_waiting_for_the_garbage_collector():
    def footers():
        return sum(type(each) is pq.FileMetaData for each in gc.get_objects())

    stored = StoredSegment([plain(b"one")])
    gc.disable()
    try:
        before = footers()
        stored.load()
        assert footers() == before
    finally:
        gc.enable()
