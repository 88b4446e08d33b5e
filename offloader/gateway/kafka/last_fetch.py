"""What a connection's last Fetch left undone, so that no partition is left out for long."""

import math
from typing import NamedTuple

from offloader.gateway.kafka.reads import KEPT_SECONDS

Partition = tuple[str, int]  # as the client names it

_LINGER_SECONDS = 0.02
_LINGER_AFTER_PAUSE_SECONDS = 1.0


class LastFetch(NamedTuple):
    answered_at: float = math.inf
    unfinished: frozenset[Partition] = frozenset()  # Their reads go on.
    first_passed_over: Partition | None = None

    def in_turn(self, asked: list[Partition]) -> list[Partition]:
        """The client's own order will not do: librdkafka moves on by just one in each Fetch."""
        start = asked.index(self.first_passed_over) if self.first_passed_over in asked else 0
        return sorted(asked[start:] + asked[:start], key=lambda each: each not in self.unfinished)

    def linger(self, now: float) -> float:
        """Seconds for the other partitions, once one has records.

        No read is kept over a long pause, so slow partitions would start afresh and lose each time.
        """
        has_paused = now - self.answered_at >= KEPT_SECONDS
        return _LINGER_AFTER_PAUSE_SECONDS if has_paused else _LINGER_SECONDS
