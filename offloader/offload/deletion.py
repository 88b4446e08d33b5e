"""What stands in the way of deleting a partition, by a fresh look at it. It only reads."""

from collections.abc import Collection, Iterator
from enum import StrEnum

from offloader.broker import Limits, PartitionState, PartitionStats
from offloader.broker.admin.replies import COMPACTION_CURSOR
from offloader.catalog import Head
from offloader.catalog.gap_detection import find_gap
from offloader.findings import Finding, Level
from offloader.jobs.context import JobContext
from offloader.jobs.topic_state import head_of
from offloader.offload.cold_backlogs import cold_backlogs
from offloader.offload.hold.names import HoldNames
from offloader.offload.status import PartitionStatus
from offloader.topics import Topic
from offloader.units import now_millis


class Obstacle(StrEnum):
    """Scripts rely on these."""

    PRODUCERS = "producers"
    CONSUMERS = "consumers"
    OPEN_TRANSACTION = "open-transaction"
    BACKLOG = "backlog"
    REPLICATION = "replication"
    BUSY = "busy"
    UNCOPIED = "uncopied"
    COMPACTED_STATE = "compacted-state"
    GAP = "gap"
    DAMAGE = "damage"
    ERROR = "error"


_AGAIN = "Repeat this command."
_REMEDIES = {
    Obstacle.PRODUCERS: "Stop them, or they go on publishing and can create the topic again.",
    Obstacle.CONSUMERS: "Stop them, or the broker refuses to delete the topic.",
    Obstacle.OPEN_TRANSACTION: "Wait for each to be committed, be aborted or time out.",
    Obstacle.BACKLOG: "Let its consumers finish. If nobody needs those messages, unsubscribe it.",
    Obstacle.REPLICATION: "Wait for replication to catch up.",
    Obstacle.BUSY: "Repeat this command once that run has ended.",
    Obstacle.UNCOPIED: _AGAIN,
    Obstacle.COMPACTED_STATE: _AGAIN,
    Obstacle.GAP: _AGAIN,
    Obstacle.DAMAGE: "`offloader verify --repair` copies it again.",
}


def find_obstacles(
    context: JobContext, partition: Topic, names: HoldNames, before_seal: PartitionStats | None
) -> Iterator[Finding]:
    """Each has an Obstacle as its `cause`, or is an error or a mere warning.

    Sealing disconnects the clients, which may not be back yet, so those of `before_seal` count too.
    """
    # In this order, whatever a producer that has just left had published is in the state.
    stats = context.broker.admin.stats(partition)
    state = context.broker.admin.state(partition)
    head, limits = head_of(context, state), context.broker.admin.limits(partition)
    holds = names.present(state)
    found = list(_clients(stats, holds.keys(), "has"))
    if before_seal:
        earlier = _clients(before_seal, holds.keys() | {names.current}, "had, until it was sealed,")
        known = {Obstacle.BUSY, *dict(found)}
        found += [(kind, text) for kind, text in earlier if kind not in known]
    found += _backlogs(stats, holds.keys())
    found += _not_archived(state, head, limits)
    if head:
        status = PartitionStatus(state, head, None, {}, names.position(state), limits, now_millis())
        counts, doubts = cold_backlogs(context, [status])
        for name, backlog in counts.get(partition.base, {}).items():
            text = f"has a cold backlog of {backlog.entries:,} on subscription {name}"
            found.append((Obstacle.BACKLOG, text))
        for doubt in doubts:
            yield Finding("not-safe-to-delete", Level.ERROR, doubt.text, _AGAIN, topic=partition)
        yield from _only_copies(state, head)
    for kind, text in found:
        sentence, remedy = f"{partition} {text}.", _REMEDIES[kind]
        yield Finding(
            "not-safe-to-delete", Level.RISK, sentence, remedy, topic=partition, cause=kind
        )


def _clients(
    stats: PartitionStats, holds: Collection[str], has: str
) -> Iterator[tuple[Obstacle, str]]:
    if stats.producers:
        yield Obstacle.PRODUCERS, f"{has} connected producers ({stats.producers:,})"
    if stats.open_transactions:
        yield Obstacle.OPEN_TRANSACTION, f"{has} open transactions ({stats.open_transactions:,})"
    for name, subscription in stats.subscriptions.items():
        if subscription.consumers and name in holds:
            yield Obstacle.BUSY, "is in the hands of another run"
        elif subscription.consumers and name != COMPACTION_CURSOR:
            yield Obstacle.CONSUMERS, f"{has} consumers on subscription {name}"


def _backlogs(stats: PartitionStats, holds: Collection[str]) -> Iterator[tuple[Obstacle, str]]:
    """A delayed message is backlog too, until it has been delivered and acknowledged."""
    for name, each in stats.subscriptions.items():
        if each.durable and each.backlog and name not in (*holds, COMPACTION_CURSOR):
            delayed = f", of which {each.delayed:,} delayed" if each.delayed else ""
            text = f"has a backlog of {each.backlog:,} on subscription {name}{delayed}"
            yield Obstacle.BACKLOG, text
    for cluster, backlog in stats.replication_backlogs.items():
        if backlog:
            yield Obstacle.REPLICATION, f"has a replication backlog of {backlog:,} for {cluster}"


def _not_archived(
    state: PartitionState, head: Head | None, limits: Limits
) -> Iterator[tuple[Obstacle, str]]:
    if head is None:
        yield Obstacle.UNCOPIED, "is not in the archive"
        return
    if entries := sum(each.entries for each in state.ledgers if each.id > head.frontier):
        yield Obstacle.UNCOPIED, f"has entries that are not in the bucket ({entries:,})"
    if head.awaits_compacted:
        yield Obstacle.COMPACTED_STATE, "has older keys that only its compacted ledger keeps"
    if gap := find_gap(head, state, limits, now_millis()):
        yield Obstacle.GAP, f"has a gap that is not yet on record: {gap}"
    for ledger in state.ledgers:
        if ledger.entries and head.gap_around(ledger.id):
            yield Obstacle.DAMAGE, f"still has ledger {ledger.id}, which the bucket has lost"


def _only_copies(state: PartitionState, head: Head) -> Iterator[Finding]:
    """What the broker has, and no run will ever copy."""
    partition = state.partition
    horizon = state.compacted_through if state.compacted_entries else None
    if horizon and head.has_gap_in(head.first_ledger, horizon.ledger):
        text = f"{partition} has a compacted ledger that may have the last copy of keys in a gap."
        remedy = "No run copies those. Save them with a compacted read before you delete it."
        cause = Obstacle.COMPACTED_STATE
        yield Finding("not-safe-to-delete", Level.RISK, text, remedy, topic=partition, cause=cause)
    has_expired = any(each.entries and each.id <= head.expired_through for each in state.ledgers)
    if has_expired or (horizon and head.expired_through >= 0):
        # No obstacle, since the operator has asked for them to go.
        text = f"{partition} may still have messages that expired or were purged from the bucket."
        remedy = "Deleting the topic deletes their last copy."
        yield Finding("safe-to-delete", Level.WARNING, text, remedy, topic=partition)
