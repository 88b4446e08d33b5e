"""Subscriptions, ours among them, that keep closed ledgers on the bookies."""

from collections.abc import Collection, Iterator
from datetime import timedelta

from offloader.broker import Ledger, PartitionState, PartitionStats, SubscriptionStats
from offloader.broker.admin.replies import COMPACTION_CURSOR
from offloader.findings import Finding, Level
from offloader.offload.hold.names import unsubscribe_command
from offloader.policy.model import Policy
from offloader.topics import Topic
from offloader.units import format_duration, format_size

_HOLD_OVERDUE = timedelta(hours=1)
_FAR_BEHIND = timedelta(days=1)


def check_subscriptions(
    state: PartitionState,
    stats: PartitionStats,
    policy: Policy,
    holds: Collection[str],
    now: int,
) -> Iterator[Finding]:
    partition = state.partition
    for name, cursor in state.cursors.items():
        subscription = stats.subscriptions.get(name)
        pinned = [ledger for ledger in state.ledgers[:-1] if cursor.mark_delete < ledger.end]
        if subscription and pinned and name != COMPACTION_CURSOR:
            age = timedelta(milliseconds=now - (pinned[0].closed_at or now))
            if name not in holds:
                yield from _other_subscription(partition, subscription, pinned, age)
            elif policy.hold:
                yield from _our_hold(partition, subscription, pinned, age, policy)


def _our_hold(
    partition: Topic, hold: SubscriptionStats, pinned: list[Ledger], age: timedelta, policy: Policy
) -> Iterator[Finding]:
    is_late = policy.older_than is not None and (
        age > policy.older_than + policy.release_after + _HOLD_OVERDUE
    )
    is_large = policy.size_over is not None and (
        sum(ledger.size for ledger in pinned) > policy.size_over
        and _newest_closed_for(pinned, age) > policy.release_after + _HOLD_OVERDUE
    )
    if (is_late or is_large) and not hold.consumers:
        text = f"Our hold on {partition} {_keeps(pinned, age)}."
        remedy = "Runs have stopped, or are failing. Run once to see why, then check the schedule:"
        yield Finding("stalled-hold", Level.RISK, text, remedy, ("offloader", "run"))


def _other_subscription(
    partition: Topic, subscription: SubscriptionStats, pinned: list[Ledger], age: timedelta
) -> Iterator[Finding]:
    name, keeps = subscription.name, _keeps(pinned, age)
    archive = subscription.properties.get("offloader.url")
    command = unsubscribe_command(partition, name)
    if archive:
        # Between its runs a hold has no consumer, and its policy is not ours to know.
        if age <= _FAR_BEHIND:
            return
        text = f"The hold of the archive at {archive} on {partition} {keeps}."
        remedy = "Check that archive's runs. Only if it is retired, remove its hold:"
    elif "offloader-restore" in subscription.properties:
        text = f"An unfinished restore into {partition} {keeps}."
        remedy = "Run the same `offloader restore` again. Only to give it up, unsubscribe it:"
    elif not subscription.consumers:
        text = f"Subscription {name} of {partition} has no consumer, and {keeps}."
        remedy = "Start its consumer. If it is abandoned, delete it with its backlog:"
    elif age > _FAR_BEHIND:
        text = f"Subscription {name} of {partition} has a consumer, but {keeps}."
        remedy = "Find what the consumer leaves unacknowledged. To give up its whole backlog:"
        command = ("pulsar-admin", "topics", "clear-backlog", partition.url, "--subscription", name)
    else:
        return
    # The command deletes a backlog, so one line must not take another application's along.
    yield Finding("stalled-subscription", Level.WARNING, text, remedy, command, cause=name)


def _newest_closed_for(pinned: list[Ledger], oldest_age: timedelta) -> timedelta:
    times = [ledger.closed_at for ledger in pinned if ledger.closed_at]
    span = times[-1] - times[0] if times else 0
    return oldest_age - timedelta(milliseconds=span)


def _keeps(pinned: list[Ledger], age: timedelta) -> str:
    moved = sum(ledger.size for ledger in pinned if ledger.natively_offloaded)
    kept = f"{format_size(sum(ledger.size for ledger in pinned) - moved)} on the bookies"
    if moved:
        kept += f" and {format_size(moved)} in the built-in offloader's store"
    return f"keeps {kept}, from a ledger that closed {format_duration(age)} ago"
