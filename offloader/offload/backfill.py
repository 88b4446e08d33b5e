"""The initial backfill, in which a ledger is released before it is committed.

A history that is over a backlog quota is not held, and takes long to copy. New traffic fills the
quota meanwhile, so it is copied and released out of order. Commits stay in ledger order. Should the
broker delete such a ledger before its commit, the next run adopts the segment.
"""

from offloader.broker import Ledger
from offloader.offload.partition import PartitionRun
from offloader.offload.plan import PartitionPlan
from offloader.offload.release import move_past
from offloader.policy.decisions import Action


def out_of_order(plan: PartitionPlan) -> list[Ledger]:
    """Held ledgers that a quota will not let wait for the unheld history before them."""
    due = [each for each in plan.decisions if each.action is Action.OFFLOAD]
    has_quota = plan.facts.limits.quota_size or plan.facts.limits.quota_age
    if not (has_quota and due) or plan.facts.is_held(due[0].ledger):
        return []
    last = max((each.ledger.id for each in due if each.release and each.urgent), default=-1)
    return [each.ledger for each in due if each.release and each.ledger.id <= last]


def release_before_commit(partition: PartitionRun, ledger: Ledger) -> None:
    """For the next ledger of `out_of_order`, once its segment is proved and in the bucket."""
    lease, position = partition.hold.lease, partition.hold.position
    assert lease is not None
    assert position is not None
    # A hold that has been moved back keeps the uncopied history again, and must go on doing so.
    if partition.still_listed([ledger]) and lease.position() >= position:
        move_past(partition, ledger, is_committed=False)
        partition.result.released += 1
