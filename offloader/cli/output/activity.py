"""Showing that long work of unknown size goes on."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from offloader.cli.output.terminal import live_console, styled

log = logging.getLogger(__name__)


@contextmanager
def showing_activity(first: str) -> Iterator[Callable[[str], None]]:
    """A spinner with the latest text on a terminal, and a line now and then anywhere else."""
    if terminal := live_console():
        with terminal.status(styled(first)) as spinner:
            yield lambda text: spinner.update(styled(text))
    else:
        yield occasional_lines(log, seconds=30)


def occasional_lines(logger: logging.Logger, *, seconds: float) -> Callable[[str], None]:
    """Logs a sentence, whatever the verbosity, if that long has passed since the last."""
    logger.setLevel(logging.INFO)
    shown_at = time.monotonic()

    def show(text: str) -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at >= seconds:
            shown_at = time.monotonic()
            logger.info("%s.", text)

    return show
