"""`offloader restore` with no --into."""

import time
from datetime import timedelta
from typing import Any, NoReturn

from offloader.broker import Broker
from offloader.cli.findings import finish, show_findings
from offloader.cli.output.restore_progress import showing_restore
from offloader.cli.output.terminal import count, print_table, say
from offloader.cli.reading import format_flag
from offloader.config import Config
from offloader.findings import Level, distinct, exit_code
from offloader.policy.patterns import Pattern
from offloader.reading.tiers import open_tiers
from offloader.restore.recovery.options import RecoveryOptions
from offloader.restore.recovery.plan import NamespaceRecovery, RecoveryPlan
from offloader.restore.recovery.planner import plan_recovery
from offloader.restore.recovery.run import recover, rehearse
from offloader.units import format_duration, format_size, format_time, now_millis


def run_recovery(
    config: Config, patterns: tuple[Pattern, ...], dry_run: bool, as_json: bool, **options: Any
) -> NoReturn:
    pulsar, began = config.require_pulsar(), time.monotonic()
    with (
        open_tiers(config, cold_only=True, format_option=format_flag) as tiers,
        Broker(pulsar) as broker,
    ):
        plan = plan_recovery(tiers.catalog, broker, RecoveryOptions(patterns, **options))
        due = [each for each in plan.topics if each.needs_messages]
        if not as_json:
            _show_plan(plan)
            show_findings(plan.findings)
        with showing_restore(sum(t.totals.messages for t in due), dry_run=dry_run) as advance:
            if dry_run:
                found = rehearse(tiers, broker, plan, advance)
            else:
                found = recover(tiers, broker, plan, pulsar.subscription_prefix, advance)
    findings = distinct([*plan.findings, *found])
    failed = {each.topic for each in findings if each.level in (Level.ERROR, Level.LOSS)}
    done = [
        each for each in due if each.name not in failed and (dry_run or not each.needs_messages)
    ]
    code = exit_code(findings, anything_worked=bool(done))
    if as_json:
        timing = {"seconds": time.monotonic() - began, "exit_code": code}
        finish(findings, code, _as_json(plan, dry_run) | timing)
    if not failed and {each.step for each in plan.topics} == {"present"}:
        say("This cluster still has those topics. To publish one's history again, add --into.")
        finish(found, code, None)
    subscriptions = count(sum(len(each.saved.subscriptions) for each in done), "subscription")
    messages = count(sum(each.messages for each in due), "message")
    size = format_size(sum(each.size for each in due))
    verb, about = ("Would recover", "about ") if dry_run else ("Recovered", "")
    if due:
        say(f"{verb} {count(len(done), 'topic')}, with {subscriptions}: {messages}, {about}{size}.")
    if before := len(plan.topics) - len(due):
        say(f"Already on this cluster: {count(before, 'topic')}.")
    if not (failed or dry_run):
        _show_next_steps(plan, has_restored=bool(done))
    finish(found, code, None)


def _show_plan(plan: RecoveryPlan) -> None:
    def row(namespace: NamespaceRecovery) -> list[str]:
        saved_at = namespace.version.saved_at if namespace.version else None
        times = (_time_or_none(each) for each in (saved_at, _last_published(namespace)))
        return [namespace.name, f"{len(namespace.topics):,}", *times]

    headers = ["Namespace", "Topics", "State saved", "Last message"]
    print_table(headers, map(row, plan.namespaces), right=["Topics"])
    if times := [each.version.saved_at for each in plan.namespaces if each.version]:
        age = format_duration(timedelta(milliseconds=max(now_millis() - max(times), 0)))
        say(f"The newest state is {age} old. Runs save one only when something has changed.")
    if any(each.needs_messages for each in plan.topics):
        say(
            "The bucket has nothing of topics and namespaces that no policy covered, schemas that "
            "no archived message uses, offload policies, or properties."
        )


def _show_next_steps(plan: RecoveryPlan, *, has_restored: bool) -> None:
    if has_restored and not plan.options.permissions:
        say("Permissions were left out. To bring them back, run it again with --permissions.")
    if has_restored:
        say(
            "Next, on a new cluster: `offloader init --rebind`, and a run with --treat-as new. It "
            "archives each topic as a new generation, with what the broker then has."
        )
    if plan.options.defer_limits:
        say("The broker deletes nothing until you run this again without --defer-limits.")
    elif not has_restored and all(each.step in ("present", "done") for each in plan.topics):
        say("The recovery is finished.")


def _time_or_none(millis: int | None) -> str:
    return format_time(millis) if millis else "none"


def _last_published(namespace: NamespaceRecovery) -> int | None:
    times = (each.totals.max_publish_time for each in namespace.topics)
    return max(filter(None, times), default=None)


def _as_json(plan: RecoveryPlan, dry_run: bool) -> dict[str, Any]:
    return {
        "dry_run": dry_run,
        "messages": sum(each.messages for each in plan.topics),
        "bytes": sum(each.size for each in plan.topics),
        "namespaces": [
            {
                "namespace": each.name,
                "saved_at": each.version.saved_at if each.version else None,
                "last_publish_time": _last_published(each),
            }
            for each in plan.namespaces
        ],
        "topics": [
            {
                "topic": each.name,
                "generation": each.generation.number,
                "partitions": each.generation.partition_count,
                "subscriptions": list(each.saved.subscriptions),
                "step": each.step,
                "messages": each.messages,
                "bytes": each.size,
                "lost_entries": each.lost_entries,
                "limits_left": each.waiting,
            }
            for each in plan.topics
        ],
    }
