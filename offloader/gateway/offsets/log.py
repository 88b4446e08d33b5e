"""One partition's messages by offset, for all its readers in the process."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from offloader.errors import OffloaderError
from offloader.gateway.services import Services
from offloader.topics import Topic


class OffsetOutOfRangeError(OffloaderError):
    """The offset is proved to be before the log's start, or past its end."""


class Bounds(NamedTuple):
    start: int
    end: int  # the offset that the next message gets


class OffsetRows(NamedTuple):
    """What a read gives. From its offset to `next_offset`, there are no messages but these."""

    rows: pa.RecordBatch  # in ROW_SCHEMA: none is hidden, and chunks are joined
    # Of each row. An entry of KoP's has that of its first record, which may precede the read's.
    offsets: NDArray[np.int64]
    next_offset: int
    bounds: Bounds


class TimedOffset(NamedTuple):
    offset: int
    timestamp: int


class OffsetLog:
    """Any call may be cancelled, and work that takes long goes on for the next call.

    Each raises UnknownTopicError, UnavailableError, DataLossError (a gap, or damage) or
    NotAllowedError (entry filters) rather than give a short answer.
    """

    def __init__(self, services: Services, partition: Topic) -> None:
        self.partition = partition

    async def bounds(self) -> Bounds:
        """As they are now."""
        raise NotImplementedError

    async def find_time(self, millis: int) -> TimedOffset | None:
        """The first message, in log order, whose timestamp is `millis` or later."""
        raise NotImplementedError

    async def read(self, offset: int, max_bytes: int) -> OffsetRows:
        """About `max_bytes` of rows from `offset` on, and at least one unless it meets a hole.

        `next_offset` is above `offset` unless that is the end. It does not wait for new messages.
        """
        raise NotImplementedError

    async def grown_past(self, offset: int) -> None:
        """Waits until the end is above `offset`, or a read there would fail."""
        raise NotImplementedError
