"""The one retry loop for the store, and the memory of an outage that keeps it short."""

import logging
import threading
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import tenacity

from offloader.errors import OffloaderError, StoreUnavailableError
from offloader.store.interface import StoreClosedError
from offloader.store.s3.failures import StallError, TransientError
from offloader.store.s3.sockets import Sockets

T = TypeVar("T")
log = logging.getLogger(__name__)

MOST_TRIES = 10
LEAST_TRIES = 3
FIRST_CONTACT_SECONDS = 1.5
LONGEST_PAUSE = 5.0


class _Outage(NamedTuple):
    until: float
    failure: TransientError


class Retries:
    """Up to ten tries over some 15 s, or three if they stall. A shorter timeout shortens all.

    Once a call has spent that, an outage is assumed for one timeout. Other calls then get one
    try, or none if trying means a stall. Any answer ends the outage, so one bad key stops no other.
    """

    def __init__(self, where: str, timeout: float, sockets: Sockets) -> None:
        self._where = where
        self._timeout = timeout
        self._sockets = sockets
        self._closed = threading.Event()
        self._outage: _Outage | None = None
        self._answered_at = 0.0
        longest = min(LONGEST_PAUSE, timeout / 6)
        half_pause = {"multiplier": longest / 100, "max": longest / 2}
        self._pause = tenacity.wait_exponential(**half_pause) + tenacity.wait_random_exponential(
            **half_pause
        )

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    def close(self) -> None:
        self._closed.set()

    def run(self, action: str, attempt: Callable[[], T]) -> T:
        """Repeat `attempt` while it raises TransientError."""
        outage = self._current_outage()
        if outage and isinstance(outage.failure, StallError) and not self.closed:
            raise self._unavailable(action, outage.failure)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            wait=self._pause,
            stop=self._should_stop,
            sleep=self._sleep,
            before_sleep=lambda state: _log_retry(action, state),
            reraise=True,
        )
        started = time.monotonic()
        try:
            result: T = retrying(self._try, action, attempt)
        except TransientError as failure:
            self._refuse_if_closed(action)
            now = time.monotonic()
            others_get_through = self._answered_at > (started + now) / 2
            if not others_get_through and not self._current_outage():
                # A fresh instance, since the failure's traceback keeps a request's body alive.
                self._outage = _Outage(now + self._timeout, type(failure)(*failure.args))
            raise self._unavailable(action, failure) from failure
        return result

    def _try(self, action: str, attempt: Callable[[], T]) -> T:
        self._refuse_if_closed(action)
        try:
            result = attempt()
        except OffloaderError:
            self._note_answer()
            raise
        self._note_answer()
        return result

    def _note_answer(self) -> None:
        self._answered_at = time.monotonic()
        self._outage = None

    def _should_stop(self, state: tenacity.RetryCallState) -> bool:
        elapsed = state.seconds_since_start or 0.0
        if self.closed or self._current_outage() or state.attempt_number >= MOST_TRIES:
            return True
        if not self._sockets.ever_connected:
            return elapsed + state.upcoming_sleep >= FIRST_CONTACT_SECONDS
        two_stalls = 2 * self._sockets.limit(self._timeout)
        return state.attempt_number >= LEAST_TRIES and elapsed >= two_stalls

    def _sleep(self, seconds: float) -> None:
        self._closed.wait(seconds)

    def _current_outage(self) -> _Outage | None:
        outage = self._outage
        return outage if outage and time.monotonic() < outage.until else None

    def _refuse_if_closed(self, action: str) -> None:
        if self.closed:
            raise StoreClosedError(f"Cannot {action}: the store has been closed.")

    def _unavailable(self, action: str, failure: TransientError) -> StoreUnavailableError:
        if not self._sockets.ever_connected:
            return StoreUnavailableError(
                f"Cannot reach the store at {self._where} ({failure}). "
                "Check that it is up, and store.endpoint_url."
            )
        return StoreUnavailableError(
            f"Cannot {action}: the store at {self._where} keeps failing ({failure}). "
            "Try again later."
        )


def _log_retry(action: str, state: tenacity.RetryCallState) -> None:
    failure = state.outcome.exception() if state.outcome else None
    log.debug("Try %d to %s failed (%s); trying again", state.attempt_number, action, failure)
