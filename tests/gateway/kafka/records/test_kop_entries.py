"""Entries that KoP wrote, with Kafka's own batches in them."""

import gzip
import random
from contextlib import suppress

import pytest
from crc32c import crc32c

from offloader.errors import UnreadableEntryError
from offloader.gateway.offsets.counts import first_from
from offloader.wire.entries import MalformedEntryError
from tests.support.entry_shapes import PUBLISHED, batch, item, mutated, pairs, plain
from tests.support.kafka_records import (
    CODECS,
    TRANSACTIONAL,
    RowLog,
    Shown,
    control_batch,
    kafka_batch,
    kop_entry,
    old_message,
)

RECORDS = [
    Shown(0, 30, b"k", None, ((b"h", None),)),
    Shown(1, 10, None, b"b" * 100),
    Shown(2, 50, b"", b""),
]
UNNUMBERED = [record._replace(offset=0) for record in RECORDS]


def moved(records, by):
    return [record._replace(offset=record.offset + by) for record in records]


@pytest.mark.parametrize("is_named", [True, False], ids=["named", "from KoP 2.7"])
@pytest.mark.parametrize("max_bytes", [0, 1 << 20])
def test_their_records_come_back_at_our_offsets(is_named, max_bytes):
    entry = kop_entry(kafka_batch(RECORDS) + kafka_batch(RECORDS, base=77), 6, is_named=is_named)
    log = RowLog(plain(), entry, plain(), start=10)
    expected = [Shown(10), *moved(RECORDS, 11), *moved(RECORDS, 14), Shown(17)]
    for skipped in range(len(expected)):
        assert log.consume(10 + skipped, max_bytes) == expected[skipped:]


@pytest.mark.parametrize("codec", CODECS)
def test_a_batch_is_sent_as_it_was_compressed(codec):
    log = RowLog(kop_entry(kafka_batch(RECORDS, codec=codec), 3), start=10)
    assert log.fetch(11).data == kafka_batch(RECORDS, codec=codec, base=10)


@pytest.mark.parametrize("codec", CODECS)
def test_records_that_their_producer_did_not_number_are_numbered(codec):
    assert RowLog(kop_entry(kafka_batch(UNNUMBERED, codec=codec), 3)).consume() == RECORDS


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize(("magic", "timestamp"), [(0, -1), (1, PUBLISHED)])
def test_the_old_formats_are_converted(magic, timestamp, is_compressed):
    payload = old_message(magic, b"k", None) + old_message(magic, None, b"value")
    if is_compressed:
        payload = old_message(magic, None, gzip.compress(payload), codec=1)
    shown = RowLog(kop_entry(payload, 2), start=5).consume(5)
    assert shown == [Shown(5, timestamp, b"k", None), Shown(6, timestamp)]


def test_one_that_happens_to_read_as_a_pulsar_batch_is_known():
    log = RowLog(kop_entry(kafka_batch(RECORDS[:1], base=0x2_1800_0000), 1))
    assert log.rows["__opaque"].null_count == 1
    assert log.consume() == RECORDS[:1]


def test_a_pulsar_message_that_only_has_the_property_is_a_message():
    named = {"properties": pairs((b"entry.format", b"kafka"))}
    log = RowLog(plain(**named), batch([item()], trailer=b"more", **named))
    assert log.consume() == [Shown(0, headers=((b"entry.format", b"kafka"),)), Shown(1)]


WHOLE = kafka_batch(RECORDS)
BOMB = [Shown(0, value=bytes(9 << 20))] * 2
DAMAGED = {
    "cut": lambda: kop_entry(WHOLE[:-1], 3),
    "changed": lambda: kop_entry(WHOLE[:-1] + b"!", 3),
    "more records than offsets": lambda: kop_entry(WHOLE, 2),
    "fewer records than offsets": lambda: kop_entry(WHOLE, 4),
    "changed in an old format": lambda: kop_entry(old_message(1, None, b"a")[:-1] + b"b", 1),
    "too large to convert": lambda: kop_entry(kafka_batch(BOMB, codec="zstd"), 2),
}


@pytest.mark.parametrize("make", DAMAGED.values(), ids=list(DAMAGED))
def test_a_damaged_one_is_an_error(make):
    with pytest.raises(UnreadableEntryError, match="offset 0"):
        RowLog(make()).fetch(0)


@pytest.mark.heavy
@pytest.mark.parametrize("codec", CODECS)
def test_damage_under_a_good_checksum_is_no_other_kind_of_error(codec):
    rng, whole = random.Random(1), kafka_batch(UNNUMBERED, codec=codec)
    payloads = [mutated(whole[21:], rng) for _ in range(150)]
    payloads = [
        bytes(8) + (len(each) + 9).to_bytes(4) + whole[12:17] + crc32c(each).to_bytes(4) + each
        for each in payloads
    ]
    log = RowLog(*(kop_entry(payload, 3) for payload in payloads), step=1)
    answered = 0
    for row in range(len(payloads)):
        first_from(log.rows.slice(row, 1), log.edges[row:], 20)
        with suppress(UnreadableEntryError, MalformedEntryError):
            answered += log.fetch(3 * row, committed_only=True).next_offset == 3 * row + 3
    assert 0 < answered < len(payloads)


@pytest.mark.parametrize(
    ("millis", "found"),
    [(0, (0, 5)), (6, (1, 30)), (31, (3, 50)), (51, (5, 60)), (61, None)],
    ids=str,
)
def test_a_seek_by_time_goes_by_the_records_own_timestamps(millis, found):
    entries = kop_entry(kafka_batch(RECORDS, codec="lz4"), 3), ending(7, commits=True)
    log = RowLog(plain(event_time=5), *entries, plain(event_time=60))
    assert first_from(log.rows, log.edges[:-1], millis) == found


def sent(producer, value):
    records = [Shown(0, value=value)]
    return kop_entry(kafka_batch(records, attributes=TRANSACTIONAL, producer=producer), 1)


def ending(producer, *, commits):
    return kop_entry(control_batch(producer, commits=commits), 1)


def values(log, **options):
    return [record.value for record in log.consume(**options)]


@pytest.mark.parametrize("max_bytes", [0, 1 << 20])
@pytest.mark.parametrize("step", [1, 3, 100])
def test_read_committed_leaves_out_what_was_aborted_and_waits_at_what_is_open(step, max_bytes):
    log = RowLog(
        *(sent(1, b"aborted"), sent(2, b"a"), plain(b"b"), sent(1, b"aborted")),
        *(ending(1, commits=False), sent(1, b"c"), ending(2, commits=True), sent(2, b"aborted")),
        *(ending(1, commits=True), ending(2, commits=False), sent(1, b"open"), plain(b"later")),
        step=step,
    )
    for _ in range(2):
        assert values(log, max_bytes=max_bytes, committed_only=True) == [b"a", b"b", b"c"]
    assert len(values(log, max_bytes=max_bytes)) == 8


def test_a_consumer_goes_on_once_the_transaction_has_ended(caplog):
    entries = sent(1, b"a"), plain(b"b"), ending(1, commits=True)
    log, longer = RowLog(*entries[:2], step=1), RowLog(*entries)
    assert values(log, committed_only=True) == values(log, committed_only=True) == []
    assert caplog.text.count("has not ended") == 1
    log.rows, log.edges = longer.rows, longer.edges
    assert values(log, committed_only=True) == [b"a", b"b"]


def test_a_long_transaction_is_searched_once():
    log = RowLog(*[sent(1, b"a")] * 30, ending(1, commits=True), step=1)
    assert len(values(log, committed_only=True)) == 30
    assert log.reads < 3 * 30
