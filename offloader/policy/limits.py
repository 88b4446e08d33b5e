"""When the broker's own limits, which pass over a hold or block producers, call for action."""

from dataclasses import dataclass
from datetime import timedelta

from offloader.broker import Ledger, Limits
from offloader.units import format_duration, format_size

# We act at this share of a limit, which leaves the other half for a late or failed run.
EARLY = 0.5
# Under this, one late run on a five-minute schedule is too late.
TOO_SHORT = timedelta(minutes=20)
EVICTION = "consumer_backlog_eviction"

# A new hold takes in the history only if that leaves producers room while it is copied.
_QUOTA_SHARE_FOR_HISTORY = 0.8


@dataclass(frozen=True)
class Pressure:
    """Why a ledger cannot wait for its policy."""

    reason: str
    needs_release: bool = False  # copying alone does not relieve it
    needs_seal: bool = False  # it threatens a ledger that stays open


_UNKNOWN_NAMES = {
    "ttl": "message TTL",
    "quota": "backlog quota",
    "quota_policy": "backlog quota policy",
    "subscription_expiry": "subscription expiry",
    "retention": "retention",
}


def format_unknown(limits: Limits) -> str:
    return ", ".join(_UNKNOWN_NAMES[name] for name in sorted(limits.unknown))


def format_retention(limits: Limits) -> str:
    age, size = limits.retention_age, limits.retention_size
    bounds = [text for text in (age and format_duration(age), size and format_size(size)) if text]
    return f"retention of {' or '.join(map(str, bounds))}" if bounds else "unlimited retention"


def age_limits(limits: Limits) -> list[timedelta]:
    return [age for age in (limits.ttl, limits.quota_age) if age]


def retains_anything(limits: Limits) -> bool:
    """Whether a ledger that nothing holds is known to outlive its closing."""
    keeps_nothing = limits.retention_age == timedelta() or limits.retention_size == 0
    return "retention" not in limits.unknown and not keeps_nothing


def retains_between_runs(limits: Limits) -> bool:
    return retains_anything(limits) and (limits.retention_age or TOO_SHORT) >= TOO_SHORT


def history_fits_quota(size: int, age: timedelta, limits: Limits) -> bool:
    if "quota" in limits.unknown:
        return not size
    too_large = limits.quota_size and size > limits.quota_size * _QUOTA_SHARE_FOR_HISTORY
    too_old = limits.quota_age and age > limits.quota_age * _QUOTA_SHARE_FOR_HISTORY
    return not (too_large or too_old)


def pressure_on(
    ledger: Ledger, limits: Limits, *, age: timedelta, size: int, hold: bool, now: int
) -> Pressure | None:
    """`age` is that of the ledger's first message, and `size` counts it and all after it."""
    if not hold:
        return retention_pressure(ledger, limits, size, now)
    if limits.quota_size and size > limits.quota_size * EARLY:
        reason = (
            f"{format_size(size)} held, against a backlog quota of {format_size(limits.quota_size)}"
        )
        return Pressure(reason, needs_release=True, needs_seal=True)
    oldest = f"its oldest message is {format_duration(age)} old"
    if limits.quota_age and age > limits.quota_age * EARLY:
        reason = f"{oldest}, against a backlog quota of {format_duration(limits.quota_age)}"
        return Pressure(reason, needs_release=True, needs_seal=True)
    if limits.ttl and age > limits.ttl * EARLY:
        reason = f"{oldest}, against a message TTL of {format_duration(limits.ttl)}"
        return Pressure(reason, needs_seal=not retention_outlasts_ttl(limits))
    if ledger.closed_at is not None and not limits.unknown.isdisjoint({"ttl", "quota"}):
        reason = "these credentials cannot read the limits that may be near"
        return Pressure(reason, needs_release="quota" in limits.unknown)
    return None


def retention_pressure(ledger: Ledger, limits: Limits, size: int, now: int) -> Pressure | None:
    if ledger.closed_at is None:
        return None
    if not retains_between_runs(limits):
        reason = "there is no hold, and no retention that is known to last until the next run"
        return Pressure(reason)
    closed_for = timedelta(milliseconds=now - ledger.closed_at)
    if limits.retention_age and closed_for > limits.retention_age * EARLY:
        limit = format_duration(limits.retention_age)
    elif limits.retention_size and size > limits.retention_size * EARLY:
        limit = format_size(limits.retention_size)
    else:
        return None
    return Pressure(f"it is past half the retention of {limit}")


def retention_outlasts_ttl(limits: Limits) -> bool:
    """Retention counts from a ledger's closing, so a long one leaves time to copy it then."""
    if limits.ttl is None or limits.retention_size is not None or not retains_anything(limits):
        return False
    return limits.retention_age is None or limits.retention_age >= limits.ttl
