"""The records of one partition from an offset on."""

import asyncio
from typing import NamedTuple

from offloader.errors import UnreadableEntryError
from offloader.gateway.kafka.records.conversion import convert, is_quick
from offloader.gateway.kafka.records.transactions import committed, decided
from offloader.gateway.offsets.log import Bounds, OffsetLog, Origin
from offloader.wire.kop.batches import HEADER_SIZE, Batch

# librdkafka takes an answer with no record for a sign that it asked for too little, and reports an
# error after ten. So a long hole is crossed with few answers.
_MOST_READS_OF_A_HOLE = 64


class Records(NamedTuple):
    data: bytes
    next_offset: int  # where a consumer that has them goes on
    bounds: Bounds
    origin: Origin | None


async def read_records(
    log: OffsetLog, offset: int, max_bytes: int, *, committed_only: bool
) -> Records:
    """Whole batches within `max_bytes`, but never less than the first record.

    There are none only at the log's end or, with `committed_only`, at an open transaction of
    KoP's. An entry that cannot be made into records ends them, and is an error if it comes first.
    """
    reached, room = offset, max_bytes - HEADER_SIZE
    for _ in range(_MOST_READS_OF_A_HOLE):
        start, read = reached, await log.read(reached, max(room - HEADER_SIZE, 1))
        if committed_only:
            read = decided(log, read)
        if is_quick(read.rows):
            batches, reached, trouble = convert(read, start, room)
        else:
            batches, reached, trouble = await asyncio.to_thread(convert, read, start, room)
        if trouble and reached == offset:
            raise UnreadableEntryError(f"{log.partition}: {trouble}")
        if committed_only:
            batches, reached = await committed(log, batches, reached)
        if batches or trouble or reached <= start or reached >= read.bounds.end:
            break
    reached = max(reached, offset)
    if reached > (batches[-1].next_offset if batches else offset):
        batches.append(Batch(reached - 1))  # as compaction leaves one, to carry a consumer on
    data = b"".join(part for batch in batches for part in (batch.header(), batch.records))
    return Records(data, reached, read.bounds, read.origin)
