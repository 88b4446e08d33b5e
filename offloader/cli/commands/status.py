"""`offloader status`."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import click
from rich.text import Text

from offloader.cli.commands.plan import show_uncovered
from offloader.cli.findings import finish, margins_json
from offloader.cli.options import examples, json_option, pass_config, patterns_argument
from offloader.cli.output.terminal import console, count, say, styled
from offloader.policy.patterns import Pattern
from offloader.units import format_size

if TYPE_CHECKING:
    from offloader.catalog.counting import EntryCount
    from offloader.config import Config
    from offloader.offload.status import TopicStatus
    from offloader.policy.margins import Margin

_BAR_WIDTH = 60
# Tier -> its block, the block for a terminal without Unicode, and its colour.
_TIERS = {"cold": ("█", "#", "blue"), "both": ("▒", "=", "magenta"), "hot": ("░", ".", "red")}


@click.command(epilog=examples("offloader status", "offloader status 'acme/*/*' --json"))
@patterns_argument
@json_option
@pass_config
def status(config: "Config", patterns: tuple[Pattern, ...], as_json: bool) -> None:
    """Show how much is hot, cold or both, and what keeps it hot."""
    from offloader.jobs.context import open_context
    from offloader.offload.cold_backlogs import cold_backlogs
    from offloader.offload.status import find_status
    from offloader.policy.files import load_policies

    policies = load_policies(config.policies)
    with open_context(config) as context:
        found = find_status(context, policies, patterns)
        backlogs, findings = cold_backlogs(context, found.partitions)
        found.findings.extend(findings)
    if as_json:
        topics = [_as_json(each, backlogs[each.name]) for each in found.topics]
        finish(found.findings, found.exit_code, {"topics": topics, "uncovered": found.uncovered})
    for topic in found.topics:
        _show(topic, backlogs[topic.name])
    show_uncovered(found)
    finish(found.findings, found.exit_code, None)


def _sizes(topic: "TopicStatus") -> dict[str, int]:
    """In the broker's bytes, so that the tiers can be compared."""
    both = sum(each.both_size for each in topic.partitions)
    return {
        "cold": sum(each.cold.ledger_size for each in topic.partitions) - both,
        "both": both,
        "hot": sum(each.hot_size for each in topic.partitions) - both,
    }


def _kept_by(topic: "TopicStatus") -> dict[str, int]:
    return dict(sum((each.kept_by() for each in topic.partitions), Counter[str]()).most_common())


def _margins(topic: "TopicStatus") -> "list[Margin]":
    """The nearest of each kind, over all partitions."""
    margins = [m for each in topic.partitions if each.plan for m in each.plan.margins]
    nearest: dict[str, Margin] = {}
    for margin in sorted(margins, key=lambda margin: margin.left):
        nearest.setdefault(margin.limit, margin)
    return list(nearest.values())


def _as_json(topic: "TopicStatus", backlogs: "dict[str, EntryCount]") -> dict[str, Any]:
    return {
        "topic": topic.name,
        "policy": topic.policy and topic.policy.name,
        "partitions": len(topic.partitions),
        "held_partitions": sum(each.hold is not None for each in topic.partitions),
        **{f"{tier}_bytes": size for tier, size in _sizes(topic).items()},
        "stored_bytes": sum(each.cold.size for each in topic.partitions),
        "stored_messages": sum(each.cold.messages for each in topic.partitions),
        "gaps": sum(len(each.head.all_gaps) for each in topic.partitions if each.head),
        "kept_hot_by": _kept_by(topic),
        "cold_backlogs": {
            name: {"entries": each.entries, "bytes": each.size}
            for name, each in sorted(backlogs.items())
        },
        "margin_seconds": margins_json(_margins(topic)),
    }


def _show(topic: "TopicStatus", backlogs: "dict[str, EntryCount]") -> None:
    facts, sizes = _as_json(topic, backlogs), _sizes(topic)
    policy = f"policy {topic.policy.name}" if topic.policy else "no policy"
    say(styled(topic.name, "bold"), f" ({count(len(topic.partitions), 'partition')}, {policy})")
    is_unicode = console().encoding.startswith("utf")
    blocks = {tier: (fine if is_unicode else plain) for tier, (fine, plain, _) in _TIERS.items()}
    cells = _share_out(sizes)
    if any(cells.values()):
        say(*(Text(blocks[tier] * cells[tier], _TIERS[tier][2]) for tier in sizes), indent=2)
    legend: list[str | Text] = []
    for tier, size in sizes.items():
        legend += [Text(blocks[tier], _TIERS[tier][2]), f" {tier} {format_size(size)}   "]
    say(*legend, indent=2)
    if facts["stored_messages"]:
        stored = (
            f"{count(facts['stored_messages'], 'message')} in {format_size(facts['stored_bytes'])}"
        )
        gaps = f", with {count(facts['gaps'], 'gap')}" if facts["gaps"] else ""
        say(f"In the bucket: {stored}{gaps}", indent=2)
    for name, (entries, size) in sorted(backlogs.items()):
        amount = f"{entries:,} {'entry' if entries == 1 else 'entries'}"
        say(f"Cold backlog of {name}: {amount}, {format_size(size)}", indent=2)
    for reason, size in facts["kept_hot_by"].items():
        say(f"Kept hot by {reason}: {format_size(size)}", indent=2)
    choices = [each.plan.hold_choice for each in topic.partitions if each.plan]
    for text in sorted({str(each) for each in choices if each.instead or not each.holds}):
        say(text, indent=2)
    if margins := _margins(topic):
        say(f"If runs stop: {'; '.join(map(str, margins))}", indent=2)
    say("")


def _share_out(sizes: dict[str, int]) -> dict[str, int]:
    """Cells of the bar. A tier that has anything gets at least one."""
    total = sum(sizes.values())
    cells = {tier: size and max(1, size * _BAR_WIDTH // total) for tier, size in sizes.items()}
    if total:
        cells[max(sizes, key=sizes.__getitem__)] += _BAR_WIDTH - sum(cells.values())
    return cells
