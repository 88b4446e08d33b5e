"""`offloader plan`."""

from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from offloader.cli.options import COMING_TIME, examples, json_option, pass_config, patterns_argument
from offloader.cli.output.findings import count, findings_json, margins_json, show_findings
from offloader.cli.output.terminal import print_json, print_table, say, styled
from offloader.policy.patterns import Pattern
from offloader.units import format_duration, format_size, format_time, to_millis

if TYPE_CHECKING:
    from offloader.config import Config
    from offloader.maintenance.expire import Expiry
    from offloader.offload.costs import Costs
    from offloader.offload.plan import PartitionPlan
    from offloader.offload.status import StatusReport

_ACTION_STYLES = {"offload": "green", "seal": "yellow", "cold": "blue", "keep": ""}
_UNCOVERED_SHOWN = 5


@click.command(epilog=examples("offloader plan", "offloader plan 'acme/shop/*' --at 'in 2 days'"))
@patterns_argument
@click.option("--at", type=COMING_TIME, help="Judge today's ledgers as they will be at this time.")
@json_option
@pass_config
def plan(
    config: "Config", patterns: tuple[Pattern, ...], at: datetime | None, as_json: bool
) -> None:
    """Show what a run would do with each ledger, and why. It changes nothing."""
    from offloader.jobs.context import open_context
    from offloader.offload.costs import estimate
    from offloader.offload.status import survey
    from offloader.policy.files import load_policies

    policies = load_policies(config.policies)
    with open_context(config) as deployment:
        found = survey(deployment, policies, patterns, at=to_millis(at) if at else None)
    costs = estimate(found, config.prices)
    if as_json:
        print_json(_as_json(found, costs))
    else:
        if at:
            say(f"As of {format_time(to_millis(at))}, if nothing is published or run until then.")
        for partition in found.partitions:
            if partition.assessment:
                _show_partition(partition.assessment)
        for expiry in found.expiries:
            _show_expiry(expiry)
        _show_totals(found, costs)
        if found.uncovered:
            say("")
        show_uncovered(found)
    show_findings(found.findings, notes=not as_json)
    raise click.exceptions.Exit(found.exit_code)


def show_uncovered(found: "StatusReport") -> None:
    if found.uncovered:
        names = ", ".join(map(str, found.uncovered[:_UNCOVERED_SHOWN]))
        more = len(found.uncovered) - _UNCOVERED_SHOWN
        rest = f", and {more:,} more (--json lists them)" if more > 0 else ""
        say(f"No policy covers {count(len(found.uncovered), 'topic')}: {names}{rest}.")


def _show_partition(assessment: "PartitionPlan") -> None:
    say(styled(assessment.partition, "bold"), f" (policy {assessment.policy.name})")
    print_table(
        ["ledger", "entries", "size", "action", "why"],
        [
            [
                str(decision.ledger.id),
                f"{decision.ledger.entries:,}",
                format_size(decision.ledger.size),
                styled(
                    "release"
                    if decision.release and decision.action == "cold"
                    else decision.action,
                    _ACTION_STYLES[decision.action],
                ),
                decision.reason,
            ]
            for decision in assessment.decisions
        ],
        right=["ledger", "entries", "size"],
    )
    if not assessment.holding.holds or assessment.holding.instead:
        say(f"{assessment.holding}.")
    if assessment.margins:
        say(f"If runs stop: {'; '.join(map(str, assessment.margins))}.")
    say("")


def _show_expiry(expiry: "Expiry") -> None:
    from offloader.catalog import Totals
    from offloader.maintenance.expire import format_totals

    policy, ripe, waiting = expiry.policy, expiry.ripe, expiry.waiting
    assert policy.expire_after is not None
    say(
        styled(expiry.partition, "bold"),
        f" (generation {expiry.generation}) expires after {format_duration(policy.expire_after)} "
        f"under policy {policy.name}",
    )
    if ripe:
        what = f"{format_totals(expiry.deleting)}, up to ledger {ripe[-1].through}"
        say(styled("Delete now: ", "red"), f"{what}.", indent=2)
    if waiting:
        what = format_totals(Totals.of(notice.totals for notice in waiting))
        when = format_time(expiry.deletes_at(waiting[0]))
        say(
            styled("Due: ", "yellow"),
            f"{what}, up to ledger {waiting[-1].through}. Deleting starts {when}, "
            f"after a grace of {format_duration(policy.expire_grace)}.",
            indent=2,
        )
    say("")


def _totals(found: "StatusReport") -> dict[str, int]:
    decisions = [
        d for each in found.partitions if each.assessment for d in each.assessment.decisions
    ]
    offloads = [decision.ledger for decision in decisions if decision.action == "offload"]
    return {
        "ledgers_to_offload": len(offloads),
        "ledgers_to_seal": sum(decision.action == "seal" for decision in decisions),
        "bytes_to_move": sum(ledger.size for ledger in offloads),
        "bytes_to_release": sum(d.ledger.size for d in decisions if d.release),
        "bytes_freed": sum(each.size_to_free for each in found.partitions),
        "bytes_to_expire": sum(each.deleting.size for each in found.expiries),
    }


def _show_totals(found: "StatusReport", costs: "Costs") -> None:
    totals = _totals(found)
    ledgers, seals = count(totals["ledgers_to_offload"], "ledger"), totals["ledgers_to_seal"]
    sealing = f" To seal: {count(seals, 'ledger')}." if seals else ""
    say(styled(f"To offload: {ledgers}, {format_size(totals['bytes_to_move'])}.{sealing}", "bold"))
    kept = totals["bytes_to_release"] - totals["bytes_freed"]
    why = f" Retention or other subscriptions keep another {format_size(kept)}." if kept else ""
    say(f"The broker will free {format_size(totals['bytes_freed'])}.{why}")
    say("")
    print_table(
        ["cost a month", "bookies", "bucket"],
        [
            ["now", f"${costs.now.bookies:,.2f}", f"${costs.now.bucket:,.2f}"],
            ["after this plan", f"${costs.after.bookies:,.2f}", f"${costs.after.bucket:,.2f}"],
            ["with nothing offloaded", f"${costs.without_offloading:,.2f}", "-"],
        ],
        right=["bookies", "bucket"],
    )


def _as_json(found: "StatusReport", costs: "Costs") -> dict[str, Any]:
    assessments = [each.assessment for each in found.partitions if each.assessment]
    return {
        "partitions": [
            {
                "partition": assessment.partition,
                "policy": assessment.policy.name,
                "hold": assessment.holding.holds,
                "hold_reason": assessment.holding.reason,
                "ledgers": [
                    {
                        "ledger": decision.ledger.id,
                        "entries": decision.ledger.entries,
                        "bytes": decision.ledger.size,
                        "closed_at": decision.ledger.closed_at or None,
                        "action": decision.action,
                        "release": decision.release,
                        "reason": decision.reason,
                        "due_at": decision.due_at,
                    }
                    for decision in assessment.decisions
                ],
                "margin_seconds": margins_json(assessment.margins),
            }
            for assessment in assessments
        ],
        "expiry": [
            {
                "partition": expiry.partition,
                "generation": expiry.generation,
                "policy": expiry.policy.name,
                "action": "delete" if notice in expiry.ripe else "wait",
                "through_ledger": notice.through,
                "segments": notice.totals.segments,
                "messages": notice.totals.messages,
                "bytes": notice.totals.size,
                "announced_at": notice.announced_at,
                "deletes_at": expiry.deletes_at(notice),
            }
            for expiry in found.expiries
            for notice in expiry.notices
        ],
        "totals": _totals(found),
        "monthly_cost": costs,
        "uncovered": found.uncovered,
        "findings": findings_json(found.findings),
    }
