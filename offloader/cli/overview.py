"""Many topics on one screen: totals, a row for each namespace, and what needs attention."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import wraps
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn

import click
from rich.cells import cell_len
from rich.text import Text

from offloader.cli.findings import FindingGroup, command_lines, grouped, show_findings
from offloader.cli.options import Callback
from offloader.cli.output import logs
from offloader.cli.output.activity import showing_activity
from offloader.cli.output.terminal import (
    Cell,
    console,
    count,
    paragraph,
    plain,
    print_lines,
    print_table,
    say,
    screen_height,
    shorten,
    styled,
)
from offloader.findings import Finding, Level, format_names
from offloader.topics import Topic

if TYPE_CHECKING:
    from offloader.offload.status import StatusReport

log = logging.getLogger(__name__)

FEW_TOPICS = 5

_ROWS_BEFORE_REMEDIES = 6
_FEWEST_ROWS = 3
_CAUSES_BEFORE_ROWS = 4
_LONGEST_NAME = 24  # in a finding that has only one line
_OTHER_LINES = 5  # the table's header, a blank line on each side, the last line and the prompt
_STYLES = {Level.LOSS: "bold red", Level.ERROR: "red", Level.RISK: "red", Level.WARNING: "yellow"}
_GRAVEST_FIRST = list(reversed(Level))

Figures = Callable[["StatusReport"], Mapping[str, float]]  # which add up over parts of a report


@dataclass(frozen=True)
class Column:
    header: str
    figure: str
    format: Callable[[Any], str]


def view_options(command: Callback) -> Callback:
    @click.option(
        "--detail",
        is_flag=True,
        help=f"Show every topic and finding in full. The default for up to {FEW_TOPICS} topics.",
    )
    @click.option(
        "--by",
        type=click.Choice(["namespace", "topic"]),
        help="Show the totals, with a row for every namespace or topic.",
    )
    @wraps(command)
    def checked(**parameters: object) -> None:
        if parameters["detail"] and parameters["by"]:
            raise click.UsageError("--detail and --by are two different views. Give one of them.")
        command(**parameters)

    return checked


def has_many_topics(status: "StatusReport") -> bool:
    return len(status.names) > FEW_TOPICS


def surveying() -> AbstractContextManager[object]:
    return showing_activity("Asking the broker and the bucket about each topic")


def format_money(amount: float) -> str:
    return f"{'-' if round(amount, 2) < 0 else ''}${abs(amount):,.2f}"


def show_uncovered(status: "StatusReport") -> None:
    if status.uncovered:
        names = format_names(status.uncovered)
        say(f"No policy covers {count(len(status.uncovered), 'topic')}: {names}.")


def title(status: "StatusReport") -> list[Text]:
    names, uncovered = status.names, len(status.uncovered)
    namespaces = sorted(set(map(_namespace, names)))
    place = namespaces[0] if len(namespaces) == 1 else count(len(namespaces), "namespace")
    deleted = len({each.base for each in status.deleted} - {each.name for each in status.topics})
    lacking = ""
    if any(each.level is Level.ERROR for each in status.findings):
        unread = f"{count(len(status.unread), 'topic')} that" if status.unread else "what"
        lacking = f" The totals lack {unread} could not be read."
    return paragraph(
        styled(f"{count(len(names), 'topic')} in {place}", "bold"),
        f", {deleted:,} of them deleted." if deleted else ".",
        styled(lacking, "red"),
        f" No policy covers {count(uncovered, 'topic')}." if uncovered else "",
    )


def namespaces_json(status: "StatusReport", figures: Figures) -> list[dict[str, Any]]:
    return [
        {
            "namespace": name,
            "topics": len(part.names),
            **figures(part),
            "needs_attention": sorted(_troubled(part.findings)),
        }
        for name, part in status.split(_namespace).items()
    ]


def show_overview(
    status: "StatusReport",
    totals: list[Text],
    figures: Figures,
    columns: Sequence[Column],
    by: str | None,
) -> NoReturn:
    """End the command. Unless `by` asks for every row, the rows and findings share one screen."""
    is_one_namespace = len(set(map(_namespace, status.names))) == 1
    unit = by or ("topic" if is_one_namespace else "namespace")
    of_topic = attrgetter("name") if is_one_namespace else str
    rows = _rows(status.split(_namespace if unit == "namespace" else of_topic), figures, columns)
    groups = sorted(grouped(status.findings), key=lambda group: _gravity(group.members))
    room = screen_height() - len(totals) - _OTHER_LINES
    fewest = min(1 + min(len(groups), _CAUSES_BEFORE_ROWS), room - _FEWEST_ROWS)
    attention = _attention(groups, max(room - min(len(rows), _ROWS_BEFORE_REMEDIES), fewest))
    is_cut = not by and len(rows) > (most := max(room - len(attention), _FEWEST_ROWS))
    if is_cut:
        rows[most - 1 :] = [_Row.of_rest(rows[most - 1 :])]
    print_lines([*totals, Text()])
    _print_rows(rows, columns, unit, may_shorten=not by)
    print_lines([Text(), *attention])
    if logs.is_json():
        show_findings(status.findings, notes=False)
    more = "Add --detail for more" + (f", or --by {unit} for every row." if is_cut else ".")
    if status.exit_code and not logs.is_json():
        # Whoever reads only stderr must still hear that the command failed.
        log.warning("Exit code %d. %s", status.exit_code, more)
    else:
        say(styled(more, "dim"))
    raise click.exceptions.Exit(status.exit_code)


@dataclass(frozen=True)
class _Row:
    name: str
    figures: Mapping[str, float]
    findings: list[Finding]

    @staticmethod
    def of_rest(rows: "Sequence[_Row]") -> "_Row":
        figures = {name: sum(row.figures[name] for row in rows) for name in rows[0].figures}
        return _Row(f"{len(rows):,} more", figures, [f for row in rows for f in row.findings])


def _rows(
    parts: "Mapping[str, StatusReport]", figures: Figures, columns: Sequence[Column]
) -> list[_Row]:
    """Those that need attention come first, and then the largest."""
    rows = [
        _Row(name, {"topics": len(part.names), **figures(part)}, _trouble(part.findings))
        for name, part in parts.items()
    ]

    def size(row: _Row) -> float:
        return sum(row.figures[each.figure] for each in columns if "bytes" in each.figure)

    return sorted(rows, key=lambda row: (_gravity(row.findings), -size(row)))


def _print_rows(
    rows: Sequence[_Row], columns: Sequence[Column], unit: str, *, may_shorten: bool
) -> None:
    if unit == "namespace":
        columns = [Column("topics", "topics", "{:,}".format), *columns]
    headers = [each.header for each in columns]
    table: list[list[Cell]] = [
        [each.format(row.figures[each.figure]) for each in columns] for row in rows
    ]
    if any(row.findings for row in rows):
        headers.append("!")
        for row, cells in zip(rows, table, strict=True):
            level = _GRAVEST_FIRST[_gravity(row.findings)]
            troubled = len(_troubled(row.findings))
            what = f"{troubled:,}" if unit == "namespace" or troubled > 1 else level
            cells.append(styled(what, _STYLES[level]) if row.findings else "")
    names = [plain(row.name) for row in rows]
    if may_shorten:
        taken = sum(
            max(len(cell) for cell in each) + 2 for each in zip(headers, *table, strict=True)
        )
        names = [shorten(name, max(console().width - taken, len(unit))) for name in names]
    named = ([name, *cells] for name, cells in zip(names, table, strict=True))
    print_table([unit, *headers], named, right=headers)


def _attention(groups: Sequence[FindingGroup], room: int) -> list[Text]:
    """As much of each cause as fits in `room` lines, the gravest first."""
    trouble = _trouble([each for group in groups for each in group.members])
    heading = "Needs attention" if trouble else "Nothing needs attention."
    if troubled := len(_troubled(trouble)):
        heading += f" (!): {count(troubled, 'topic')}"
    wordings = [_wordings(group) for group in groups]
    room = max(room - 1, min(len(groups), 2))
    shown = [each[0] for each in wordings[: room if len(groups) <= room else room - 1]]
    # Each pass gives more words to the causes, in their order, while lines are left.
    for step in range(1, len(wordings[0]) if 0 < len(groups) <= room else 0):
        for number, each in enumerate(wordings):
            if sum(map(len, shown)) - len(shown[number]) + len(each[step]) <= room:
                shown[number] = each[step]
    if rest := groups[len(shown) :]:
        levels = Counter(group.first.level for group in rest)
        tally = ", ".join(f"{level} {number:,}" for level, number in levels.items())
        shown.append(paragraph(f"And {count(len(rest), 'other cause')} ({tally})."))
    return [styled(heading, "bold"), *(line for lines in shown for line in lines)]


def _wordings(group: FindingGroup) -> list[list[Text]]:
    """From one line to all that there is to say."""
    level, first = group.first.level, group.first
    label = styled(f"{level}: ", _STYLES.get(level, "cyan"))
    others = len({each.text for each in group.members}) - 1
    more = f" And {others:,} more." if others else ""
    line, tally = plain(first.text), f" (+{others:,})" if others else ""
    width = console().width - cell_len(label.plain) - len(tally)
    if first.topic and cell_len(line) > width:
        name = plain(first.topic.base)
        line = line.replace(name, shorten(name, _LONGEST_NAME))
    remedy = f" {group.remedy_to_show}" if group.remedy_to_show and not group.commands else ""
    return [
        paragraph(label, shorten(line, width, keep_end=False), tally),
        paragraph(label, first.text, more, hang=2),
        paragraph(label, first.text, more, remedy, hang=2),
        _in_full(label, group),
    ]


def _in_full(label: Text, group: FindingGroup) -> list[Text]:
    lines = paragraph(label, " ".join([*group.sentences, group.remedy_to_show]), hang=2)
    for words in group.commands if group.remedy_to_show else ():
        lines += map(styled, command_lines(words, console().width))
    return lines


def _namespace(topic: Topic) -> str:
    return f"{topic.tenant}/{topic.namespace}"


def _trouble(findings: Sequence[Finding]) -> list[Finding]:
    return [each for each in findings if each.level in _STYLES]


def _troubled(findings: Sequence[Finding]) -> set[Topic]:
    return {each.topic.base for each in _trouble(findings) if each.topic}


def _gravity(findings: Sequence[Finding]) -> int:
    """Lower is graver."""
    levels = [each.level for each in findings] or [Level.OK]
    return min(map(_GRAVEST_FIRST.index, levels))
