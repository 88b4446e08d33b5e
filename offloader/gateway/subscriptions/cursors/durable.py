"""The cold backlog of a durable subscription, beside the hot one that the broker keeps."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from offloader.broker.admin.client import Admin
from offloader.catalog.cursors import (
    PROPERTY,
    ColdProperty,
    CursorProgress,
    ForeignPropertyError,
    Peer,
    StoredCursor,
)
from offloader.errors import AccessDeniedError
from offloader.gateway.subscriptions.cursors.cursor import Cursor, FindStart, MoveOnBroker
from offloader.positions import EARLIEST, LATEST, Position
from offloader.units import now_millis

_CLOCK_SKEW_MILLIS = 300_000


def new_property(start: Position = EARLIEST, bits: int = 0) -> str:
    """The property for a subscription that may be about to be made. Its end is filled in later.

    The broker takes properties only when it makes the subscription, and no reply says if it did.
    """
    blank = ColdProperty(pass_id=secrets.token_hex(8), made_at=now_millis())
    return blank.at(CursorProgress.starting_at(start, bits)).text


def _is_unbounded(progress: CursorProgress) -> bool:
    """Whether it has yet to be recorded where the cold part ends."""
    return bool(progress.unacknowledged) and progress.unacknowledged[-1][1] == LATEST


class DurableCursor(Cursor):
    """The bucket is asked only while the subscription has the property."""

    kind = "durable"

    async def owner(self) -> Peer | None:
        return self.lease.rival(await self._read())

    async def progress(self) -> CursorProgress:
        """As last saved, which is within seconds. It writes nothing to the bucket."""
        stored = await self._read()
        if stored and _is_unbounded(stored.progress):
            return stored.progress.within(stop=await self._history.refresh())
        return stored.progress if stored else CursorProgress()

    async def has_backlog(self) -> bool:
        """Whether it has a cold backlog, or a seek that is under way may give it one."""
        stored = await self._read()
        return bool(stored and (stored.owed or stored.lock))

    async def exact_progress(self) -> CursorProgress:
        """The progress with every acknowledgement that its owner had when this was called."""
        if not await self._open():
            return CursorProgress()
        await self.lease.catch_up()
        return self.lease.stored.progress

    async def claim(self, find_start: FindStart) -> CursorProgress | None:
        if not await self._open():
            return CursorProgress()
        return self.lease.stored.progress if await self.lease.claim() else None

    async def resume_compacted(self, progress: CursorProgress) -> tuple[CursorProgress, Position]:
        """What to send a compacted consumer, and before which position to drop the broker's.

        The broker starts such a consumer in its compacted ledger whenever its cursor is at the
        start of a ledger, or in one that is deleted. What it sends of the cold part would be a
        second copy, or only some of the keys.
        """
        history = self._history
        state, hot_start = history.state, history.hot_start
        if state is None or state.compacted_through is None:
            return progress, EARLIEST
        if progress.unacknowledged:
            return progress, hot_start
        if (cursor := state.cursors.get(self._name)) is None:
            return progress, EARLIEST
        start = EARLIEST if cursor.mark_delete.entry < 0 else cursor.mark_delete.next_entry()
        if start >= hot_start or start > state.compacted_through or not await history.is_archived():
            return progress, EARLIEST
        if await self.lease.load():
            return progress, hot_start  # It had a cold backlog, and has acknowledged it.
        return CursorProgress.starting_at(start).within(stop=hot_start), hot_start

    async def release(self, progress: CursorProgress) -> None:
        await super().release(progress)
        await self._finish_if_empty()

    async def skip_to(self, position: Position) -> None:
        """Once it returns, no gateway sends anything from before that position."""
        if await self._open():
            await self.lease.skip_to(position)
            await self.lease.catch_up()
            await self._finish_if_empty()

    async def seek(self, progress: CursorProgress, move_on_broker: MoveOnBroker) -> bool:
        if not await self._open_for_seek(progress):
            if not await move_on_broker():
                return False
            # The broker may have deleted the target before it moved its own cursor there.
            if not await self._open_for_seek(progress):
                return True
        try:
            return await self._seek_under_lock(progress, move_on_broker)
        finally:
            await self._finish_if_empty()

    @asynccontextmanager
    async def keeping_property(self) -> AsyncIterator[None]:
        """No seek sets it meanwhile, so it can be read and written back among other properties."""
        if not await self._open_for_seek(CursorProgress.starting_at(EARLIEST)):
            yield
            return
        try:
            async with self._locked():
                yield
        finally:
            await self._finish_if_empty()

    async def _move(self, progress: CursorProgress, move_on_broker: MoveOnBroker) -> bool:
        await self._publish(unless_there=True)
        if is_moved := await move_on_broker():
            await self.lease.move(progress.within(stop=await self._history.refresh()))
            await self._publish()
        return is_moved

    async def _open_for_seek(self, progress: CursorProgress) -> bool:
        """False if it has no cold backlog now, and would have none afterwards."""
        try:
            if await self._open():
                return True
        except ForeignPropertyError:
            await self._set_property(None)
        is_cold = progress.first < await self._history.refresh()
        if not (is_cold and await self._history.is_archived(progress.first)):
            return False
        await self._begin_empty()
        return True

    async def _begin_empty(self) -> None:
        """It keeps the last id of this name, so that two that begin at once begin the same."""
        stored = await self.lease.load()
        found = await self._property()
        pass_id = (found or stored or ColdProperty(pass_id=secrets.token_hex(8))).pass_id
        if not (stored and stored.pass_id == pass_id and (found or stored.lock)):
            await self.lease.begin(StoredCursor(pass_id=pass_id))

    async def _read(self) -> StoredCursor | None:
        if (found := await self._property()) is None:
            return None
        return StoredCursor.current(found, await self.lease.load())

    async def _open(self) -> bool:
        """Load the object, or make it from the property. False if there is no cold backlog."""
        while (found := await self._property()) is not None:
            await self._history.refresh()
            if (bounded := await self._bounded(found)) != found:
                await self._set_property(bounded)
            if (found := bounded) is None or not await self._history.is_archived():
                await self._set_property(None)
                return False
            stored = await self.lease.load()
            if stored and stored.pass_id == found.pass_id:
                return True
            # Read again, lest the object be of a later subscription than the property was.
            is_current = stored is None or found == await self._property()
            if is_current and await self.lease.begin(StoredCursor.from_property(found)):
                return True
        return False

    async def _bounded(self, found: ColdProperty) -> ColdProperty | None:
        """A new subscription's cold part ends where the broker's begins, and that moves on."""
        if not _is_unbounded(found.progress):
            return found
        # It is old if our role had no rights on the topic when the subscription was made.
        latest_made_at = (found.made_at or now_millis()) + _CLOCK_SKEW_MILLIS
        if latest_made_at < now_millis():
            head = await self._history.head()
            if head is None or latest_made_at < head.started_at:
                return None
        return found.at(found.progress.within(stop=self._history.hot_start))

    async def _finish_if_empty(self) -> None:
        if self.lease.stored.owed or not await self.lease.try_lock(if_empty=True):
            return
        await self._set_property(None)
        await self.lease.unlock()
        if self.lease.stored.owed or self.lease.stored.lock:
            await self._publish(unless_there=True)  # A seek overtook us, or is about to.

    async def _publish(self, *, unless_there: bool = False) -> None:
        stored = self.lease.stored
        if not (unless_there and await self._property()):
            # One span only: the broker keeps properties in its metadata store.
            spans = stored.progress.unacknowledged
            whole = CursorProgress([(spans[0][0], spans[-1][1])] if spans else [])
            await self._set_property(ColdProperty(pass_id=stored.pass_id).at(whole))

    async def _property(self) -> ColdProperty | None:
        try:
            return ColdProperty.among(await self._properties())
        except AccessDeniedError as refusal:
            await self._history.raise_if_archived(refusal)
            return None

    async def _set_property(self, wanted: ColdProperty | None) -> None:
        properties = await self._properties()
        changed = {name: value for name, value in properties.items() if name != PROPERTY}
        if wanted is not None:
            changed[PROPERTY] = wanted.text
        if changed != properties:
            history, write = self._history, self._admin.set_subscription_properties
            await history.storage.admin_threads.call(write, history.partition, self._name, changed)

    async def _properties(self) -> dict[str, str]:
        history, read = self._history, self._admin.subscription_properties
        return await history.storage.admin_threads.call(read, history.partition, self._name)

    @property
    def _admin(self) -> Admin:
        broker = self._history.storage.tiers.broker
        assert broker is not None
        return broker.admin
