"""`offloader restore`."""

import shlex
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from offloader.cli.findings import findings_json, show_findings
from offloader.cli.options import (
    BOUND,
    TOPIC,
    Parsed,
    examples,
    generation_option,
    json_option,
    pass_config,
)
from offloader.cli.output.restore_progress import showing_restore
from offloader.cli.output.terminal import count, print_json, say
from offloader.cli.reading import format_flag
from offloader.findings import exit_code
from offloader.policy.patterns import Pattern
from offloader.reading.bounds import Bound, GenerationChoice
from offloader.topics import Topic
from offloader.units import format_size, parse_time, to_millis

if TYPE_CHECKING:
    from offloader.config import Config
    from offloader.restore.plan import RestorePlan

_OF_A_REPLAY = ("start", "end", "generation", "keys", "fresh_times", "replicate", "id_map")
_OF_A_RECOVERY = ("as_of", "permissions", "defer_limits", "force_limits")


@click.command(
    epilog=examples(
        "offloader restore orders --into orders-again --dry-run",
        "offloader restore orders --into replay --from 2026-03-01 --to 2026-03-02",
        "offloader restore orders --into orders --generation 1 --id-map ids.jsonl",
        "offloader restore orders --into replay --key customer-7 --fresh-times",
        "offloader restore 'acme/*/*' --dry-run",
    )
)
@click.argument("names", metavar="TOPIC...", nargs=-1, required=True)
@click.option(
    "--into", type=TOPIC, help="The target, which is made if missing. Leave out to recover."
)
@click.option("--from", "start", type=BOUND, help="earliest, a message id or a time. Inclusive.")
@click.option(
    "--to", "end", type=BOUND, help="Where to stop. A message id is included, a time is not."
)
@generation_option
@click.option("--key", "keys", multiple=True, help="Only messages with this key. Repeatable.")
@click.option("--fresh-times", is_flag=True, help="Give the messages new publish times.")
@click.option("--cold-only", is_flag=True, help="Only what is in the bucket.")
@click.option("--skip-gaps", is_flag=True, help="Carry on past messages that were lost.")
@click.option(
    "--skip-unreadable", is_flag=True, help="Leave out entries that cannot be sent as asked."
)
@click.option("--append", is_flag=True, help="Allow a target that has other messages.")
@click.option("--replicate", is_flag=True, help="Let geo-replication copy the messages.")
@click.option(
    "--id-map",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write each message's old and new id here, as JSON lines.",
)
@click.option(
    "--as-of",
    type=Parsed("time", lambda text: to_millis(parse_time(text, datetime.now(UTC)))),
    help="Recover the policies and subscriptions of that time.",
)
@click.option("--permissions", is_flag=True, help="Recover permissions and admin roles too.")
@click.option(
    "--defer-limits", is_flag=True, help="Recover, but let the broker delete nothing yet."
)
@click.option("--force-limits", is_flag=True, help="Recover TTL and quotas even over a backlog.")
@click.option("-n", "--dry-run", is_flag=True, help="Make every check, and change nothing.")
@json_option
@pass_config
def restore(config: "Config", names: tuple[str, ...], into: Topic | None, **options: Any) -> None:
    """Publish a topic's history again, or recover a cluster.

    It writes to the cluster in the configuration's `pulsar` section. With --into, it reads the
    bucket and then, if that cluster has the very topic that was archived, the broker.

    Without --into, it takes patterns, and rebuilds those topics under their own names, with their
    tenants, namespaces, policies and subscriptions.

    If it is interrupted, the same command carries on and sends nothing twice.
    """
    context = click.get_current_context()
    parameters = {each.name: each for each in context.command.params}
    for name in _OF_A_RECOVERY if into else _OF_A_REPLAY:
        if options.pop(name) not in (None, False, ()):
            why = "is for a recovery, which takes no --into" if into else "needs --into"
            raise click.UsageError(f"{parameters[name].opts[0]} {why}.")
    if into is None:
        from offloader.cli.recovery import run_recovery

        if options["defer_limits"] and options["force_limits"]:
            raise click.UsageError("Give either --defer-limits or --force-limits.")
        del options["cold_only"]  # A recovery reads nothing else.
        run_recovery(config, tuple(map(Pattern.parse, names)), **options)
    elif len(names) > 1:
        raise click.UsageError("--into takes one topic. To recover several, leave it out.")
    else:
        _replay(config, TOPIC.convert(names[0], parameters["names"], context), into, **options)


def _replay(
    config: "Config",
    topic: Topic,
    into: Topic,
    start: Bound | None,
    end: Bound | None,
    generation: GenerationChoice,
    keys: tuple[str, ...],
    skip_gaps: bool,
    skip_unreadable: bool,
    dry_run: bool,
    as_json: bool,
    **others: Any,
) -> None:
    from offloader.broker import Broker
    from offloader.reading.read_request import ReadRequest
    from offloader.reading.tiers import open_tiers
    from offloader.restore.options import RestoreOptions
    from offloader.restore.plan import plan_restore
    from offloader.restore.publish import publish

    ends = {"--from": start, "--to": end}
    typed_range = " ".join(f"{flag} {shlex.quote(at.text)}" for flag, at in ends.items() if at)
    request = ReadRequest.of(
        [topic],
        start,
        end,
        key=keys or None,
        generation=generation,
        skip_gaps=skip_gaps,
        skip_unreadable=skip_unreadable,
    )
    options = RestoreOptions(request, into, typed_range, **others)
    pulsar, began = config.require_pulsar(), time.monotonic()
    with (
        open_tiers(config, cold_only=True, format_option=format_flag) as tiers,
        Broker(pulsar) as broker,
    ):
        plan = plan_restore(tiers, broker, options, pulsar.subscription_prefix)
        show_findings(plan.findings)
        findings = []
        if not dry_run:
            with showing_restore(sum(part.to_send.count for part in plan.parts)) as on_stored:
                findings = publish(broker, plan, on_stored)
    code = exit_code(findings, anything_worked=True)
    if as_json:
        result = _as_json(plan, dry_run) | {"seconds": time.monotonic() - began, "exit_code": code}
        print_json(result | {"findings": findings_json(plan.findings + findings)})
    else:
        _show_summary(plan, dry_run)
    show_findings(findings)
    raise click.exceptions.Exit(code)


def _show_summary(plan: "RestorePlan", dry_run: bool) -> None:
    options, parts = plan.options, plan.parts
    which = "all generations" if plan.generation == "all" else f"generation {plan.generation}"
    route = f"from {options.topic} ({which}) into {options.into.base}"
    if plan.creates_topic:
        number = plan.partition_count
        shape = count(number, "partition") if number else "no partitions"
        say(f"{'Would create' if dry_run else 'Created'} {options.into.base}, with {shape}.")
    if before := sum(part.entries_before for part in parts):
        say(f"Already restored: {before:,} {'entry' if before == 1 else 'entries'}.")
    if dry_run:
        messages = count(sum(part.to_send.messages for part in parts), "message")
        if chunks := sum(part.to_send.chunks for part in parts):
            messages += f" and {count(chunks, 'chunk')}"
        size = format_size(sum(part.to_send.size for part in parts))
        say(f"Would restore {messages}, about {size}, {route}.")
    else:
        messages = count(sum(part.progress.messages for part in parts), "message")
        size = format_size(sum(part.progress.size for part in parts))
        say(f"Restored {messages}, {size}, {route}.")


def _as_json(plan: "RestorePlan", dry_run: bool) -> dict[str, Any]:
    partitions: list[dict[str, Any]] = [
        {
            "partition": part.partition,
            "into": part.progress.partition,
            "entries_before": part.entries_before,
            "planned": {
                "messages": part.to_send.messages,
                "chunks": part.to_send.chunks,
                "bytes": part.to_send.size,
            },
            "messages": part.progress.messages,
            "bytes": part.progress.size,
        }
        for part in plan.parts
    ]
    return {
        "topic": plan.options.topic,
        "generation": plan.generation,
        "includes_hot": plan.includes_hot,
        "into": plan.options.into.base,
        "dry_run": dry_run,
        "creates_topic": plan.creates_topic,
        "schemas": sum(len(each.oldest_first) for each in plan.schemas.values()),
        "messages": sum(each["messages"] for each in partitions),
        "bytes": sum(each["bytes"] for each in partitions),
        "partitions": partitions,
    }
