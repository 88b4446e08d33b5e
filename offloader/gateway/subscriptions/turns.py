"""Keeps the steps that touch one subscription's cursor in order."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from offloader.gateway.services import Services

T = TypeVar("T")


class Turns:
    """A step that was asked for is never cancelled: it may have begun to write."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._last: asyncio.Task[Any] | None = None

    @property
    def is_busy(self) -> bool:
        return self._last is not None and not self._last.done()

    def queue(self, step: Callable[[], Awaitable[T]]) -> asyncio.Task[T]:
        async def in_turn(earlier: asyncio.Task[Any] | None) -> T:
            if earlier:
                await asyncio.wait([earlier])
                del earlier  # or each step would keep all before it
            return await step()

        self._last = task = self._services.spawn(in_turn(self._last))
        return task

    async def take(self, step: Callable[[], Awaitable[T]]) -> T:
        task = self.queue(step)
        # If the caller has gone by then, nobody is left to care how it went.
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([task])
        return task.result()

    async def finished(self) -> None:
        """Wait for those that have been asked for so far."""
        if self._last:
            await asyncio.wait([self._last])
