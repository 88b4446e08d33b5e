"""Pulsar's messages as Kafka's records."""

import subprocess
import sys
from base64 import b64encode

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from kio.records.readers import read_batch

from offloader.errors import UnreadableEntryError
from offloader.wire.key_hash import binary_key
from tests.support.entry_shapes import PUBLISHED, batch, item, pairs, plain, stored_entries
from tests.support.kafka_records import RowLog, Shown, consumed
from tests.support.reference_rows import LAST_TIMESTAMP, UnsplittableError, contents_of

GONE = item(b"", compacted_out=True)
BINARY = {"partition_key": b64encode(b"\0\xff"), "partition_key_b64_encoded": True}
TWICE = (b"b", b"1"), (b"a", b"\xff"), (b"b", b"")
MAPPINGS = {
    "nothing": ({}, {}),
    "key": ({"partition_key": "é".encode()}, {"key": "é".encode()}),
    "empty key": ({"partition_key": b""}, {"key": b""}),
    "key that is not text": ({"partition_key": b"\xfe"}, {"key": b"\xfe"}),
    "binary key": (BINARY, {"key": b"\0\xff"}),
    "unpadded key": (BINARY | {"partition_key": b"AP8"}, {"key": b"\0\xff"}),
    "ordering key": (BINARY | {"ordering_key": b"\1"}, {"key": b"\1"}),
    "properties": ({"properties": pairs(*TWICE)}, {"headers": TWICE}),
    "event time": ({"event_time": 5}, {"timestamp": 5}),
    "event time of 0": ({"event_time": 0}, {}),
    "nanoseconds": ({"event_time": 2**63 - 1}, {"timestamp": 2**63 - 1}),
    "negative event time": ({"event_time": 2**64 - 1}, {}),
    "empty value": ({"value": b""}, {"value": b""}),
    "null value": ({"value": b"", "null_value": True}, {"value": None}),
}


@pytest.mark.parametrize(("fields", "shown"), MAPPINGS.values(), ids=list(MAPPINGS))
def test_a_message_maps_as_in_kop_alone_and_in_a_batch(fields, shown):
    log = RowLog(plain(**fields), batch([item(partition_key=b"k"), item(**fields)]))
    assert log.consume() == [Shown(0, **shown), Shown(1, key=b"k"), Shown(2, **shown)]


def as_kop_shows(data):
    """`ByteBufUtils.decodePulsarEntryToKafkaRecords`, with None for a message that is hidden."""
    _, outer, messages, _ = contents_of(data)
    for own, value in messages:
        key = own.partition_key if own.HasField("partition_key") else None
        key = binary_key(key) if key and own.partition_key_b64_encoded else key
        published = min(outer.publish_time, LAST_TIMESTAMP)
        shown = Shown(
            0,
            own.event_time if 0 < own.event_time < 2**63 else published,
            own.ordering_key if own.HasField("ordering_key") else key,
            None if own.null_value and not value else value,
            tuple((pair.key, pair.value) for pair in own.properties),
        )
        yield None if own is not outer and own.compacted_out else shown


def can_be_split(data):
    try:
        return bool(contents_of(data))
    except UnsplittableError:
        return False


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(stored_entries().filter(can_be_split), min_size=1, max_size=3),
    st.sampled_from([0, 2**62]),
    st.sampled_from([0, 200, 10_000]),
    st.integers(1, 9),
)
def test_any_messages_come_once_and_in_order_whatever_the_sizes(stored, start, max_bytes, step):
    log = RowLog(*(plain()._replace(data=data) for data in stored), start=start, step=step)
    all_shown = enumerate((each for data in stored for each in as_kop_shows(data)), start)
    expected = [each._replace(offset=offset) for offset, each in all_shown if each]
    assert log.consume(start, max_bytes) == expected


@pytest.mark.heavy
def test_it_gives_the_same_interpreted():
    program = """
from tests.support.interpreted import ignore_compiled_kernels
ignore_compiled_kernels()
from offloader.segment.kernels import recorder
from offloader.wire.kop import scanner
from tests.gateway.kafka.records import test_kop_entries, test_messages as tests
assert recorder.__file__.endswith(".py") and scanner.__file__.endswith(".py")
test_kop_entries.test_timestamps_may_be_as_far_apart_as_they_can()
tests.test_any_messages_come_once_and_in_order_whatever_the_sizes()
for case in tests.MAPPINGS.values():
    tests.test_a_message_maps_as_in_kop_alone_and_in_a_batch(*case)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_kio_reads_a_batch_with_a_hole_in_it():
    own = {"partition_key": b"k", "properties": pairs((b"a", b"1"))}
    data = RowLog(batch([item(b"x" * 70, **own), GONE, item(b"y")]), start=9).fetch(9).data
    read, size = read_batch(data, 0)
    assert (size, read.last_offset_delta, read.base_timestamp) == (len(data), 2, PUBLISHED)
    assert [(each.offset, each.key, each.value) for each in read.records] == [
        (9, b"k", b"x" * 70),
        (11, None, b"y"),
    ]
    assert [(each.key, each.value) for each in read.records[0].headers] == [(b"a", b"1")]


@pytest.mark.parametrize("max_bytes", [0, 300, 1000, 1001, 5000])
def test_an_answer_fills_its_limit_and_passes_it_only_for_its_first_record(max_bytes):
    data = RowLog(batch([item(bytes(100))] * 100)).fetch(0, max_bytes).data
    count = len(consumed(data, 0)[0])
    assert count == 1 if max_bytes == 0 else max_bytes - 2 * 110 < len(data) <= max_bytes


def test_a_consumer_is_carried_over_a_hole_at_the_end():
    log = RowLog(batch([item(), GONE, GONE]))
    assert consumed(log.fetch(0).data, 0) == ([Shown(0)], 3)
    assert consumed(log.fetch(1).data, 1) == ([], 3)
    assert log.fetch(3).data == b""


def test_one_answer_crosses_a_hole_of_many_reads():
    log = RowLog(batch([GONE] * 40 + [item()]), step=2)
    assert consumed(log.fetch(0).data, 0) == ([Shown(40)], 41)


def test_offsets_that_are_too_far_apart_for_one_batch_go_in_two():
    log = RowLog(plain(), plain(), plain())
    log.edges[2:] += 2**31
    assert [each.offset for each in log.consume()] == [0, 1, 2**31 + 2]


UNREADABLE = {
    "encrypted end to end": batch([item(), item()], encryption_keys=[b"key"]),
    "malformed": batch([item()], num_messages_in_batch=2),
    "neither Pulsar's nor Kafka's": plain(num_messages_in_batch=2, compression=9),
}


@pytest.mark.parametrize(("trouble", "entry"), UNREADABLE.items(), ids=list(UNREADABLE))
def test_an_unreadable_entry_is_an_error_once_all_before_it_is_sent(trouble, entry):
    log = RowLog(batch([item(), GONE]), entry, plain())
    assert consumed(log.fetch(0).data, 0) == ([Shown(0)], 2)
    for offset in 2, 3:
        with pytest.raises(UnreadableEntryError, match=f"offset 2 .*{trouble}.* offset 4"):
            log.fetch(offset)
    assert log.consume(4) == [Shown(4)]
