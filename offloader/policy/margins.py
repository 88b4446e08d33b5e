"""How long runs could stop before each limit of the broker is reached. Pure."""

from dataclasses import dataclass
from datetime import timedelta

from offloader.policy.decisions import PlanInput
from offloader.policy.limits import retains_anything, retention_outlasts_ttl
from offloader.units import format_duration

_FARTHEST_PROJECTION = timedelta(days=3650)
_NAMES = {
    "ttl": "message TTL",
    "quota_size": "backlog size quota",
    "quota_age": "backlog time quota",
    "subscription_expiry": "subscription expiry",
    "retention": "end of retention",
}


@dataclass(frozen=True)
class Margin:
    limit: str  # a key of _NAMES
    left: timedelta

    def __str__(self) -> str:
        if self.left <= timedelta():
            return f"{_NAMES[self.limit]} is already reached"
        return f"{_NAMES[self.limit]} in {format_duration(self.left)}"


def margins(facts: PlanInput, *, holds: bool, now: int) -> list[Margin]:
    """Nearest first. A size quota is projected from the rate at which the backlog grew."""
    limits, uncopied, found = facts.limits, facts.uncopied, []
    rests_on_retention = not holds or retention_outlasts_ttl(limits)
    if rests_on_retention and limits.retention_age and retains_anything(limits):
        closed_at = (uncopied[0].closed_at if uncopied else None) or now
        closed_for = timedelta(milliseconds=now - closed_at)
        found.append(Margin("retention", limits.retention_age - closed_for))
    if not holds:
        return found
    backlog_age = facts.age_of(facts.backlog, now)
    if limits.ttl and not rests_on_retention:
        found.append(Margin("ttl", limits.ttl - facts.age_of(uncopied, now)))
    if limits.quota_age:
        found.append(Margin("quota_age", limits.quota_age - backlog_age))
    if limits.quota_size and (backlog_size := facts.backlog_size):
        seconds = max(backlog_age.total_seconds(), 1) * (limits.quota_size / backlog_size - 1)
        if seconds < _FARTHEST_PROJECTION.total_seconds():
            found.append(Margin("quota_size", timedelta(seconds=seconds)))
    if limits.subscription_expiry:
        found.append(Margin("subscription_expiry", limits.subscription_expiry))
    return sorted(found, key=lambda margin: margin.left)
