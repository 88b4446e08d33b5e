"""`offloader doctor`."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from offloader.cli.findings import FindingGroup, command_lines, grouped
from offloader.cli.options import examples, json_option, pass_config, patterns_argument
from offloader.cli.output.terminal import console, count, print_json, print_lines, say, styled
from offloader.policy.patterns import Pattern

if TYPE_CHECKING:
    from offloader.config import Config

_STYLES = {"ok": "green", "note": "cyan", "warning": "yellow", "risk": "red", "error": "bold red"}


@click.command(epilog=examples("offloader doctor", "offloader doctor 'acme/shop/*' --json"))
@patterns_argument
@json_option
@pass_config
def doctor(config: "Config", patterns: tuple[Pattern, ...], as_json: bool) -> None:
    """Check the broker, bucket and topics, and say what to fix.

    It changes no topic, and writes only a probe, which it removes. It exits 1 if a check
    failed, 3 if data is at risk, and otherwise 0, also with warnings.
    """
    from offloader.doctor.checkup import Checkup, exit_code

    groups = []
    for section in Checkup(config, patterns).sections():
        for group in grouped(section):
            groups.append(group)
            if not as_json:
                _show(group)
    code = exit_code(group.first for group in groups)
    if as_json:
        print_json({"checks": list(map(_as_json, groups)), "exit_code": code})
    else:
        levels = Counter(group.first.level.value for group in groups)
        faults = [count(levels[n], n) for n in ("error", "risk", "warning") if levels[n]]
        say("")
        say(styled(f"Found {', '.join(faults)}." if faults else "All is well.", "bold"))
    raise click.exceptions.Exit(code)


def _as_json(group: FindingGroup) -> dict[str, Any]:
    check = group.first.check or group.first.code
    return {"check": check, **group.as_json(), "message": " ".join(group.sentences)}


def _show(group: FindingGroup) -> None:
    level, (first, *others) = group.first.level, group.sentences
    say(styled(f"{level}: ", _STYLES[level]), first)
    for text in filter(None, [*others, group.remedy_to_show]):
        say(text, indent=2)
    for words in group.commands:
        print_lines([styled(line, "bold") for line in command_lines(words, console().width)])
