"""How a subscription's steps run: in order, and again after a fault."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from offloader.gateway.services import Services
from offloader.gateway.subscriptions.options import SubscriptionId
from offloader.gateway.threads import abandonable

log = logging.getLogger(__name__)

T = TypeVar("T")

_FIRST_RETRY_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 15.0


class StepQueue:
    """Steps that touch the cursor, one at a time. None is cancelled: it may have begun to write."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._lock = asyncio.Lock()
        self._last: asyncio.Task[Any] | None = None

    @property
    def is_busy(self) -> bool:
        return self._last is not None and not self._last.done()

    def add(self, step: Callable[[], Awaitable[T]]) -> asyncio.Task[T]:
        async def in_order() -> T:
            async with self._lock:
                return await step()

        self._last = task = self._services.spawn(in_order())
        return task

    async def run(self, step: Callable[[], Awaitable[T]]) -> T:
        task = abandonable(self.add(step))
        await asyncio.wait([task])
        return task.result()

    async def finished(self) -> None:
        """Wait for those that have been added so far."""
        if self._last:
            await asyncio.wait([self._last])


class Stalls:
    """A fault stalls a task: the cause is logged, and its step is tried until it works."""

    def __init__(
        self, subscription: SubscriptionId, services: Services, on_stall: Callable[[], None]
    ) -> None:
        self._subscription = subscription
        self._services = services
        self._on_stall = on_stall
        self._faults: dict[object, Exception] = {}

    @property
    def fault(self) -> Exception | None:
        return next(iter(self._faults.values()), None)

    async def retry(self, step: Callable[[], Awaitable[None]]) -> None:
        pause = _FIRST_RETRY_SECONDS
        while True:
            try:
                await step()
            except Exception as error:
                self.note(error)
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_RETRY_SECONDS)
            else:
                if self._faults.pop(asyncio.current_task(), None) and not self._faults:
                    log.warning("%s is no longer stalled.", self._subscription)
                return

    def note(self, error: Exception) -> None:
        """It counts until the step that this task is in has worked."""
        task = asyncio.current_task()
        if type(error) is not type(self._faults.get(task)):
            self._services.report(f"{self._subscription} is stalled", error)
        self._faults[task] = error
        self._on_stall()
