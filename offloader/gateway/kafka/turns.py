"""Working on the many topics or partitions of one request, when some of them may hang."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from offloader.errors import UnavailableError

Item = TypeVar("Item")
Result = TypeVar("Result")

AT_ONCE = 8
_TURN_SECONDS = 0.05


class Turns:
    """Lets a few go at once, in order. One that is slow goes on, and the next starts beside it."""

    def __init__(self) -> None:
        self._places = asyncio.Semaphore(AT_ONCE)

    async def take(self, work: Callable[[], Awaitable[Result]]) -> Result:
        await self._places.acquire()
        with self._giving_way():
            return await work()

    @contextmanager
    def _giving_way(self) -> Iterator[None]:
        def give_way() -> None:
            if not timer.cancelled():
                timer.cancel()
                self._places.release()

        timer = asyncio.get_running_loop().call_later(_TURN_SECONDS, give_way)
        try:
            yield
        finally:
            give_way()


def overdue(seconds: float) -> UnavailableError:
    return UnavailableError(
        f"The broker or the store has not given all that it takes in {seconds:.0f} s.",
        "The client will ask again.",
    )


async def ask_each(
    items: Iterable[Item], ask: Callable[[Item], Awaitable[Result]], *, seconds: float
) -> dict[Item, Result | Exception]:
    """What each distinct item gave or raised, in order. After `seconds`, the rest are overdue."""
    results: dict[Item, Result | Exception] = dict.fromkeys(items, overdue(seconds))
    turns = Turns()

    async def note(item: Item) -> None:
        try:
            results[item] = await turns.take(lambda: ask(item))
        except Exception as error:
            results[item] = error

    tasks = [asyncio.create_task(note(item)) for item in results]
    try:
        if tasks:
            await asyncio.wait(tasks, timeout=seconds)
    finally:
        for task in tasks:
            task.cancel()
    return results
