"""Which policy governs a topic.

One pattern is more specific than another if the other matches everything that it matches, and
more. Patterns that merely overlap are not ranked: a guess between them could pick the policy that
deletes sooner.
"""

from collections.abc import Iterable, Sequence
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
class Explanation:
    """How one policy fares for a topic."""

    policy: Policy
    outcome: Outcome
    reason: str


_Claim = tuple[Policy, Pattern]


def choose(policies: Iterable[Policy], topic: Topic) -> Policy | None:
    """The enabled policy with the most specific pattern for `topic`, or None if none covers it."""
    best = _best_claims(policies, topic)
    rivals = {policy.name: pattern for policy, pattern in best}
    if len(rivals) > 1:
        listed = " and ".join(f"{name} ({pattern})" for name, pattern in rivals.items())
        raise PolicyTieError(
            f"Policies {listed} tie for {topic.base}: no pattern is the most specific.",
            "Exclude the topic from all but one, or name it in full in that one.",
        )
    return best[0][0] if best else None


def explain(policies: Sequence[Policy], topic: Topic) -> list[Explanation]:
    """One for each policy, the winner or those that tie first."""
    best = _best_claims(policies, topic)
    found = [Explanation(policy, *_outcome(policy, topic, best)) for policy in policies]
    return sorted(found, key=lambda each: list(Outcome).index(each.outcome))


def _best_claims(policies: Iterable[Policy], topic: Topic) -> list[_Claim]:
    return _narrowest([each for each in policies if each.enabled and each.covers(topic)], topic)


def _narrowest(policies: Iterable[Policy], topic: Topic) -> list[_Claim]:
    claims = [(each, glob) for each in policies for glob in each.topics if glob.matches(topic)]
    return [
        (policy, pattern)
        for policy, pattern in claims
        if not any(other.is_narrower_than(pattern) for _, other in claims)
    ]


def _outcome(policy: Policy, topic: Topic, best: list[_Claim]) -> tuple[Outcome, str]:
    own = _narrowest([policy], topic)
    if not own:
        reason = "system topics are left alone" if topic.is_system else "no pattern matches"
        return Outcome.NO_MATCH, reason
    pattern = next((claim for claim in own if claim in best), own[0])[1]
    if exclusion := policy.exclusion_of(topic):
        return Outcome.EXCLUDED, f"it excludes {exclusion}"
    if not policy.enabled:
        return Outcome.DISABLED, f"{pattern} matches, but it is disabled"
    rivals = [claim for claim in best if claim[0] is not policy]
    if not rivals:
        return Outcome.WINS, f"{pattern} is the most specific match"
    for rival, theirs in rivals:
        if theirs.is_narrower_than(pattern):
            return Outcome.LOSES, f"{pattern} is less specific than {theirs} of {rival.name}"
    rival, theirs = rivals[0]
    return Outcome.TIES, f"neither {pattern} nor {theirs} of {rival.name} is more specific"
