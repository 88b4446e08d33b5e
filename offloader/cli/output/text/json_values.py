"""Arrow arrays as JSON."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache
from io import BytesIO
from typing import Any

import numpy as np
import pyarrow as pa

from offloader.cli.output.text import arrays, moments
from offloader.cli.output.text.arrays import either, nullable, separated
from offloader.cli.output.text.spellings import Spell, in_json, spelling
from offloader.errors import UsageError
from offloader.segment.kernels.cells import Base64, Cell, Choice, Items, Joined, Real, Scaled, Text
from offloader.segment.kernels.printer import Printer

NULL = b"null"
LONGEST_PRINTED_MICROS = 2**60 - 1  # of an interval: see `_micros_in`

_DECIMALS = {4: pa.decimal32, 8: pa.decimal64, 16: pa.decimal128, 32: pa.decimal256}


@dataclass(frozen=True)
class Json:
    """Makes cells. A method that is named for a type leaves nulls to its caller."""

    spell: Spell = in_json
    quote: bytes = b'"'
    comma: bytes = b","
    colon: bytes = b":"

    def row(self, batch: pa.RecordBatch) -> Cell:
        names = arrays.distinct(batch.schema.names)
        return self.record(zip(names, map(self._column, batch.columns), strict=True))

    def value(self, array: pa.Array, inherited_nulls: int = 0) -> Cell:
        array = arrays.simplified(array)
        return nullable(array, self.present(array), NULL, inherited_nulls)

    def present(self, array: pa.Array) -> Cell:
        kind = array.type
        if arrays.is_text(kind):
            return self.text(array)
        if arrays.is_bytes(kind):
            return self.quoted(Base64(array))
        if pa.types.is_boolean(kind):
            return either(arrays.flags(array), Joined(b"true"), Joined(b"false"))
        if pa.types.is_integer(kind):
            return arrays.as_arrow_writes(array)
        if pa.types.is_floating(kind):
            return self.real(array.cast(pa.float64()))
        if pa.types.is_decimal(kind):  # Every sum of integers is one.
            return self.quoted(decimal(array)) if kind.scale else decimal(array)
        if arrays.is_moment(kind):
            return self._inner_moment(array)
        if pa.types.is_struct(kind):
            names = arrays.distinct(field.name for field in kind)
            cells = (self.value(field, array.null_count) for field in arrays.fields_of(array))
            return self.record(zip(names, cells, strict=True))
        if pa.types.is_union(kind):
            return self._union(array)
        if pa.types.is_nested(kind):
            offsets, items = arrays.items_of(array)
            if pa.types.is_map(kind):
                return self.map(offsets, items.field(0), self.value(items.field(1)))
            return self.list(offsets, self.value(items))
        return self.text(rare_texts(array))

    def quoted(self, cell: Cell) -> Cell:
        return Joined(self.quote, cell, self.quote)

    def text(self, array: pa.Array) -> Cell:
        return self.quoted(Text(array, spelling(self.spell)))

    def real(self, array: pa.Array) -> Cell:
        """With the fewest digits that its own width needs."""
        cell, values = Real(array.cast(pa.large_string())), arrays.numbers(array, "f")
        if np.isfinite(values).all():
            return cell
        chosen = np.select([np.isnan(values), values == np.inf, values == -np.inf], [1, 2, 3])
        words = (self.quoted(Joined(word)) for word in (b"NaN", b"Infinity", b"-Infinity"))
        return Choice(chosen, [cell, *words])

    def string(self, text: str) -> bytes:
        return self.quote + _spelled(self.spell, text) + self.quote

    def record(self, members: Iterable[tuple[str, Cell]]) -> Cell:
        named = (Joined(self.string(name) + self.colon, cell) for name, cell in members)
        return Joined(b"{", separated(named, self.comma), b"}")

    def list(self, offsets: Any, item: Cell) -> Cell:
        return Joined(b"[", Items(offsets, item, self.comma), b"]")

    def map(self, offsets: Any, keys: pa.Array, item: Cell) -> Cell:
        keys = arrays.simplified(keys)
        if not arrays.is_text(keys.type):
            lines = printed(replace(self, spell=in_json, quote=b'"').value(keys), len(keys))
            keys = pa.array([_as_key(line) for line in lines], pa.large_string())
        pair = Joined(self.text(keys), self.colon, item)
        return Joined(b"{", Items(offsets, pair, self.comma), b"}")

    def _column(self, array: pa.Array) -> Cell:
        if arrays.is_moment(array.type):
            return nullable(array, self.quoted(moments.full_moment(array, "T")), NULL)
        return self.value(array)

    def _inner_moment(self, array: pa.Array) -> Cell:
        """As Python's `isoformat` has it."""
        if moments.are_far(array).any():
            raise UsageError(
                f"A {array.type} inside a column is outside the years 1 to 9999, and cannot be "
                "printed. Leave that column out, or write Parquet."
            )
        if moments.zone_of(array.type) in (None, "UTC"):
            return self.quoted(moments.moment(array, (0, 6, 9)))
        texts = [each and each.isoformat().replace("+00:00", "Z") for each in array.to_pylist()]
        return self.text(pa.array(texts, pa.string()))

    def _union(self, array: pa.Array) -> Cell:
        cells = [self.value(array.field(index)) for index in range(array.type.num_fields)]
        return Choice(arrays.branches(array), cells)


def decimal(array: pa.Array) -> Cell:
    """Arrow would write a small one with an exponent."""
    kind = array.type
    unscaled = array.view(_DECIMALS[kind.byte_width](kind.precision, 0))
    return Scaled(unscaled.cast(pa.large_string()), kind.scale)


def rare_texts(array: pa.Array) -> pa.Array:
    """For the types that have no cell."""

    def text(value: Any) -> str:
        if isinstance(value, pa.MonthDayNano):
            seconds = Decimal(_micros_in(value.nanoseconds)).scaleb(-6)
            return f"P{value.months}M{value.days}DT{seconds:.6f}S"
        return str(value)

    return pa.array(
        [None if each is None else text(each) for each in array.to_pylist()], pa.string()
    )


def _micros_in(nanos: int) -> int:
    """DuckDB multiplies an interval's microseconds by 1000 in 64 bits, which 292 years overflow.

    Only one count within 36,000 years gives that product.
    """
    micros = (nanos >> 3) * pow(125, -1, 2**61)
    return (micros + 2**60) % 2**61 - 2**60


def printed(cell: Cell, count: int) -> list[str]:
    """Each row of a cell that prints no line ends."""
    file = BytesIO()
    cell.print_lines(Printer(file.write), count)
    return file.getvalue().decode().split("\n")[:-1]


def _as_key(line: str) -> str:
    return json.loads(line) if line.startswith('"') else line


@lru_cache(1 << 16)
def _spelled(spell: Spell, text: str) -> bytes:
    return "".join(map(spell, text)).encode()
