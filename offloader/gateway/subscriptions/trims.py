"""Notices when the broker deletes what a subscription that is not durable has yet to be sent.

A broker moves such a subscription past deleted ledgers without a word. It deletes only a prefix of
them, so one look at the edge, the start of its oldest ledger, shows whether it has done so.
"""

from offloader.positions import Position

_SECONDS_OF_SILENCE = 5.0
# So that the end of a ledger is known before it is deleted, and the store need not be asked.
SECONDS_BETWEEN_ROUTINE_LOOKS = 60.0


class TrimDetector:
    """There are three reasons to look: a jump to another ledger, silence, and routine."""

    def __init__(self, edge: Position, now: float, *, has_broker: bool = True) -> None:
        self.edge = edge
        self._has_broker = has_broker
        self._checked_ledger = -1
        self._looked_at = now
        self._was_active = False
        self._is_in_doubt = False
        self.is_due = False
        self.is_routine = False

    def has_checked(self, ledger: int) -> bool:
        """Whether a jump to that ledger is known to pass over nothing after the edge."""
        return ledger <= self._checked_ledger

    def note_activity(self) -> None:
        self._was_active = True

    def note_rewind(self) -> None:
        self._checked_ledger = -1

    def note_look(self, edge: Position, held_ledger: int, now: float) -> None:
        """`held_ledger` is the newest that the broker had sent an entry of when the look began."""
        self.edge = max(self.edge, edge)
        self._checked_ledger = max(self._checked_ledger, held_ledger)
        self._looked_at = now
        self._is_in_doubt = self.is_due = self.is_routine = False

    def tick(self, now: float, *, is_waiting: bool) -> None:
        """When all that follows a reader is deleted, there is no jump, only silence."""
        age = now - self._looked_at
        if self._was_active:
            self._was_active, self._is_in_doubt = False, True
        elif is_waiting and age >= _SECONDS_OF_SILENCE:
            self.is_due |= self._is_in_doubt or not self._has_broker
        self.is_routine = age >= SECONDS_BETWEEN_ROUTINE_LOOKS
