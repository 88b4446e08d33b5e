"""Finds out which messages of a partition survive compaction, once for all its readers."""

import asyncio
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from offloader.broker import Broker
from offloader.catalog import Segment
from offloader.gateway.cold.compaction import KEY_COLUMNS, LatestByKey, Survivors, has_keyless
from offloader.gateway.cold.log import ColdLog
from offloader.gateway.threads import Threads
from offloader.positions import EARLIEST, Position
from offloader.reading.compacted import compacted_rows
from offloader.reading.compacted_ledger import first_compacted
from offloader.reading.rows import Selection, position_at
from offloader.reading.source import Source, Tiers
from offloader.topics import Topic

_IDLE_SECONDS = 600.0
_READ_AHEAD_BYTES = 12 << 20
_SCANS_AT_ONCE = 2


class _Subject(NamedTuple):
    source: Source
    compacted: str | None  # the checksum of the archived copy of its compacted ledger


class _Scan:
    def __init__(self) -> None:
        self.latest = LatestByKey()
        self.position = EARLIEST
        self.first = EARLIEST  # It has every row of the log from here to `position`.
        self.survivors: Survivors | None = None
        self.task: asyncio.Task[None] | None = None
        self.expiry: asyncio.TimerHandle | None = None


class KeyScans:
    """A scan reads both tiers, since the broker's compacted ledger has no tombstones.

    After a fault or another compaction it goes on where it stopped. It is forgotten when unused.
    """

    def __init__(
        self, tiers: Tiers, threads: Threads, spawn: Callable[..., asyncio.Task[None]]
    ) -> None:
        self._tiers = replace(tiers, read_ahead_bytes=_READ_AHEAD_BYTES)
        self._threads = threads
        self._spawn = spawn
        self._scans: dict[_Subject, _Scan] = {}
        self._turns = asyncio.Semaphore(_SCANS_AT_ONCE)

    async def survivors(
        self, source: Source, compacted: Segment | None, first: Position, stop: Position
    ) -> Survivors:
        """Of `compacted`, and then of the log from `first` to `stop` or further."""
        subject = _Subject(source, compacted.checksum if compacted else None)
        scan = self._scans.get(subject)
        if scan is None or first < scan.first:  # A repair can close a gap.
            self._scans[subject] = scan = _Scan()
        while scan.survivors is None or scan.survivors.stop < stop:
            if scan.task is None or scan.task.done():
                if scan.position < first:
                    scan.first = first
                scan.task = self._spawn(self._extend(subject, scan, compacted, first, stop))
                # Whoever waited for it may have left.
                scan.task.add_done_callback(lambda task: task.cancelled() or task.exception())
            await asyncio.shield(scan.task)
        self._keep(subject, scan)
        return scan.survivors

    def _keep(self, subject: _Subject, scan: _Scan) -> None:
        if scan.expiry:
            scan.expiry.cancel()
        loop = asyncio.get_running_loop()
        scan.expiry = loop.call_later(_IDLE_SECONDS, self._forget, subject, scan)

    def _forget(self, subject: _Subject, scan: _Scan) -> None:
        if self._scans.get(subject) is scan:
            del self._scans[subject]

    async def _extend(
        self,
        subject: _Subject,
        scan: _Scan,
        compacted: Segment | None,
        first: Position,
        stop: Position,
    ) -> None:
        if scan.expiry:
            scan.expiry.cancel()
        batches = self._rows(subject.source, compacted, scan.position, first, stop)

        def step() -> bool:
            if (rows := next(batches, None)) is not None:
                scan.latest.add(rows)
                scan.position = position_at(rows, rows.num_rows - 1).next_entry()
            return rows is not None

        def finish() -> Survivors:
            broker, keyless = self._tiers.broker, scan.latest.last_keyless
            keeps_keyless = True
            if broker and keyless:
                keeps_keyless = _is_kept(broker, subject.source.partition, keyless)
            return scan.latest.survivors(max(stop, scan.position), keeps_keyless=keeps_keyless)

        try:
            async with self._turns:
                while await self._threads.call(step):
                    pass
                scan.survivors = await self._threads.call(finish)
        finally:
            self._keep(subject, scan)

    def _rows(
        self,
        source: Source,
        compacted: Segment | None,
        start: Position,
        first: Position,
        stop: Position,
    ) -> Generator[pa.RecordBatch, None, None]:
        if compacted and start < first:
            catalog = self._tiers.catalog.partition(source.partition, source.number)
            yield from compacted_rows(catalog, compacted, start, columns=KEY_COLUMNS)
        selection = Selection(stop=stop, columns=KEY_COLUMNS)
        with closing(ColdLog(self._tiers, source, max(start, first), selection)) as log:
            yield from log.read()


def _is_kept(broker: Broker, partition: Topic, keyless: Position) -> bool:
    """Where the setting cannot be read, what the compactor did with this message tells."""
    compactor = broker.admin.compactor()
    if not compactor.is_assumed:
        return compactor.keeps_keyless
    state, keyless = broker.admin.state(partition), keyless._replace(batch=-1)
    if state.compacted_through is None or state.compacted_through < keyless:
        return compactor.keeps_keyless
    if (found := first_compacted(broker, partition, keyless)) and found.position == keyless:
        return has_keyless(found)
    oldest = first_compacted(broker, partition, EARLIEST)
    was_seen = keyless.ledger >= state.ledgers[0].id or (oldest and oldest.position < keyless)
    return compactor.keeps_keyless and not was_seen
