"""What a check found, and how to mend it."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta

from offloader.errors import OffloaderError
from offloader.jobs.findings import Level
from offloader.units import format_duration, now_millis

Command = tuple[str, ...]

_NOTABLE_SKEW = timedelta(seconds=30)
_HARMFUL_SKEW = timedelta(minutes=5)


@dataclass(frozen=True)
class Result:
    check: str
    level: Level | None  # None: it passed
    text: str
    remedy: str = ""
    command: Command = ()

    @property
    def shell_words(self) -> list[str]:
        return [_quote(word) for word in self.command]


def guarded(check: str, results: Iterable[Result]) -> Iterator[Result]:
    """A check that fails is a result like any other. Our errors name their own remedy."""
    try:
        yield from results
    except OffloaderError as error:
        yield Result(check, Level.ERROR, str(error))


def compare_clocks(server: str, its_time: int | None) -> Result:
    """Ages are the difference between a server's timestamps and this machine's clock."""
    check = f"{server}-clock"
    if its_time is None:
        return Result(check, Level.NOTE, f"The {server} does not tell its time.")
    skew = timedelta(milliseconds=now_millis() - its_time)
    if abs(skew) < _NOTABLE_SKEW:
        return Result(check, None, f"This machine's clock agrees with the {server}'s.")
    side = "ahead of" if skew > timedelta() else "behind"
    return Result(
        check,
        Level.RISK if abs(skew) >= _HARMFUL_SKEW else Level.WARNING,
        f"This machine's clock is {format_duration(abs(skew))} {side} the {server}'s, so ages and "
        "margins are off by as much.",
        "Synchronise the clock of whichever is wrong:",
        ("timedatectl", "set-ntp", "true"),
    )


def _quote(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # Cancellation characters must reach the shell without reaching the terminal.
    escaped = (chr(b) if chr(b).isalnum() and b < 128 else f"\\x{b:02x}" for b in word.encode())
    return f"$'{''.join(escaped)}'"
