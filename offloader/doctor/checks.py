"""What the checks of the broker and of the bucket share."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import timedelta

from offloader.errors import OffloaderError
from offloader.findings import Code, Finding, Level
from offloader.jobs.failures import finding_of
from offloader.units import format_duration, now_millis

_NOTABLE_SKEW = timedelta(seconds=30)
_HARMFUL_SKEW = timedelta(minutes=5)


def guarded(check: Code, findings: Iterable[Finding]) -> Iterator[Finding]:
    """A check that fails is a finding like any other."""
    try:
        yield from findings
    except OffloaderError as error:
        yield replace(finding_of(error), level=Level.ERROR, check=check)


def compare_clocks(code: Code, server: str, its_time: int | None) -> Finding:
    """Ages are the difference between a server's timestamps and this machine's clock."""
    if its_time is None:
        return Finding(code, Level.NOTE, f"The {server} does not tell its time.")
    skew = timedelta(milliseconds=now_millis() - its_time)
    if abs(skew) < _NOTABLE_SKEW:
        return Finding(code, Level.OK, f"This machine's clock agrees with the {server}'s.")
    side = "ahead of" if skew > timedelta() else "behind"
    return Finding(
        code,
        Level.RISK if abs(skew) >= _HARMFUL_SKEW else Level.WARNING,
        f"This machine's clock is {format_duration(abs(skew))} {side} the {server}'s, so ages and "
        "margins are off by as much.",
        "Synchronise the clock of whichever is wrong:",
        ("timedatectl", "set-ntp", "true"),
    )
