"""Writing a scan out, and after it the checkpoint, which so never gets ahead of the output."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import BinaryIO

from offloader.cli.output.destination import locked, opened, replacing, uninterrupted
from offloader.cli.output.formats import slices, writing
from offloader.cli.output.json_lines import json_lines
from offloader.decoding import RowDecoder, SchemaRegistry
from offloader.errors import UsageError
from offloader.files.atomic import make_durable
from offloader.reading.source import Tiers
from offloader.tables.checkpoint import Checkpoint
from offloader.tables.projection import Decoding, Projector, Table
from offloader.tables.scan import Part, Scan
from offloader.topics import Topic

# The row columns that it needs (None: all), and how to write a part.
Writer = tuple[tuple[str, ...] | None, Callable[[Part], None]]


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
            if self.checkpoint.resolve() == self.output.resolve():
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
                        with uninterrupted() if saves_often else nullcontext():
                            write(part)
                            if saves_often:
                                make_durable(file)
                                self._save(scan)
                # A file that appeared without its checkpoint would be exported again.
                ending.enter_context(uninterrupted())
            self._save(scan)

    @contextmanager
    def _writer(self, tiers: Tiers, scan: Scan, file: BinaryIO) -> Iterator[Writer]:
        if self.form != "json":
            table = Table.of(tiers, scan.sources, self.decoding).select(self.columns)
            shaper = Projector(tiers, table)
            with writing(self.form, table.schema, file) as write:
                yield shaper.row_columns, lambda part: write(shaper.shape(part))
            return

        @cache
        def decoder(key: tuple[Topic, int]) -> RowDecoder:
            book = SchemaRegistry(tiers, [s for s in scan.sources if s.topic_generation == key])
            return self.decoding.decoder(
                book.schemas, find=book.find, is_little_endian=book.is_little_endian
            )

        def write_lines(part: Part) -> None:
            source, rows = part
            chosen = None if self.decoding.raw else decoder(source.topic_generation)
            generation = source.number if scan.request.generation == "all" else None
            # All or nothing, so that a message which does not decode leaves the checkpoint exact.
            file.writelines(
                [json_lines(each, chosen, generation).encode() for each in slices(rows)]
            )
            file.flush()

        yield None, write_lines

    def _save(self, scan: Scan) -> None:
        if self.checkpoint is not None:
            with replacing(self.checkpoint) as file:
                file.write(f"{scan.checkpoint}\n".encode())


@contextmanager
def own_checkpoint(path: Path | None) -> Iterator[Checkpoint | None]:
    """What the file says. Until the block ends, no other read can use it."""
    with locked(path) if path else nullcontext():
        text = path.read_bytes() if path and path.exists() else b""
        try:
            checkpoint = Checkpoint.parse(text) if text.strip() else None
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from error
        yield checkpoint
