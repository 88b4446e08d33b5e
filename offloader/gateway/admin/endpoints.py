"""Which calls concern the cold part. All others go to the broker exactly as they came.

Paths are read as a broker reads them: it removes no dots and no doubled slashes, ignores what
follows a semicolon in a segment, and decodes a name only after it has found the call.
"""

import re
from collections.abc import Awaitable
from urllib.parse import unquote, unquote_plus

import httpx

from offloader.gateway.admin import messages, resetting, skipping, stats, subscriptions
from offloader.gateway.admin.call import ROOT, AdminContext, Call, RefusedError
from offloader.gateway.admin.namespaces import NamespaceCall
from offloader.gateway.admin.skipping import Handler, unless_a_cold_reader
from offloader.gateway.admin.upstream import HttpRequest, redirecting
from offloader.topics import SCHEME, partition_named

_OF_A_TOPIC: dict[str, Handler] = {
    "GET /stats": stats.stats,
    "GET /partitioned-stats": stats.partitioned_stats,
    "GET /internalStats": stats.internal_stats,
    "GET /partitioned-internalStats": stats.internal_stats,
    "PUT /backlogSize": stats.backlog_size,
    "GET /examinemessage": messages.examine,
    "GET /ledger/{long}/entry/{long}": messages.get_by_id,
    "GET /messageid/{long}": messages.id_by_time,
    "GET /lastMessageId": messages.last_id,
    "POST /all_subscription/expireMessages/{int}": skipping.expire_all_by_age,
    "DELETE /truncate": skipping.truncate,
}
_OF_A_SUBSCRIPTION: dict[str, Handler] = {
    "PUT ": subscriptions.create,
    "DELETE ": subscriptions.delete,
    "GET /properties": subscriptions.get_properties,
    "PUT /properties": subscriptions.set_properties,
    "POST /resetcursor": resetting.reset_to_id,
    "POST /resetcursor/{long}": resetting.reset_to_time,
    "POST /skip/{int}": unless_a_cold_reader(skipping.skip),
    "POST /skip_all": unless_a_cold_reader(skipping.clear),
    "POST /expireMessages": unless_a_cold_reader(skipping.expire_by_id),
    "POST /expireMessages/{int}": unless_a_cold_reader(skipping.expire_by_age),
    "POST /analyzeBacklog": stats.analyze_backlog,
    "GET /position/{int}": messages.peek,
}
_NUMBER = re.compile(r"[+-]?[0-9]{1,32}")
_BAD_ESCAPE = re.compile("%(?![0-9a-fA-F]{2})")


async def answer(context: AdminContext, request: HttpRequest) -> httpx.Response:
    if (own := _own_answer(context, request)) is None:
        return await context.upstream.send(request)
    try:
        reply = await own
    except RefusedError as error:
        reply = error.reply
    # What was redirected may be one of our further calls, which the caller must not repeat.
    is_redirect = reply.status_code == httpx.codes.TEMPORARY_REDIRECT
    return redirecting(request, reply) if is_redirect else reply


def _own_answer(context: AdminContext, request: HttpRequest) -> Awaitable[httpx.Response] | None:
    if not request.path.startswith(ROOT) or _BAD_ESCAPE.search(request.path):
        return None
    segments = [each.partition(";")[0] for each in request.path.removeprefix(ROOT).split("/")]
    if segments[-1] == "":
        segments.pop()
    match segments if all(segments) else []:
        case ["persistent", tenant, namespace, topic, *rest]:
            url = f"{SCHEME}{unquote(tenant)}/{unquote(namespace)}/{unquote_plus(topic)}"
            return _of_a_topic(context, request, url, rest)
        case ["namespaces", tenant, namespace, *rest] if request.method == "POST":
            return _of_a_namespace(context, request, unquote(tenant), unquote(namespace), rest)
    return None


def _of_a_topic(
    context: AdminContext, request: HttpRequest, url: str, rest: list[str]
) -> Awaitable[httpx.Response] | None:
    if (topic := partition_named(url.encode())) is None:
        return None
    name, table = None, _OF_A_TOPIC
    if rest[:1] == ["subscription"] and rest[1:]:
        if _BAD_ESCAPE.search(once := unquote(rest[1])):
            return None
        name, table, rest = unquote_plus(once), _OF_A_SUBSCRIPTION, rest[2:]  # decoded twice
    call = Call(context, request, topic, name, "".join(f"/{each}" for each in rest))
    for route, handler in table.items():
        method, *template = route.replace(" ", "").split("/")
        if method == request.method and (numbers := _numbers_in(rest, template)) is not None:
            return handler(call, *numbers)
    return None


def _numbers_in(segments: list[str], template: list[str]) -> list[int] | None:
    """None unless they fit the template."""
    if len(segments) != len(template):
        return None
    numbers = []
    for found, wanted in zip(segments, template, strict=True):
        if limit := {"{int}": 2**31, "{long}": 2**63}.get(wanted):
            if not (_NUMBER.fullmatch(text := unquote(found)) and -limit <= int(text) < limit):
                return None
            numbers.append(int(text))
        elif found != wanted:
            return None
    return numbers


def _of_a_namespace(
    context: AdminContext, request: HttpRequest, tenant: str, namespace: str, rest: list[str]
) -> Awaitable[httpx.Response] | None:
    bundle = None
    if rest and rest[0].startswith("0x"):
        bundle, *rest = rest
    call = NamespaceCall(context, request, tenant, namespace, bundle)
    match rest:
        case ["clearBacklog"]:
            return call.clear_all()
        case ["clearBacklog", name]:
            return call.clear(unquote(name))
        case ["unsubscribe", name]:
            return call.unsubscribe(unquote(name))
    return None
