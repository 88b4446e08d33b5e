"""Whether the broker would keep what a restore sends it. Pure."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from offloader.broker import Limits
from offloader.jobs.findings import Finding, Level
from offloader.policy.limits import EVICTION
from offloader.topics import Topic
from offloader.units import format_duration, format_size, format_time

# How often a broker applies TTL by default. What is due by its next round goes "at once".
_NEXT_ROUND = timedelta(minutes=5)


@dataclass(frozen=True)
class TargetState:
    """One partition of the target, and what is to be sent to it."""

    partition: Topic
    exists: bool
    limits: Limits
    backlog: int | None  # bytes, of the slowest subscription; None if there is no subscription
    size: int
    oldest: int | None  # publish time

    @property
    def is_retained(self) -> bool:
        """Retention counts from when a ledger closes, so publish times do not matter to it."""
        limits = self.limits
        if "retention" in limits.unknown or limits.retention_age == timedelta(0):
            return False
        return limits.retention_size is None or limits.retention_size > self.size


def hazards(prospect: TargetState, now: int) -> Iterator[Finding]:
    """Errors for what would delete the messages, and warnings for what might get in the way."""
    limits, topic = prospect.limits, prospect.partition.base
    age = timedelta(milliseconds=now - (now if prospect.oldest is None else prospect.oldest))
    if prospect.backlog is None and not prospect.is_retained:
        yield Finding(Level.ERROR, _nothing_keeps_it(prospect))
    if limits.ttl and age + _NEXT_ROUND > limits.ttl:
        yield Finding(
            Level.ERROR,
            f"{topic} has a message TTL of {format_duration(limits.ttl)}, and restored messages "
            f"keep their publish times (from {format_time(prospect.oldest or now)}), so the broker "
            f"would expire them. Turn it off: {_command(prospect, 'set-message-ttl', '0')}.",
        )
    if "ttl" in limits.unknown:
        yield Finding(
            Level.WARNING,
            f"These credentials cannot read the message TTL of {topic}. If it has one, the broker "
            "expires restored messages by their old publish times.",
        )
    if prospect.backlog is None:
        return
    backlog = prospect.backlog + prospect.size
    if limits.quota_size is not None and backlog > limits.quota_size:
        excess = f"{format_size(limits.quota_size)} and would get about {format_size(backlog)}"
        yield _over_quota(prospect, limits.quota_size_policy, excess, f"--limit {2 * backlog}")
    if limits.quota_age and age > limits.quota_age:
        excess = f"{format_duration(limits.quota_age)} and would get older messages"
        options = f"--type message_age --limitTime {round(2 * age.total_seconds())}"
        yield _over_quota(prospect, limits.quota_age_policy, excess, options)


def _nothing_keeps_it(prospect: TargetState) -> str:
    limits, topic = prospect.limits, prospect.partition.base
    if "retention" in limits.unknown:
        cause = "these credentials cannot read its retention, so the broker may delete"
    elif limits.retention_size and limits.retention_age != timedelta(0):
        cause = (
            f"retains only {format_size(limits.retention_size)} of about "
            f"{format_size(prospect.size)}, so the broker would delete"
        )
    else:
        cause = "no retention, so the broker would delete"
    first = "" if prospect.exists else "create the topic and "
    return (
        f"{topic} has no subscription and {cause} the messages at once. Keep them with "
        f"{_command(prospect, 'set-retention', '--time -1 --size -1')}, or {first}subscribe: "
        f"`pulsar-admin topics create-subscription --subscription NAME {shlex.quote(topic.url)}`."
    )


def _over_quota(prospect: TargetState, policy: str | None, excess: str, options: str) -> Finding:
    if policy in (EVICTION, None):
        level, effect = Level.ERROR, f"the broker {'would' if policy else 'may'} evict messages"
    else:
        level, effect = Level.WARNING, "the restore may stop until consumers catch up"
    remedy = _command(prospect, "set-backlog-quota", f"{options} --policy {policy or EVICTION}")
    return Finding(
        level,
        f"{prospect.partition.base} has a backlog quota of {excess}, so {effect}. "
        f"Raise it: {remedy}.",
    )


def _command(prospect: TargetState, verb: str, options: str) -> str:
    """A topic's own policy overrides all others, but only a topic that exists can have one."""
    topic = prospect.partition.base
    if verb == "set-message-ttl":
        options = f"{'--ttl' if prospect.exists else '--messageTTL'} {options}"
    if prospect.exists:
        return f"`pulsar-admin topicPolicies {verb} {options} {shlex.quote(topic.url)}`"
    namespace = shlex.quote(f"{topic.tenant}/{topic.namespace}")
    return f"`pulsar-admin namespaces {verb} {options} {namespace}`"
