"""Blocking calls and background tasks, as the event loop needs them."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Threads:
    """A pool of threads whose calls can be awaited."""

    def __init__(self, name: str, count: int = 8) -> None:
        self._pool = ThreadPoolExecutor(count, name)

    async def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        loop = asyncio.get_running_loop()
        try:
            result = loop.run_in_executor(self._pool, partial(function, *args, **kwargs))
        except RuntimeError as error:  # The pool is closed, or the interpreter is ending.
            raise asyncio.CancelledError from error
        return await result

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


def abandonable(task: asyncio.Task[T]) -> asyncio.Task[T]:
    """The same task. Its failure is not logged, since all who waited for it may have gone."""
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task
