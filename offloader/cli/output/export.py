"""Writing a scan out, and after it the checkpoint, so that it is never past the output."""

import fcntl
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import BinaryIO

from offloader.cli.output.destination import opened, replacing
from offloader.cli.output.formats import writing
from offloader.cli.output.text.messages import MESSAGE_COLUMNS, message_line
from offloader.cli.output.text.payloads import Payloads
from offloader.decoding import SchemaRegistry
from offloader.errors import UsageError
from offloader.files.atomic import make_durable, real_path
from offloader.jobs.signals import is_insistent, stop_signals
from offloader.reading.tiers import Tiers
from offloader.segment.kernels.printer import Printer
from offloader.tables.checkpoint import Checkpoint
from offloader.tables.projection import Decoding, Projector, TableLayout
from offloader.tables.scan import Part, Scan
from offloader.topics import Topic

# The row columns that it needs, and how to write a part.
Writer = tuple[tuple[str, ...], Callable[[Part], None]]


@dataclass(frozen=True)
class Export:
    form: str
    columns: list[str] | None
    decoding: Decoding
    output: Path | None
    checkpoint: Path | None

    def __post_init__(self) -> None:
        if self.columns is not None and self.form == "json":
            raise UsageError("--columns is for CSV and Parquet. For JSON, use `offloader sql`.")
        if self.checkpoint and self.output:
            if real_path(self.checkpoint) == real_path(self.output):
                raise UsageError("--checkpoint and --output name the same file.")
            if self.output.exists():
                raise UsageError(
                    f"{self.output} exists, and the checkpoint may be past what it holds. "
                    "Give each read a file of its own."
                )

    def run(self, tiers: Tiers, scan: Scan, limit: int | None) -> None:
        # A file appears only at the end, so only then has any of it been delivered.
        saves_often = self.checkpoint is not None and self.output is None
        with ExitStack() as ending:
            with opened(self.output) as file, self._writer(tiers, scan, file) as (columns, write):
                self._save(scan)
                with closing(scan.parts(columns, limit)) as parts:
                    for part in parts:
                        with _uninterrupted() if saves_often else nullcontext():
                            write(part)
                            if saves_often:
                                make_durable(file)
                                self._save(scan)
                # A file that appeared without its checkpoint would be exported again.
                ending.enter_context(_uninterrupted())
            self._save(scan)

    @contextmanager
    def _writer(self, tiers: Tiers, scan: Scan, file: BinaryIO) -> Iterator[Writer]:
        if self.form != "json":
            layout = TableLayout.of(tiers, scan.sources, self.decoding).select(self.columns)
            projector = Projector(tiers, layout)
            with writing(self.form, layout.schema, file) as write:
                yield projector.row_columns, lambda part: write(projector.project(part))
            return

        @cache
        def payloads(key: tuple[Topic, int]) -> Payloads:
            registry = SchemaRegistry(tiers, [s for s in scan.sources if s.topic_generation == key])
            decoder = self.decoding.decoder(
                registry.schemas, find=registry.find, is_little_endian=registry.is_little_endian
            )
            return Payloads(decoder)

        printer = Printer(file.write)

        def write_lines(part: Part) -> None:
            source, rows = part
            chosen = None if self.decoding.raw else payloads(source.topic_generation)
            generation = source.number if scan.request.generation == "all" else None
            if rows.num_rows:
                # All are decoded before any is printed, so a failure leaves the checkpoint exact.
                message_line(rows, chosen, generation).print_lines(printer, rows.num_rows)
                file.flush()

        yield MESSAGE_COLUMNS, write_lines

    def _save(self, scan: Scan) -> None:
        if self.checkpoint is not None:
            with replacing(self.checkpoint) as file:
                file.write(f"{scan.checkpoint}\n".encode())


@contextmanager
def locked_checkpoint(path: Path | None) -> Iterator[Checkpoint | None]:
    """What the file says. Until the block ends, no other read can use it."""
    with _locked(path) if path else nullcontext():
        text = path.read_bytes() if path and path.exists() else b""
        try:
            checkpoint = Checkpoint.parse(text) if text.strip() else None
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from error
        yield checkpoint


@contextmanager
def _locked(checkpoint: Path) -> Iterator[None]:
    """The lock is on a file beside it, since the checkpoint itself keeps being replaced."""
    target = real_path(checkpoint)
    lock = target.with_name(f".{target.name}.lock")
    try:
        file = lock.open("ab")
    except OSError as error:
        raise UsageError(f"Cannot write {checkpoint}: {error.strerror}.") from error
    with file:
        is_ours = False
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Its last owner may have removed it since we opened it.
            is_ours = os.path.samestat(os.fstat(file.fileno()), lock.stat())
        if not is_ours:
            raise UsageError(f"Another read is using {checkpoint}. Give each a file of its own.")
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Delays a first signal to stop until the block ends. A second one acts at once."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in stop_signals() if in_main_thread}
    delayed: list[int] = []

    def restore() -> None:
        for number, handler in handlers.items():
            if signal.getsignal(number) is delay:
                signal.signal(number, handler)

    def delay(number: int, _frame: object) -> None:
        if delayed and is_insistent(number):
            restore()
            signal.raise_signal(number)
        delayed.append(number)

    for number in handlers:
        signal.signal(number, delay)
    try:
        yield
    finally:
        restore()
    if delayed:
        signal.raise_signal(delayed[0])
