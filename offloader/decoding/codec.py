"""What every format offers."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from google.protobuf.message import Error as ProtobufError

from offloader.decoding.evolution import pair_up
from offloader.decoding.shapes import Field, Kind, Shape, plain
from offloader.decoding.showing import shown

# How the parsers, and Arrow, say that bytes or a definition are not what they should be.
BAD_INPUT = (
    ValueError,
    TypeError,
    LookupError,
    ArithmeticError,
    AttributeError,
    EOFError,
    RecursionError,
    struct.error,
    ProtobufError,
)


class Codec(ABC):
    """Reads the payloads of one schema version."""

    shape: Shape
    # Compaction takes an empty payload for a tombstone, unless the format gives it a meaning.
    has_empty_value = False
    has_extra = False  # whether a payload can hold more than its schema declares

    @abstractmethod
    def parse(self, payload: Any) -> Any:
        """What `value` takes, and each field's `take`."""

    def value(self, parsed: Any) -> Any:
        return plain(self.shape, parsed)

    def extra(self, parsed: Any) -> str | None:
        """As JSON, what is left once every field has been taken."""
        return None

    def adopt(self, columns: Sequence[Field]) -> None:
        """Lets a payload fill those of the topic's columns that this version does not declare."""
        if self.columns() is self.shape.fields:
            self.adopt_shape(Shape(Kind.RECORD, fields=columns))
        else:
            for column in pair_up(columns, self.columns()):
                self.adopt_shape(column.shape)

    def adopt_shape(self, merged: Shape) -> None:  # noqa: B027 (most formats have nothing)
        """`merged` is what all versions together have in the place of this one's shape."""

    def payloads(self, rows: pa.RecordBatch) -> list[Any]:
        """What `parse` takes, for each row. None for a tombstone."""
        values: list[Any] = rows["value"].to_numpy(zero_copy_only=False).tolist()
        return values if self.has_empty_value else [value or None for value in values]

    def show(self, payload: Any) -> Any:
        return shown(self.shape, self.value(self.parse(payload)))

    def columns(self) -> Sequence[Field]:
        if self.shape.kind is Kind.RECORD and self.shape.fields:
            return self.shape.fields
        return [Field("value", self.shape, take=self.value)]

    def read_at_once(
        self, payloads: pa.Array, pairs: dict[Field, Field], *, wants_extra: bool
    ) -> dict[Field, pa.Array] | None:
        """Columns, with no Python for each message. None if that would not work for every one.

        That includes any message with something extra, if that is wanted.
        """
        return None


def explain(error: BaseException) -> str:
    if isinstance(error, RecursionError):
        return "it nests too deeply"
    if isinstance(error, EOFError):
        return "it ends too soon"
    if isinstance(error, KeyError):
        return f"{error} is missing"
    return str(error)[:200] or type(error).__name__
