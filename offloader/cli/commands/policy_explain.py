"""`offloader policy explain`."""

import glob
from typing import TYPE_CHECKING, Any

import click

from offloader.cli.findings import finish
from offloader.cli.options import TOPIC, examples, json_option, pass_config
from offloader.cli.output.terminal import print_table, say, styled
from offloader.errors import UnavailableError, UnknownTopicError
from offloader.findings import Finding, Level, exit_code
from offloader.policy.patterns import Pattern
from offloader.topics import Topic
from offloader.units import format_time

if TYPE_CHECKING:
    from offloader.config import Config
    from offloader.offload.plan import PartitionPlan


@click.command(epilog=examples("offloader policy explain acme/shop/orders"))
@click.argument("topic", type=TOPIC)
@json_option
@pass_config
def explain(config: "Config", topic: Topic, as_json: bool) -> None:
    """Show which policy governs a topic, why, and when its next ledger is due."""
    from offloader.jobs.context import open_context
    from offloader.jobs.failures import finding_of
    from offloader.offload.status import find_status
    from offloader.policy import matching
    from offloader.policy.files import load_policies

    policies = load_policies(config.policies)
    verdicts = [
        {"policy": each.policy.name, "outcome": each.outcome, "reason": each.reason}
        for each in matching.explain(policies, topic)
    ]
    if not as_json:
        print_table(["policy", "outcome", "why"], [list(each.values()) for each in verdicts])
        say("")
    winner = matching.choose(policies, topic)
    findings: list[Finding] = []
    upcoming = []
    if winner is None:
        findings.append(Finding("no-policy", Level.NOTE, f"No policy covers {topic.base}."))
    else:
        pattern = Pattern(topic.tenant, topic.namespace, glob.escape(topic.name), topic.index)
        try:
            with open_context(config) as context:
                found = find_status(context, policies, [pattern])
            findings += [each for each in found.findings if each.level is Level.ERROR]
            upcoming = list(map(_next_due, found.plans))
        except UnknownTopicError:
            text = f"The broker has no topic {topic} yet."
            findings.append(Finding("unknown-topic", Level.WARNING, text, "Check the name."))
        except UnavailableError as error:
            findings.append(finding_of(error))
    for each in () if as_json else upcoming:
        say(styled(each["partition"], "bold"), f": {_describe(each)}")
    result = {"topic": topic, "policy": winner and winner.name, "verdicts": verdicts}
    code = exit_code(findings, anything_worked=bool(upcoming))
    finish(findings, code, result | {"next": upcoming} if as_json else None)


def _next_due(plan: "PartitionPlan") -> dict[str, Any]:
    waiting = plan.facts.uncopied
    decision = next((each for each in plan.decisions if each.ledger in waiting[:1]), None)
    return {
        "partition": plan.partition,
        "ledger": decision and decision.ledger.id,
        "action": decision and decision.action,
        "due_at": decision and decision.due_at,
        "reason": decision and decision.reason,
    }


def _describe(due: dict[str, Any]) -> str:
    if due["ledger"] is None:
        return "nothing waits."
    if due["action"] != "keep":
        when = "is due now"
    elif due["due_at"] is not None:
        when = f"is due at {format_time(due['due_at'])}"
    else:
        when = "has no set time"
    return f"ledger {due['ledger']} {when} ({due['reason']})."
