"""What a client is told of a failure. That is only a code, so the log says why."""

import time

from kio.schema.errors import ErrorCode

from offloader.errors import DataLossError, OffloaderError, UnknownTopicError, UnreadableEntryError
from offloader.gateway.cold.history import NotAllowedError
from offloader.gateway.kafka.access import NotAuthenticatedError, TopicDeniedError
from offloader.gateway.offsets.log import OffsetOutOfRangeError
from offloader.gateway.services import Services

_SECONDS_BETWEEN_REPORTS = 60.0
_MAX_CAUSES = 20  # in that time, for each kind of error, so that an outage hides no gap


class UnsupportedVersionError(OffloaderError):
    """The request asks for what only a later version of it can."""


_OF_THE_CLIENT = {
    TopicDeniedError: ErrorCode.topic_authorization_failed,
    UnknownTopicError: ErrorCode.unknown_topic_or_partition,
    OffsetOutOfRangeError: ErrorCode.offset_out_of_range,
    UnsupportedVersionError: ErrorCode.unsupported_version,
}


class Failures:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._reported: dict[type, set[str]] = {}
        self._forget_at = 0.0

    def code_of(
        self, error: Exception, what: str, *, retry: ErrorCode, loss: ErrorCode | None = None
    ) -> ErrorCode:
        """`retry` is a code after which clients ask again, and `loss` one that they raise.

        Which codes those are depends on the request. With any other, a client may reset its offset.
        """
        if isinstance(error, NotAuthenticatedError):
            raise error
        code = next((c for kind, c in _OF_THE_CLIENT.items() if isinstance(error, kind)), None)
        if code is None:
            self._report(what, error)
            code = retry
            if isinstance(error, NotAllowedError):
                code = ErrorCode.topic_authorization_failed
            elif loss and isinstance(error, DataLossError | UnreadableEntryError):
                code = loss
        self._services.metrics.kafka_errors.labels(code.name).inc()
        return code

    def _report(self, what: str, error: Exception) -> None:
        """Only now and then, since clients ask again several times a second."""
        if time.monotonic() > self._forget_at:
            self._reported.clear()
            self._forget_at = time.monotonic() + _SECONDS_BETWEEN_REPORTS
        causes = self._reported.setdefault(type(error), set())
        if str(error) not in causes and len(causes) < _MAX_CAUSES:
            causes.add(str(error))
            self._services.report(what, error)
