"""Messages that do not decode, or not wholly, and what users are warned. Rows go by their index."""

import logging
import struct
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from google.protobuf.message import Error as ProtobufError

from offloader.errors import OffloaderError
from offloader.reading.selection import has_opaque, position_at
from offloader.segment import Opaque
from offloader.topics import Topic

log = logging.getLogger(__name__)

EXTRA = "__extra"  # the column for what no other holds

_CAPPED = (
    "has dates or timestamps outside the years 1 to 9999. In columns they are capped at the nearer "
    "end. The JSON lines of `offloader read` have them as they were written."
)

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


class DecodeError(OffloaderError):
    """A message is not what its schema version says."""


@dataclass(frozen=True)
class Undecodable:
    reason: str


class Mismatch(NamedTuple):
    """How a message that did decode differs from its schema."""

    subject: str  # Users are warned once of each.
    text: str
    is_misfit: bool  # A value is in `EXTRA`, and not in its own column.


Mismatches = dict[int, list[Mismatch]]

# Set by whoever goes through a batch. An argument would have to pass through every converter.
noted_mismatches: ContextVar[list[Mismatch]] = ContextVar("noted_mismatches")


def note_mismatch(subject: str, text: str, *, is_misfit: bool) -> None:
    noted_mismatches.get([]).append(Mismatch(subject, text, is_misfit))


def explain(error: BaseException) -> str:
    if isinstance(error, RecursionError):
        return "it nests too deeply"
    if isinstance(error, EOFError):
        return "it ends too soon"
    if isinstance(error, KeyError):
        return f"{error} is missing"
    return str(error)[:200] or type(error).__name__


def first_error(rows: pa.RecordBatch, failures: dict[int, str], raw_option: str) -> DecodeError:
    row = min(failures)
    return DecodeError(
        f"{_name(rows, row)} {failures[row]}. To get such messages as raw bytes, use {raw_option}."
    )


def too_large(rows: pa.RecordBatch) -> DecodeError:
    return DecodeError(
        f"{_name(rows, 0)} and the {rows.num_rows - 1:,} after it decode to more than 2 GiB, "
        "which one batch cannot hold. Select fewer columns, or read the messages raw."
    )


def warn(rows: pa.RecordBatch, mismatches: Mismatches, warned: set[tuple[Topic, str]]) -> None:
    """Logs each subject that is not yet in `warned`, with the first message that raised it."""
    last_first = sorted(mismatches, reverse=True)
    firsts = {each.subject: (row, each) for row in last_first for each in mismatches[row]}
    for subject, (row, mismatch) in firsts.items():
        if (key := (_partition(rows, row).base, subject)) not in warned:
            warned.add(key)
            kept = f". Such a value is null in its column, and is kept in the column {EXTRA}"
            log.warning("%s: %s%s.", _name(rows, row), mismatch.text, kept * mismatch.is_misfit)


def warn_of_caps(rows: pa.RecordBatch, warned: set[tuple[Topic, str]]) -> None:
    if (key := (_partition(rows, 0).base, _CAPPED)) not in warned:
        warned.add(key)
        log.warning("%s %s", key[0], _CAPPED)


def misfits(mismatches: Mismatches) -> dict[int, str]:
    return {
        row: f"has a value that does not fit its schema: {each.text}"
        for row, found in mismatches.items()
        for each in reversed(found)
        if each.is_misfit
    }


def opaque_rows(rows: pa.RecordBatch) -> dict[int, str]:
    if not has_opaque(rows):
        return {}
    return {
        row: "is encrypted, and no private key opens it"
        if why == Opaque.ENCRYPTED
        else f"is an entry that cannot be split into messages ({why})"
        for row, why in enumerate(rows["__opaque"].to_pylist())
        if why
    }


def failure_columns(rows: pa.RecordBatch, failures: dict[int, str]) -> dict[str, pa.Array]:
    failed = np.zeros(rows.num_rows, np.bool_)
    failed[list(failures)] = True
    reasons = pa.array([failures[row] for row in sorted(failures)], pa.string())
    return {
        "__raw": rows["value"].take(pa.array(np.arange(rows.num_rows), mask=~failed)),
        "__error": reasons.take(pa.array(np.cumsum(failed) - 1, mask=~failed)),
    }


def _partition(rows: pa.RecordBatch, row: int) -> Topic:
    return Topic.parse(rows["__topic"][row].as_py())


def _name(rows: pa.RecordBatch, row: int) -> str:
    topic, (ledger, entry, batch) = _partition(rows, row), position_at(rows, row)
    return f"Message {ledger}:{entry}:{topic.index}:{batch} of {topic}"
