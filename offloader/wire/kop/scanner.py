"""Finds the records in a batch's inflated bytes."""

import numpy as np
from numpy.typing import NDArray

from offloader.wire.entries import MalformedEntryError


class Scanner:
    def __init__(self, data: bytes | memoryview) -> None:
        self.data = memoryview(data)
        self.size = len(data)
        self.at = 0

    def scan(self, count: int) -> NDArray[np.int64]:
        """Four rows: offset deltas, timestamp deltas, where the keys start, and the ends."""
        if count > self.size:
            raise MalformedEntryError("A Kafka batch has fewer records than it claims.")
        found = np.empty((4, count), np.int64)
        deltas, delays, starts, ends = [row.data for row in found]
        for index in range(count):
            length = self.number()
            if not 0 < length <= self.size - self.at:
                raise MalformedEntryError("A Kafka record has a wrong length.")
            ends[index] = self.at + length
            self.at += 1  # its attributes
            delays[index] = self.number()
            deltas[index] = self.number()
            if self.at > ends[index]:
                raise MalformedEntryError("A Kafka record has a wrong length.")
            starts[index], self.at = self.at, ends[index]
        if self.at < self.size:
            raise MalformedEntryError("A Kafka batch has more records than it claims.")
        return found

    def number(self) -> int:
        """A zigzag varint of up to 64 bits."""
        byte = self.byte()
        is_negative, value, shift = byte & 1, (byte & 0x7F) >> 1, 6
        while byte >= 0x80:
            byte = self.byte()
            if shift == 62 and byte > 1:
                raise MalformedEntryError("A Kafka record has a number that is too large.")
            value |= (byte & 0x7F) << shift
            shift += 7
        return ~value if is_negative else value

    def byte(self) -> int:
        if self.at >= self.size:
            raise MalformedEntryError("A Kafka record ends inside a number.")
        self.at += 1
        return self.data[self.at - 1]
