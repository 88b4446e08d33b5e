"""Finding and repairing damage, on an archive in memory and with no broker."""

import random
from dataclasses import replace
from fractions import Fraction
from functools import partial

import pytest

from offloader.catalog import Gap, Head, keys, require_manifest
from offloader.catalog.adoption import adopt_uncommitted
from offloader.errors import CorruptArchiveError, GapError
from offloader.jobs.parallel import ParallelMap
from offloader.maintenance.gaps import acknowledge_gaps
from tests.support import archives
from tests.support.archives import CREATED, ORDERS, Archive, flipped

pytestmark = pytest.mark.usefixtures("small_pages")

LEDGERS = list(range(10, 90, 10))


def damaged_keys(verdict):
    return [damage.key for damage in verdict.damage]


def test_a_valid_archive_is_left_as_it_is():
    archive = Archive(LEDGERS)
    archive.upload(90, 80)
    archive.store.put("data/acme/notes.parquet", b"")
    before = dict(archive.objects)

    verdict = archive.verify(1, repair=True)

    assert (verdict.exit_code, verdict.damage, verdict.repaired) == (0, [], [])
    assert verdict.uncommitted == [archive.keys.segment(90)]
    assert verdict.unknown_objects == ["data/acme/notes.parquet"]
    assert archive.objects == before


@pytest.mark.parametrize("harm", ["lost", "garbled"])
@pytest.mark.parametrize("prefix", ["archive", "catalog/topics", "catalog/heads", "catalog/pages"])
def test_each_part_of_the_catalog_is_rebuilt(prefix, harm):
    archive = Archive(LEDGERS)
    key, totals = archive.under(prefix)[0], archive.partition_catalog().head.totals
    archive.store.delete([key]) if harm == "lost" else archive.store.put(key, b"{")

    found = archive.verify()
    assert (found.exit_code, damaged_keys(found)) == (4, [key])
    assert archive.verify(repair=True).exit_code == 0

    assert archive.verify(1).damage == []
    assert archive.read() == LEDGERS
    assert archive.partition_catalog().head.totals == totals
    assert require_manifest(archive.store).id == archive.manifest.id
    assert archive.catalog.topic(ORDERS).newest == archive.generation


def test_the_manifest_of_a_copy_does_not_take_the_originals_id():
    archive = Archive([10])
    archive.lose("archive.json")
    archive.store.url = "s3://memory/copy"
    archive.verify(repair=True)
    assert require_manifest(archive.store).id != archive.manifest.id


HARMS = {
    "lost": lambda archive, key: archive.store.delete([key]),
    "cut": lambda archive, key: archive.store.put(key, archive.objects[key][:-1]),
    "flipped": lambda archive, key: archive.store.put(key, flipped(archive.objects[key])),
    "swapped": lambda archive, key: archive.store.put(
        key, archive.objects[archive.keys.segment(30)]
    ),
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_segment_beyond_repair_becomes_a_gap_until_it_is_put_back(harm):
    archive = Archive(LEDGERS)
    key = archive.keys.segment(20)
    valid = archive.objects[key]
    HARMS[harm](archive, key)
    harmed = archive.objects.get(key)

    with pytest.raises(CorruptArchiveError, match=key):
        archive.read()
    assert damaged_keys(archive.verify(1)) == [key]
    assert archive.verify(1, repair=True).exit_code == 4

    assert archive.objects.get(key) == harmed
    with pytest.raises(GapError, match="lost from the bucket"):
        archive.read()
    assert archive.read(skip_gaps=True) == [10, *LEDGERS[2:]]
    assert len(acknowledge_gaps(archive.catalog, [], ParallelMap())) == 1
    assert archive.verify(1, repair=True).exit_code == 0

    archive.store.put(key, valid)
    assert archive.verify(repair=True).exit_code == 0
    assert archive.read() == LEDGERS


def test_a_head_that_drops_a_segment_is_caught():
    archive = Archive([10, 20, 30])
    archive.partition_catalog().edit(lambda head: head.changed(recent=head.recent[::2]))
    assert archive.keys.head in damaged_keys(archive.verify())
    archive.verify(repair=True)
    assert archive.read() == [10, 20, 30]


def test_a_recorded_gap_and_its_acknowledgement_outlive_a_repair():
    archive = Archive([10])
    gap = Gap(after=10, before=30, certain=True, entries=4, cause="TTL", found_at=CREATED)
    archive.partition_catalog().edit(lambda head: head.with_gap(gap))
    archive.partition_catalog().commit([archive.upload(30, 10)])
    [(_, _, signed, _)] = acknowledge_gaps(archive.catalog, [], ParallelMap())
    archive.lose(archive.keys.segment(30))

    archive.verify(repair=True)

    first, second = archive.partition_catalog().head.gaps
    assert (first, second.after, second.before) == (signed, 29, 31)


@pytest.mark.parametrize("ledgers", [[], [10], LEDGERS])
@pytest.mark.parametrize("lost", ["catalog/heads/", "catalog/"])
def test_gaps_after_the_newest_segment_outlive_the_head(ledgers, lost):
    archive = Archive(ledgers)
    first = Gap(after=95, before=99, certain=True, entries=4, cause="TTL", found_at=CREATED)
    gaps = (first, first.changed(after=98, before=120, certain=False))
    for gap in gaps:
        archive.partition_catalog().edit(partial(Head.with_gap, gap=gap))
    archive.lose(lost)

    with pytest.raises(CorruptArchiveError, match="is missing"):
        archive.read()
    verdict = archive.verify(repair=True)

    head = archive.partition_catalog().head
    assert (verdict.exit_code, verdict.unknown_objects, head.gaps, head.frontier) == (
        4,
        [],
        gaps,
        119,
    )
    with pytest.raises(GapError, match="TTL"):
        archive.read()
    assert archive.read(skip_gaps=True) == ledgers


def test_a_gap_that_has_no_record_gets_one_at_the_next_look():
    """As after a crash between the two writes, or under a head that 0.1.0 wrote."""
    archive = Archive([10])
    gap = Gap(after=10, before=30, certain=True, entries=4, cause="TTL", found_at=CREATED)
    archive.store.put(archive.keys.head, archive.partition_catalog().head.with_gap(gap).encode())

    archive.partition_catalog().edit(lambda head: head)
    archive.lose("catalog/heads/")
    archive.verify(repair=True)

    assert archive.partition_catalog().head.gaps == (gap,)


def test_the_loss_of_the_newest_segment_is_remembered_by_a_later_repair():
    archive = Archive([10, 20])
    archive.lose(archive.keys.segment(20))
    archive.verify(repair=True)
    gaps = archive.partition_catalog().head.gaps

    archive.lose("catalog/heads/")
    archive.verify(repair=True)

    assert archive.partition_catalog().head.gaps == gaps != ()


def test_a_damaged_object_that_was_never_committed_stops_blocking():
    archive = Archive([10])
    archive.upload(20, 10)
    archive.store.put(archive.keys.segment(20), b"rubbish")
    archive.upload(30, 20)
    assert archive.verify().exit_code == 4

    archive.verify(repair=True)

    adopt_uncommitted(archive.partition_catalog(), 100, CREATED)
    assert archive.read(skip_gaps=True) == [10, 30]
    assert archive.stored() == [10, 20, 30]


def test_a_schema_beyond_repair_is_a_loss_that_leaves_the_bytes():
    archive = Archive([10])
    archive.lose("catalog/schemas/")
    assert archive.verify().exit_code == 4
    assert archive.verify(repair=True).exit_code == 4
    assert list(archive.partition_catalog().head.schemas.values()) == [None]
    assert archive.verify(repair=True).exit_code == 0


@pytest.mark.parametrize("which", [0, 1], ids=["earlier", "later"])
def test_each_copy_of_a_reused_schema_version_is_checked_until_it_is_given_up(monkeypatch, which):
    archive = Archive([10, 20, 30, 40])
    monkeypatch.setattr(archives, "SCHEMA", replace(archives.SCHEMA, name="after the deletion"))
    archive.partition_catalog().commit([archive.upload(50, 40)])
    whole = archive.partition_catalog().head
    key = keys.schema(whole.schema_uses[which].hash)
    body = archive.objects[key]
    archive.lose(key)

    assert damaged_keys(archive.verify()) == [key]
    assert [each.code for each in archive.verify(repair=True).findings] == ["schema-lost"]
    again = archive.verify(repair=True)
    assert (again.exit_code, again.damage, again.repaired) == (0, [], [])

    archive.store.put(key, body)
    assert archive.verify(repair=True).exit_code == 0
    head = archive.partition_catalog().head
    assert (head.schemas, head.lost_schemas) == (whole.schemas, ())


def test_whatever_is_lost_together_no_segment_goes_missing_in_silence():
    archive = Archive(LEDGERS)
    whole, rng = dict(archive.objects), random.Random(1)
    # Without a broker or a head, nothing can tell that the newest segment ever existed.
    spared = (archive.keys.segment(80), *archive.under("catalog/schemas/"))
    for _ in range(25):
        archive.objects.update(whole)
        harmed = rng.sample(sorted(set(whole).difference(spared)), 5)
        for key in harmed:
            archive.store.delete([key]) if rng.random() < 0.5 else archive.store.put(key, b"?")
        left = [ledger for ledger in LEDGERS if archive.keys.segment(ledger) not in harmed]

        archive.verify(repair=True)

        head = archive.partition_catalog().head
        assert archive.read(skip_gaps=True) == left
        assert [ledger for ledger in LEDGERS if not head.gap_around(ledger)] == left
        assert archive.verify().damage == []


def test_successive_samples_read_everything_and_keep_to_the_damage_they_find():
    archive = Archive(range(10, 40))
    archive.store.calls.clear()
    counts = [sum(each.segments for each in archive.verify("1/4").read) for _ in range(4)]
    assert {key for call, key in archive.store.calls if call == "stream"} == {
        *archive.under("data")
    }
    assert sum(counts) == 30
    assert max(counts) < 15

    HARMS["flipped"](archive, archive.keys.segment(25))
    assert archive.verify().exit_code == 0
    codes = [archive.verify(Fraction(1, 4)).exit_code for _ in range(5)]
    assert codes == sorted(codes)
    assert codes[3:] == [4, 4]
