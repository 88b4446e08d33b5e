"""Writes the MESSAGE frames that deliver packed entries to one consumer."""

from collections.abc import Sequence

import numpy as np

from offloader.segment.packed import PackedEntries

# Each is a field's number and wire type, as protobuf writes them.
_TYPE = 1 << 3
_DELIVERY = 9 << 3 | 2
_ID = 2 << 3 | 2
_LEDGER = 1 << 3
_ENTRY = 2 << 3

_MESSAGE = 9
_MOST_HEADER_BYTES = 48


class Framer:
    """The other fields are given serialised: the delivery's before and after its id, and the id's.

    It keeps the GIL: a call takes microseconds, and getting the GIL back can take a millisecond.
    """

    def __init__(self, entries: PackedEntries, before: bytes, in_id: bytes, after: bytes) -> None:
        self.ledgers = entries.ledgers.data
        self.ids = entries.ids.data
        self.offsets = entries.offsets.data
        self.data = memoryview(entries.data)
        self.before = memoryview(before)
        self.in_id = memoryview(in_id)
        self.after = memoryview(after)
        self.given = len(before) + len(in_id) + len(after)
        self.size = 0

    def frames(self, indexes: Sequence[int], with_broker_metadata: bool) -> memoryview:
        self.size = 0
        for index in indexes:
            self.size += self.offsets[index + 1] - self.offsets[index]
        room = np.empty(self.size + len(indexes) * (_MOST_HEADER_BYTES + self.given), np.uint8)
        self.target, self.size = room.data, 0
        for index in indexes:
            start, end = self.offsets[index], self.offsets[index + 1]
            if not with_broker_metadata:
                start = self.after_broker_metadata(start, end)
            self.put_header(self.ledgers[index], self.ids[index], end - start)
            self.put(self.data, start, end)
        return room.data[: self.size]

    def after_broker_metadata(self, start: int, end: int) -> int:
        if end - start < 6 or self.data[start] != 0x0E or self.data[start + 1] != 0x02:
            return start
        length = 0
        for at in range(start + 2, start + 6):
            length = length << 8 | self.data[at]
        return min(start + 6 + length, end)

    def put_header(self, ledger: int, entry: int, entry_size: int) -> int:
        id_size = 2 + _varint_size(ledger) + _varint_size(entry) + len(self.in_id)
        delivery_size = len(self.before) + 1 + _varint_size(id_size) + id_size + len(self.after)
        command_size = 3 + _varint_size(delivery_size) + delivery_size
        self.put_size(4 + command_size + entry_size)
        self.put_size(command_size)
        self.put_field(_TYPE, _MESSAGE)
        self.put_field(_DELIVERY, delivery_size)
        self.put(self.before, 0, len(self.before))
        self.put_field(_ID, id_size)
        self.put_field(_LEDGER, ledger)
        self.put_field(_ENTRY, entry)
        self.put(self.in_id, 0, len(self.in_id))
        return self.put(self.after, 0, len(self.after))

    def put_size(self, size: int) -> int:
        for index in range(4):
            self.target[self.size + index] = size >> 24 - 8 * index & 0xFF
        self.size += 4
        return 0

    def put_field(self, tag: int, number: int) -> int:
        """The number must not be negative."""
        self.target[self.size] = tag
        last = self.size + _varint_size(number)
        for at in range(self.size + 1, last):
            self.target[at] = number & 0x7F | 0x80
            number >>= 7
        self.target[last] = number
        self.size = last + 1
        return 0

    def put(self, source: memoryview, start: int, end: int) -> int:
        if start < end:
            self.target[self.size : self.size + end - start] = source[start:end]
            self.size += end - start
        return 0


def _varint_size(number: int) -> int:
    size = 1
    while number > 0x7F:
        size += 1
        number >>= 7
    return size
