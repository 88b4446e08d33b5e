"""Rows from a partition's segments."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import cache
from itertools import chain

import pyarrow as pa

from offloader.catalog import Gap, PartitionCatalog, Segment
from offloader.catalog.segment_records import by_object
from offloader.positions import Position, Span
from offloader.reading.keys import KEY_TEST_COLUMNS, may_have_keys
from offloader.reading.read_ahead import read_ahead
from offloader.reading.selection import Selection, between
from offloader.reading.tiers import Tiers
from offloader.segment import ROW_SCHEMA, FetchedRowGroup, RangeRequest, with_missing_times_filled
from offloader.segment.file import RowTest

# Enough to hide a store's latency.
_FOOTERS_AHEAD = 8
_REQUESTS_AHEAD = 8
_LEAST_COST = 1 << 20

_MOST_DECODERS = 4
_MOST_ROW_GROUPS_AHEAD = 2 * _MOST_DECODERS


def segment_rows(
    catalog: PartitionCatalog, start: Position, selection: Selection, tiers: Tiers
) -> Iterator[pa.RecordBatch]:
    """Rows in [start, selection.stop). The time range and the keys only prune."""
    since, until, stop, keys = selection.since, selection.last_time, selection.stop, selection.keys

    def wanted() -> Iterable[Segment]:
        for segment in catalog.segments(start.ledger, stop.ledger, since=since, until=until):
            if Position(segment.ledger, 0) >= stop:
                return
            if segment.messages:
                yield segment

    # Fetched bytes hide the store's latency, and take far less room than the rows that they hold.
    # But a decoder stands idle unless a row group is queued behind the one that it is at.
    stored_budget = decoded_budget = tiers.read_ahead_bytes // 2

    # The index takes some row groups for the key's that are not, and not every object has one.
    test, decoders = None, _decoders(os.getpid())
    if keys is not None:
        test = RowTest(
            KEY_TEST_COLUMNS, lambda rows: bool(may_have_keys(rows, keys).any()), decoders
        )

    def requests_for(segments: list[Segment]) -> list[tuple[RangeRequest, Span]]:
        among = catalog.row_groups_with(segments[0], keys) if keys is not None else None
        if among == set():
            return []
        # Its object may have other ledgers too.
        first, end = Position(segments[0].ledger, 0), Position(segments[-1].ledger + 1, 0)
        span, file = (max(start, first), min(stop, end)), catalog.open(segments[0])
        requests = file.range_requests(
            *span,
            since=since,
            until=until,
            columns=selection.columns if file.footer.is_timed else None,
            request_size=stored_budget // _REQUESTS_AHEAD,
            among=among,
            test=test,
        )
        return [(request, span) for request in requests]

    footers = read_ahead(
        by_object(wanted()), requests_for, tiers.pool, cost=lambda _: 1, budget=_FOOTERS_AHEAD
    )
    fetched = read_ahead(
        chain.from_iterable(footers),
        lambda request: [_within(each, request[1]) for each in request[0].fetch()],
        tiers.pool,
        cost=lambda request: max(request[0].size, _LEAST_COST),
        budget=stored_budget,
    )
    loaded = read_ahead(
        chain.from_iterable(fetched),
        lambda row_group: row_group.decode(),
        decoders,
        cost=lambda row_group: max(row_group.size, decoded_budget // _MOST_ROW_GROUPS_AHEAD),
        budget=decoded_budget,
    )
    with closing(footers), closing(fetched), closing(loaded):
        for rows in filter(None, chain.from_iterable(loaded)):
            yield _with_times(rows, selection.columns)


def _within(row_group: FetchedRowGroup, span: Span) -> FetchedRowGroup:
    return replace(row_group, decode=lambda: [between(each, *span) for each in row_group.decode()])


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
