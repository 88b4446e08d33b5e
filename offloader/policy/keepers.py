"""What, besides our hold, keeps a ledger on the broker's disks. Pure."""

from collections.abc import Collection
from datetime import timedelta

from offloader.broker import Limits, PartitionState
from offloader.policy.limits import format_retention, retains_anything


def other_keepers(
    state: PartitionState, limits: Limits, holds: Collection[str], now: int
) -> dict[int, list[str]]:
    """By ledger id. A ledger with none goes at the broker's next check, once it is released."""
    keepers = {}
    newer_size = 0
    for ledger in reversed(state.ledgers):
        # As the broker does, this takes an unknown close time for 1970.
        closed_at = now if ledger.closed_at is None else ledger.closed_at
        reasons = [
            f"subscription {name}"
            for name, cursor in sorted(state.cursors.items())
            if name not in holds and cursor.mark_delete < ledger.end
        ]
        if ledger is state.ledgers[-1]:
            reasons = ["the end of a terminated topic" if state.terminated else "the open ledger"]
        elif _is_retained(timedelta(milliseconds=now - closed_at), newer_size, limits):
            reasons.append(format_retention(limits))
        keepers[ledger.id] = reasons
        newer_size += ledger.size
    return keepers


def _is_retained(closed_for: timedelta, newer_size: int, limits: Limits) -> bool:
    young = limits.retention_age is None or closed_for <= limits.retention_age
    fits = limits.retention_size is None or newer_size < limits.retention_size
    return retains_anything(limits) and young and fits
