"""`clear-backlog` and `unsubscribe` for a whole namespace, or for one of its bundles."""

import httpx

from offloader.broker.admin.paths import path_part, topic_path
from offloader.gateway.admin.call import (
    ROOT,
    Call,
    Context,
    RefusedError,
    for_each,
    on_all,
    require,
)
from offloader.gateway.admin.readers import refuse_cold_readers
from offloader.gateway.admin.skipping import (
    OTHERS_MOVED,
    clear,
    clear_cold,
    has_hold,
    names_but_the_hold,
    names_with_cold_backlog,
    with_stats,
)
from offloader.gateway.admin.subscriptions import forget
from offloader.gateway.admin.upstream import Request
from offloader.gateway.pulsar.names import partition_named
from offloader.topics import Topic

_REPLICATOR_PREFIX = "pulsar.repl."


class NamespaceCall:
    def __init__(
        self, context: Context, request: Request, tenant: str, namespace: str, bundle: str | None
    ) -> None:
        self._place = f"{path_part(tenant)}/{path_part(namespace)}"
        self._bundle = bundle
        self._request = request
        # What is done to one topic at a time is always to clear a subscription's backlog.
        self._call = Call(context, request, Topic(tenant, namespace, ""), None, "/skip_all")

    async def clear_all(self) -> httpx.Response:
        """One subscription at a time, so that the hold keeps what is not yet copied."""
        found = await with_stats(await self._partitions())
        calls = [
            call.about(call.topic, name)
            for call, stats in found
            for name in (
                *names_but_the_hold(call, stats),
                *(_REPLICATOR_PREFIX + cluster for cluster in stats["replication"]),
            )
        ]
        is_ours = any(has_hold(*each) or names_with_cold_backlog(each[1]) for each in found)
        reply = require(await (on_all(_clear_if_there, calls) if is_ours else self._forward()))
        await refuse_cold_readers(found, OTHERS_MOVED)
        return reply

    async def clear(self, name: str) -> httpx.Response:
        reply = await self._forward()
        # Where one topic lacks the subscription, the broker fails, and yet clears the others.
        is_partial = reply.is_server_error or reply.status_code == httpx.codes.NOT_FOUND
        if reply.is_success or is_partial:
            found = await with_stats([c.about(c.topic, name) for c in await self._partitions()])
            cold = [call for call, stats in found if name in names_with_cold_backlog(stats)]
            await (on_all(_clear_if_there, cold) if is_partial else for_each(clear_cold, cold))
            await refuse_cold_readers(found, OTHERS_MOVED)
        return reply

    async def unsubscribe(self, name: str) -> httpx.Response:
        reply = require(await self._forward())
        await for_each(forget, [call.about(call.topic, name) for call in await self._partitions()])
        return reply

    async def _forward(self) -> httpx.Response:
        return await self._call.context.upstream.send(self._request)

    async def _partitions(self) -> list[Call]:
        names = require(await self._call.send("GET", f"{ROOT}persistent/{self._place}")).json()
        topics = filter(None, (partition_named(name.encode()) for name in names))
        calls = [self._call.about(topic) for topic in topics]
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
        is_gone = error.reply.status_code == httpx.codes.NOT_FOUND
        return httpx.Response(httpx.codes.NO_CONTENT) if is_gone else error.reply
