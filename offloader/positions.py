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
        """Whether something comes before it in its ledger."""
        return self.entry > 0 or self.batch > 0

    def next_entry(self) -> "Position":
        return Position(self.ledger, self.entry + 1)

    def next_message(self) -> "Position":
        return self.next_entry() if self.batch < 0 else self._replace(batch=self.batch + 1)


EARLIEST = Position(-1, -1)
LATEST = Position(2**63 - 1, 2**63 - 1)
