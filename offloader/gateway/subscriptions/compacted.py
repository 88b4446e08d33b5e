"""Keeps the broker's compacted ledger from overtaking a durable subscription's cold backlog.

The broker starts a compacted consumer in that ledger whenever its cursor is at the start of a
ledger, or in one that is deleted. What it sends from before the edge would be a second copy, or
only some of the keys.
"""

from offloader.catalog.cursors import Progress
from offloader.gateway.cold.history import History
from offloader.gateway.subscriptions.lease import Lease
from offloader.positions import EARLIEST, Position


async def resume_compacted(
    history: History, name: str, lease: Lease, progress: Progress
) -> tuple[Progress, Position]:
    """What is to be sent of the history, and the position before which the broker has no say."""
    state, edge = history.state, history.edge
    if state is None or state.compacted_through is None:
        return progress, EARLIEST
    if progress.unacknowledged:
        return progress, edge
    if (cursor := state.cursors.get(name)) is None:
        return progress, EARLIEST
    start = EARLIEST if cursor.mark_delete.entry < 0 else cursor.mark_delete.next_entry()
    if start >= edge or start > state.compacted_through or not await history.is_archived():
        return progress, EARLIEST
    if await lease.load():
        return progress, edge  # It had a cold backlog, and has acknowledged it.
    return Progress.starting_at(start).within(stop=edge), edge
