"""Entries that cannot be split into messages, where a read has to know what is in them."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from offloader.errors import UnreadableEntryError
from offloader.positions import Position
from offloader.reading.rows import position_at
from offloader.segment import Opaque
from offloader.topics import Topic

log = logging.getLogger(__name__)

CANNOT_BE_SPLIT = "cannot be split into messages"
NO_TIME = "has no publish time, so it may or may not be in the time range"
CUT_BY_RANGE = "is a batch that the range cuts (an id with batch index -1 takes all of it)"


@dataclass(frozen=True)
class Unreadable:
    """One partition's. Each is an error, unless the read was asked to skip them."""

    partition: Topic
    skip: bool
    takes_keys: bool = True  # False: a private key would not help

    def meet(self, position: Position, reason: str | None, trouble: str) -> None:
        """`reason` is the row's `__opaque`, and `trouble` is what it means to this read."""
        entry = f"{self.partition}: entry {position}" + (f", which is {reason}," if reason else "")
        if not self.skip:
            needs_key = self.takes_keys and reason == Opaque.ENCRYPTED
            advice = "Give its private key, or pass" if needs_key else "Pass"
            raise UnreadableEntryError(
                f"{entry} {trouble}. {advice} over such entries "
                "with --skip-unreadable (skip_unreadable=True)."
            )
        log.warning("%s %s. Skipping it.", entry, trouble)

    def around(
        self, rows: pa.RecordBatch, marked: NDArray[np.bool_], trouble: str
    ) -> Iterator[pa.RecordBatch]:
        """The rows that are not marked. Those before an error come first."""
        done = 0
        for row in np.flatnonzero(marked).tolist():
            if row > done:
                yield rows.slice(done, row - done)
            self.meet(position_at(rows, row), rows["__opaque"][row].as_py(), trouble)
            done = row + 1
        if done < rows.num_rows:
            yield rows.slice(done)

    def timed(self, rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """The rows that have a publish time."""
        return self.around(rows, is_null(rows["__publishTime"]), NO_TIME)


def is_null(column: pa.Array) -> NDArray[np.bool_]:
    mask: NDArray[np.bool_] = column.is_null().to_numpy(zero_copy_only=False)
    return mask
