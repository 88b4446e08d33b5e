"""What the data costs a month on bookies and in the bucket, at the configured prices."""

import math
from dataclasses import dataclass

from offloader.catalog import Totals
from offloader.config import Prices
from offloader.offload.status import StatusReport
from offloader.policy.decisions import Action

_GB = 1 << 30
_PART_BYTES = 8 << 20
_OTHER_WRITES_PER_SEGMENT = 2


@dataclass(frozen=True)
class Monthly:
    bookies: float
    bucket: float


@dataclass(frozen=True)
class Costs:
    now: Monthly
    after: Monthly  # once this plan is carried out
    without_offloading: float  # the same history, all on bookies
    writes: float  # once, for this plan


def estimate(status: StatusReport, prices: Prices) -> Costs:
    """New segments are taken to shrink as the archive's have, or not at all if it is empty."""
    partitions = status.partitions
    cold = Totals.of(each.cold for each in partitions)
    shrink = cold.size / cold.ledger_size if cold.ledger_size else 1.0
    hot = sum(each.hot_size for each in partitions)
    cold_only = cold.ledger_size - sum(each.both_size for each in partitions)
    freed = sum(each.size_to_free for each in partitions)
    due = [ledger.size for plan in status.plans for ledger in plan.ledgers(Action.OFFLOAD)]
    expired = sum(each.deleting.size for each in status.expiries)
    writes = sum(math.ceil(size * shrink / _PART_BYTES) + _OTHER_WRITES_PER_SEGMENT for size in due)

    def monthly(hot_size: float, stored_size: float) -> Monthly:
        return Monthly(
            bookies=hot_size / _GB * prices.replicas * prices.bookie_gb_month,
            bucket=stored_size / _GB * prices.bucket_gb_month,
        )

    return Costs(
        now=monthly(hot, cold.size),
        after=monthly(hot - freed, max(cold.size - expired, 0) + sum(due) * shrink),
        without_offloading=monthly(hot + cold_only, 0).bookies,
        writes=writes / 1000 * prices.per_1000_writes,
    )
