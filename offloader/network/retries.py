"""The retry loop under every call to the broker or the store.

Each of the two has a policy of its own, which says how long to pause and when to give up.
"""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import tenacity
from tenacity.wait import wait_base

from offloader.errors import OffloaderError

log = logging.getLogger(__name__)

T = TypeVar("T")


class TransientError(Exception):
    """One attempt failed in a way that may pass. A policy that gives up raises UnavailableError."""


class UnreachableError(TransientError):
    """No connection could be made, or it broke."""


class SilenceError(UnreachableError):
    """No answer came in time."""


@dataclass(frozen=True)
class RetryLoop:
    pause: wait_base
    closed: threading.Event
    """Once it is set, pauses end and no attempt starts."""
    closed_error: Callable[[str], OffloaderError]
    """What a call with that purpose then raises."""
    on_answer: Callable[[], None]
    """Called when the server has answered, be it with a refusal."""

    def run(
        self,
        purpose: str,
        attempt: Callable[[], T],
        stop: Callable[[tenacity.RetryCallState], bool],
    ) -> T:
        """Repeat `attempt` while it raises TransientError. At `stop`, the last one is raised."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            wait=self.pause,
            stop=stop,
            sleep=self._sleep,
            reraise=True,
        )
        result: T = retrying(self._attempt, purpose, attempt)
        return result

    def _attempt(self, purpose: str, attempt: Callable[[], T]) -> T:
        if self.closed.is_set():
            raise self.closed_error(purpose)
        try:
            result = attempt()
        except TransientError as error:
            if self.closed.is_set():
                raise self.closed_error(purpose) from error
            log.debug("Could not %s: %s", purpose, error)
            raise
        except OffloaderError:
            self.on_answer()
            raise
        self.on_answer()
        return result

    def _sleep(self, seconds: float) -> None:
        self.closed.wait(seconds)
