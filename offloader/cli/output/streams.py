"""What printing needs apart from rich, which a quiet run does not load."""

import dataclasses
import io
import json
import os
import sys
import unicodedata
from datetime import datetime, timedelta
from enum import Enum
from pathlib import Path
from typing import Any, TextIO

from offloader.policy.patterns import Pattern
from offloader.topics import Topic

_printed_json = False


def plain(value: object) -> str:
    """One line of text, with control, bidi and other invisible characters spelled as escapes."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() or unicodedata.category(char) == "Zs" else ascii(char)[1:-1]
        for char in text
    )


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def print_json(value: object) -> None:
    """Print one JSON document. A topic or pattern becomes its name, and a duration its seconds."""
    global _printed_json
    _printed_json = True
    try:
        sys.stdout.write(json.dumps(value, indent=2, default=_as_json) + "\n")
    except BrokenPipeError:
        discard(sys.stdout)
    flush()


def has_printed_json() -> bool:
    return _printed_json


def prepare() -> None:
    """Start a command's output. A name that the locale cannot spell is escaped, and no error."""
    global _printed_json
    _printed_json = False
    # Python leaves a stream None when the command was started without it, as with `>&-`.
    sys.stdin = sys.stdin or Path(os.devnull).open()  # noqa: SIM115
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115
    sys.stderr = sys.stderr or Path(os.devnull).open("w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def flush() -> None:
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        discard(sys.stdout)


def discard(stream: TextIO | Any) -> None:
    """Send the rest of a stream nowhere, or Python complains when it flushes it at exit."""
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def _as_json(value: object) -> object:
    match value:
        case Topic() | Pattern() | Path():
            return str(value)
        case timedelta():
            return value.total_seconds()
        case datetime():
            return value.isoformat()
        case Enum():
            return value.value
        case set() | frozenset():
            return sorted(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise TypeError(f"{type(value).__name__} has no JSON form.")
