"""Turning the admin API's JSON into the types of `model`."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import unquote_plus

from offloader.broker.model import (
    UNKNOWN_TIME,
    CursorState,
    Ledger,
    LedgerList,
    PartitionState,
    PartitionStats,
    SubscriptionStats,
)
from offloader.positions import Position
from offloader.topics import SCHEME, Topic
from offloader.units import to_millis

Json = dict[str, Any]

COMPACTION_CURSOR = "__compaction"


def listed_topic(url: str) -> Topic:
    """Parsing forgives the trailing space of a typed name, but here it is part of the name."""
    if url == url.rstrip():
        return Topic.parse(url)
    tenant, namespace, name = url.removeprefix(SCHEME).split("/", 2)
    return Topic(tenant, namespace, name)


def ledger_list(info: Json) -> LedgerList:
    """From `internal-info`."""
    created_at = to_millis(datetime.fromisoformat(info["creationDate"]))
    ledgers = tuple(map(_ledger, info.get("ledgers") or ()))
    end = info.get("terminatedPosition")
    terminated_at = Position(end["ledgerId"], end["entryId"]) if end else None
    migrated = bool(end) and "migrated" in (info.get("properties") or ())
    return LedgerList(created_at, ledgers, terminated_at, migrated)


def partition_state(partition: Topic, live: Json, info: Json, now: int) -> PartitionState | None:
    """The partition as `internalStats` saw it, with close times from a later `internal-info`.

    A ledger that closed in between is still shown open, so ledgers and cursors are of one moment.
    None if the two cannot be matched up.
    """
    stored = ledger_list(info)
    by_id = {ledger.id: ledger for ledger in stored.ledgers}
    if not live["ledgers"]:
        return None
    *earlier, last_id = (item["ledgerId"] for item in live["ledgers"])
    moved = {item["ledgerId"] for item in live["ledgers"] if item.get("offloaded")}
    closed = [
        replace(by_id[ledger_id], natively_offloaded=ledger_id in moved)
        for ledger_id in earlier
        if ledger_id in by_id
    ]
    if last_id not in by_id or any(ledger.closed_at is None for ledger in closed):
        return None
    # `currentLedgerEntries` counts writes that are still under way, and may yet fail.
    confirmed = parse_position(live["lastConfirmedEntry"])
    entries = confirmed.entry + 1 if confirmed.ledger == last_id else 0
    size = (live["currentLedgerSize"] or live["ledgers"][-1]["size"]) if entries else 0
    terminated = live["state"] == "Terminated"
    cursors = _durable_cursors(live, info)
    compacted = live.get("compactedLedger", {}).get("ledgerId", -1) >= 0
    compactor = cursors.get(COMPACTION_CURSOR) if compacted else None
    return PartitionState(
        partition=partition,
        created_at=stored.created_at,
        ledgers=(*closed, Ledger(last_id, entries, size, now if terminated else None)),
        terminated=terminated,
        migrated=stored.migrated,
        cursors=cursors,
        compacted_through=compactor.mark_delete if compactor else None,
        compacted_entries=live["compactedLedger"]["entries"] if compactor else 0,
        trimmed_since_load=live["entriesAddedCounter"] > live["numberOfEntries"],
        # The list's version starts at 0, and each ledger that comes or goes adds one.
        has_every_ledger=0 < info.get("version", 0) <= len(closed) + 1,
        seen_at=now,
    )


def partition_stats(stats: Json) -> PartitionStats:
    quota_size = stats.get("backlogQuotaLimitSize", -1)
    quota_seconds = stats.get("backlogQuotaLimitTime", -1)
    replicators = stats.get("replication") or {}
    inbound = sum(bool(item.get("inboundConnection")) for item in replicators.values())
    return PartitionStats(
        storage_size=stats["storageSize"],
        subscriptions={
            name: SubscriptionStats(
                name=name,
                durable=item.get("durable", item.get("isDurable", True)),
                backlog=item["msgBacklog"],
                backlog_size=max(0, item.get("backlogSize", 0)),
                consumers=len(item["consumers"]),
                properties=item.get("subscriptionProperties") or {},
                last_consumed_at=item.get("lastConsumedTimestamp", 0),
                filtered=item["filterRejectedMsgCount"] + item["filterRescheduledMsgCount"],
                has_filters=item["filterProcessedMsgCount"] > 0,
                expired=item["totalMsgExpired"] > 0,
                delayed=item.get("msgDelayed", 0),
            )
            for name, item in stats["subscriptions"].items()
        },
        quota_size=quota_size if quota_size >= 0 else None,
        quota_age=timedelta(seconds=quota_seconds) if quota_seconds > 0 else None,
        bytes_in_rate=stats["msgThroughputIn"],
        has_quotas="backlogQuotaLimitSize" in stats,
        producers=len(stats.get("publishers") or ()) + stats.get("waitingPublishers", 0) + inbound,
        open_transactions=stats.get("ongoingTxnCount", 0),
        replication_backlogs={
            cluster: item.get("replicationBacklog", 0) for cluster, item in replicators.items()
        },
    )


def _ledger(item: Json) -> Ledger:
    """Only a closed one has `entries`."""
    if item.get("entries") is None:
        return Ledger(item["ledgerId"], 0, 0, None)
    closed_at = item.get("timestamp") or UNKNOWN_TIME
    is_moved = bool(item.get("isOffloaded"))
    return Ledger(item["ledgerId"], item["entries"], item.get("size") or 0, closed_at, is_moved)


def _durable_cursors(live: Json, info: Json) -> dict[str, CursorState]:
    # Only `internal-info` leaves out the cursors of readers, and only `internalStats` is current.
    return {
        unquote_plus(name): CursorState(
            parse_position(item["markDeletePosition"]), item["properties"] or {}
        )
        for name, item in live["cursors"].items()
        if name in (info.get("cursors") or ())
    }


def parse_position(text: str) -> Position:
    return Position(*map(int, text.split(":")))
