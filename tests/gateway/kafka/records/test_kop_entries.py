"""Entries that KoP wrote, with Kafka's own batches in them."""

import gzip
import random
from contextlib import suppress
from itertools import count

import pytest
from crc32c import crc32c

from offloader.errors import UnreadableEntryError
from offloader.gateway.offsets.counts import first_from, latest_time
from offloader.maintenance.erase.matching import ById
from offloader.reading.selection import position_at
from tests.support.entry_shapes import PUBLISHED, batch, item, mutated, pairs, plain
from tests.support.kafka_records import (
    CODECS,
    CONTROL,
    TRANSACTIONAL,
    RowLog,
    Shown,
    consumed,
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


def wrapped(messages):
    return old_message(1, None, gzip.compress(messages), codec=1)


def resealed(checked):
    """A batch with a good length and checksum, from what follows those."""
    length, checksum = (len(checked) + 9).to_bytes(4), crc32c(checked).to_bytes(4)
    return bytes(8) + length + b"\xff\xff\xff\xff\2" + checksum + checked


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


@pytest.mark.parametrize("deltas", [(0, 0, 2), (0, 1000, 2), (-5, 1, 2)], ids=str)
def test_records_with_wrong_offsets_make_no_consumer_skip(deltas):
    records = [each._replace(offset=delta) for each, delta in zip(RECORDS, deltas, strict=True)]
    assert RowLog(kop_entry(kafka_batch(records), 3), plain()).consume() == [*RECORDS, Shown(3)]


@pytest.mark.parametrize("codec", CODECS)
def test_a_batch_may_inflate_to_more_than_is_usual(codec):
    records = [Shown(0, value=bytes(700_000))] * 2
    shown = RowLog(kop_entry(kafka_batch(records, codec=codec), 2)).consume()
    assert [(each.offset, len(each.value)) for each in shown] == [(0, 700_000), (1, 700_000)]


@pytest.mark.parametrize("claimed", [-1, 0, 30])
def test_a_seek_by_time_does_not_trust_a_batch_about_its_latest_record(claimed):
    whole = kafka_batch(RECORDS)
    payload = resealed(whole[21:35] + claimed.to_bytes(8, signed=True) + whole[43:])
    log = RowLog(kop_entry(payload, 3))
    assert first_from(log.rows, log.edges, 31) == (2, 50)


def test_timestamps_may_be_as_far_apart_as_they_can():
    records = [Shown(0, 0), Shown(0, 2**63 - 1), Shown(0, -1)]
    log = RowLog(kop_entry(kafka_batch(records), 3))
    assert [each.timestamp for each in log.consume()] == [0, 2**63 - 1, -1]
    assert latest_time(log.rows) == 2**63 - 1
    assert first_from(log.rows, log.edges, 1) == (1, 2**63 - 1)


def test_an_answer_ends_when_its_batches_have_taken_too_long(monkeypatch):
    monkeypatch.setattr("time.thread_time", count(step=60).__next__)
    log = RowLog(*[kop_entry(kafka_batch(RECORDS), 3)] * 2)
    assert log.fetch(0).next_offset == 3
    assert log.consume() == RECORDS + moved(RECORDS, 3)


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


def test_a_pulsar_message_whose_value_is_a_kafka_batch_is_not_taken_apart():
    value = kafka_batch(RECORDS[:1])
    log = RowLog(plain(value), batch([item(value)]), plain(value, encryption_keys=[b"key"]))
    assert consumed(log.fetch(0).data, 0) == ([Shown(0, value=value), Shown(1, value=value)], 2)
    with pytest.raises(UnreadableEntryError, match="encrypted"):
        log.fetch(2)


WHOLE = kafka_batch(RECORDS)
BOMB = [Shown(0, value=bytes(33 << 20))] * 2
DAMAGED = {
    "cut": lambda: kop_entry(WHOLE[:-1], 3),
    "changed": lambda: kop_entry(WHOLE[:-1] + b"!", 3),
    "more records than offsets": lambda: kop_entry(WHOLE, 2),
    "fewer records than offsets": lambda: kop_entry(WHOLE, 4),
    "changed in an old format": lambda: kop_entry(old_message(1, None, b"a")[:-1] + b"b", 1),
    "compressed and not alone": lambda: kop_entry(kafka_batch(RECORDS, codec="zstd") * 2, 6),
    "old and not alone": lambda: kop_entry(wrapped(old_message(1, None, b"a")) * 2, 2),
    "more old records than offsets": lambda: kop_entry(wrapped(old_message(1, None, b"a") * 9), 2),
    "records that it does not count": lambda: kop_entry(resealed(WHOLE[21:] + WHOLE[61:]), 3),
    "a control batch of several": lambda: kop_entry(kafka_batch(RECORDS, attributes=CONTROL), 3),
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
    payloads = [resealed(mutated(whole[21:], rng)) for _ in range(150)]
    log = RowLog(*(kop_entry(payload, 3) for payload in payloads), step=1)
    answered = 0
    for row in range(len(payloads)):
        first_from(log.rows.slice(row, 1), log.edges[row:], 20)
        with suppress(UnreadableEntryError):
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


@pytest.mark.parametrize("step", [1, 3, 100])
def test_a_transaction_whose_end_may_be_lost_does_not_share_the_fate_of_the_next(step):
    log = RowLog(
        *(sent(2, b"a"), sent(1, b"aborted"), ending(2, commits=True), ending(1, commits=False)),
        *(sent(1, b"b"), ending(1, commits=True)),
        step=step,
        lost=3,
    )
    assert consumed(log.fetch(0, committed_only=True).data, 0) == ([Shown(0, value=b"a")], 1)
    with pytest.raises(UnreadableEntryError, match=r"at offset 1 .* may lie in a gap"):
        log.fetch(1, committed_only=True)
    assert values(log, offset=2, committed_only=True) == [b"b"]
    assert values(log) == [b"a", b"aborted", b"b"]


def test_the_end_of_a_transaction_is_no_message_to_erase():
    rows = RowLog(sent(1, b"aborted"), ending(1, commits=False)).rows
    record, end = (position_at(rows, row)._replace(batch=-1) for row in range(2))
    assert ById([record, end]).match(rows).met == {record}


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
