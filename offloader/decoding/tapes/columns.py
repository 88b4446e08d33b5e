"""Arrow's arrays, from the cells of a tape."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from offloader.decoding.values import arrays
from offloader.decoding.values.arrays import Mask
from offloader.decoding.values.evolution import pair_up
from offloader.decoding.values.types import Columns, Field, Kind, Pairs, ValueType
from offloader.segment.kernels import tape as tags
from offloader.segment.kernels.tape import CELL, TAG_MASK, Tape

Words = NDArray[np.int64]

_CONTAINERS = {
    Kind.RECORD: tags.RECORD,
    Kind.UNION: tags.UNION,
    Kind.LIST: tags.LIST,
    Kind.MAP: tags.MAP,
}
_NUMBERS = {tags.INTEGER: pa.int64(), tags.UNSIGNED: pa.uint64(), tags.DOUBLE: pa.float64()}
_OFTEN_REPEATED = ([tags.INTEGER], [tags.TEXT], [tags.BYTES])


class Cells(NamedTuple):
    """One cell of each of some frames."""

    frames: Words
    slot: int
    heads: Words
    bodies: Words
    tags: int  # a bit for each

    def having(self, tag: int) -> Mask:
        mask: Mask = self.heads & TAG_MASK == tag
        return mask

    def bitmap(self, tag: int) -> pa.Buffer | None:
        """None if no cell has another tag. pyarrow 20 aborts if a map's keys have a bitmap."""
        return _bitmap(self.having(tag)) if self.tags & ~(1 << tag) else None


class TapeColumns:
    """For one batch of payloads. A subclass adds what is special to its format."""

    sorts_maps = False

    def __init__(self, tape: Tape, payloads: pa.Array, *, has_empty_value: bool) -> None:
        _, offset_buffer, data = payloads.buffers()
        offsets = np.frombuffer(offset_buffer, np.int32, len(payloads) + 1, 4 * payloads.offset)
        present = arrays.mask_of(payloads.is_valid())
        if not has_empty_value:
            present = present & (offsets[1:] > offsets[:-1])
        self._tape = tape
        roots, self.doubtful = tape.read_all(data or b"", offsets.data, present.view(np.uint8).data)
        self.roots = self.cells(roots, 0)

    @staticmethod
    def has_same_shape(source: ValueType, target: ValueType) -> bool:
        """Whether the column is made of columns for the value's parts."""
        return (
            source.kind is target.kind
            and source.kind in _CONTAINERS
            and len(pair_up(target.fields, source.fields)) == len(source.fields)
        )

    def in_bulk(self, cells: Cells, tag: int, source: ValueType, target: ValueType) -> pa.Array:
        """The cells with that tag, and null for the others. Raises ValueError if it is not sure."""
        return arrays.in_bulk(self.written(cells, tag), source, target)

    def plain(self, source: ValueType, parsed: Any) -> Any:
        return source.plain(parsed)

    def cells(self, frames: Words, slot: int) -> Cells:
        return Cells(frames, slot, *self._tape.gather(frames.data, slot))

    def written(self, cells: Cells, tag: int) -> pa.Array:
        """The scalars with that tag, as they are."""
        buffers: list[Any]
        if tag >= tags.RECORD:
            raise ValueError("They are not scalars.")
        if tag >= tags.TEXT:
            offsets = self._tape.offsets_of(cells.heads.data, tag)
            type_ = pa.binary() if tag == tags.BYTES else pa.string()
            buffers = [pa.py_buffer(offsets), self._tape.bytes_of(offsets.data, cells.bodies.data)]
        elif tag == tags.BOOLEAN:
            type_, buffers = pa.bool_(), [_bitmap(cells.bodies != 0)]
        elif tag == tags.FLOAT:
            type_, buffers = pa.float32(), [pa.py_buffer(cells.bodies.astype(np.int32))]
        else:
            type_, buffers = _NUMBERS[tag], [pa.py_buffer(cells.bodies)]
        return pa.Array.from_buffers(type_, len(cells.heads), [cells.bitmap(tag), *buffers])

    def column(self, cells: Cells, source: ValueType, target: ValueType) -> pa.Array:
        if not self.has_same_shape(source, target):
            return self._converted(cells, source, target)
        tag, type_ = _CONTAINERS[source.kind], target.arrow_type()
        buffers = [cells.bitmap(tag)]
        if source.fields:
            found = self.fields(cells, pair_up(target.fields, source.fields), source.fields)
            present = pa.array(cells.having(tag)) if len(found) < len(target.fields) else None
            children = [
                found[each]
                if each in found
                else arrays.where(present, each.default, each.type.arrow_type())
                for each in target.fields
            ]
        elif source.inner is None:  # a record that has no fields in this version
            return self._converted(cells, source, target)
        else:
            offsets = self._tape.offsets_of(cells.heads.data, tag)
            frames = self._tape.items_of(offsets.data, cells.bodies.data)
            buffers.append(pa.py_buffer(offsets))
            if tag == tags.LIST:
                children = [self.column(self.cells(frames, 0), source.item, target.item)]
            else:
                children = [self._entries(offsets, frames, source, target)]
        return pa.Array.from_buffers(type_, len(cells.heads), buffers, children=children)

    def fields(self, records: Cells, pairs: Pairs, kept: Sequence[Field]) -> Columns:
        """`kept` are the fields that the records' frames have, in order."""
        slots = {field: CELL * place for place, field in enumerate(kept)}
        columns = {}
        for column, field in pairs.items():
            cells = self.cells(records.bodies, slots[field])
            array = self.column(cells, field.type, column.type)
            if field.is_borrowed and field.default is not None:
                array = self._with_default(array, cells, field, column)
            columns[column] = array
        return columns

    def _with_default(self, array: pa.Array, cells: Cells, field: Field, column: Field) -> pa.Array:
        absent = np.flatnonzero(cells.having(tags.ABSENT) & (cells.frames != 0))
        convert = arrays.converter(lambda default: default, field.type, column.type)
        default, is_doubtful = arrays.by_value([field.default], convert, array.type)
        if is_doubtful[0]:
            self._doubt(cells.frames[absent])
        defaults = arrays.repeated(default, pa.repeat(0, len(absent)))
        parts = [(np.arange(len(array)), [array]), (absent, [defaults])]
        return arrays.overlaid(parts, len(array))[0]

    def _entries(
        self, offsets: Any, frames: Words, source: ValueType, target: ValueType
    ) -> pa.Array:
        ordered = frames if self.sorts_maps else frames.copy()
        self._doubt(self._tape.sort_entries(offsets.data, ordered.data))
        cells = self.cells(frames, 0)
        keys = self.written(cells, cells.tags.bit_length() - 1 if len(frames) else tags.TEXT)
        try:
            keys = keys.cast(pa.string())
        except pa.ArrowInvalid:
            keys, doubtful = arrays.by_distinct_value(keys, bytes.decode, pa.string())
            keys = keys.fill_null("")
            self._doubt(frames[doubtful])
        values = self.column(self.cells(frames, CELL), source.item, target.item)
        entry = target.arrow_type().field(0).type
        return pa.Array.from_buffers(entry, len(frames), [None], children=[keys, values])

    def _converted(self, cells: Cells, source: ValueType, target: ValueType) -> pa.Array:
        parts, left = [], []
        for tag in range(tags.NULL_VALUE + 1, cells.tags.bit_length()):
            if cells.tags >> tag & 1:
                left.append(tag)
                with suppress(ValueError):
                    parts.append(self.in_bulk(cells, tag, source, target))
                    left.pop()
        if left:
            parts.append(self._by_value(cells, left, source, target))
        if len(parts) > 1:
            return pc.coalesce(*parts)
        return parts[0] if parts else pa.nulls(len(cells.heads), target.arrow_type())

    def _by_value(
        self, cells: Cells, wanted: list[int], source: ValueType, target: ValueType
    ) -> pa.Array:
        convert = arrays.converter(lambda parsed: self.plain(source, parsed), source, target)
        if wanted in _OFTEN_REPEATED:
            written = self.written(cells, wanted[0])
            array, doubtful = arrays.by_distinct_value(written, convert, target.arrow_type())
            self._doubt(cells.frames[doubtful])
            return array
        indexes = np.flatnonzero(np.isin(cells.heads & TAG_MASK, wanted))
        places = cells.frames[indexes] + cells.slot
        array, doubtful = arrays.by_value(
            places.tolist(), lambda place: convert(self._tape.value(place)), target.arrow_type()
        )
        self._doubt(places[doubtful])
        return arrays.overlaid([(indexes, [array])], len(cells.heads))[0]

    def _doubt(self, places: Words) -> None:
        """Each payload has its own stretch of the tape, which starts with its root."""
        self.doubtful[np.searchsorted(self.roots.frames, places, "right") - 1] = True


def _bitmap(mask: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))
