"""Kafka's transactions, where KoP wrote them in Pulsar's format."""

import pytest

from offloader.errors import UnreadableEntryError
from offloader.gateway.kafka.records import read_records
from tests.gateway.cold.in_memory import archive_of
from tests.support.entry_shapes import batch, item
from tests.support.kafka_records import consumed

TRANSACTION, FROM_KOP = {"txnid_most_bits": 7, "txnid_least_bits": 0}, {"producer_name": b""}
LOOKALIKE = {"sequence_id": 184}  # It is written as the tag of a transaction's id is.


def test_read_committed_stops_at_each_of_their_records_and_at_no_other(open_log):
    shapes = TRANSACTION, FROM_KOP, TRANSACTION | FROM_KOP, FROM_KOP | LOOKALIKE
    entries = [batch([item()] * 2, ledger=10, entry=at, **each) for at, each in enumerate(shapes)]
    log = open_log(archive_of(entries))

    async def offsets_from(offset, *, committed_only=True):
        source = log._logs.of(log.partition)
        records = await read_records(source, offset, 1 << 20, committed_only=committed_only)
        return [each.offset for each in consumed(records.data, offset)[0]]

    assert log.wait(offsets_from(0)) == [0, 1, 2, 3]
    for offset in 4, 5:
        with pytest.raises(UnreadableEntryError, match=f"at offset {offset} .*entryFormat=pulsar"):
            log.wait(offsets_from(offset))
    assert log.wait(offsets_from(6)) == [6, 7]
    assert log.wait(offsets_from(0, committed_only=False)) == list(range(8))
