"""Many partitions as one stream of rows, with a checkpoint. `read` and `client.scan` are this."""

import sys
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing

import pyarrow as pa

from offloader.positions import Position
from offloader.reading.discovery import Discovery
from offloader.reading.pauses import idle_pauses
from offloader.reading.read_request import Request
from offloader.reading.rows import Selection, position_at
from offloader.reading.skipping import CANNOT_BE_SPLIT, Unreadable, is_null
from offloader.reading.source import Source, Tiers
from offloader.reading.stream import PartitionStream
from offloader.tables.checkpoint import Checkpoint
from offloader.units import now_millis

Part = tuple[Source, pa.RecordBatch]

_LOOK_AGAIN_SECONDS = 1.0
# On a large cluster, looking for new topics takes at most one part in this many of the time.
_LOOKING_SHARE = 5


class Scan:
    """With a checkpoint it goes on from there, and the request's start is not used."""

    def __init__(
        self,
        tiers: Tiers,
        request: Request,
        *,
        checkpoint: Checkpoint | None = None,
        follow: bool = False,
    ) -> None:
        self._tiers = tiers
        self.request = request
        self._follow = follow
        self._discovery = Discovery(tiers, request.names, request.generation)
        self.sources = self._discovery.find_new(must_match=not follow)
        request.check(self.sources)
        self._reach = request.reach(tiers)
        self._reach.look(self.sources)
        self.checkpoint = checkpoint or Checkpoint(request.start.time)
        self.checkpoint.continue_with(request)
        if checkpoint is None:
            starts = tiers.pool.map(lambda source: request.start_in(tiers, source), self.sources)
        else:
            starts = iter(checkpoint.positions_in(tiers, self.sources).values())
        stops = tiers.pool.map(lambda source: request.stop_in(tiers, source), self.sources)
        self._ranges = dict(zip(self.sources, zip(starts, stops, strict=True), strict=True))
        for source, (start, _) in self._ranges.items():
            self.checkpoint.move(source, start)

    def parts(
        self, columns: Sequence[str] | None = None, limit: int | None = None
    ) -> Generator[Part, None, None]:
        """Rows with at least these columns. `checkpoint` is always just past those last yielded.

        They are empty where the checkpoint moves over keys that are not wanted.
        """
        left = sys.maxsize if limit is None else limit
        if columns is not None:
            columns = (*columns, *self.request.keys.columns)
        streams = [self._open(source, *ends, columns) for source, ends in self._ranges.items()]
        read = self._followed(streams, columns) if self._follow else self._in_turn(streams)
        try:
            while left and (found := next(read, None)):
                source, rows = found
                wanted = self.request.keys.apply(rows)
                if wanted.num_rows >= left:
                    rows = wanted = wanted.slice(0, left)
                left -= wanted.num_rows
                self.checkpoint.move(source, _position_after(rows))
                yield source, wanted
        finally:
            for stream in streams:
                stream.close()

    def _in_turn(self, streams: Iterable[PartitionStream]) -> Iterator[Part]:
        """One partition after another, so that memory does not grow with their number."""
        for stream in streams:
            with closing(stream):
                yield from self._pass(stream, stream.read())
        self._reach.check()

    def _followed(
        self, streams: list[PartitionStream], columns: Sequence[str] | None
    ) -> Iterator[Part]:
        end, tiers = self.request.end, self._tiers
        for stream in streams:
            yield from self._pass(stream, stream.read())
        self._reach.check()
        pauses, look_at = idle_pauses(), time.monotonic() + _LOOK_AGAIN_SECONDS
        while end.position is None or not all(stream.is_finished for stream in streams):
            is_idle = True
            is_over = end.time is not None and now_millis() >= end.time
            if end.position is None and (is_over or time.monotonic() >= look_at):
                began = time.monotonic()
                found = self._discovery.find_new()
                rest = (time.monotonic() - began) * _LOOKING_SHARE
                look_at = time.monotonic() + max(_LOOK_AGAIN_SECONDS, rest)
                self.sources += found
                for source, start in self.checkpoint.positions_in(tiers, found).items():
                    stop = self.request.stop_in(tiers, source)
                    streams.append(self._open(source, start, stop, columns))
            if is_over or self._reach.is_due:
                is_over |= self._reach.look(self.sources)
            for stream in streams:
                for part in self._pass(stream, stream.read() if is_over else stream.poll()):
                    is_idle = False
                    yield part
            if is_over:
                self._reach.check()
                return
            if is_idle:
                time.sleep(next(pauses))
            else:
                pauses = idle_pauses()

    def _pass(self, stream: PartitionStream, batches: Iterable[pa.RecordBatch]) -> Iterator[Part]:
        source = stream.source
        for rows in _readable(self.request, source, batches):
            yield source, rows
        # The stream has also passed what gave no rows: markers, gaps, and times out of range.
        if stream.position > self.checkpoint.position_of(source):
            self.checkpoint.move(source, stream.position)

    def _open(
        self, source: Source, start: Position, stop: Position, columns: Sequence[str] | None
    ) -> PartitionStream:
        request = self.request
        wanted = None if columns is None else tuple(columns)
        selection = Selection(stop, self.checkpoint.since, request.until, wanted)
        return PartitionStream(
            self._tiers,
            source,
            start,
            selection,
            skip_gaps=request.skip_gaps,
            skip_unreadable=request.skip_unreadable,
        )


def read_range(
    tiers: Tiers,
    request: Request,
    source: Source,
    start: Position,
    stop: Position,
    columns: Sequence[str],
    *,
    from_earliest: bool = False,
) -> Generator[Part, None, None]:
    """What the request's filters let through of one part of one partition."""
    selection = Selection(
        stop, request.start.time, request.until, (*columns, *request.keys.columns)
    )
    stream = PartitionStream(
        tiers,
        source,
        start,
        selection,
        from_earliest=from_earliest,
        skip_gaps=request.skip_gaps,
        skip_unreadable=request.skip_unreadable,
    )
    with closing(stream):
        for rows in _readable(request, source, stream.read()):
            if wanted := request.keys.apply(rows):
                yield source, wanted


def _readable(
    request: Request, source: Source, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for rows in batches:
        if request.skip_unreadable:
            unreadable = Unreadable(source.partition, skip=True)
            yield from unreadable.around(rows, ~is_null(rows["__opaque"]), CANNOT_BE_SPLIT)
        else:
            yield from request.keys.checked(rows, source.partition)


def _position_after(rows: pa.RecordBatch) -> Position:
    """A finished batch counts as passed, or its expiry would look like a loss."""
    last = position_at(rows, rows.num_rows - 1)
    is_finished = last.batch + 1 >= rows["__batchSize"][-1].as_py()
    return last.next_entry() if is_finished else last.next_message()
