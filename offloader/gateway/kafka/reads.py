"""Reads that go on from one Fetch to the next: those that were slow, and those started ahead."""

import asyncio
from typing import NamedTuple

from offloader.gateway.kafka.budgets import Budget, Share
from offloader.gateway.kafka.calls import Client
from offloader.gateway.kafka.records import Records, read_records
from offloader.gateway.offsets.log import OffsetLog
from offloader.gateway.threads import abandonable

_KEPT_BYTES = 64 << 20
_KEPT_SECONDS = 1.0  # It adds to the time for which an erased message can be sent.


class Place(NamedTuple):
    """Where one client reads."""

    client: Client
    log: OffsetLog
    offset: int
    committed_only: bool


class _Kept(NamedTuple):
    reading: asyncio.Task[Records]
    share: Share
    expiry: asyncio.TimerHandle


class Reads:
    def __init__(self) -> None:
        self._budget = Budget(_KEPT_BYTES)
        self._kept: dict[Place, _Kept] = {}

    async def read(self, place: Place, max_bytes: int) -> Records:
        """If it is cancelled, the next call for that place gets what the read comes to."""
        reading = self._take(place) if place in self._kept else _start(place, max_bytes)
        try:
            return await asyncio.shield(reading)
        except asyncio.CancelledError:
            self._keep(place, reading, max_bytes)
            raise

    def read_ahead(self, place: Place, max_bytes: int) -> None:
        """While the client works through what it was sent."""
        if place not in self._kept:
            self._keep(place, _start(place, max_bytes), max_bytes)

    def _keep(self, place: Place, reading: asyncio.Task[Records], max_bytes: int) -> None:
        if place in self._kept or max_bytes > self._budget.free:
            reading.cancel()
            return
        share = Share(self._budget)
        share.resize(max_bytes)
        loop = asyncio.get_running_loop()
        expiry = loop.call_later(_KEPT_SECONDS, lambda: self._take(place).cancel())
        self._kept[place] = _Kept(reading, share, expiry)

    def _take(self, place: Place) -> asyncio.Task[Records]:
        reading, share, expiry = self._kept.pop(place)
        share.resize(0)
        expiry.cancel()
        return reading


def _start(place: Place, max_bytes: int) -> asyncio.Task[Records]:
    _, log, offset, committed_only = place
    reading = read_records(log, offset, max_bytes, committed_only=committed_only)
    return abandonable(asyncio.create_task(reading))
