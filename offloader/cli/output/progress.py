"""A run's progress: bars on a terminal, plain lines anywhere else."""

import logging
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from offloader.catalog import Segment
from offloader.cli.output.streams import count, plain
from offloader.offload.report import RunProgress
from offloader.topics import Topic
from offloader.units import format_size

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

log = logging.getLogger(__name__)

_MOST_BARS = 12
_LONGEST_LABEL = 30
_PARTITIONS_PER_LINE = 100


class Lines(RunProgress):
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._checked = self._to_check = 0

    def checking(self, partitions: int) -> None:
        self._to_check = partitions
        log.info("Checking the archive, and what still uses %s.", count(partitions, "partition"))

    def checked(self) -> None:
        with self._lock:
            self._checked += 1
            if self._checked % _PARTITIONS_PER_LINE == 0:
                log.info("Checked %s of %s.", f"{self._checked:,}", f"{self._to_check:,}")

    def sealed(self, partition: Topic, reason: str) -> None:
        log.info("%s: sealed its open ledger: %s", partition, reason, extra={"topic": partition})

    def committed(self, partition: Topic, segments: Sequence[Segment]) -> None:
        for segment in segments:
            log.info(
                "%s: ledger %d is cold: %s, %s -> %s",
                partition,
                segment.ledger,
                count(segment.messages, "message"),
                format_size(segment.ledger_size),
                format_size(segment.size),
                extra={"topic": partition, "ledger": segment.ledger, "messages": segment.messages},
            )


class Bars(Lines):
    """One for each of the first partitions, and one for all."""

    def __init__(self, bars: "Progress") -> None:
        super().__init__()
        self._bars = bars
        self._total = 0
        self._totals: Counter[Topic] = Counter()
        self._copied: Counter[Topic] = Counter()
        self._overall = bars.add_task("all", total=0, visible=False)
        self._tasks: dict[Topic, TaskID] = {}

    def planned(self, partition: Topic, size: int) -> None:
        # A new plan replaces what was left of the last one.
        size += self._copied[partition]
        self._total += size - self._totals[partition]
        self._totals[partition] = size
        if partition not in self._tasks and len(self._tasks) < _MOST_BARS:
            self._tasks[partition] = self._bars.add_task(label_of(partition))
        if partition in self._tasks:
            self._bars.update(self._tasks[partition], total=size)
        self._bars.update(self._overall, total=self._total, visible=len(self._tasks) > 1)

    def copied(self, partition: Topic, size: int) -> None:
        self._copied[partition] += size
        self._bars.advance(self._overall, size)
        if partition in self._tasks:
            self._bars.advance(self._tasks[partition], size)

    def committed(self, partition: Topic, segments: Sequence[Segment]) -> None:
        pass


@contextmanager
def showing_progress(*, quiet: bool) -> Iterator[RunProgress]:
    log.setLevel(logging.NOTSET if quiet else logging.INFO)
    with nullcontext() if quiet else byte_bars() as bars:
        yield Bars(bars) if bars else Lines()


def label_of(partition: Topic) -> str:
    return plain(partition.local_name)[-_LONGEST_LABEL:]


@contextmanager
def byte_bars() -> Iterator["Progress | None"]:
    """None where there is no terminal to draw them on."""
    from offloader.cli.output.terminal import live_console

    if not (terminal := live_console()):
        yield None
        return
    from rich import progress as rich  # Cron has no terminal.

    with rich.Progress(
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(bar_width=None),
        rich.DownloadColumn(binary_units=True),
        rich.TransferSpeedColumn(),
        console=terminal,
        transient=True,
        expand=True,
    ) as bars:
        yield bars
