"""`offloader plan`."""

from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from offloader.cli.findings import finish, margins_json
from offloader.cli.options import COMING_TIME, examples, json_option, pass_config, patterns_argument
from offloader.cli.output.terminal import Cell, count, print_table, say, styled
from offloader.findings import format_names
from offloader.policy.patterns import Pattern
from offloader.units import format_duration, format_size, format_time, to_millis

if TYPE_CHECKING:
    from offloader.config import Config
    from offloader.maintenance.expire import Expiry
    from offloader.offload.costs import Costs
    from offloader.offload.plan import PartitionPlan
    from offloader.offload.status import StatusReport
    from offloader.policy.decisions import Decision

_ACTION_STYLES = {"offload": "green", "seal": "yellow", "cold": "blue", "keep": ""}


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
    from offloader.offload.status import find_status
    from offloader.policy.files import load_policies

    policies = load_policies(config.policies)
    with open_context(config) as context:
        status = find_status(context, policies, patterns, at=to_millis(at) if at else None)
    costs = estimate(status, config.prices)
    if not as_json:
        if at:
            say(f"As of {format_time(to_millis(at))}, if nothing is published or run until then.")
        for each in status.plans:
            _show_partition(each)
        for expiry in status.expiries:
            _show_expiry(expiry)
        _show_totals(status, costs)
        if status.uncovered:
            say("")
        show_uncovered(status)
    finish(status.findings, status.exit_code, _as_json(status, costs) if as_json else None)


def show_uncovered(status: "StatusReport") -> None:
    if status.uncovered:
        names = format_names(status.uncovered)
        say(f"No policy covers {count(len(status.uncovered), 'topic')}: {names}.")


def _show_partition(plan: "PartitionPlan") -> None:
    say(styled(plan.partition, "bold"), f" (policy {plan.policy.name})")
    headers = ["ledger", "entries", "size", "action", "why"]
    print_table(headers, map(_row, plan.decisions), right=headers[:3])
    if not plan.hold_choice.holds or plan.hold_choice.instead:
        say(f"{plan.hold_choice}.")
    if plan.margins:
        say(f"If runs stop: {'; '.join(map(str, plan.margins))}.")
    say("")


def _row(decision: "Decision") -> list[Cell]:
    ledger, action = decision.ledger, decision.action
    verb = "release" if decision.release and action == "cold" else action
    figures = [str(ledger.id), f"{ledger.entries:,}", format_size(ledger.size)]
    return [*figures, styled(verb, _ACTION_STYLES[action]), decision.reason]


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


def _totals(status: "StatusReport") -> dict[str, int]:
    decisions = [decision for each in status.plans for decision in each.decisions]
    offloads = [decision.ledger for decision in decisions if decision.action == "offload"]
    return {
        "ledgers_to_offload": len(offloads),
        "ledgers_to_seal": sum(decision.action == "seal" for decision in decisions),
        "bytes_to_move": sum(ledger.size for ledger in offloads),
        "bytes_to_release": sum(d.ledger.size for d in decisions if d.release),
        "bytes_freed": sum(each.size_to_free for each in status.partitions),
        "bytes_to_expire": sum(each.deleting.size for each in status.expiries),
    }


def _show_totals(status: "StatusReport", costs: "Costs") -> None:
    totals = _totals(status)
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


def _as_json(status: "StatusReport", costs: "Costs") -> dict[str, Any]:
    return {
        "partitions": [
            {
                "partition": plan.partition,
                "policy": plan.policy.name,
                "hold": plan.hold_choice.holds,
                "hold_reason": plan.hold_choice.reason,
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
                    for decision in plan.decisions
                ],
                "margin_seconds": margins_json(plan.margins),
            }
            for plan in status.plans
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
            for expiry in status.expiries
            for notice in expiry.notices
        ],
        "totals": _totals(status),
        "monthly_cost": costs,
        "uncovered": status.uncovered,
    }
