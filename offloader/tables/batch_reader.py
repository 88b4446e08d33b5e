"""A generator of batches as a pyarrow.RecordBatchReader."""

from collections.abc import Iterator
from typing import Self

import pyarrow as pa


def as_reader(schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> pa.RecordBatchReader:
    return pa.RecordBatchReader.from_batches(schema, _KeepsRaising(batches))


class _KeepsRaising:
    """A generator that has raised looks finished, and one who reads on would take it for whole."""

    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self._batches = batches
        self._failure: BaseException | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> pa.RecordBatch:
        if self._failure is not None:
            raise self._failure
        try:
            return next(self._batches)
        except StopIteration:
            raise
        except BaseException as error:
            self._failure = error
            raise
