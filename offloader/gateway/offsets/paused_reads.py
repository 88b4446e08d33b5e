"""Reads of the broker's backlogs, kept open for the consumers that will soon want more."""

import asyncio
from collections.abc import Hashable
from typing import Generic, Protocol, TypeVar

from offloader.gateway.threads import Threads, abandonable

_MOST_PAUSED = 8  # Each holds what it has read ahead, and what it has not yet split.
_PAUSE_SECONDS = 3.0


class _Read(Protocol):
    def close(self) -> None:
        """It may block."""


Read = TypeVar("Read", bound=_Read)


class PausedReads(Generic[Read]):
    """A new read would have the broker send again all that the last one had read ahead."""

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._paused: dict[Hashable, tuple[Read, asyncio.TimerHandle]] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def keep(self, place: Hashable, read: Read) -> None:
        """It is closed if there is no room, or nobody takes it in time."""
        if place in self._paused or len(self._paused) == _MOST_PAUSED:
            self.discard(read)
        else:
            expiry = asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self._expire, place)
            self._paused[place] = read, expiry

    def take(self, place: Hashable) -> Read | None:
        if place not in self._paused:
            return None
        read, expiry = self._paused.pop(place)
        expiry.cancel()
        return read

    def discard(self, read: Read) -> None:
        task = abandonable(asyncio.create_task(self._threads.call(read.close)))
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)

    def _expire(self, place: Hashable) -> None:
        self.discard(self._paused.pop(place)[0])
