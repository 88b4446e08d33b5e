"""`clear-backlog` and `unsubscribe` for a whole namespace, or for one of its bundles."""

import httpx

from offloader.broker.admin.paths import path_part, topic_path
from offloader.gateway.admin.broker_stats import broker_stats, refuse_cold_readers
from offloader.gateway.admin.call import (
    ROOT,
    AdminContext,
    Call,
    RefusedError,
    for_each,
    is_not_found,
    on_all,
    require,
)
from offloader.gateway.admin.skipping import OTHERS_MOVED, clear, clear_cold
from offloader.gateway.admin.subscriptions import delete_cursor
from offloader.gateway.admin.upstream import HttpRequest
from offloader.topics import Topic, partition_named

_REPLICATOR_PREFIX = "pulsar.repl."


class NamespaceCall:
    def __init__(
        self,
        context: AdminContext,
        request: HttpRequest,
        tenant: str,
        namespace: str,
        bundle: str | None,
    ) -> None:
        self._place = f"{path_part(tenant)}/{path_part(namespace)}"
        self._bundle = bundle
        # What is done to one topic at a time is always to clear a subscription's backlog.
        self._call = Call(context, request, Topic(tenant, namespace, ""), None, "/skip_all")

    async def clear_all(self) -> httpx.Response:
        """One subscription at a time, so that the hold keeps what is not yet copied."""
        found = await broker_stats(await self._partitions())
        calls = [
            stats.call.about(stats.call.topic, name)
            for stats in found
            for name in (
                *stats.all_but_the_hold,
                *(_REPLICATOR_PREFIX + cluster for cluster in stats.found["replication"]),
            )
        ]
        is_ours = any(stats.has_hold or stats.with_cold_backlog for stats in found)
        reply = require(await (on_all(_clear_if_there, calls) if is_ours else self._forward()))
        await refuse_cold_readers(found, OTHERS_MOVED)
        return reply

    async def clear(self, name: str) -> httpx.Response:
        reply = await self._forward()
        # Where one topic lacks the subscription, the broker fails, and yet clears the others.
        is_partial = reply.is_server_error or is_not_found(reply)
        if reply.is_success or is_partial:
            found = await broker_stats(await self._partitions(name))
            cold = [stats.call for stats in found if name in stats.with_cold_backlog]
            await (on_all(_clear_if_there, cold) if is_partial else for_each(clear_cold, cold))
            await refuse_cold_readers(found, OTHERS_MOVED)
        return reply

    async def unsubscribe(self, name: str) -> httpx.Response:
        reply = require(await self._forward())
        await for_each(delete_cursor, await self._partitions(name))
        return reply

    async def _forward(self) -> httpx.Response:
        return await self._call.context.upstream.send(self._call.request)

    async def _partitions(self, subscription: str | None = None) -> list[Call]:
        names = require(await self._call.send("GET", f"{ROOT}persistent/{self._place}")).json()
        topics = filter(None, (partition_named(name.encode()) for name in names))
        calls = [self._call.about(topic, subscription) for topic in topics]
        if self._bundle is None:
            return calls
        bundles = await for_each(_bundle_of, calls)
        return [call for call, bundle in zip(calls, bundles, strict=True) if bundle == self._bundle]


async def _bundle_of(call: Call) -> str:
    reply = await call.send("GET", f"/lookup/v2/topic/{topic_path(call.topic)}/bundle")
    return require(reply).text.strip('"')


async def _clear_if_there(call: Call) -> httpx.Response:
    try:
        return await clear(call)
    except RefusedError as error:
        return httpx.Response(httpx.codes.NO_CONTENT) if is_not_found(error.reply) else error.reply
