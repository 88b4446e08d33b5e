"""Errors, grouped by what the caller should do next. Each carries the command's exit code."""

from enum import IntEnum


class ExitCode(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    AT_RISK = 3
    DATA_LOST = 4


class OffloaderError(Exception):
    """The message names the object, the cause and the remedy, and never holds a secret.

    Give the remedy as a second argument, and a report tells it once for all the topics that fail.
    """

    exit_code = ExitCode.FAILED

    def __str__(self) -> str:
        return " ".join(map(str, self.args))

    @property
    def problem(self) -> str:
        return " ".join(map(str, self.args[:1]))

    @property
    def remedy(self) -> str:
        return " ".join(map(str, self.args[1:]))


class UsageError(OffloaderError):
    """The command, the configuration or a policy must change."""

    exit_code = ExitCode.USAGE


class UnknownTopicError(UsageError):
    """There is no topic of that name."""


class AccessDeniedError(OffloaderError):
    """The broker or the store refused these credentials, or this use of them."""


class UnavailableError(OffloaderError):
    """The broker or the store kept failing through every retry. Try again later."""


class BrokerUnavailableError(UnavailableError):
    """It was the broker, so the bucket alone may still be read."""


class StoreUnavailableError(UnavailableError):
    """It was the store."""


class UnreadableEntryError(OffloaderError):
    """An entry is intact but cannot be split into messages, and the read needs them."""


class DataLossError(OffloaderError):
    """Messages are missing or damaged. Trying again will not help."""

    exit_code = ExitCode.DATA_LOST


class GapError(DataLossError):
    """The broker deleted messages before they were copied."""


class CorruptArchiveError(DataLossError):
    """An object in the bucket is missing, or is not what was written."""
