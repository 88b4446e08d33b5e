"""`offloader unhold`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from offloader.cli.findings import finish
from offloader.cli.options import examples, json_option, pass_config, patterns_argument
from offloader.cli.output.terminal import count, print_table, say
from offloader.errors import UsageError
from offloader.findings import Finding, Level, exit_code
from offloader.policy.patterns import Pattern
from offloader.units import format_size

if TYPE_CHECKING:
    from offloader.config import Config
    from offloader.offload.hold.unhold import Held


@click.command(epilog=examples("offloader unhold acme/shop/orders", "offloader unhold --all -n"))
@patterns_argument
@click.option("--all", "everywhere", is_flag=True, help="Remove every hold of this archive.")
@click.option("-n", "--dry-run", is_flag=True, help="Only show what this would expose.")
@json_option
@pass_config
def unhold(
    config: "Config", patterns: tuple[Pattern, ...], everywhere: bool, dry_run: bool, as_json: bool
) -> None:
    """Remove this archive's holds, even while the store is down.

    The broker may then delete what has not been copied.
    """
    from offloader.jobs.context import open_context
    from offloader.jobs.parallel import ParallelMap
    from offloader.offload.hold.unhold import find_holds, record_uncovered, remove_holds
    from offloader.policy.files import load_policies

    if everywhere == bool(patterns):
        raise click.UsageError("Give either patterns or --all.")
    parallel, given_up = ParallelMap(), []
    findings = parallel.findings
    try:
        policies = load_policies(config.policies)
    except UsageError as error:
        # A broken policy stops the runs, which is just when holds fill disks.
        policies = None
        text = f"{error} So it is not known which holds a run would take again."
        findings.append(Finding("policy-invalid", Level.WARNING, text, "Fix or remove the file."))
    with open_context(config) as context:
        holds = find_holds(context, policies or [], patterns, parallel)
        if not dry_run:
            holds = remove_holds(context, holds, parallel)
            if policies is not None and all(each.is_exact for each in holds):
                given_up = record_uncovered(context, policies, patterns, parallel)
    code = exit_code(findings, anything_worked=bool(holds))
    if as_json:
        finish(findings, code, {"dry_run": dry_run, "holds": holds})
    if holds:
        _show(holds, dry_run=dry_run)
    elif not findings:
        say("This archive has no hold there." if patterns else "This archive has no holds.")
    if given_up:
        say(
            f"Recorded {count(len(given_up), 'topic')} as no longer offloaded. The gateway's "
            "subscriptions pass over what the broker deletes there."
        )
    finish(findings, code, None)


def _show(holds: Sequence["Held"], *, dry_run: bool) -> None:
    print_table(
        ["partition", "uncopied entries", "size"],
        [[str(each.partition), f"{each.entries:,}", format_size(each.size)] for each in holds],
        right=["uncopied entries", "size"],
    )
    size = sum(each.size for each in holds)
    exposed = f"{format_size(size)} that is not in the bucket" if size else "nothing uncopied"
    if dry_run:
        say(f"Would remove {count(len(holds), 'hold')}, and expose {exposed}.")
    else:
        say(f"Removed {count(len(holds), 'hold')}, which exposes {exposed}.")
    if not all(each.is_exact for each in holds):
        say("The catalog did not answer, so this counts all that was not released, copied or not.")
    for name in sorted({each.retaken_by for each in holds if each.retaken_by}):
        say(
            f"Policy {name} still applies, so the next run will take the hold again. "
            "To prevent that, disable the policy or set `hold: false`."
        )
