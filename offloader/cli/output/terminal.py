"""Printing results. All text is taken literally: no markup, and no control characters."""

import os
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from offloader.cli.output import logs
from offloader.cli.output.layout import Cell as Cell
from offloader.cli.output.layout import table_lines, wrapped
from offloader.cli.output.streams import count as count
from offloader.cli.output.streams import discard
from offloader.cli.output.streams import plain as plain
from offloader.cli.output.streams import print_json as print_json

PIPED_WIDTH = 80
PIPED_HEIGHT = 24


class _LiteralConsole(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str("\n".join(map(plain, text.split("\n"))), **options)

    def on_broken_pipe(self) -> None:
        # The work goes on, so that `offloader run | head -1` still ends with its true exit code.
        discard(self.file)


def console(*, stderr: bool = False) -> Console:
    """For progress bars and other rich objects. Pass users' text through `plain` or `styled`."""
    stream = sys.stderr if stderr else sys.stdout
    return _LiteralConsole(
        file=stream,
        width=None if stream.isatty() else PIPED_WIDTH,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
        markup=False,
        emoji=False,
        highlight=False,
    )


def live_console() -> Console | None:
    """For a bar or a spinner. None if stderr is no terminal, or has JSON logs."""
    terminal = console(stderr=True)
    return terminal if terminal.is_terminal and not logs.is_json() else None


def styled(value: object, style: str = "") -> Text:
    return Text(plain(value), style)


def screen_height() -> int:
    return max(console().height, PIPED_HEIGHT) if sys.stdout.isatty() else PIPED_HEIGHT


def shorten(text: str, width: int, *, keep_end: bool = True) -> str:
    """Within `width` cells. Names mostly differ in their ends, so it is the middle that goes."""
    if cell_len(text) <= width:
        return text
    room = width - len("...")
    end = set_cell_size(text[::-1], room * 2 // 3 if keep_end else 0)[::-1].lstrip()
    return f"{set_cell_size(text, room - cell_len(end)).rstrip()}...{end}"


def paragraph(*parts: Cell, indent: int = 0, hang: int = 0) -> list[Text]:
    """The parts as lines, wrapped at spaces. All but the first are indented by `hang` more."""
    out = console()
    first, *rest = wrapped(out, Text.assemble(*map(_as_text, parts)), out.width - indent - hang)
    return [Text(" " * indent) + first, *(Text(" " * (indent + hang)) + line for line in rest)]


def say(*parts: Cell, indent: int = 0) -> None:
    print_lines(paragraph(*parts, indent=indent))


def print_lines(lines: list[Text]) -> None:
    for line in lines:
        line.rstrip()
    console().print(Text("\n").join(lines), soft_wrap=True)


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[Cell]], *, right: Collection[str] = ()
) -> None:
    """Print columns within the console's width, cutting nothing off.

    `right` names the columns of figures, which are aligned right and kept on one line. Other cells
    wrap at spaces. If that is not enough, a long first cell gets a line of its own. Headers that
    are all empty are not printed.
    """
    table = [
        [plain(cell) if isinstance(cell, str) else _as_text(cell) for cell in row] for row in rows
    ]
    if any(headers):
        table.insert(0, [styled(header, "bold") for header in headers])
    if table:
        figures = [header in right for header in headers]
        lines = table_lines(console(), list(zip(*table, strict=True)), figures)
        print_lines([Text(line) if isinstance(line, str) else line for line in lines])


def _as_text(cell: Cell) -> Text:
    if isinstance(cell, str):
        return styled(cell)
    return cell if cell.plain.isprintable() else Text(plain(cell.plain), cell.style)
