"""Which policy governs a topic.

One pattern is more specific than another if the other matches everything that it matches, and
more. Patterns that merely overlap are not ranked: a guess between them could pick the policy that
deletes sooner.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from offloader.errors import UsageError
from offloader.policy.model import Policy
from offloader.policy.patterns import Pattern
from offloader.topics import Topic


class PolicyTieError(UsageError):
    """Several policies match a topic, and none is the most specific."""


class Outcome(StrEnum):
    WINS = "wins"
    TIES = "ties"
    LOSES = "loses"
    EXCLUDED = "excluded"
    DISABLED = "disabled"
    NO_MATCH = "no match"


@dataclass(frozen=True, slots=True)
class Verdict:
    """How one policy fares for a topic. `pattern` is the one that decided it."""

    policy: Policy
    outcome: Outcome
    pattern: Pattern | None
    reason: str


_Claim = tuple[Policy, Pattern]


def choose(policies: Iterable[Policy], topic: Topic) -> Policy | None:
    """The enabled policy with the most specific pattern for `topic`, or None if none covers it."""
    best = _narrowest(_claims(policies, topic))
    rivals = {policy.name: pattern for policy, pattern in best}
    if len(rivals) > 1:
        listed = " and ".join(f"{name} ({pattern})" for name, pattern in rivals.items())
        raise PolicyTieError(
            f"Policies {listed} tie for {topic.base}: no pattern is the most specific. "
            "Exclude the topic from all but one, or name it in full in that one."
        )
    return best[0][0] if best else None


def is_covered(policies: Iterable[Policy], topic: Topic) -> bool:
    """Also where policies tie."""
    return bool(_claims(policies, topic))


def is_paused(policies: Iterable[Policy], topic: Topic) -> bool:
    """Whether a disabled policy would cover it."""
    return any(_verdict(each, topic, []).outcome is Outcome.DISABLED for each in policies)


def explain(policies: Iterable[Policy], topic: Topic) -> list[Verdict]:
    """A verdict for each policy, the winner or those that tie first."""
    policies = list(policies)
    best = _narrowest(_claims(policies, topic))
    verdicts = [_verdict(policy, topic, best) for policy in policies]
    return sorted(verdicts, key=lambda verdict: list(Outcome).index(verdict.outcome))


def _claims(policies: Iterable[Policy], topic: Topic) -> list[_Claim]:
    return [
        (policy, pattern)
        for policy in policies
        if policy.enabled
        for pattern in policy.topics
        if pattern.matches(topic) and not _exclusion(policy, topic)
    ]


def _exclusion(policy: Policy, topic: Topic) -> Pattern | None:
    return next((pattern for pattern in policy.exclude if pattern.matches(topic)), None)


def _narrowest(claims: list[_Claim]) -> list[_Claim]:
    return [
        (policy, pattern)
        for policy, pattern in claims
        if not any(other.is_narrower_than(pattern) for _, other in claims)
    ]


def _verdict(policy: Policy, topic: Topic, best: list[_Claim]) -> Verdict:
    own = _narrowest([(policy, pattern) for pattern in policy.topics if pattern.matches(topic)])
    if not own:
        reason = "system topics are left alone" if topic.is_system else "no pattern matches"
        return Verdict(policy, Outcome.NO_MATCH, None, reason)
    pattern = next((claim for claim in own if claim in best), own[0])[1]
    if exclusion := _exclusion(policy, topic):
        return Verdict(policy, Outcome.EXCLUDED, exclusion, f"it excludes {exclusion}")
    if not policy.enabled:
        return Verdict(policy, Outcome.DISABLED, pattern, f"{pattern} matches, but it is disabled")
    rivals = [claim for claim in best if claim[0] is not policy]
    if not rivals:
        return Verdict(policy, Outcome.WINS, pattern, f"{pattern} is the most specific match")
    for rival, theirs in rivals:
        if theirs.is_narrower_than(pattern):
            reason = f"{pattern} is less specific than {theirs} of {rival.name}"
            return Verdict(policy, Outcome.LOSES, pattern, reason)
    rival, theirs = rivals[0]
    reason = f"neither {pattern} nor {theirs} of {rival.name} is more specific"
    return Verdict(policy, Outcome.TIES, pattern, reason)
