"""Messages as a stock reader shows them, in Arrow batches: the one read path."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from offloader.positions import EARLIEST, LATEST, Position
from offloader.reading.chunks import ChunkJoiner
from offloader.reading.log import PartitionLog
from offloader.reading.rows import (
    Selection,
    between,
    position_at,
    published_within,
)
from offloader.reading.skipping import CUT_BY_RANGE, Unreadable
from offloader.reading.source import Source, Tiers
from offloader.segment import POSITION_COLUMNS, VISIBILITY_COLUMNS, visible


class PartitionStream:
    """One partition's messages, each once and in order. Batches are never empty.

    With `from_time`, it starts at the first message in log order published at or after that time.
    A start of LATEST is fixed to the end of the log when the stream is made. With
    `from_earliest`, it is a later piece of a read that began at earliest.
    """

    def __init__(
        self,
        tiers: Tiers,
        source: Source,
        start: Position = EARLIEST,
        selection: Selection = Selection(),  # noqa: B008 (immutable)
        *,
        from_time: int | None = None,
        from_earliest: bool = False,
        skip_gaps: bool = False,
        skip_unreadable: bool = False,
    ) -> None:
        self.source = source
        self._tiers = tiers
        self._skip_gaps = skip_gaps
        self._from_time = from_time
        self._unreadable = Unreadable(source.partition, skip_unreadable)
        self._start = end_of(tiers, source) if start == LATEST else start
        needed = [*POSITION_COLUMNS, *VISIBILITY_COLUMNS, "__opaque", "__batchSize"]
        if selection.is_timed or from_time is not None:
            needed.append("__publishTime")
        self._selection = selection.also(needed)
        if tiers.decrypter:
            self._selection = replace(selection, columns=None)
        self._chunks = ChunkJoiner(
            tiers.catalog,
            source,
            self._reread,
            has_all_columns=self._selection.columns is None,
            from_earliest=from_earliest or start == EARLIEST,
            skip_gaps=skip_gaps,
        )
        seeking = (
            self._selection if from_time is None else replace(self._selection, since=from_time)
        )
        self._log = self._open(self._start, seeking)

    @property
    def position(self) -> Position:
        """Once `read` or `poll` has run to its end: where a new stream would carry on."""
        return min(self._log.position, self._selection.stop)

    @property
    def is_finished(self) -> bool:
        return self._log.position >= self._selection.stop

    def read(self) -> Iterator[pa.RecordBatch]:
        """All that there is now. Call it again for what has come since."""
        if self._from_time is not None:
            yield from self._seek(self._log.read(), self._from_time)
        if self._from_time is None:
            yield from self._messages(self._log.read())

    def poll(self) -> Iterator[pa.RecordBatch]:
        """What has arrived since `read`, without waiting for more."""
        if self._from_time is not None:
            return self._seek(self._log.poll(), self._from_time)
        return self._messages(self._log.poll())

    def close(self) -> None:
        self._log.close()

    def _seek(self, batches: Iterator[pa.RecordBatch], since: int) -> Iterator[pa.RecordBatch]:
        for rows in self._messages(batches):
            reached = published_within(rows, since, None)
            first = int(reached.argmax()) if reached.any() else rows.num_rows
            for _ in self._unreadable.timed(rows.slice(0, first)):
                pass
            if reached.any():
                # From here on nothing may be pruned by time: later messages can be older.
                self._log.close()
                after = position_at(rows, rows.num_rows - 1).next_message()
                self._log, self._from_time = self._open(after, self._selection), None
                yield rows.slice(first)
                return

    def _messages(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        selection = self._selection
        for rows in batches:
            if selection.columns is not None:
                rows = rows.select(selection.columns)
            for joined in self._chunks.join(rows):
                for part in self._in_time_range(visible(joined)):
                    yield from filter(None, self._in_range(part))

    def _in_time_range(self, rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        selection = self._selection
        if not selection.is_timed:
            yield rows
            return
        for part in self._unreadable.timed(rows):
            wanted = published_within(part, selection.since, selection.until)
            yield part if wanted.all() else part.filter(wanted)

    def _in_range(self, rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """The log gives all of an entry that is one row, if an end of the range is inside it."""
        if rows and (first := position_at(rows, 0)) < self._start:
            if self._start.batch >= max(rows["__batchSize"][0].as_py(), 1):
                rows = rows.slice(1)
            elif self._start.batch > 0:
                self._unreadable.meet(first, rows["__opaque"][0].as_py(), CUT_BY_RANGE)
                rows = rows.slice(1)
        if rows["__opaque"].null_count == rows.num_rows:
            yield rows
            return
        last, stop = position_at(rows, rows.num_rows - 1), self._selection.stop
        if last == stop._replace(batch=-1) and stop.batch < rows["__batchSize"][-1].as_py():
            yield from self._in_range(rows.slice(0, rows.num_rows - 1))
            if stop.batch > 0:
                self._unreadable.meet(last, rows["__opaque"][-1].as_py(), CUT_BY_RANGE)
        else:
            yield rows

    def _reread(self, start: Position, selection: Selection) -> Iterator[pa.RecordBatch]:
        with closing(self._open(start, selection)) as log:
            yield from log.read()

    def _open(self, start: Position, selection: Selection) -> PartitionLog:
        kind = _DecryptedLog if self._tiers.decrypter else PartitionLog
        return kind(self._tiers, self.source, start, selection, skip_gaps=self._skip_gaps)


class _DecryptedLog(PartitionLog):
    """An encrypted batch is one row until it is opened, so the range applies again then."""

    def __init__(
        self,
        tiers: Tiers,
        source: Source,
        start: Position,
        selection: Selection,
        *,
        skip_gaps: bool,
    ) -> None:
        assert tiers.decrypter is not None
        super().__init__(tiers, source, start, selection, skip_gaps=skip_gaps)
        self._decrypt = tiers.decrypter.decrypt
        self._range = start, selection.stop

    def read(self) -> Iterator[pa.RecordBatch]:
        return self._decrypted(super().read())

    def poll(self) -> Iterator[pa.RecordBatch]:
        return self._decrypted(super().poll())

    def _decrypted(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for part in self._decrypt(batch):
                if rows := between(part, *self._range):
                    yield rows


def last_position(tiers: Tiers, source: Source) -> Position | None:
    """Of the newest message in either tier."""
    return PartitionLog(tiers, source, LATEST, Selection()).last_position()


def end_of(tiers: Tiers, source: Source) -> Position:
    """Where the next message to be published will be found."""
    return PartitionLog(tiers, source, LATEST, Selection()).end()


def read_all(streams: Sequence[PartitionStream]) -> Iterator[pa.RecordBatch]:
    """One partition after another, so that memory does not grow with their number."""
    for stream in streams:
        with closing(stream):
            yield from stream.read()
