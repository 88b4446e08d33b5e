"""Where a seek by time leads in the cold part."""

import pytest

from offloader.gateway.cold.history import ColdHistory
from offloader.positions import Position
from offloader.wire.entries import Entry, build_entry
from offloader.wire.metadata_pb2 import BrokerEntryMetadata
from tests.gateway.cold.in_memory import archive_of, run
from tests.support.archives import ORDERS, closing_time
from tests.support.entry_shapes import outer


@pytest.mark.parametrize("skew", [-(10**10), 0, 10**10], ids=["behind", "right", "ahead"])
@pytest.mark.parametrize("fields", [{}, {"num_chunks_from_msg": 2}], ids=["split", "kept-whole"])
def test_a_seek_by_time_goes_by_the_brokers_clock_where_entries_have_it(skew, fields):
    def with_broker_time(position, time):
        broker = BrokerEntryMetadata(broker_timestamp=time).SerializeToString()
        metadata = outer(publish_time=time + skew, **fields)
        return Entry(*position[:2], build_entry(metadata, bytes(100), broker))

    times = {
        Position(ledger, entry): closing_time(ledger) - 100 + 2 * entry
        for ledger in (10, 20, 30)
        for entry in range(9)
    }
    entries = [with_broker_time(*each) for each in times.items()]
    archive = archive_of(entries[:9], entries[9:18], entries[18:], group_bytes=500)

    async def scenario(storage):
        history = ColdHistory(storage, ORDERS)
        for timestamp in [0, *[*times.values()][::4], *(at + 1 for at in [*times.values()][2::3])]:
            expected = next((at for at, time in times.items() if time >= timestamp), None)
            assert await history.find_time(timestamp) == expected

    run(archive, scenario)
