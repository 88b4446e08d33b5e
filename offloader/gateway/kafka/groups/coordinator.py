"""This gateway's part in coordinating one group. The group itself is in the bucket.

Each round reads the group, applies all the changes that wait, and writes it back on the condition
that nobody else has. Nothing is answered before that, so no gateway owns the group or is missed.
"""

import asyncio
import math
import random
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Protocol

from kio.schema.errors import ErrorCode

from offloader.catalog.groups import Group, StoredGroup
from offloader.gateway.kafka.groups.membership import GroupError
from offloader.gateway.kafka.groups.sessions import Sessions

Change = Callable[[Group], Group]

_ANSWER_SECONDS = 10.0
_POLL_SECONDS = 0.2
_TRUST_SECONDS = 1.0
_IDLE_SECONDS = 15.0
_AFTER_CONFLICT_SECONDS = 0.05
_AFTER_FAILURE_SECONDS = 1.0


class GroupStorage(Protocol):
    async def load(self, name: str) -> StoredGroup: ...

    async def save(self, group: Group, etag: str | None) -> bool: ...

    def code_of(self, name: str, error: Exception) -> ErrorCode: ...


class _Request(NamedTuple):
    change: Change
    member_id: str
    answer: asyncio.Future[Group]


class Coordinator:
    def __init__(self, name: str, storage: GroupStorage) -> None:
        self._name = name
        self._storage = storage
        self._now = asyncio.get_running_loop().time
        self._sessions = Sessions()
        self._waiting: list[_Request] = []
        self._is_asked = asyncio.Event()
        self._is_urgent = asyncio.Event()
        self._asked_at = self._now()
        self._read_at = -math.inf
        self._was_late = self._is_stopped = False
        self.latest = Group(name=name)
        """As this gateway last saw it."""

    async def apply(self, change: Change, member_id: str = "", *, is_poll: bool = False) -> Group:
        """The group as it is stored with the change, and perhaps with later ones.

        Unless `change` raises GroupError, this counts as a heartbeat of the member. A poll waits
        for the next round instead of starting one.
        """
        request = _Request(change, member_id, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        self._asked_at = self._now()
        self._is_asked.set()
        if not is_poll:
            self._is_urgent.set()
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                return await request.answer
        except TimeoutError:
            self._was_late = True
            raise GroupError(ErrorCode.coordinator_not_available) from None

    async def heartbeat(self, check: Change, member_id: str) -> Group:
        """As `apply`, but without a round if the last one is recent and has nothing against it."""
        now = self._now()
        if now - self._read_at < _TRUST_SECONDS and not self._waiting:
            with suppress(GroupError):
                if member := check(self.latest).member(member_id):
                    self._sessions.hear(member, now)
                    if not self._sessions.is_renewal_due(now):
                        return self.latest
        return await self.apply(check, member_id)

    async def run(self) -> None:
        """Until there is nothing left to do."""
        while await self._until_due():
            self._is_urgent.clear()
            requests = list(self._waiting)
            try:
                if not await self._round(requests):
                    self._is_urgent.set()
                    await asyncio.sleep(random.uniform(0, _AFTER_CONFLICT_SECONDS))
            except Exception as error:
                # Nobody may have been able to show a heartbeat, so every session starts again.
                self._sessions, self._read_at = Sessions(), -math.inf
                self.refuse_all(self._storage.code_of(self._name, error))
                await asyncio.sleep(_AFTER_FAILURE_SECONDS)
            self._waiting = [each for each in self._waiting if not each.answer.done()]

    def stop(self) -> None:
        """`run` ends as soon as no request waits."""
        self._is_stopped = True
        self._is_asked.set()

    def refuse_all(self, code: ErrorCode) -> None:
        for _, _, answer in self._waiting:
            if not answer.done():
                answer.set_exception(GroupError(code))

    async def _until_due(self) -> bool:
        while not self._waiting:
            now, expiry, end = self._now(), self._sessions.next_expiry, self._watch_until()
            if min(expiry, end) <= now:
                return expiry <= end
            self._is_asked.clear()
            await _wait(self._is_asked, min(expiry, end) - now)
        await _wait(self._is_urgent, _POLL_SECONDS)
        return True

    def _watch_until(self) -> float:
        """Long enough to expel those who are dead by now, even if nobody asks again."""
        if self._is_stopped:
            return -math.inf
        longest_ms = max((each.session_timeout_ms for each in self.latest.members), default=0)
        idle_seconds = _IDLE_SECONDS if self.latest.exists else 0
        return self._asked_at + 2 * longest_ms / 1000 + idle_seconds

    async def _round(self, requests: list[_Request]) -> bool:
        """False if another gateway wrote first. The requests then wait for the next round."""
        read_at = self._now()
        stored = await self._storage.load(self._name)
        now, loaded = self._now(), stored.group.changed(name=self._name)
        if self._was_late:  # as after a failure
            self._sessions, self._was_late = Sessions(), False
        self._sessions.observe(loaded, now)
        group, refusals = self._changed(loaded, requests, now)
        # A heartbeat that came during the read has yet to be heard.
        group = self._sessions.without_overdue(group, read_at)
        if group != loaded or self._sessions.is_renewal_due(now):
            word = secrets.token_hex(8)
            group = self._sessions.renewed(group, word)
            if not await self._storage.save(group, stored.etag):
                return False
            self._sessions.note_renewal(group, word, now)
            self._sessions.observe(group, self._now())
        self.latest, self._read_at = group, read_at
        for _, _, answer in requests:
            if answer.done():
                continue
            if refusal := refusals.get(answer):
                answer.set_exception(refusal)
            else:
                answer.set_result(group)
        return True

    def _changed(
        self, group: Group, requests: list[_Request], now: float
    ) -> tuple[Group, dict[asyncio.Future[Group], GroupError]]:
        refusals = {}
        for change, member_id, answer in requests:
            if answer.done():
                continue
            try:
                group = change(group)
            except GroupError as error:
                refusals[answer] = error
                continue
            if member := group.member(member_id):
                self._sessions.hear(member, now)
        return group, refusals


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
