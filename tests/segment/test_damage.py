"""Any change to a segment's bytes is noticed."""

import random
from contextlib import contextmanager

import pytest

from offloader.errors import CorruptArchiveError
from tests.support.entry_shapes import batch, item, plain
from tests.support.segments import KEY, StoredSegment, random_batches


@contextmanager
def flipped(stored, at):
    stored.data[at] ^= 1 << at % 8
    yield
    stored.data[at] ^= 1 << at % 8


def assert_noticed(stored):
    for attempt in (stored.load, lambda: stored.load(catalogued=False), stored.check):
        with pytest.raises(CorruptArchiveError, match=KEY):
            attempt()


def test_a_flip_of_any_byte_is_noticed_with_or_without_the_catalog():
    stored = StoredSegment([plain(), batch([item(), item()], entry=1)])
    for at in range(len(stored.data)):
        with flipped(stored, at):
            assert_noticed(stored)


def test_a_reader_of_some_columns_notices_a_flip_of_any_byte_that_it_fetches():
    stored = StoredSegment(random_batches(80))
    stored.load(columns=["__key"])
    fetched = list(stored.reads)
    assert len(fetched) == 3
    rng = random.Random(7)
    for start, length in fetched:
        for at in (start, start + length - 1, *rng.sample(range(start, start + length), 30)):
            with flipped(stored, at), pytest.raises(CorruptArchiveError, match=KEY):
                stored.load(columns=["__key"])


@pytest.mark.parametrize("entries", [0, 1, 12])
@pytest.mark.parametrize(
    "change",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data[: len(data) // 2],
        lambda data: data[1:],
        lambda data: data[:4] + b"\0" + data[4:],
    ],
    ids=["emptied", "last byte cut", "halved", "first byte cut", "byte inserted"],
)
def test_a_change_of_length_is_noticed(entries, change):
    stored = StoredSegment(random_batches(entries))
    stored.data = change(stored.data)
    assert_noticed(stored)


def test_a_valid_segment_in_the_wrong_place_is_noticed():
    stored, other = StoredSegment([plain()], "one"), StoredSegment([plain()], "two")
    assert other.facts.size == stored.facts.size
    stored.data = other.data
    with pytest.raises(CorruptArchiveError, match="not the object that the catalog recorded"):
        stored.load()


def test_an_object_replaced_during_a_read_is_noticed():
    stored = StoredSegment(random_batches(12))
    [request] = stored.open().range_requests()
    stored.data = StoredSegment(random_batches(12, seed=1)).data
    with pytest.raises(CorruptArchiveError, match=KEY):
        request.fetch()


@pytest.mark.parametrize("change", [lambda data: data[:-1], lambda data: data + b"\0"])
def test_a_check_covers_the_stream_and_not_only_the_ranges(change):
    stored = StoredSegment([plain()])
    with pytest.raises(CorruptArchiveError, match=KEY):
        stored.open(catalogued=False).check([change(bytes(stored.data))])
