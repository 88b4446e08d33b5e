"""The Pulsar cluster: its admin API, the hold, and streams of stored entries."""

from offloader.broker.admin.client import Admin
from offloader.broker.binary.refusals import NoRoomError
from offloader.broker.binary.stream import DamagedEntryError, EntryStream
from offloader.broker.cluster import Broker
from offloader.broker.hold import Hold, HoldBusyError
from offloader.broker.model import (
    UNKNOWN_TIME,
    Cursor,
    EntryKind,
    Ledger,
    LedgerList,
    Limits,
    PartitionState,
    PartitionStats,
    Schema,
    Subscription,
)
from offloader.broker.retries import ClosedError

__all__ = [
    "UNKNOWN_TIME",
    "Admin",
    "Broker",
    "ClosedError",
    "Cursor",
    "DamagedEntryError",
    "EntryKind",
    "EntryStream",
    "Hold",
    "HoldBusyError",
    "Ledger",
    "LedgerList",
    "Limits",
    "NoRoomError",
    "PartitionState",
    "PartitionStats",
    "Schema",
    "Subscription",
]
