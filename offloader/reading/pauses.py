"""Waiting for messages that are yet to be published."""

from collections.abc import Iterator

_SHORTEST_SECONDS = 0.001
_LONGEST_SECONDS = 0.02


def idle_pauses() -> Iterator[float]:
    """How long to sleep after each look in a row that finds nothing."""
    pause = _SHORTEST_SECONDS
    while True:
        yield pause
        pause = min(pause * 2, _LONGEST_SECONDS)
