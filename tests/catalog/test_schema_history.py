"""What a version means in each ledger, when a forced deletion has used its number again."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from offloader.catalog.schema_uses import with_uses_of
from offloader.catalog.schemas import SchemaHistory, newest_schemas
from offloader.maintenance.purge import carry_out, plan_purge
from tests.support import archives
from tests.support.archives import ORDERS, Archive, closing_time

ZERO, ONE = (0).to_bytes(8), (1).to_bytes(8)


def segment(ledger, digests):
    return SimpleNamespace(ledger=ledger, schemas={v.hex(): each for v, each in digests.items()})


def test_a_ledger_with_no_copy_goes_by_the_one_before_it_and_never_by_a_later_one():
    segments = [
        segment(1, {ONE: ""}),
        segment(2, {ZERO: "first"}),
        segment(3, {ZERO: "", ONE: "second"}),
        segment(4, {ZERO: "new"}),
    ]
    history = SchemaHistory({"p": with_uses_of(segments)})

    assert [history.digest("p", ledger, ZERO) for ledger in (2, 3, 4)] == ["first", "first", "new"]
    assert (history.digest("p", 1, ONE), history.lost) == (None, {ONE: [("p", 1, 1)]})
    assert history.oldest_first() == [(ZERO, "first"), (ONE, "second"), (ZERO, "new")]
    assert history.newest == {ZERO: "new", ONE: "second"}


def test_where_partitions_disagree_the_later_ledger_has_the_newest_meaning():
    def partition(only):
        name = SimpleNamespace(url=str(only.ledger))
        return SimpleNamespace(head=only, partition=name, schema_uses=lambda: with_uses_of([only]))

    old, new = partition(segment(1, {ZERO: "old"})), partition(segment(2, {ZERO: "new"}))

    assert newest_schemas([old, new]) == newest_schemas([new, old]) == {ZERO: "new"}


def test_each_partition_changes_over_at_its_own_ledger():
    first = [segment(2, {ZERO: "old"}), segment(10, {ZERO: "old"}), segment(14, {ZERO: "new"})]
    second = [segment(8, {ZERO: "new"})]
    third = [segment(ledger, {ZERO: None}) for ledger in (1, 3, 15)]
    history = SchemaHistory(
        dict(zip("abc", map(with_uses_of, [first, second, third]), strict=True))
    )

    assert [history.digest("a", ledger, ZERO) for ledger in (2, 10, 14)] == ["old", "old", "new"]
    assert history.digest("b", 8, ZERO) == "new"
    assert [history.digest("c", ledger, ZERO) for ledger in (1, 3, 15)] == [None, "old", "new"]


@pytest.mark.usefixtures("small_pages")
def test_the_head_keeps_the_meanings_through_commits_a_purge_and_a_rebuild(monkeypatch):
    def uses():
        return [(use.first, use.last) for use in archive.partition_catalog().schema_uses()]

    archive = Archive([10, 20, 30, 40])
    monkeypatch.setattr(archives, "SCHEMA", replace(archives.SCHEMA, name="after the deletion"))
    archive.partition_catalog().commit([archive.upload(50, 40), archive.upload(60, 50)])
    assert uses() == [(10, 40), (50, 60)]

    archive.lose(archive.keys.head)
    archive.verify(repair=True)
    assert len(archive.partition_catalog().head.schema_uses) == 2
    assert uses() == [(10, 40), (50, 60)]

    carry_out(plan_purge(archive.catalog, ORDERS, None, closing_time(45)), closing_time(45))
    assert uses() == [(50, 60)]
