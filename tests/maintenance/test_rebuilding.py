"""A partition with a gap after every segment costs no more than its length."""

import pytest

from offloader.catalog import Gap
from offloader.maintenance.verify.rebuilding import bucket_gap, rebuilt
from offloader.reading.cold import may_be_in_time_range
from offloader.reading.selection import Selection
from tests.support.archives import Archive, closing_time, listed_segment

LEDGERS = range(10, 20_010, 10)


def with_gaps(catalog):
    """Every second gap is on record, and the others show only as a break in the chain."""
    segments = [listed_segment(ledger, ledger - 1 if ledger > 10 else None) for ledger in LEDGERS]
    known = [bucket_gap(ledger - 10, ledger, "lost", 0) for ledger in LEDGERS[1::2]]
    return catalog.edit(lambda head: rebuilt(catalog, head, segments, [], [], known * 2, 0))


@pytest.fixture
def comparisons(monkeypatch):
    made, covers = [], Gap.covers
    monkeypatch.setattr(Gap, "covers", lambda *both: made.append(1) or covers(*both))
    return made


def test_rebuilding_and_looking_up_compare_each_ledger_with_few_gaps(comparisons):
    head = with_gaps(Archive().partition_catalog())

    assert [(gap.after, gap.before) for gap in head.gaps] == [(n - 10, n) for n in LEDGERS[1:]]
    assert not any(map(head.gap_around, LEDGERS))
    assert all(head.gap_around(ledger - 1).before == ledger for ledger in LEDGERS[1:])
    assert len(comparisons) < 5 * len(LEDGERS)


def test_judging_every_gap_by_time_reads_each_page_once():
    catalog = Archive().partition_catalog()
    head, selection = with_gaps(catalog), Selection(before=closing_time(100) + 1)

    assert sum(may_be_in_time_range(catalog, gap, selection) for gap in head.gaps) == 10
    assert catalog.read_page.cache_info().misses == len(head.pages)
