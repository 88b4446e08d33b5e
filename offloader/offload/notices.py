"""The findings that `run`, `plan` and `status` have in common."""

from collections.abc import Iterator
from datetime import timedelta

from offloader.broker import PartitionState
from offloader.jobs.findings import Finding, Level
from offloader.offload.hold.choice import HoldNames
from offloader.offload.plan import PartitionPlan
from offloader.policy.model import Policy
from offloader.policy.patterns import as_argument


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


def reached_limits(assessment: PartitionPlan) -> Iterator[Finding]:
    for margin in assessment.margins:
        if margin.left <= timedelta():
            text = f"the {margin}. `offloader plan` shows what waits, and why."
            yield Finding(Level.RISK, text, assessment.partition)
