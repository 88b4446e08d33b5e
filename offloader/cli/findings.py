"""Showing findings, each cause once, and ending a command with their exit code."""

import logging
import re
import shlex
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import click

from offloader.cli.options import config_path
from offloader.cli.output.streams import print_json
from offloader.findings import Command, Finding, Level, format_names

if TYPE_CHECKING:
    from offloader.policy.margins import Margin

log = logging.getLogger(__name__)

_MOST_TEXTS = 3
_MARGIN = "    "
# No later run repeats these, so a log must name every topic.
_EVENTS = ("expired", "expiry-announced", "topic-deleted")
_NAME_OR_FIGURE = re.compile(r"[/0-9]")


class FindingGroup:
    """The findings that have one cause, and so one remedy."""

    def __init__(self, members: list[Finding]) -> None:
        self.members = members
        self.first = members[0]
        self.topics = sorted({each.topic for each in members if each.topic})
        self.commands = _commands(members)
        # An error's message has the advice for its own topic, but not a command for the others.
        is_remedy_in_text = self.first.has_advice and not (self.commands and members[1:])
        self.remedy_to_show = "" if is_remedy_in_text else self.first.remedy

    @property
    def sentences(self) -> list[str]:
        """What a few of them say, those worded differently first, and a count of the rest."""
        wordings = {each.text: _wording(each) for each in self.members}
        examples: dict[str, str] = {}
        for text, wording in wordings.items():
            examples.setdefault(wording, text)
        # Another text of the same wording would repeat the advice that is in it.
        others = () if self.first.has_advice else wordings
        most = None if self.first.code in _EVENTS else _MOST_TEXTS
        shown = list(dict.fromkeys([*examples.values(), *others]))[:most]
        untold = wordings.keys() - shown
        if self.first.has_advice and self.topics:
            told = {wordings[text] for text in shown}
            untold -= {m.text for m in self.members if m.topic and wordings[m.text] in told}
            shown.append(f"Affected: {format_names(self.topics)}.")
        if untold:
            shown.append(f"And {len(untold):,} more like that (--json lists them).")
        return shown

    @property
    def command_line(self) -> str:
        return "; ".join(map(" ".join, self.commands))

    def __str__(self) -> str:
        command = f"`{self.command_line}`" if self.commands and self.remedy_to_show else ""
        return " ".join(filter(None, [*self.sentences, self.remedy_to_show, command]))

    def as_json(self) -> dict[str, Any]:
        return {
            "code": self.first.code,
            "level": self.first.level,
            "topic": self.topics[0] if len(self.topics) == 1 else None,
            "topics": self.topics,
            "message": str(self),
            "remedy": self.first.remedy or None,
            "command": self.command_line or None,
            "details": [{"topic": each.topic, "message": each.text} for each in self.members],
        }


def grouped(findings: Iterable[Finding]) -> list[FindingGroup]:
    groups: dict[Hashable, list[Finding]] = defaultdict(list)
    for each in dict.fromkeys(findings):
        # One line of code raises for every reason that a server gives, so the words count too.
        cause = (each.cause, _wording(each)) if each.has_advice and each.cause else each.cause
        groups[each.code, each.level, each.remedy, cause, each.has_advice].append(each)
    return list(map(FindingGroup, groups.values()))


def show_findings(findings: Iterable[Finding], *, notes: bool = True) -> None:
    """Notes are results, and go to stdout. The rest is logged."""
    for group in grouped(findings):
        if (level := group.first.level) is not Level.NOTE:
            fields = group.as_json()
            fields["finding"], message = fields.pop("level"), fields.pop("message")
            is_error = level in (Level.ERROR, Level.LOSS)
            log.log(logging.ERROR if is_error else logging.WARNING, "%s", message, extra=fields)
        elif notes:
            from offloader.cli.output.terminal import say, styled  # A quiet run needs no rich.

            say(styled("note: ", "cyan"), str(group))


def findings_json(findings: Iterable[Finding]) -> list[dict[str, Any]]:
    return [group.as_json() for group in grouped(findings)]


def finish(
    findings: list[Finding], code: int, result: dict[str, Any] | None, *, notes: bool = True
) -> NoReturn:
    """End a command. `result` is what --json prints beside the findings, if it was given."""
    if result is not None:
        print_json(result | {"findings": findings_json(findings)})
    show_findings(findings, notes=notes and result is None)
    raise click.exceptions.Exit(code)


def quote_word(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # Control characters must reach the shell without reaching the terminal.
    data = word.encode(errors="surrogateescape")
    escaped = (chr(b) if chr(b).isalnum() and b < 128 else f"\\x{b:02x}" for b in data)
    return f"$'{''.join(escaped)}'"


def command_lines(words: Sequence[str], width: int) -> list[str]:
    """Broken only between words, with backslashes, so that it can be pasted into a shell."""
    from rich.cells import cell_len

    lines = [_MARGIN + words[0]]
    for word in words[1:]:
        if cell_len(f"{lines[-1]} {word} \\") > width:
            lines[-1] += " \\"
            lines.append(f"{_MARGIN}  {word}")
        else:
            lines[-1] += f" {word}"
    return lines


def margins_json(margins: "Iterable[Margin]") -> dict[str, float]:
    return {margin.limit: margin.left.total_seconds() for margin in margins}


def _wording(finding: Finding) -> str:
    """Its text without the names, keys and figures that differ from topic to topic."""
    text = finding.text.replace(str(finding.topic), "/") if finding.topic else finding.text
    return " ".join(word for word in text.split() if not _NAME_OR_FIGURE.search(word))


def _commands(findings: list[Finding]) -> list[list[str]]:
    """As few as cover them all, quoted for a shell."""
    arguments: dict[Command, set[str]] = defaultdict(set)
    for each in (each for each in findings if each.command):
        arguments[each.command].update(filter(None, [each.argument]))
    commands = [[*command, *sorted(last)] for command, last in arguments.items()]
    for words in commands:
        # Pasted without --config, our own command would act on another archive.
        if words[0] == "offloader" and (path := config_path()):
            words += ["--config", path]
    return [list(map(quote_word, words)) for words in commands]
