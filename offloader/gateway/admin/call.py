"""One admin call about a topic, and the further calls that are made in its caller's name."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import httpx

from offloader.broker.admin.paths import subscription_path, topic_path
from offloader.catalog.counting import EntryCounter
from offloader.gateway.admin.cold_part import ColdPart
from offloader.gateway.admin.upstream import HttpRequest, Upstream
from offloader.gateway.services import Services
from offloader.gateway.subscriptions.registry import Subscriptions
from offloader.topics import UNPARTITIONED, Topic

Item = TypeVar("Item")
Result = TypeVar("Result")

ROOT = "/admin/v2/"
WARNING = "offloader.warning"  # a property, which says what an answer lacks

_AT_ONCE = 8
_JSON = b"application/json"


class RefusedError(Exception):
    """The call ends here, with this answer."""

    def __init__(self, reply: httpx.Response) -> None:
        self.reply = reply


def is_not_found(reply: httpx.Response) -> bool:
    return reply.status_code == httpx.codes.NOT_FOUND


def require(reply: httpx.Response) -> httpx.Response:
    if not reply.is_success:
        raise RefusedError(reply)
    return reply


@dataclass(frozen=True)
class AdminContext:
    """What all calls share."""

    upstream: Upstream
    subscriptions: Subscriptions
    counter: EntryCounter


@dataclass(frozen=True)
class Call:
    """Paths are written anew from its names, so the broker judges the very names that we act on."""

    context: AdminContext
    request: HttpRequest
    topic: Topic
    subscription: str | None
    action: str
    """What follows those names in the path."""

    def about(self, topic: Topic, subscription: str | None = None) -> Self:
        """The same call for one partition, or one subscription."""
        return replace(self, topic=topic, subscription=subscription or self.subscription)

    @property
    def name(self) -> str:
        assert self.subscription is not None
        return self.subscription

    @property
    def services(self) -> Services:
        return self.context.subscriptions.services

    def cold_part(self) -> ColdPart:
        """It is read with the gateway's own rights, so get the broker's yes first."""
        return ColdPart(self.services, self.context.counter, self.topic)

    async def refreshed_cold_part(self) -> ColdPart:
        await (cold := self.cold_part()).refresh()
        return cold

    async def forward(self, **changes: Any) -> httpx.Response:
        """The call as it came, apart from those fields of its request."""
        changes = {"path": self._path(self.action, self.subscription)} | changes
        return await self.context.upstream.send(self.request._replace(**changes))

    async def ask(self, method: str, action: str, body: Any = None) -> httpx.Response:
        """Another call about the same subscription."""
        return await self.send(method, self._path(action, self.subscription), body)

    async def ask_topic(self, action: str, query: str = "") -> httpx.Response:
        return await self.send("GET", self._path(action, None), query=query)

    async def send(
        self, method: str, path: str, body: Any = None, query: str = ""
    ) -> httpx.Response:
        headers = [
            *(each for each in self.request.headers if each[0] not in (b"accept", b"content-type")),
            (b"content-type", _JSON),
        ]
        content = b"" if body is None else json.dumps(body).encode()
        return await self.context.upstream.send(HttpRequest(method, path, query, headers, content))

    async def parts(self) -> list[Self]:
        """The same call for each partition, or itself if the topic has none."""
        if self.topic.index != UNPARTITIONED:
            return [self]
        reply = await self.ask_topic("/partitions", "checkAllowAutoCreation=false")
        count = 0 if is_not_found(reply) else require(reply).json()["partitions"]
        return [self.about(self.topic.partition(index)) for index in range(count)] or [self]

    async def is_partitioned(self) -> bool:
        return (await self.parts())[0] is not self

    def _path(self, action: str, subscription: str | None) -> str:
        if subscription is None:
            return ROOT + topic_path(self.topic) + action
        return ROOT + subscription_path(self.topic, subscription) + action


async def on_all(
    work: Callable[[Item], Awaitable[httpx.Response]], items: Iterable[Item]
) -> httpx.Response:
    """As a broker spreads a call over partitions: the first failure, once all are done."""
    replies = await for_each(work, items)
    done = httpx.Response(httpx.codes.NO_CONTENT)
    return next((reply for reply in replies if not reply.is_success), done)


async def for_each(
    work: Callable[[Item], Awaitable[Result]], items: Iterable[Item]
) -> list[Result]:
    """A few at a time. One that fails cuts no other short."""
    slots = asyncio.Semaphore(_AT_ONCE)

    async def in_slot(item: Item) -> Result:
        async with slots:
            return await work(item)

    tasks = [asyncio.create_task(in_slot(item)) for item in items]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]


def edited(reply: httpx.Response, value: Any) -> httpx.Response:
    """The same answer with another JSON body."""
    return httpx.Response(reply.status_code, headers=reply.headers, content=json.dumps(value))
