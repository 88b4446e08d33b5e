"""The signals that ask a process to stop."""

import signal
from collections.abc import Iterable


def stop_signals() -> list[signal.Signals]:
    """Without SIGHUP if it is ignored, as it is under `nohup`."""
    is_ignored = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if is_ignored else [signal.SIGHUP])]


def is_insistent(number: int) -> bool:
    """Whether it means "at once" after another. A terminal that closes may send SIGHUP twice."""
    return number != signal.SIGHUP


def die_at_the_next(numbers: Iterable[int]) -> None:
    """For a process that has begun to stop, in case cleaning up hangs."""
    for number in numbers:
        signal.signal(number, signal.SIG_DFL if is_insistent(number) else lambda *_: None)
