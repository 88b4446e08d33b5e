"""Answers that all who ask at about the same time share."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from typing import Any, Generic, NamedTuple, TypeVar

from offloader.gateway.threads import abandonable

Key = TypeVar("Key")
Value = TypeVar("Value")

_AFTER_FAILURE_SECONDS = 0.5


class _Question(NamedTuple):
    asked_at: float
    answer: asyncio.Task[Any]

    def is_older_than(self, seconds: float) -> bool:
        """One that is under way is as new as any, and a failure soon gets old."""
        if not self.answer.done():
            return False
        if self.answer.cancelled() or self.answer.exception():
            seconds = min(seconds, _AFTER_FAILURE_SECONDS)
        return asyncio.get_running_loop().time() - self.asked_at >= seconds


class Recent(Generic[Key, Value]):
    """It keeps each answer for `seconds`. A question goes on if those who wait are cancelled."""

    def __init__(self, ask: Callable[[Key], Coroutine[Any, Any, Value]], seconds: float) -> None:
        self._ask = ask
        self._seconds = seconds
        self._asked: OrderedDict[Key, _Question] = OrderedDict()

    async def get(self, key: Key, *, within: float | None = None) -> Value:
        """`within`: the seconds for which an answer will do, if this call needs a newer one."""
        asked = self._asked
        while asked and next(iter(asked.values())).is_older_than(self._seconds):
            asked.popitem(last=False)
        if key not in asked or asked[key].is_older_than(within or self._seconds):
            answer = abandonable(asyncio.create_task(self._ask(key)))
            asked[key] = _Question(asyncio.get_running_loop().time(), answer)
            asked.move_to_end(key)
        value: Value = await asyncio.shield(asked[key].answer)
        return value

    def close(self) -> None:
        for question in self._asked.values():
            question.answer.cancel()
