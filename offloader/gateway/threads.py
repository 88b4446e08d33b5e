"""Keeps blocking calls off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_THREADS = 8


class Threads:
    def __init__(self, name: str) -> None:
        self._pool = ThreadPoolExecutor(_THREADS, name)

    async def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        loop = asyncio.get_running_loop()
        try:
            result = loop.run_in_executor(self._pool, partial(function, *args, **kwargs))
        except RuntimeError as error:  # The pool is closed, or the interpreter is ending.
            raise asyncio.CancelledError from error
        return await result

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
