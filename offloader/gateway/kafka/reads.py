"""Reads that go on from one Fetch to the next: those that were slow, and those started ahead."""

import asyncio
from typing import NamedTuple

from offloader.errors import UnavailableError
from offloader.gateway.kafka.budgets import Share
from offloader.gateway.kafka.calls import Client
from offloader.gateway.kafka.records import Records, read_records
from offloader.gateway.offsets.log import OffsetLog
from offloader.gateway.threads import abandonable

KEPT_SECONDS = 1.0


class Place(NamedTuple):
    """Where one client reads."""

    client: Client
    log: OffsetLog
    offset: int
    committed_only: bool


class _Read:
    """It takes from the budget only when it has its records, so one that hangs costs nothing."""

    def __init__(self, place: Place, max_bytes: int) -> None:
        self._share = Share(place.client.response.budget)
        self.records = abandonable(asyncio.create_task(self._read(place, max_bytes)))

    def close(self) -> None:
        self.records.cancel()
        self._share.resize(0)

    async def _read(self, place: Place, max_bytes: int) -> Records:
        _, log, offset, committed_only = place
        records = await read_records(log, offset, max_bytes, committed_only=committed_only)
        if records.data and self._share.budget.free <= 0:
            raise UnavailableError("Too many answers are waiting for Kafka clients to take them.")
        self._share.resize(len(records.data))
        return records


class Reads:
    def __init__(self) -> None:
        self._kept: dict[Place, tuple[_Read, asyncio.TimerHandle]] = {}

    async def read(self, place: Place, max_bytes: int) -> Records:
        """If it is cancelled, the next call for that place gets what the read comes to."""
        read = self._take(place) if place in self._kept else _Read(place, max_bytes)
        try:
            await asyncio.wait([read.records])
        except asyncio.CancelledError:
            self._keep(place, read)
            raise
        read.close()
        return read.records.result()

    def read_ahead(self, place: Place, max_bytes: int) -> None:
        """While the client works through what it was sent, if there is memory to spare."""
        budget = place.client.response.budget
        if budget.used < budget.free:
            self._keep(place, _Read(place, max_bytes))

    def _keep(self, place: Place, read: _Read) -> None:
        if place in self._kept:  # The client asks for one partition under two names.
            read.close()
            return
        loop = asyncio.get_running_loop()
        self._kept[place] = read, loop.call_later(KEPT_SECONDS, lambda: self._take(place).close())

    def _take(self, place: Place) -> _Read:
        read, expiry = self._kept.pop(place)
        expiry.cancel()
        return read
