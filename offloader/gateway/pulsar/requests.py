"""Requests of one client that the gateway answers itself, in their own time."""

from collections.abc import Awaitable, Callable
from typing import Any

from offloader.errors import OffloaderError
from offloader.gateway.cold.history import NotAllowedError
from offloader.gateway.pulsar.link import Link
from offloader.gateway.services import Services
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from offloader.wire.frames import body_of

# Stock clients keep at most 5,000 lookups under way.
_MAX_UNDER_WAY = 10_000

_UNASKED = -1  # the request id of what a broker sends of its own accord

# Gives the reply, or None if somebody else will send one.
_Work = Callable[[], Awaitable[Command | None]]


def error_reply(code: int, reason: str) -> Command:
    return Command(type=Command.ERROR, error=pb.Error(error=code, message=reason.encode()))


def closing_notice(consumer_id: int) -> pb.ConsumerRequest:
    """The CLOSE_CONSUMER after which a client subscribes again."""
    return pb.ConsumerRequest(consumer_id=consumer_id, request_id=_UNASKED)


class ConsumerGoneError(OffloaderError):
    def __init__(self) -> None:
        super().__init__("The consumer was closed.")


class Requests:
    """Runs the work behind each request as a task, and turns its failure into a refusal."""

    def __init__(self, client: Link, services: Services) -> None:
        self.under_way = 0
        self.client = client
        self._services = services

    def start(self, request: Any, purpose: str, work: _Work) -> None:
        if not self.refuses_for_load(request):
            self.under_way += 1
            self._services.spawn(self._finish(request, purpose, work))

    def refuses_for_load(self, request: Any) -> bool:
        if is_full := self.under_way >= _MAX_UNDER_WAY:
            self.refuse(request, "Too many requests are under way.", pb.TOO_MANY_REQUESTS)
        return is_full

    def answer(self, request: Any, reply: Command) -> None:
        body = body_of(reply)
        body.request_id = request.request_id
        self.client.send(reply.type, body)

    def refuse(self, request: Any, reason: str, code: int = pb.SERVICE_NOT_READY) -> None:
        if isinstance(request, pb.Lookup):
            failed = pb.LookupResponse(
                result=pb.LookupResponse.FAILED, error=code, message=reason.encode()
            )
            self.answer(request, Command(type=Command.LOOKUP_RESPONSE, lookup_response=failed))
        else:
            self.answer(request, error_reply(code, reason))

    def refuse_connection(self, reason: str, code: int = pb.SERVICE_NOT_READY) -> None:
        self.refuse(pb.Success(request_id=_UNASKED), reason, code)

    async def _finish(self, request: Any, purpose: str, work: _Work) -> None:
        try:
            if reply := await work():
                self.answer(request, reply)
        except ConsumerGoneError as error:
            self.refuse(request, str(error), pb.CONSUMER_NOT_FOUND)
        except NotAllowedError as error:
            self.refuse(request, str(error), pb.NOT_ALLOWED)
        except Exception as error:
            if self.client.closed.done():
                return
            self._services.report(f"Cannot {purpose}", error)
            # The cause names the bucket and its keys, which are the operator's business.
            reason = f"The gateway cannot {purpose} ({type(error).__name__}). Its log says why."
            may_retry = isinstance(request, pb.Lookup | pb.Subscribe)
            code = pb.SERVICE_NOT_READY if may_retry else pb.PERSISTENCE_ERROR
            self.refuse(request, reason, code)
        finally:
            self.under_way -= 1
