"""A subscription's cold backlog, as all gateways share it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from offloader.catalog import keys
from offloader.catalog.cursors import CursorProgress, Peer, StoredCursor
from offloader.errors import AccessDeniedError
from offloader.gateway.cold.history import ColdHistory
from offloader.gateway.services import Services
from offloader.gateway.subscriptions.cursors.lease import POLL_SECONDS, Lease
from offloader.positions import EARLIEST, Position

# Moves the broker's own cursor, and says whether the broker agreed to.
MoveOnBroker = Callable[[], Awaitable[bool]]
# Where a subscription begins. It is given the progress after a seek, or None if it is new.
FindStart = Callable[[CursorProgress | None], Awaitable[CursorProgress]]


class Cursor(ABC):
    """For one task at a time, and one period of ownership or one seek."""

    kind: str

    def __init__(self, services: Services, history: ColdHistory, name: str) -> None:
        """`name` is the subscription's."""
        self.lease = Lease(services, keys.cursor(history.partition, self.kind, name))
        self._history = history
        self._name = name

    async def owner(self) -> Peer | None:
        """The other gateway that last claimed it, if any."""
        return self.lease.rival(await self.lease.load())

    @abstractmethod
    async def claim(self, find_start: FindStart) -> CursorProgress | None:
        """None if it cannot be had yet. The lease is taken only if there is need."""

    @abstractmethod
    async def seek(self, progress: CursorProgress, move_on_broker: MoveOnBroker) -> bool:
        """An empty `progress` stands for the end."""

    async def renew(self, progress: CursorProgress) -> Position:
        """Returns the position before which an admin may have skipped everything."""
        await self.lease.renew(progress)
        return self.lease.stored.progress.first

    async def release(self, progress: CursorProgress) -> None:
        await self.lease.release(progress)

    async def _seek_under_lock(
        self, progress: CursorProgress, move_on_broker: MoveOnBroker
    ) -> bool:
        """The broker disconnects the consumers, which can be back at any gateway before it answers.

        So the cursor is locked first, and they wait until it has been moved too.
        """
        async with self._locked():
            return await self._move(progress, move_on_broker)

    @asynccontextmanager
    async def _locked(self) -> AsyncIterator[None]:
        while not await self.lease.try_lock():
            await asyncio.sleep(POLL_SECONDS)
            await self.lease.load()
        try:
            yield
        finally:
            await self.lease.unlock()

    async def _move(self, progress: CursorProgress, move_on_broker: MoveOnBroker) -> bool:
        if is_moved := await move_on_broker():
            await self.lease.move(progress)
        return is_moved


class NonDurableCursor(Cursor):
    """Only a lease, so that consumers on several gateways meet at one. It keeps no progress."""

    kind = "non-durable"

    async def claim(self, find_start: FindStart) -> CursorProgress | None:
        if await self._history.storage.watch.answers():
            with suppress(AccessDeniedError):
                return await self._claim(find_start)
        progress = await find_start(None)
        is_cold = progress.first < self._history.hot_start and await self._history.is_archived()
        return await self._claim(find_start) if is_cold else progress

    async def seek(self, progress: CursorProgress, move_on_broker: MoveOnBroker) -> bool:
        await self._open()
        return await self._seek_under_lock(progress, move_on_broker)

    async def renew(self, progress: CursorProgress) -> Position:
        await self.lease.renew(CursorProgress())
        return EARLIEST

    async def release(self, progress: CursorProgress) -> None:
        await self.lease.renew(CursorProgress())
        await self.lease.delete()

    async def _claim(self, find_start: FindStart) -> CursorProgress | None:
        await self._open()
        if not await self.lease.claim():
            return None
        stored = self.lease.stored
        return await find_start(stored.progress if stored.last_seek else None)

    async def _open(self) -> None:
        if await self.lease.load() is None:
            await self.lease.begin(StoredCursor(pass_id=self.kind))


class ColdOnlyCursor(Cursor):
    """With no broker, the object in the bucket is the whole subscription."""

    kind = "cold-only"

    async def claim(self, find_start: FindStart) -> CursorProgress | None:
        await self._open(partial(find_start, None))
        return self.lease.stored.progress if await self.lease.claim() else None

    async def seek(self, progress: CursorProgress, move_on_broker: MoveOnBroker) -> bool:
        async def target() -> CursorProgress:
            end = CursorProgress.starting_at(self._history.hot_start)
            return progress if progress.unacknowledged else end

        await self._open(target)
        return await self._seek_under_lock(await target(), move_on_broker)

    async def _open(self, start: Callable[[], Awaitable[CursorProgress]]) -> None:
        await self._history.refresh()
        pass_id = f"generation {self._history.generation}"
        while (stored := await self.lease.load()) is None or stored.pass_id != pass_id:
            await self.lease.begin(StoredCursor(pass_id=pass_id).at(await start()))
