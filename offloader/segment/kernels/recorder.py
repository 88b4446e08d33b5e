"""Writes messages as the records of Kafka's batches."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from offloader.segment.kernels.buffers import Cells, Sink

_MOST_OFFSET_DELTA = 2**31 - 2
_USUAL_OVERHEAD = 32


class Recorder:
    """The offsets must rise, and no timestamp may be negative.

    It keeps the GIL: a call takes microseconds, and getting the GIL back can take a millisecond.
    """

    def __init__(
        self,
        keys: pa.Array,
        values: pa.Array,
        headers: pa.MapArray,
        offsets: NDArray[np.int64],
        timestamps: NDArray[np.int64],
    ) -> None:
        self.keys = Cells(keys)
        self.values = Cells(values)
        self.headers = Cells(headers)
        self.names = Cells(headers.values.field(0))
        self.texts = Cells(headers.values.field(1))
        self.offsets = np.ascontiguousarray(offsets).data
        self.timestamps = np.ascontiguousarray(timestamps).data

    def records(self, first: int, stop: int, room: int) -> tuple[pa.Buffer, int]:
        """Those of one batch, and the row after its last. It has `first` even if that overflows."""
        self.sink = Sink(max(0, min(room, self.likely_size(first, stop))))
        row = first
        while row < stop:
            later = self.offsets[row] - self.offsets[first]
            delay = self.timestamps[row] - self.timestamps[first]
            size = 1 + _number_size(delay) + _number_size(later) + self.content_size(row)
            is_full = self.sink.size + _number_size(size) + size > room
            if row > first and (is_full or later > _MOST_OFFSET_DELTA):
                break
            self.put_number(size)
            self.sink.put_byte(0)  # No attribute of a record is in use.
            self.put_number(delay)
            self.put_number(later)
            self.put_content(row)
            row += 1
        return self.sink.written(), row

    def likely_size(self, first: int, stop: int) -> int:
        pair, pair_stop = self.headers.slots[first], self.headers.slots[stop]
        size = _span(self.keys, first, stop) + _span(self.values, first, stop)
        size += _span(self.names, pair, pair_stop) + _span(self.texts, pair, pair_stop)
        return size + _USUAL_OVERHEAD * (stop - first) + 4 * (pair_stop - pair)

    def content_size(self, row: int) -> int:
        size = _cell_size(self.keys, row) + _cell_size(self.values, row)
        for pair in range(self.headers.slots[row], self.headers.slots[row + 1]):
            size += _cell_size(self.names, pair) + _cell_size(self.texts, pair)
        return size + _number_size(_span(self.headers, row, row + 1))

    def put_content(self, row: int) -> int:
        self.put_cell(self.keys, row)
        self.put_cell(self.values, row)
        self.put_number(_span(self.headers, row, row + 1))
        for pair in range(self.headers.slots[row], self.headers.slots[row + 1]):
            self.put_cell(self.names, pair)
            self.put_cell(self.texts, pair)
        return 0

    def put_cell(self, cells: Cells, row: int) -> int:
        if not cells.valid[row]:
            return self.put_number(-1)
        self.put_number(_span(cells, row, row + 1))
        return self.sink.put(cells.source, cells.slots[row], cells.slots[row + 1])

    def put_number(self, number: int) -> int:
        """Zigzag encoded. Compiled, the sign is then the 64th bit, which `put_varint` knows."""
        return self.sink.put_varint(number << 1 ^ number >> 63)


def _span(cells: Cells, first: int, stop: int) -> int:
    return cells.slots[stop] - cells.slots[first]


def _cell_size(cells: Cells, row: int) -> int:
    if not cells.valid[row]:
        return 1
    length = _span(cells, row, row + 1)
    return _number_size(length) + length


def _number_size(number: int) -> int:
    rest, size = (number ^ number >> 63) >> 6, 1
    while rest:
        size += 1
        rest >>= 7
    return size
