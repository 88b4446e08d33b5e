# cython: initializedcheck=False
"""What the readers of Avro, JSON and Protobuf write, and how it is read back, a column at a time.

A tape is an array of 64-bit words. Each value is a *cell* of two: a head and a body. The head has
a tag in its low bits, and a size above them.

| Tag                                 | Size     | Body                                           |
|-------------------------------------|----------|------------------------------------------------|
| BOOLEAN to DOUBLE                   |          | its bits                                       |
| TEXT to HUGE                        | in bytes | where they start; `~start` in the spare bytes  |
| RECORD, UNION                       | its step | its *frame*, which has a cell for each field   |
| LIST, MAP                           | in items | the last item's frame, after a link to another |

The last three tags of bytes are for JSON's numbers, as written: DIGITS is a short one with a point,
HUGE an integer beyond 64 bits, and EXPONENT any other that is no INTEGER.

Fields can so be set in any order, and set again. Place 0 is a cell that is absent, and to a reader
it means that a value is only to be checked.

A reader follows *steps*, which `decoding.tapes.plan` lays out. Each has the words OP to TABLE.
"""

from typing import TYPE_CHECKING, Any

import cython
import numpy as np
import pyarrow as pa

from offloader.segment.kernels.buffers import Sink, Source

if TYPE_CHECKING:

    def memcpy(target: object, source: object, length: int) -> None: ...


if not cython.compiled:  # The .pxd file has them as constants of C.
    ABSENT, NULL_VALUE, BOOLEAN, INTEGER, UNSIGNED, FLOAT, DOUBLE = range(7)
    TEXT, BYTES, DIGITS, EXPONENT, HUGE, RECORD, UNION, LIST, MAP = range(7, 16)
    TAG_BITS, TAG_MASK, CELL = 4, 15, 2
    OP, SIZE, FIRST, PARTS, SLOT, WIDTH, BLANK, KEY, TABLE, STEP = range(10)
    # A reader returns where it ended, or one of these.
    SHORT, TOO_WIDE, NO_CHOICE, NOT_TEXT, TOO_MANY, TOO_DEEP, MALFORMED = range(-1, -8, -1)

_CAUSES = {
    SHORT: "it ends too soon",
    TOO_WIDE: "a number is too large for its type",
    NO_CHOICE: "it picks a branch or symbol that the schema lacks",
    NOT_TEXT: "a string is not utf-8",
    TOO_MANY: "it claims to hold too many values for its size",
    TOO_DEEP: "it nests too deeply",
    MALFORMED: "it is not well formed",
}
_HIGH_BITS = 0x8080808080808080
_MAX_OFFSET = 2**31 - 1
# A record that takes no bytes still has a cell for each field, so a payload's size bounds nothing.
_SPARE_WORDS, _WORDS_A_BYTE = 1 << 26, 8


def _words(count: int) -> Any:
    """From Arrow's pool, which reuses memory that is already mapped."""
    return np.frombuffer(pa.allocate_buffer(8 * count), np.int64)


class Tape:
    """For one thread. A subclass reads a format.

    Payloads that unfold into too much for one tape, or for one column, raise OverflowError.
    """

    def __init__(
        self, steps: memoryview, names: dict[int, list[str]], spare: bytes, max_depth: int
    ) -> None:
        self.steps = steps
        self.names = names
        self.max_depth = max_depth
        self.source = Source(b"")
        self.spare = Source(spare)
        self.data = self.source.data
        self.cells = np.zeros(CELL, np.int64).data
        self.used = self.capacity = CELL
        self.end = 0

    # Writing

    def read_payload(self, cell: int, at: int) -> int:
        """Fills the cell from the bytes that run from `at` to `self.end`."""
        raise NotImplementedError

    def parse(self, payload: bytes) -> Any:
        """One payload, as Python's values."""
        self.source = Source(payload)
        self.data, self.end, self.used = self.source.data, len(payload), CELL
        cell = self.add_cell()
        at = self.read_payload(cell, 0)
        self.finish()
        if at != self.end:
            raise self.error(payload, at)
        return self.value(cell)

    def finish(self) -> None:
        """Called when there is no more to read."""

    def error(self, payload: bytes, at: int) -> Exception:
        if at < 0:
            return ValueError(_CAUSES[at])
        return ValueError(f"{len(payload) - at} of its {len(payload)} bytes are left over")

    def read_all(
        self, data: pa.Buffer, offsets: memoryview, present: memoryview
    ) -> tuple[Any, Any]:
        """Each payload's cell, in rising order, and whether it was refused and so is absent."""
        self.source = Source(data)
        self.data, self.used, count = self.source.data, CELL, len(present)
        self.grow(CELL + count * (CELL + self.steps[WIDTH]))
        all_roots, all_refused = _words(count), np.zeros(count, np.uint8)
        roots, refused = all_roots.data, all_refused.data
        with cython.nogil:
            for row in range(count):
                cell = self.add_cell()
                roots[row], self.end = cell, offsets[row + 1]
                if present[row] and self.read_payload(cell, offsets[row]) != self.end:
                    self.used = cell
                    self.add_cell()
                    refused[row] = 1
        self.finish()
        return all_roots, all_refused.view(np.bool_)

    def grow(self, needed: int) -> int:
        most = _SPARE_WORDS + _WORDS_A_BYTE * self.source.size
        if needed > most:
            raise OverflowError("it unfolds into too many values for its size")
        self.capacity = min(max(needed, 2 * self.capacity), most)
        cells = _words(self.capacity)
        cells[: self.used] = np.asarray(self.cells)[: self.used]
        self.cells = cells.data
        return 0

    def add_cell(self) -> int:
        cell = self.used
        if cell + CELL > self.capacity:
            self.grow(cell + CELL)
        self.cells[cell] = self.cells[cell + 1] = 0
        self.used = cell + CELL
        return cell

    def open_record(self, step: int, cell: int, tag: int) -> int:
        frame, width, blank = self.used, self.steps[step + WIDTH], self.steps[step + BLANK]
        if frame + width > self.capacity:
            self.grow(frame + width)
        for index in range(width):
            self.cells[frame + index] = self.steps[blank + index]
        self.used = frame + width
        self.cells[cell], self.cells[cell + 1] = step << TAG_BITS | tag, frame
        return frame

    def add_item(self, cell: int, width: int) -> int:
        frame = self.used + 1
        if frame + width > self.capacity:
            self.grow(frame + width)
        self.cells[frame - 1] = self.cells[cell + 1]
        for index in range(width):
            self.cells[frame + index] = 0
        self.used = frame + width
        self.cells[cell] += 1 << TAG_BITS
        self.cells[cell + 1] = frame
        return frame

    def find(self, table: int, key: int) -> int:
        """In one of `plan.hash_table`. -1 if it is not there."""
        mask = self.steps[table]
        index = key & mask
        while self.steps[table + 2 + 2 * index] >= 0 and self.steps[table + 1 + 2 * index] != key:
            index = (index + 1) & mask
        return self.steps[table + 2 + 2 * index]

    def is_text(self, at: int, end: int) -> bool:
        word = 0
        if cython.compiled:
            # memcpy checks nothing, so its bounds are checked here.
            while at + 8 <= end <= self.source.size:
                memcpy(cython.address(word), cython.address(self.data[at]), 8)
                if word & _HIGH_BITS:
                    break
                at += 8
        while at < end and self.data[at] < 0x80:
            at += 1
        return at == end or self.source.is_utf8(at, end)

    def little_endian(self, at: int, length: int) -> int:
        """Signed."""
        number = self.data[at + length - 1]
        number = (number ^ 0x80) - 0x80
        for index in range(1, length):
            number = number * 256 + self.data[at + length - 1 - index]
        return number

    # Reading back

    def value(self, cell: int) -> Any:
        head, body = self.cells[cell], self.cells[cell + 1]
        tag, size = head & TAG_MASK, head >> TAG_BITS
        if tag <= NULL_VALUE:
            return None
        if tag <= DOUBLE:
            return self.number_of(tag, body)
        if tag <= HUGE:
            source = self.source if body >= 0 else self.spare
            start = body if body >= 0 else ~body
            return self.bytes_as(tag, self.cut(source, start, start + size))
        if tag <= UNION:
            fields = {}
            for name in self.names[size]:
                if tag == RECORD or self.cells[body] != ABSENT:
                    fields[name] = self.value(body)
                body += CELL
            return fields
        items = []
        for _ in range(size):
            item = self.value(body)
            items.append(item if tag == LIST else (item, self.value(body + CELL)))
            body = self.cells[body - 1]
        items.reverse()
        return items if tag == LIST else dict(items)

    def bytes_as(self, tag: int, raw: bytes) -> Any:
        return raw if tag == BYTES else raw.decode()

    def number_of(self, tag: int, bits: int) -> Any:
        if tag == INTEGER:
            return bits
        if tag == BOOLEAN:
            return bits != 0
        whole: Any = bits
        if tag == UNSIGNED:
            return whole % 2**64
        if not cython.compiled:
            return (
                np.int32(whole).view("f4") if tag == FLOAT else np.int64(whole).view("f8")
            ).item()
        single, wide, low = 0.0, 0.0, bits
        memcpy(cython.address(single), cython.address(low), 4)
        memcpy(cython.address(wide), cython.address(bits), 8)
        return single if tag == FLOAT else wide

    def cut(self, source: Source, start: int, end: int) -> bytes:
        if not 0 <= start <= end <= source.size:
            raise IndexError("A value reaches outside its source.")
        if not cython.compiled or start == end:
            return source.cut(start, end) if start < end else b""
        first = cython.cast(cython.p_char, cython.address(source.data[start]))
        return first[: end - start]  # type: ignore[no-any-return]

    def gather(self, frames: memoryview, slot: int) -> tuple[Any, Any, int]:
        """The heads and bodies of one cell of each frame, and a bit for each tag among them."""
        count, tags = len(frames), 0
        all_heads, all_bodies = _words(count), _words(count)
        heads, bodies = all_heads.data, all_bodies.data
        with cython.nogil:
            for row in range(count):
                cell = frames[row] + slot if frames[row] else 0
                head = self.cells[cell]
                heads[row], bodies[row] = head, self.cells[cell + 1]
                tags |= 1 << (head & TAG_MASK)
        return all_heads, all_bodies, tags

    def offsets_of(self, heads: memoryview, tag: int) -> Any:
        """Arrow's, for the sizes of the cells with that tag."""
        count, total = len(heads), 0
        all_offsets = _words(count // 2 + 1).view(np.int32)[: count + 1]
        offsets = all_offsets.data
        with cython.nogil:
            offsets[0] = 0
            for row in range(count):
                if heads[row] & TAG_MASK == tag:
                    total += heads[row] >> TAG_BITS
                if total > _MAX_OFFSET:
                    raise OverflowError("a column of it has more than 2 GiB")
                offsets[row + 1] = total
        return all_offsets

    def bytes_of(self, offsets: memoryview, bodies: memoryview) -> pa.Buffer:
        count = len(bodies)
        sink = Sink(offsets[count])
        with cython.nogil:
            for row in range(count):
                start, size = bodies[row], offsets[row + 1] - offsets[row]
                if size and start >= 0:
                    sink.put(self.source, start, start + size)
                elif size:
                    sink.put(self.spare, ~start, ~start + size)
        return sink.written()

    def items_of(self, offsets: memoryview, bodies: memoryview) -> Any:
        """The frame of each item."""
        count = len(bodies)
        all_frames = _words(offsets[count])
        frames = all_frames.data
        with cython.nogil:
            for row in range(count):
                frame, index = bodies[row], offsets[row + 1]
                while index > offsets[row]:
                    index -= 1
                    frames[index] = frame
                    frame = self.cells[frame - 1]
        return all_frames

    def sort_entries(self, offsets: memoryview, frames: memoryview) -> Any:
        """Sorts each map's frames by key, by Shell's method. Returns those whose key repeats."""
        count, all_repeats = len(offsets) - 1, np.zeros(len(frames), np.uint8)
        repeats = all_repeats.data
        with cython.nogil:
            for row in range(count):
                start, end, gap = offsets[row], offsets[row + 1], 1
                while 9 * gap < end - start:
                    gap = 3 * gap + 1
                while gap:
                    for index in range(start + gap, end):
                        frame, place, order = frames[index], index, 1
                        while place - gap >= start:
                            order = self.compare(frames[place - gap], frame)
                            if order <= 0:
                                break
                            frames[place] = frames[place - gap]
                            place -= gap
                        frames[place] = frame
                        if order == 0:
                            repeats[index] = 1
                    gap //= 3
        return np.asarray(frames)[all_repeats.view(np.bool_)]

    def compare(self, first: int, second: int) -> int:
        """-1, 0 or 1, for the keys in two cells."""
        tag, left, right = (
            self.cells[first] & TAG_MASK,
            self.cells[first + 1],
            self.cells[second + 1],
        )
        if tag >= TEXT:
            size = self.cells[first] >> TAG_BITS
            other = self.cells[second] >> TAG_BITS
            for index in range(min(size, other)):
                mine = self.data[left + index] if left >= 0 else self.spare.data[~left + index]
                its = self.data[right + index] if right >= 0 else self.spare.data[~right + index]
                if mine != its:
                    return -1 if mine < its else 1
            left, right = size, other
        elif tag == UNSIGNED and (left < 0) != (right < 0):
            left, right = right, left
        return -1 if left < right else 1 if left > right else 0
