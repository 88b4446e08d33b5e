"""What an operator should hear of, and the exit code that follows from it."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from offloader.errors import DataLossError, ExitCode, OffloaderError
from offloader.topics import Topic


class Level(StrEnum):
    NOTE = "note"  # all is well
    WARNING = "warning"  # worth a look, but the exit code stays 0
    RISK = "risk"
    ERROR = "error"
    LOSS = "loss"


@dataclass(frozen=True)
class Finding:
    level: Level
    text: str
    topic: Topic | None = None
    exit_code: ExitCode = ExitCode.FAILED  # of an error, if nothing else got done

    @classmethod
    def of(cls, error: OffloaderError, topic: Topic | None = None) -> Self:
        level = Level.LOSS if isinstance(error, DataLossError) else Level.ERROR
        return cls(level, str(error), topic, error.exit_code)

    def __str__(self) -> str:
        names_itself = self.topic is None or str(self.topic) in self.text
        return self.text if names_itself else f"{self.topic}: {self.text}"


def exit_code(findings: Iterable[Finding], *, anything_worked: bool) -> ExitCode:
    findings = list(findings)
    levels = {finding.level for finding in findings}
    if Level.LOSS in levels:
        return ExitCode.DATA_LOST
    if Level.ERROR in levels and not anything_worked:
        return min(finding.exit_code for finding in findings if finding.level is Level.ERROR)
    return ExitCode.AT_RISK if levels & {Level.ERROR, Level.RISK} else ExitCode.DONE


def distinct(findings: Iterable[Finding]) -> list[Finding]:
    """Each once, the gravest last, where a terminal or a mail's end shows it."""
    return sorted(dict.fromkeys(findings), key=lambda finding: list(Level).index(finding.level))
