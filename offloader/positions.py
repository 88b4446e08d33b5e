"""Places in a partition's log."""

from typing import NamedTuple


class Position(NamedTuple):
    """Orders as the log does. A batch index of -1 is the entry itself, before any of its items."""

    ledger: int
    entry: int
    batch: int = -1

    def __str__(self) -> str:
        return f"{self.ledger}:{self.entry}"

    @property
    def is_inside_ledger(self) -> bool:
        """Whether it shows that its ledger had entries, as the mere start of one does not."""
        return self.entry > 0 or self.batch >= 0

    def as_message(self) -> "Position":
        """The same start, for the id of a message. Even a ledger's first is then inside it."""
        return self._replace(batch=0) if self.entry == 0 and self.batch < 0 else self

    def next_entry(self) -> "Position":
        return Position(self.ledger, self.entry + 1)

    def next_message(self) -> "Position":
        return self.next_entry() if self.batch < 0 else self._replace(batch=self.batch + 1)


EARLIEST = Position(-1, -1)
LATEST = Position(2**63 - 1, 2**63 - 1)

# From the first position up to, but not including, the second.
Span = tuple[Position, Position]
