"""`offloader restore`."""

import logging
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from offloader.cli.findings import findings_json, show_findings
from offloader.cli.options import (
    BOUND,
    TOPIC,
    examples,
    generation_option,
    json_option,
    pass_config,
)
from offloader.cli.output import logs
from offloader.cli.output.terminal import console, count, print_json, say
from offloader.cli.reading import format_flag
from offloader.findings import exit_code
from offloader.reading.bounds import Bound, GenerationChoice
from offloader.topics import Topic
from offloader.units import format_size

if TYPE_CHECKING:
    from offloader.config import Config
    from offloader.restore.plan import RestorePlan

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 10.0


@click.command(
    epilog=examples(
        "offloader restore orders --into orders-again --dry-run",
        "offloader restore orders --into replay --from 2026-03-01 --to 2026-03-02",
        "offloader restore orders --into orders --generation 1 --id-map ids.jsonl",
    )
)
@click.argument("topic", type=TOPIC)
@click.option("--into", type=TOPIC, required=True, help="The target. It is made if missing.")
@click.option("--from", "start", type=BOUND, help="earliest, a message id or a time. Inclusive.")
@click.option(
    "--to", "end", type=BOUND, help="Where to stop. A message id is included, a time is not."
)
@generation_option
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
@click.option("--dry-run", is_flag=True, help="Make every check, and change nothing.")
@json_option
@pass_config
def restore(
    config: "Config",
    topic: Topic,
    into: Topic,
    start: Bound | None,
    end: Bound | None,
    generation: GenerationChoice,
    skip_gaps: bool,
    skip_unreadable: bool,
    dry_run: bool,
    as_json: bool,
    **others: Any,
) -> None:
    """Publish a topic's history again, as it was.

    It writes to the cluster in the configuration's `pulsar` section. It reads the bucket and then,
    if that cluster has the very topic that was archived, the broker.
    If it is interrupted, the same command carries on and sends nothing twice.
    """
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
            with _showing_progress(plan) as on_stored:
                findings = publish(broker, plan, on_stored)
    code = exit_code(findings, anything_worked=True)
    if as_json:
        result = _as_json(plan, dry_run) | {"seconds": time.monotonic() - began, "exit_code": code}
        print_json(result | {"findings": findings_json(plan.findings + findings)})
    else:
        _show_summary(plan, dry_run)
    show_findings(findings)
    raise click.exceptions.Exit(code)


@contextmanager
def _showing_progress(plan: "RestorePlan") -> Iterator[Callable[[int], None]]:
    """A bar on a terminal, and a line now and then anywhere else."""
    from rich import progress as rich

    total = sum(part.to_send.count for part in plan.parts)
    terminal = console(stderr=True)
    if terminal.is_terminal and not logs.is_json():
        with rich.Progress(console=terminal, transient=True) as bar:
            task = bar.add_task("Restoring", total=total)
            yield lambda stored: bar.advance(task, stored)
        return
    log.setLevel(logging.INFO)
    done, shown_at = 0, time.monotonic()

    def on_stored(stored: int) -> None:
        nonlocal done, shown_at
        done += stored
        if time.monotonic() - shown_at >= _SECONDS_BETWEEN_LINES:
            shown_at = time.monotonic()
            log.info("Restored %s of about %s.", f"{done:,}", count(max(total, done), "message"))

    yield on_stored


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
