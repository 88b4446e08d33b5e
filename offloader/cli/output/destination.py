"""Where `read` and `sql` put their rows, and in which format."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import click

from offloader.errors import UsageError
from offloader.files.atomic import replacing_file

FILE = click.Path(path_type=Path, dir_okay=False)

output_option = click.option(
    "-o",
    "--output",
    type=FILE,
    callback=lambda _context, _option, path: None if path == Path("-") else path,
    help="Write to this file, which appears only once it is whole.",
)

_FORMAT_OF_SUFFIX = {".csv": "csv", ".parquet": "parquet"}


def choose_format(named: str | None, output: Path | None, as_json: bool, default: str) -> str:
    if as_json and named not in (None, "json"):
        raise UsageError(f"--json and --format {named} contradict each other.")
    if as_json:
        return "json"
    chosen = named or (_FORMAT_OF_SUFFIX.get(output.suffix.lower(), "json") if output else default)
    if chosen == "parquet" and output is None:
        raise UsageError("Parquet goes to a file. Add --output FILE.")
    if chosen == "table" and output is not None:
        raise UsageError("A table goes to the terminal. For a file, use csv, json or parquet.")
    return chosen


@contextmanager
def opened(output: Path | None) -> Iterator[BinaryIO]:
    if output is not None:
        with replacing(output) as file:
            yield file
    elif isinstance(sys.stdout.buffer, io.RawIOBase):
        # So it is under PYTHONUNBUFFERED, and a signal would cut a write short without an error.
        with os.fdopen(sys.stdout.fileno(), "wb", closefd=False) as file:
            yield file
    else:
        yield sys.stdout.buffer


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """`replacing_file`, for a path that the user gave and must change if it cannot be opened."""
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not an ordinary file.")
    with ExitStack() as stack:
        try:
            file = stack.enter_context(replacing_file(path))
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
        yield file
