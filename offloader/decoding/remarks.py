"""What a reader of values has to say about a message that it did decode."""

from contextvars import ContextVar
from typing import NamedTuple

EXTRA = "__extra"  # the column for what no other holds


class Remark(NamedTuple):
    subject: str  # Users are told once about each.
    text: str
    is_misfit: bool  # A value is in `EXTRA`, and not in its own column.


# Set by whoever goes through a batch. An argument would have to pass through every converter.
remarks: ContextVar[list[Remark]] = ContextVar("remarks")


def remark(subject: str, text: str, *, is_misfit: bool) -> None:
    remarks.get([]).append(Remark(subject, text, is_misfit))
