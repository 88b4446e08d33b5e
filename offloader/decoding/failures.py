"""What users are told of messages that did not decode, or not wholly. Rows go by their index."""

import logging

import numpy as np
import pyarrow as pa

from offloader.decoding.remarks import EXTRA, Remark
from offloader.errors import OffloaderError
from offloader.reading.rows import position_at
from offloader.segment import Opaque
from offloader.topics import Topic

log = logging.getLogger(__name__)


class DecodeError(OffloaderError):
    """A message is not what its schema version says."""


def first_error(rows: pa.RecordBatch, failures: dict[int, str]) -> DecodeError:
    row = min(failures)
    return DecodeError(
        f"{_name(rows, row)} {failures[row]}. "
        'To get such messages as raw bytes, use --on-error raw (on_error="raw").'
    )


def warn(
    rows: pa.RecordBatch, remarks: dict[int, list[Remark]], told: set[tuple[Topic, str]]
) -> None:
    """Of each subject that is not yet in `told`, at the first message that raised it."""
    last_first = sorted(remarks, reverse=True)
    firsts = {each.subject: (row, each) for row in last_first for each in remarks[row]}
    for subject, (row, remark) in firsts.items():
        if (key := (_partition(rows, row).base, subject)) not in told:
            told.add(key)
            kept = f". Such a value is null in its column, and is kept in the column {EXTRA}"
            log.warning("%s: %s%s.", _name(rows, row), remark.text, kept * remark.is_misfit)


def misfits(remarks: dict[int, list[Remark]]) -> dict[int, str]:
    return {
        row: f"has a value that does not fit its schema: {each.text}"
        for row, made in remarks.items()
        for each in reversed(made)
        if each.is_misfit
    }


def opaque_rows(rows: pa.RecordBatch) -> dict[int, str]:
    if rows["__opaque"].null_count == rows.num_rows:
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
