"""`offloader doctor`."""

from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from offloader.cli.options import config_path, examples, json_option, pass_config, patterns_argument
from offloader.cli.output.findings import count
from offloader.cli.output.terminal import console, print_json, say, styled
from offloader.policy.patterns import Pattern

if TYPE_CHECKING:
    from offloader.config import Config
    from offloader.doctor.results import Result

_STYLES = {"ok": "green", "note": "cyan", "warning": "yellow", "risk": "red", "error": "bold red"}
_INDENT = 2


@click.command(epilog=examples("offloader doctor", "offloader doctor 'acme/shop/*' --json"))
@patterns_argument
@json_option
@pass_config
def doctor(config: "Config", patterns: tuple[Pattern, ...], as_json: bool) -> None:
    """Check the broker, bucket and topics, and say what to mend.

    It changes no topic, and writes only a probe, which it removes. It exits 1 if a check
    failed, 3 if data is at risk, and otherwise 0, also with warnings.
    """
    from offloader.doctor.checkup import check_up, exit_code

    results = []
    for result in map(_with_our_config, check_up(config, patterns)):
        results.append(result)
        if not as_json:
            _show(result)
    if as_json:
        print_json({"checks": list(map(_as_json, results)), "exit_code": exit_code(results)})
    else:
        levels = Counter(_level(result) for result in results)
        faults = [count(levels[n], n) for n in ("error", "risk", "warning") if levels[n]]
        say("")
        say(styled(f"Found {', '.join(faults)}." if faults else "All is well.", "bold"))
    raise click.exceptions.Exit(exit_code(results))


def _with_our_config(result: "Result") -> "Result":
    """Pasted without --config, our own command would act on another archive."""
    if (path := config_path()) and result.command[:1] == ("offloader",):
        return replace(result, command=(*result.command, "--config", path))
    return result


def _level(result: "Result") -> str:
    return str(result.level or "ok")


def _as_json(result: "Result") -> dict[str, Any]:
    return {
        "check": result.check,
        "level": _level(result),
        "message": result.text,
        "remedy": result.remedy or None,
        "command": " ".join(result.shell_words) or None,
    }


def _show(result: "Result") -> None:
    say(styled(f"{_level(result)}: ", _STYLES.get(_level(result), "")), result.text)
    if result.remedy:
        say(result.remedy, indent=_INDENT)
    if result.command:
        _show_command(result.shell_words)


def _show_command(words: list[str]) -> None:
    """Broken only between words, with backslashes, so that it can be pasted into a shell."""
    out, margin = console(), " " * 2 * _INDENT
    lines = [margin + words[0]]
    for word in words[1:]:
        if len(f"{lines[-1]} {word} \\") > out.width:
            lines[-1] += " \\"
            lines.append(f"{margin}  {word}")
        else:
            lines[-1] += f" {word}"
    for line in lines:
        out.print(styled(line, "bold"), soft_wrap=True)
