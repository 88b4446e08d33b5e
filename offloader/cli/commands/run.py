"""`offloader run`."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click

from offloader.cli.options import (
    DURATION,
    Parsed,
    examples,
    json_option,
    pass_config,
    patterns_argument,
)
from offloader.errors import UsageError
from offloader.policy.patterns import Pattern
from offloader.units import parse_duration, parse_size

if TYPE_CHECKING:
    from offloader.config import Config


def _parse_rate(text: str) -> int:
    rate = parse_size(text.strip().removesuffix("/s"))
    if not rate:
        raise UsageError(f"{text!r} would copy nothing.")
    return rate


def _parse_interval(text: str) -> timedelta:
    interval = parse_duration(text)
    if interval < timedelta(seconds=1):
        raise UsageError(f"{text!r} leaves no pause between runs. Give 1s or more.")
    return interval


@click.command(
    epilog=examples(
        "offloader run",
        "offloader run 'acme/shop/*' acme/billing/invoices",
        "offloader run acme/shop/orders --now",
        "offloader run --quiet --max-duration 50m --max-rate 50MB/s",
        "offloader run --every 5m --log-format json",
        "offloader run --scheduler tcp://dask-scheduler:8786",
    ),
)
@patterns_argument
@click.option(
    "--now",
    is_flag=True,
    help="Seal and offload all of the named topics, with or without a policy, and say whether "
    "they are safe to delete.",
)
@click.option("-q", "--quiet", is_flag=True, help="Print nothing when all is well.")
@click.option("--max-duration", type=DURATION, help="Stop a run cleanly after this long.")
@click.option(
    "--max-rate", type=Parsed("rate", _parse_rate), help="Read at most this from the broker."
)
@click.option(
    "--every",
    type=Parsed("duration", _parse_interval),
    help="Run again at this interval, until stopped.",
)
@click.option("--scheduler", metavar="ADDRESS", help="Copy on the workers of this Dask cluster.")
@click.option(
    "--treat-as",
    type=click.Choice(["same", "new"]),
    help="Where a run cannot tell: is it the same topic, or was it deleted and made again?",
)
@json_option
@pass_config
def run(
    config: "Config",
    patterns: tuple[Pattern, ...],
    now: bool,
    every: timedelta | None,
    treat_as: str | None,
    **options: Any,
) -> None:
    """Copy the ledgers that are due to the bucket, and release them."""
    from offloader.cli.run_once import Runner
    from offloader.cli.schedule import Schedule
    from offloader.jobs.allocator import reuse_freed_memory

    if treat_as and (every or not patterns):
        raise UsageError(
            "--treat-as answers once, for certain topics. Name them, and leave out --every."
        )
    if now:
        _require_whole_topics(patterns, every)
    reuse_freed_memory()
    run_once = Runner(patterns=patterns, now=now, every=every, treat_as=treat_as, **options)
    if now:
        # It leaves no metrics: no later run would renew them, so they would set off alerts.
        raise click.exceptions.Exit(run_once(config, lambda _report: None).exit_code)
    schedule = Schedule(config, patterns, run_once)
    if every:
        schedule.every(every)
    raise click.exceptions.Exit(schedule.once())


def _require_whole_topics(patterns: Sequence[Pattern], every: timedelta | None) -> None:
    if every or not patterns:
        raise UsageError(
            "--now offloads certain topics, once. Name them, as in "
            "`offloader run acme/shop/orders --now`, and leave out --every."
        )
    for pattern in patterns:
        if pattern != pattern.base:
            raise UsageError(
                f"{pattern} is one partition, and --now takes whole topics. Write {pattern.base}."
            )
