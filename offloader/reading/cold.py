"""Rows from a partition's segments."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache
from itertools import chain

import pyarrow as pa

from offloader.catalog import Gap, PartitionCatalog, Segment
from offloader.positions import Position
from offloader.reading.read_ahead import read_ahead
from offloader.reading.selection import Selection, between
from offloader.reading.tiers import Tiers
from offloader.segment import ROW_SCHEMA, RangeRequest, with_missing_times_filled

# Enough to hide a store's latency.
_FOOTERS_AHEAD = 8
_REQUESTS_AHEAD = 8
_LEAST_COST = 1 << 20

_MOST_DECODERS = 4
_MOST_ROW_GROUPS_AHEAD = 2 * _MOST_DECODERS


def segment_rows(
    catalog: PartitionCatalog, start: Position, selection: Selection, tiers: Tiers
) -> Iterator[pa.RecordBatch]:
    """Rows in [start, selection.stop). The time range only prunes; it does not filter."""
    since, until, stop = selection.since, selection.last_time, selection.stop

    def wanted() -> Iterable[Segment]:
        for segment in catalog.segments(start.ledger, since=since, until=until):
            if Position(segment.ledger, 0) >= stop:
                return
            if segment.messages:
                yield segment

    # Fetched bytes hide the store's latency, and take far less room than the rows that they hold.
    stored_budget, decoded_budget = tiers.read_ahead_bytes * 2 // 3, tiers.read_ahead_bytes // 3

    def requests_for(segment: Segment) -> list[RangeRequest]:
        file = catalog.open(segment)
        return file.range_requests(
            start,
            stop,
            since=since,
            until=until,
            columns=selection.columns if file.footer.is_timed else None,
            request_size=stored_budget // _REQUESTS_AHEAD,
        )

    footers = read_ahead(
        wanted(), requests_for, tiers.pool, cost=lambda _: 1, budget=_FOOTERS_AHEAD
    )
    fetched = read_ahead(
        chain.from_iterable(footers),
        lambda request: request.fetch(),
        tiers.pool,
        cost=lambda request: max(request.size, _LEAST_COST),
        budget=stored_budget,
    )
    loaded = read_ahead(
        chain.from_iterable(fetched),
        lambda row_group: row_group.decode(),
        _decoders(os.getpid()),
        cost=lambda row_group: max(row_group.size, decoded_budget // _MOST_ROW_GROUPS_AHEAD),
        budget=decoded_budget,
    )
    with closing(footers), closing(fetched), closing(loaded):
        for batch in chain.from_iterable(loaded):
            if rows := between(batch, start, stop):
                yield _with_times(rows, selection.columns)


def _with_times(rows: pa.RecordBatch, columns: Sequence[str] | None) -> pa.RecordBatch:
    """0.1.0 stored no time for an entry with too many properties. It takes every column to tell."""
    if rows.num_columns < len(ROW_SCHEMA):
        return rows
    rows = with_missing_times_filled(rows)
    return rows if columns is None else rows.select(list(dict.fromkeys(columns)))


@cache
def _decoders(_process: int) -> ThreadPoolExecutor:
    """Many threads may fetch, but few decode: Arrow's allocator keeps tens of MB for each.

    A forked process has none of its parent's threads, and so needs its own.
    """
    return ThreadPoolExecutor(min(pa.cpu_count(), _MOST_DECODERS), "decode")


def may_be_in_time_range(catalog: PartitionCatalog, gap: Gap, selection: Selection) -> bool:
    """Whether a gap may have taken a message in the selection's time range.

    Lost messages are taken to be no older than the newest in the segment before them, nor newer
    than the newest in the one after. Its oldest proves nothing: one message can come hours late.
    But if that one is in the range, lost ones may have come as late.
    """
    if not selection.is_timed:
        return True
    since, before = selection.since, selection.before
    previous = next(catalog.newest_segments(gap.after), None)
    following = next(catalog.segments(gap.before), None)
    oldest_after = following.min_publish_time if following else None
    if before is not None and oldest_after is not None and (since or 0) <= oldest_after < before:
        return True
    if since is not None and (
        since > gap.found_at or (following and (following.max_publish_time or since) < since)
    ):
        return False
    if before is not None and previous is not None:
        # The broker's clock must agree, since one producer's can be far in the future.
        return min(previous.max_publish_time or 0, previous.closed_at) < before
    return True
