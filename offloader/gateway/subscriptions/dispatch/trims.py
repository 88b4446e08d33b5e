"""Notices when the broker deletes what a subscription that is not durable has yet to be sent.

A broker moves such a subscription past deleted ledgers without a word. It deletes only a prefix of
them, so one refresh of the hot start shows whether it has done so.
"""

from offloader.positions import Position

_SECONDS_OF_SILENCE = 5.0
# So that the end of a ledger is known before it is deleted, and the store need not be asked.
_SECONDS_BETWEEN_ROUTINE_REFRESHES = 60.0
ROUTINE_MAX_AGE_MILLIS = 30_000  # A routine one may use what another reader has found.


class TrimDetector:
    """There are three reasons to refresh: a jump to another ledger, silence, and routine."""

    def __init__(self, hot_start: Position, now: float, *, has_broker: bool = True) -> None:
        self.hot_start = hot_start
        self._has_broker = has_broker
        self._checked_ledger = -1
        self._refreshed_at = now
        self._was_active = False
        self._is_in_doubt = False
        self.is_due = False
        self.is_routine = False

    def has_checked(self, ledger: int) -> bool:
        """Whether a jump to that ledger is known to pass over nothing after the hot start."""
        return ledger <= self._checked_ledger

    def note_activity(self) -> None:
        self._was_active = True

    def note_rewind(self) -> None:
        self._checked_ledger = -1

    def note_refresh(self, hot_start: Position, buffered_ledger: int, now: float) -> None:
        """`buffered_ledger` is the newest that the broker had sent from when the refresh began."""
        self.hot_start = max(self.hot_start, hot_start)
        self._checked_ledger = max(self._checked_ledger, buffered_ledger)
        self._refreshed_at = now
        self._is_in_doubt = self.is_due = self.is_routine = False

    def tick(self, now: float, *, is_waiting: bool) -> None:
        """When all that follows a reader is deleted, there is no jump, only silence."""
        age = now - self._refreshed_at
        if self._was_active:
            self._was_active, self._is_in_doubt = False, True
        elif is_waiting and age >= _SECONDS_OF_SILENCE:
            self.is_due |= self._is_in_doubt or not self._has_broker
        self.is_routine = age >= _SECONDS_BETWEEN_ROUTINE_REFRESHES
