"""What the policies' own text shows about how they meet, without asking which topics exist."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path

from offloader.errors import UsageError
from offloader.policy.files import load_policy, policy_files
from offloader.policy.model import Policy
from offloader.policy.patterns import Pattern
from offloader.units import format_duration


@dataclass(frozen=True, slots=True)
class Finding:
    """An error is certain to stop topics from being offloaded. Otherwise it depends on names."""

    message: str
    is_error: bool = False


def check_files(paths: Sequence[Path]) -> tuple[list[Policy], list[Finding]]:
    """The policies that load from these files and folders, and all that is wrong with them."""
    files = [file for path in paths for file in ([path] if path.is_file() else policy_files(path))]
    policies, findings = [], []
    for file in dict.fromkeys(files):
        try:
            policies.append(load_policy(file))
        except UsageError as error:
            findings.append(Finding(str(error), is_error=True))
    return policies, findings + review(policies)


def review(policies: Sequence[Policy]) -> list[Finding]:
    enabled = [policy for policy in policies if policy.enabled]
    findings = [finding for policy in enabled for finding in _idle_patterns(policy)]
    for one, other in combinations(enabled, 2):
        findings += _ties(one, other, enabled)
    return findings


def handovers(before: Policy, policies: Sequence[Policy]) -> list[str]:
    """A warning for each of `policies` that would delete data which `before` no longer guards."""
    after = next((each for each in policies if each.name == before.name and each.enabled), None)
    return [
        f"Policy {policy.name} may now govern topics of {before.name}, and it deletes cold data "
        f"after {format_duration(policy.expire_after)}. Check with `offloader plan`."
        for policy in policies
        if before.enabled
        and policy.enabled
        and policy is not after
        and policy.expire_after is not None
        and any(
            theirs.overlaps(ours) and not theirs.is_narrower_than(ours) and _keeps(policy, ours)
            for theirs, ours in product(policy.topics, _given_up(before, after))
        )
    ]


def _given_up(before: Policy, after: Policy | None) -> list[Pattern]:
    if after is None:
        return list(before.topics)
    new_exclusions = set(after.exclude) - set(before.exclude)
    return [
        pattern
        for pattern in before.topics
        if not any(kept.covers(pattern) for kept in after.topics)
        or any(map(pattern.overlaps, new_exclusions))
    ]


def _keeps(policy: Policy, pattern: Pattern) -> bool:
    return not any(exclusion.covers(pattern) for exclusion in policy.exclude)


def _idle_patterns(policy: Policy) -> Iterator[Finding]:
    for pattern in policy.topics:
        if not _keeps(policy, pattern):
            yield Finding(f"Policy {policy.name} excludes everything that {pattern} matches.")
    for exclusion in policy.exclude:
        if not any(map(exclusion.overlaps, policy.topics)):
            yield Finding(
                f"Policy {policy.name} excludes {exclusion}, which none of its topics can match. "
                "Check the spelling."
            )


def _ties(one: Policy, other: Policy, policies: Sequence[Policy]) -> Iterator[Finding]:
    both = f"Policies {one.name} and {other.name}"
    for ours, theirs in product(one.topics, other.topics):
        if not (ours.overlaps(theirs) and _keeps(one, theirs) and _keeps(other, ours)):
            continue
        if ours == theirs:
            yield Finding(f"{both} both list {ours}, so they tie for its topics.", is_error=True)
        elif not (ours.is_narrower_than(theirs) or theirs.is_narrower_than(ours)):
            settled = any(
                pattern.is_narrower_than(ours) and pattern.is_narrower_than(theirs)
                for policy in policies
                for pattern in policy.topics
            )
            if not settled:
                yield Finding(f"{both} tie for any topic that matches {ours} and {theirs}.")
