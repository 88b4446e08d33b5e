"""The map from old message ids to new, read back from the target's tags."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from offloader.broker import Broker
from offloader.errors import OffloaderError, UsageError
from offloader.findings import Finding, Level
from offloader.positions import EARLIEST, Position
from offloader.restore.entry_tags import TaggedEntry, read_tag
from offloader.restore.progress import RestoreProgress, stored_entries


def check_writable(path: Path) -> None:
    try:
        _draft(path).touch()
        _draft(path).unlink()
    except OSError as error:
        raise UsageError(f"Cannot write the map {path}: {error.strerror}.") from error


def write_map(
    broker: Broker, partitions: Sequence[RestoreProgress], path: Path, *, names_generation: bool
) -> list[Finding]:
    """Only a complete map gets the name `path`."""
    try:
        with _draft(path).open("w", encoding="ascii") as file:
            missing = sum(
                progress.entries - _write_partition(broker, progress, file, names_generation)
                for progress in partitions
            )
        if not missing:
            _draft(path).replace(path)
            return []
    except OSError as error:
        raise OffloaderError(
            f"Cannot write the map {path}: {error.strerror}. The messages are restored; "
            "the same command will write the map and send nothing twice."
        ) from error
    text = f"The broker has already deleted {missing:,} restored entries, so {path} was not written"
    return [Finding("id-map", Level.RISK, f"{text}.", f"{_draft(path)} maps the rest.")]


def _write_partition(
    broker: Broker, progress: RestoreProgress, file: TextIO, names_generation: bool
) -> int:
    found = 0
    for entry in stored_entries(broker, progress.partition, EARLIEST):
        stored = read_tag(entry.data)
        if stored and stored.tag.restore_id in progress.generations:
            found += 1
            file.writelines(_lines(stored, entry.position, progress, names_generation))
    return found


def _lines(
    stored: TaggedEntry, new: Position, progress: RestoreProgress, names_generation: bool
) -> Iterator[str]:
    old, partition = stored.tag.origin, progress.partition.index
    number = progress.generations[stored.tag.restore_id]
    generation = f',"generation":{number}' if names_generation else ""
    for index in range(stored.messages):
        was, now = (old.batch + index, index) if old.batch >= 0 else (-1, -1)
        yield f'{{"old":"{old}:{partition}:{was}","new":"{new}:{partition}:{now}"{generation}}}\n'


def _draft(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial")
