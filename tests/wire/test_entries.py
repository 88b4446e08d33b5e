"""The envelope of an entry, its checksum, and what it costs in permits."""

import pytest

from offloader.wire.entries import (
    MalformedEntryError,
    build_entry,
    has_good_checksum,
    message_count,
    parse_entry,
)
from tests.support.entry_shapes import outer, plain


@pytest.mark.parametrize("broker", [None, b"", b"\x10\x07"])
def test_an_entry_parses_to_what_it_was_built_from(broker):
    data = build_entry(outer(partition_key=b"\xff"), b"payload", broker)
    assert parse_entry(data) == (broker, outer(partition_key=b"\xff"), b"payload")
    assert has_good_checksum(data)


def test_the_checksum_is_crc32c_of_all_that_follows_it():
    assert has_good_checksum(b"\x0e\x01\xe3\x06\x92\x83123456789")  # The standard's check value.
    data = build_entry(outer(), b"payload", b"\x10\x07")
    for at in range(10, len(data)):
        assert not has_good_checksum(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])


def test_an_entry_may_have_no_checksum():
    data = plain(b"payload").data[6:]
    assert has_good_checksum(data)
    assert parse_entry(data).payload == b"payload"


def test_an_entry_cut_before_its_payload_is_malformed():
    data = build_entry(outer(), b"", b"\x10\x07")
    for cut in range(len(data)):
        with pytest.raises(MalformedEntryError):
            parse_entry(data[:cut])


@pytest.mark.parametrize(("claimed", "permits"), [(None, 1), (1, 1), (500, 500), (0, 1), (-3, 1)])
def test_an_entry_costs_a_permit_for_each_message(claimed, permits):
    assert message_count(plain(num_messages_in_batch=claimed).data) == permits


def test_a_malformed_entry_costs_one_permit():
    assert message_count(b"\0\0\0\1\xff") == 1
