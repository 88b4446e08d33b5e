"""How long to keep trying a broker."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import tenacity

from offloader.errors import BrokerUnavailableError, OffloaderError

log = logging.getLogger(__name__)

T = TypeVar("T")

CONNECT_SECONDS = 3.0
_BRIEF_SECONDS = 1.5
_SILENCES_BEFORE_PAUSE = 3
_PAUSE_SECONDS = 5.0
# A dead broker keeps its topics until its session expires, after as long as our default timeout.
_TIMEOUTS_FOR_A_FAILOVER = 2


class ClosedError(OffloaderError):
    """The call was made, or was still waiting, when the broker or the stream was closed."""

    def __init__(self) -> None:
        super().__init__("The connection to Pulsar was closed by this program.")


class TransientError(Exception):
    """One attempt failed in a way that may pass. `RetryPolicy.call` never lets it out."""


class UnreachableError(TransientError):
    """No connection could be made, or it broke."""


class SilenceError(UnreachableError):
    """No answer came in time."""


class OwnerDownError(UnreachableError):
    """The cluster answers, but sends us to a broker that does not."""


class RetryPolicy:
    """The retries of all calls to one endpoint, which learn from each other.

    An endpoint that never answered is probably misspelt, and is tried briefly. One that did gets
    `timeout` to come back. Once a call has spent that in vain, the calls after it do not wait
    again, though they still try: the fault may lie with one topic, or with one broker of many.
    """

    def __init__(self, endpoint: str, remedy: str, timeout: float, closed: threading.Event) -> None:
        self._endpoint = endpoint
        self._remedy = remedy
        self._timeout = timeout
        self._closed = closed
        self._ever_answered = False
        self._gave_up_at = float("-inf")
        self._worked_since = True
        self._silences = 0

    def call(self, purpose: str, attempt: Callable[[float], T]) -> T:
        """Repeat `attempt(seconds it may wait for an answer)` while it raises TransientError."""
        since_giving_up = time.monotonic() - self._gave_up_at
        if self._silences >= _SILENCES_BEFORE_PAUSE and since_giving_up < _PAUSE_SECONDS:
            raise self._unavailable(purpose, SilenceError("it has stopped answering"))
        allowed = self._timeout

        def is_spent(state: tenacity.RetryCallState) -> bool:
            nonlocal allowed
            if state.outcome and isinstance(state.outcome.exception(), OwnerDownError):
                self._ever_answered = True
                allowed = self._timeout * _TIMEOUTS_FOR_A_FAILOVER
            return self._is_spent(state, allowed)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            wait=tenacity.wait_exponential(0.05, max=1) + tenacity.wait_random(0, 0.1),
            stop=is_spent,
            sleep=self._sleep,
            reraise=True,
        )
        deadline = time.monotonic() + self._timeout
        try:
            return retrying(lambda: self._attempt(purpose, attempt, deadline))
        except TransientError as error:
            self._gave_up_at = time.monotonic()
            self._worked_since = False
            self._silences = self._silences + 1 if isinstance(error, SilenceError) else 0
            raise self._unavailable(purpose, error) from error

    def _attempt(self, purpose: str, attempt: Callable[[float], T], deadline: float) -> T:
        if self._closed.is_set():
            raise ClosedError
        seconds_left = 0 if self._seems_down() else deadline - time.monotonic()
        try:
            result = attempt(min(self._timeout, max(seconds_left, CONNECT_SECONDS)))
        except TransientError as error:
            if self._closed.is_set():
                raise ClosedError from error
            self._ever_answered |= not isinstance(error, UnreachableError)
            log.debug("Could not %s: %s", purpose, error)
            raise
        except OffloaderError:
            self._note_answer()
            raise
        self._note_answer()
        return result

    def _note_answer(self) -> None:
        self._ever_answered = self._worked_since = True
        self._silences = 0

    def _is_spent(self, state: tenacity.RetryCallState, allowed: float) -> bool:
        seconds = state.seconds_since_start or 0
        if self._seems_down():
            return True
        if self._gave_up_lately() or not self._ever_answered:
            return seconds >= min(self._timeout, _BRIEF_SECONDS)
        # A connection that died in silence uses up the timeout, yet a new one may well work.
        return seconds >= allowed and state.attempt_number > 1

    def _seems_down(self) -> bool:
        return self._gave_up_lately() and not self._worked_since

    def _gave_up_lately(self) -> bool:
        return time.monotonic() - self._gave_up_at < self._timeout

    def _sleep(self, seconds: float) -> None:
        self._closed.wait(seconds)

    def _unavailable(self, purpose: str, error: TransientError) -> BrokerUnavailableError:
        if isinstance(error, UnreachableError):
            return BrokerUnavailableError(
                f"Cannot reach Pulsar at {self._endpoint} to {purpose}: {error}. {self._remedy}"
            )
        return BrokerUnavailableError(
            f"Pulsar at {self._endpoint} kept failing to {purpose}: {error}. See the broker's log."
        )
