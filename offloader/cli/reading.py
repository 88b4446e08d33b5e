"""What the commands that read messages share: their options, and opening the tiers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from offloader.cli.options import generation_option
from offloader.errors import BrokerUnavailableError, UsageError

if TYPE_CHECKING:
    from offloader.config import Config
    from offloader.reading.tiers import Tiers

_ADVICE = "To read the bucket alone, add --cold-only."
_RENAMED = {"start": "from", "end": "to"}


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Those that `read` and `sql` share."""
    options = [
        click.option("--raw", is_flag=True, help="Decode nothing: value is the payload's bytes."),
        click.option(
            "--on-error",
            type=click.Choice(["raise", "raw"], case_sensitive=False),
            default="raise",
            help="Stop at a message that does not decode (the default), or give its bytes.",
        ),
        click.option("--cold-only", is_flag=True, help="Read the bucket alone, with no broker."),
        click.option("--skip-gaps", is_flag=True, help="Read on past messages that were lost."),
        click.option(
            "--skip-unreadable",
            is_flag=True,
            help="Leave out entries that cannot be split into messages, with a warning.",
        ),
        generation_option,
        click.option(
            "--private-key",
            "private_keys",
            type=click.Path(path_type=Path),
            multiple=True,
            help="A PEM file that opens encrypted messages. Repeatable.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def format_flag(name: str, value: object) -> str:
    """An option of the Python API, as it is written on the command line."""
    flag = "--" + _RENAMED.get(name, name).replace("_", "-")
    return flag if value is None or value is True else f"{flag} {value}"


@contextmanager
def reading_from(
    config: "Config", *, cold_only: bool, private_keys: Sequence[Path] = ()
) -> Iterator["Tiers"]:
    from offloader.reading.tiers import open_tiers

    if config.pulsar is None and not cold_only:
        raise UsageError(f"The configuration has no `pulsar` section. {_ADVICE}")
    try:
        with open_tiers(
            config, cold_only=cold_only, private_keys=private_keys, format_option=format_flag
        ) as tiers:
            yield tiers
    except BrokerUnavailableError as error:
        raise BrokerUnavailableError(f"{error} {_ADVICE}") from error
