"""Showing findings, and ending a command with the exit code that they call for."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from offloader.cli.output.terminal import say, styled
from offloader.jobs.findings import Finding, Level

if TYPE_CHECKING:
    from offloader.policy.margins import Margin

log = logging.getLogger(__name__)

_LOG_LEVELS = {
    Level.WARNING: logging.WARNING,
    Level.RISK: logging.WARNING,
    Level.ERROR: logging.ERROR,
    Level.LOSS: logging.ERROR,
}


def show_findings(findings: Iterable[Finding], *, notes: bool = True) -> None:
    """Notes are results, and go to stdout. The rest is logged; a shared cause is logged once."""
    alike: dict[object, list[Finding]] = defaultdict(list)
    for finding in findings:
        is_error = finding.level is Level.ERROR
        alike[finding.text.replace(str(finding.topic), "") if is_error else finding].append(finding)
    for first, *others in alike.values():
        if first.level is not Level.NOTE:
            more = f" The same for {len(others):,} more; --json lists them." if others else ""
            fields = {"finding": first.level, "topic": first.topic}
            log.log(_LOG_LEVELS[first.level], "%s%s", first, more, extra=fields)
        elif notes:
            say(styled("note: ", "cyan"), str(first))


def findings_json(findings: Iterable[Finding]) -> list[dict[str, Any]]:
    return [{"level": each.level, "topic": each.topic, "message": str(each)} for each in findings]


def margins_json(margins: "Iterable[Margin]") -> dict[str, float]:
    return {margin.limit: margin.left.total_seconds() for margin in margins}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
