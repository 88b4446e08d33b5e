"""A consumer that is sent all of a read goes on where that read's reader is."""

import pytest

from offloader.gateway.kafka.records.conversion import convert
from tests.gateway.cold.in_memory import archive_of
from tests.support.entry_shapes import plain


@pytest.mark.parametrize(("size", "key_size"), [(10, 0), (30_000, 0), (10, 1000)])
def test_the_records_of_a_read_fit_its_size(open_log, size, key_size):
    sent = [
        plain(bytes(size), ledger=10, entry=at, ordering_key=bytes(key_size))
        for at in range(300_000 // (size + key_size + 50))
    ]
    log = open_log(archive_of(sent))
    read = log.read(log.bounds().start, 100_000)

    [batch], next_offset, _ = convert(read, 0, 100_000)

    assert next_offset == read.next_offset
    assert batch.size > 50_000
