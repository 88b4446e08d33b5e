"""What `run`, `plan`, `status` and `doctor` say about a partition's hold and its plan."""

from collections.abc import Iterator
from datetime import timedelta

from offloader.broker import Limits, PartitionState
from offloader.jobs.findings import Finding, Level
from offloader.offload.hold.names import HoldNames
from offloader.offload.plan import PartitionPlan
from offloader.policy.decisions import Action
from offloader.policy.hold_choice import HoldChoice, format_burst
from offloader.policy.limits import format_unknown, retains_anything
from offloader.policy.model import Policy
from offloader.policy.patterns import as_argument
from offloader.topics import Topic


def plan_findings(plan: PartitionPlan) -> Iterator[Finding]:
    choice, limits, last = plan.hold_choice, plan.facts.limits, plan.decisions[-1]
    yield from lack_of_room(plan.partition.base, choice, limits)
    if limits.unknown:
        names = format_unknown(limits)
        text = f"These credentials cannot read {names}, so runs cannot keep ahead of them."
        yield Finding(Level.NOTE, text)
    elif not choice.holds and choice.has_room and not retains_anything(limits):
        text = "it has no hold and no retention, so ledgers can go before they are copied."
        yield Finding(Level.WARNING, text, plan.partition.base)
    stays_open = last.ledger.closed_at is None and last.action is Action.KEEP
    if choice.holds and stays_open and plan.facts.is_exposed(last.ledger):
        text = (
            f"the hold does not cover ledger {last.ledger.id}, so the broker may delete it as soon "
            f"as it closes ({last.reason})."
        )
        yield Finding(Level.WARNING, text, plan.partition)
    if (ledger := plan.facts.open_transaction_in) is not None:
        text = f"ledger {ledger} waits for a transaction that is still open."
        yield Finding(Level.NOTE, text, plan.partition)


def reached_limits(plan: PartitionPlan) -> Iterator[Finding]:
    for margin in plan.margins:
        if margin.left <= timedelta():
            text = f"the {margin}. `offloader plan` shows what waits, and why."
            yield Finding(Level.RISK, text, plan.partition)


def stray_hold(state: PartitionState, policy: Policy | None, names: HoldNames) -> Iterator[Finding]:
    if names.present(state) and not (policy and policy.hold):
        topic = state.partition.base
        why = f"policy {policy.name} says hold: false" if policy else "no policy covers it"
        yield Finding(
            Level.RISK,
            f"{topic} still has our hold, though {why}. Nothing releases it, so it will fill the "
            f"broker's disks. Mend the policy, or run `offloader unhold {as_argument(topic)}`.",
            topic,
        )


def lack_of_room(topic: Topic, choice: HoldChoice, limits: Limits) -> Iterator[Finding]:
    if choice.has_room or (choice.instead and choice.instead.is_met_by(limits)):
        return
    remedy = "Raise maxSubscriptionsPerTopic or maxConsumersPerTopic"
    instead = f", or give it a retention of {choice.instead}" if choice.instead else ""
    if choice.holds:
        level = Level.WARNING
        text = (
            f"Our hold has the last subscription that {topic} allows, so the broker refuses any "
            "new one. It stays, since the broker could otherwise delete what is not yet copied."
        )
    else:
        level = Level.RISK
        text = (
            f"{topic} allows too few subscriptions for a hold and a reader, so it has no hold, "
            "and ledgers can go before they are copied."
        )
    yield Finding(level, f"{text} {remedy}{instead}.", topic)


def burst_warning(topic: Topic, choice: HoldChoice, limits: Limits) -> Iterator[Finding]:
    """For when a hold is first taken. It names the namespace, so that it is told once."""
    if choice.holds and choice.has_room and choice.instead and not choice.is_leaving:
        readable = " that these credentials can read" if "retention" in limits.unknown else ""
        yield Finding(
            Level.WARNING,
            f"In {topic.tenant}/{topic.namespace} the hold counts against a backlog quota, so "
            f"{format_burst(limits)} can block producers. Runs keep no hold where there is a "
            f"retention{readable} of {choice.instead}.",
        )
