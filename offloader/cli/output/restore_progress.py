"""The progress of a restore or a recovery."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from offloader.cli.output.activity import occasional_lines
from offloader.cli.output.terminal import count, live_console

log = logging.getLogger(__name__)


@contextmanager
def showing_restore(total: int, *, dry_run: bool = False) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal, and a line now and then anywhere else. For any thread."""
    doing, did = ("Checking", "Checked") if dry_run else ("Restoring", "Restored")
    if terminal := live_console():
        from rich.progress import Progress

        with Progress(console=terminal, transient=True) as bar:
            task = bar.add_task(doing, total=total)
            yield lambda stored: bar.advance(task, stored)
        return
    done, lock, show = 0, threading.Lock(), occasional_lines(log, seconds=10)

    def on_stored(stored: int) -> None:
        nonlocal done
        with lock:
            done += stored
            show(f"{did} {done:,} of about {count(max(total, done), 'message')}")

    yield on_stored
