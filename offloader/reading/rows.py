"""Positions and times within a batch of rows, which is always in log order."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from offloader.positions import LATEST, Position
from offloader.segment import POSITION_COLUMNS


@dataclass(frozen=True)
class Selection:
    """What a reader wants of a partition, apart from where it starts."""

    stop: Position = LATEST  # exclusive
    since: int | None = None  # publish time in ms, inclusive
    until: int | None = None  # likewise
    columns: tuple[str, ...] | None = None  # at least these; None: all
    # An application that worked with pulsar-client goes on working: on a topic that no run has
    # met, it passes over what the broker has deleted.
    as_stock_client: bool = False

    @property
    def is_timed(self) -> bool:
        return self.since is not None or self.until is not None

    def also(self, columns: Sequence[str]) -> Self:
        if self.columns is None:
            return self
        return replace(self, columns=tuple(dict.fromkeys([*self.columns, *columns])))


def position_at(rows: pa.RecordBatch, index: int) -> Position:
    return Position(*(rows[column][index].as_py() for column in POSITION_COLUMNS))


def index_of(rows: pa.RecordBatch, position: Position) -> int:
    """Of the first row at or after the position."""
    count: int = rows.num_rows
    if count == 0 or position <= position_at(rows, 0):
        return 0
    if position > position_at(rows, count - 1):
        return count
    return bisect_left(range(count), position, key=lambda index: position_at(rows, index))


def between(rows: pa.RecordBatch, start: Position, stop: Position) -> pa.RecordBatch:
    """A row that is a whole entry stays if the range has any part of that entry."""
    first = index_of(rows, start)
    if first and start.batch >= 0 and position_at(rows, first - 1) == start._replace(batch=-1):
        first -= 1
    return rows.slice(first, max(0, index_of(rows, stop) - first))


def published_within(
    rows: pa.RecordBatch, since: int | None, until: int | None
) -> NDArray[np.bool_]:
    times = rows["__publishTime"].view(pa.int64())
    mask: NDArray[np.bool_] = times.is_valid().to_numpy(zero_copy_only=False)
    millis = times.fill_null(0).to_numpy()
    if since is not None:
        mask = mask & (millis >= since)
    if until is not None:
        mask = mask & (millis <= until)
    return mask
