"""Erasing in an archive in memory: odd entries, leftovers, crashes and races."""

from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest

from offloader.catalog import Catalog
from offloader.catalog.protection import load_protection, require_encryption
from offloader.catalog.write_rules import ALL_LEDGERS, WriteRules, recorded_erasures
from offloader.errors import UsageError
from offloader.maintenance.erase import carry_out, carrying_out, plan_erase
from offloader.maintenance.locks import lock
from offloader.maintenance.rewriting import Rewriter
from offloader.positions import Position
from offloader.reading.bounds import Bound
from tests.maintenance.test_rewriting import assert_is_whole, keyring_in, rewrite, rows_in
from tests.support.archives import CREATED, SCHEMA, Archive, flipped
from tests.support.entry_shapes import batch, item, plain
from tests.support.interception import Crash, Intercepted, once
from tests.support.simulation import InlineExecutor
from tests.support.traces import SECRET, holders_in_memory

KEY = SECRET.encode()
HIS = {"partition_key": KEY}
WRITES = ("create", "replace", "put", "complete", "delete", "delete_versions")
ENCRYPTED = {"encryption_keys": [b"wrapped"]}


def mixed(ledger):
    return [
        batch([item(b"SECRET", **HIS), item(b"stays", partition_key=b"bob")], ledger=ledger, **HIS),
        plain(b"SECRET", ledger=ledger, entry=1, **HIS),
    ]


def archive_of(entries_of=mixed, ledgers=(10, 20)):
    archive = Archive()
    for ledger in ledgers:
        catalog = archive.partition_catalog()
        catalog.commit(
            [archive.upload(ledger, catalog.head.last_ledger, entries=entries_of(ledger))]
        )
    return archive


def plan(archive, *ids, keys=(KEY,), catalog=None):
    wanted = {"ids": [Bound(Position(*each)) for each in ids]} if ids else {"keys": keys}
    catalog = catalog or archive.catalog
    return plan_erase(catalog, None, [archive.partition], threads=InlineExecutor, **wanted)


def erase(archive, *ids, **options):
    """How many it erased, and what it tells besides that it had no broker."""
    outcome = carry_out(plan(archive, *ids, **options), threads=InlineExecutor)
    told = [each.text for each in outcome.findings if "broker was not asked" not in each.text]
    assert outcome.exit_code != 0
    return outcome.erased, told


def shown(archive):
    tables = (rows_in(archive, key).to_pylist() for key in archive.under("data/"))
    return [row["value"] for rows in tables for row in rows if not row["__hidden"]]


def recorded(archive):
    erasures = recorded_erasures(archive.store, archive.keys, -1)
    return [sorted(each.positions) for each in erasures]


def test_the_key_that_only_a_compacted_batchs_metadata_has_is_erased():
    items = [item(b"", compacted_out=True), item(b"stays", partition_key=b"bob")]
    archive = archive_of(lambda ledger: [batch(items, ledger=ledger, **HIS)], [10])
    assert holders_in_memory(archive.store) == [archive.keys.segment(10)]

    assert (erase(archive), erase(archive)) == ((1, []), (0, []))

    assert recorded(archive) == [[Position(10, 0, -1)]]
    assert (holders_in_memory(archive.store), shown(archive)) == ([], [b"stays"])


def test_keys_match_as_a_read_matches_them():
    keys = [
        {"partition_key": b"/w==", "partition_key_b64_encoded": True},
        {"partition_key": b"/w=="},
        {"partition_key": b"\xff"},
        {"partition_key": b"\xfe"},
        {"ordering_key": b"\xff"},
    ]
    entries = [plain(b"%d" % n, ledger=10, entry=n, **each) for n, each in enumerate(keys)]
    archive = archive_of(lambda _: entries, [10])

    assert plan(archive, keys=[b"\xff", b"nobody"]).met == {b"\xff"}
    assert erase(archive, keys=[b"\xff"]) == (2, [])
    assert shown(archive) == [b"1", b"3", b"4"]


def test_an_encrypted_batch_is_named_and_goes_only_whole():
    entries = [
        plain(b"one", ledger=10, entry=0, **HIS, **ENCRYPTED),
        plain(b"batch of one", ledger=10, entry=1, num_messages_in_batch=1, **HIS, **ENCRYPTED),
        plain(b"batch of two", ledger=10, entry=2, num_messages_in_batch=2, **HIS, **ENCRYPTED),
        plain(b"another's", ledger=10, entry=3, partition_key=b"bob", **ENCRYPTED),
    ]
    archive = archive_of(lambda _: entries, [10])
    named = "acme/shop/orders has encrypted entries that could not be looked into: 10:2:-1:-1."

    assert erase(archive) == (2, [named])
    assert erase(archive, (10, 2, 0)) == (0, [named])
    assert shown(archive) == [entries[2].data, entries[3].data]
    assert erase(archive, (10, 2, -1)) == (1, [])
    assert erase(archive) == (0, [])
    assert (holders_in_memory(archive.store), shown(archive)) == ([], [entries[3].data])


def test_an_id_takes_its_message_or_its_whole_batch_and_an_unknown_one_is_told():
    archive = archive_of()

    assert erase(archive, (10, 0, 1), (20, 0, -1)) == (3, [])
    assert erase(archive, (10, 0, 1), (20, 0, -1)) == (0, [])
    erased, told = erase(archive, (10, 0, 2), (15, 0, -1))

    assert shown(archive) == [b"SECRET"] * 3
    assert (erased, [text.split()[-1] for text in told]) == (0, ["10:0:-1:2.", "15:0:-1:-1."])
    with pytest.raises(UsageError, match="partition 3"):
        plan_erase(archive.catalog, None, [archive.partition], ids=[Bound(Position(10, 0), 3)])


@pytest.mark.parametrize("chosen", [(10, 0), (20, 1)])
def test_the_id_of_any_chunk_takes_them_all(chosen):
    def chunks(ledger):
        fields = {"ledger": ledger, "num_chunks_from_msg": 2, "chunk_id": ledger // 20}
        ours = plain(b"SECRET", uuid=b"a", entry=ledger // 20, **fields)
        return sorted([ours, plain(b"stays", uuid=b"b", entry=1 - ledger // 20, **fields)])

    archive = archive_of(chunks)

    assert erase(archive, chosen) == (1, [])

    assert recorded(archive) == [[Position(10, 0), Position(20, 1)]]
    assert (holders_in_memory(archive.store), len(shown(archive))) == ([], 2)


def with_leftovers():
    """A shared object, its duplicate, a staged and a set-aside object, and an uncommitted one."""
    archive = archive_of(ledgers=(10, 20, 30))
    duplicate = archive.objects[archive.keys.segment(20)]
    rewrite(archive, 10, 20)
    for key in (
        archive.keys.segment(20),
        f"{archive.keys.staging}left.parquet",
        f"replaced/1/{archive.keys.segment(20)}",
    ):
        archive.store.put(key, duplicate)
    archive.upload(40, 30, entries=mixed(40))
    return archive


def test_every_leftover_is_erased_too():
    archive = with_leftovers()
    assert len(holders_in_memory(archive.store)) == 8

    assert erase(archive) == (10, [])

    assert (holders_in_memory(archive.store), shown(archive)) == ([], [b"stays"] * 4)
    assert archive.ledgers() == [10, 20, 30, 40]
    [aside] = archive.under("replaced/")
    assert rows_in(archive, aside)["value"].to_pylist() == [b"", b"stays", b""]
    assert load_protection(archive.store, archive.partition).erasing == ()


def test_an_object_that_cannot_be_committed_yet_is_named_and_erased_once_it_is():
    archive = archive_of(ledgers=[10])
    later = archive.upload(30, 20, entries=mixed(30))

    _, [told] = erase(archive)
    assert archive.keys.segment(30) in told
    assert holders_in_memory(archive.store) == [archive.keys.segment(30)]

    archive.partition_catalog().commit([archive.upload(20, 10), later])
    assert erase(archive)[1] == []
    assert holders_in_memory(archive.store) == []


def test_a_killed_repairs_upload_is_discarded():
    archive = archive_of()
    archive.store.upload(f"replaced/1/{archive.keys.segment(10)}").write(KEY)

    erase(archive)

    assert archive.store.abort_uploads("", older_than=timedelta()) == 0


@pytest.mark.parametrize("url", ["gs://history/pulsar", "az://history/pulsar"])
def test_a_store_that_cannot_discard_uploads_says_so(url):
    archive = archive_of()
    archive.store.url = url

    erased, [told] = erase(archive)

    assert (erased, "after a week" in told) == (4, True)


def test_an_id_blanks_no_other_message_that_has_it_in_an_object_that_was_set_aside():
    def two(ledger, **fields):
        return [plain(b"first", ledger=ledger), plain(b"second", ledger=ledger, entry=1, **fields)]

    archive, other = archive_of(two, [10]), archive_of(partial(two, sequence_id=8), [10])
    key = archive.keys.segment(10)
    archive.store.put(f"replaced/1/{key}", other.objects[key])

    assert erase(archive, (10, 0, -1), (10, 1, -1)) == (3, [])

    assert shown(archive) == []
    assert rows_in(archive, f"replaced/1/{key}")["value"].to_pylist() == [b"", b"second"]


def test_the_ids_in_an_object_of_other_data_erase_nothing_of_the_history(monkeypatch):
    archive = archive_of(ledgers=[10])
    with monkeypatch.context() as earlier_topic:
        earlier_topic.setattr("tests.support.archives.CREATED", CREATED - 1)
        archive.upload(20, 10, entries=mixed(20))

    _, [told] = erase(archive)

    assert archive.keys.segment(20) in told
    assert recorded(archive) == [[Position(10, 0, 0), Position(10, 1)]]


@pytest.mark.parametrize(("kind", "warnings"), [(15, 1), (1, 0)], ids=["key-value", "string"])
def test_a_key_with_no_match_in_a_key_value_topic_is_warned_of(kind, warnings, monkeypatch):
    monkeypatch.setattr("tests.support.archives.SCHEMA", replace(SCHEMA, type=kind))
    archive = archive_of()

    assert erase(archive) == (4, [])
    assert ["KeyValue" in text for text in erase(archive, keys=[b"inline"])[1]] == [True] * warnings


def test_a_repair_notices_that_a_lock_has_made_a_lost_record_anew_without_its_erasures():
    archive = archive_of()
    erase(archive)
    archive.lose("protection/")
    lock(archive.catalog, archive.partition, "audit", "someone", CREATED)

    assert ["erasures" in each.text for each in archive.verify().damage] == [True]
    archive.verify(repair=True)

    assert archive.verify().damage == []
    assert (
        len(WriteRules.load(archive.store, archive.partition, 1, ALL_LEDGERS).erased.positions) == 4
    )


@pytest.mark.parametrize("repair", [False, True])
def test_verify_names_a_damaged_audit_record_with_a_cure_that_works(repair):
    archive = archive_of()
    erase(archive)
    [key] = archive.under("erasures/")
    archive.store.put(key, flipped(archive.objects[key]))

    verdict = archive.verify(repair=repair)

    assert (verdict.exit_code, [each.key for each in verdict.damage]) == (4, [key])
    assert ["delete it" in each.remedy for each in verdict.findings] == [True]
    archive.lose(key)
    erase(archive)
    assert (archive.verify(1).exit_code, archive.values()) == (0, [b"stays"] * 2)


@pytest.mark.parametrize("has_lost_catalog", [False, True])
def test_a_repair_that_takes_an_object_from_a_backup_erases_in_it_again(has_lost_catalog):
    archive = archive_of()
    key = archive.keys.segment(10)
    backup = archive.objects[key]
    erase(archive)
    archive.store.put(key, backup)
    if has_lost_catalog:
        archive.lose("catalog/heads/")

    assert archive.verify(1, repair=True).repaired

    assert (holders_in_memory(archive.store), archive.values()) == ([], [b"stays"] * 2)
    assert load_protection(archive.store, archive.partition).erasing == ()
    assert archive.verify(1).damage == []


def test_a_damaged_object_is_named_whether_or_not_it_is_listed():
    archive = archive_of(ledgers=(10, 20, 30))
    key = archive.keys.segment(30)
    archive.objects[key] = flipped(archive.objects[key])

    damaged = carry_out(plan(archive), threads=InlineExecutor)
    archive.verify(1, repair=True)
    _, told = erase(archive)

    assert damaged.exit_code == 4
    assert [text for text in told if key in text and "damaged" in text] == told != []


def test_ids_are_put_in_force_some_at_a_time(monkeypatch):
    monkeypatch.setattr(carrying_out, "_MOST_IDS_AT_A_TIME", 3)
    archive = archive_of()

    assert erase(archive) == (4, [])

    assert sorted(map(len, recorded(archive))) == [1, 3]
    assert holders_in_memory(archive.store) == []


def test_an_encrypted_history_is_erased_with_its_key_and_fails_clearly_without(tmp_path):
    archive, keyring = archive_of(), keyring_in(tmp_path, "main")
    without, archive.catalog = archive.catalog, Catalog(archive.store, keyring)
    require_encryption(archive.store, keyring, archive.partition, "main")
    rewrite(archive, 10, 20)

    refused = carry_out(plan(archive, catalog=without), threads=InlineExecutor)

    assert refused.exit_code in (1, 2)
    assert any("main" in each.text for each in refused.findings)
    assert (erase(archive), erase(archive)) == ((4, []), (0, []))
    assert all(each.encryption for each in archive.partition_catalog().segments())


def test_a_repair_without_the_key_leaves_it_to_a_run_to_erase_again(tmp_path):
    archive, keyring = archive_of(), keyring_in(tmp_path, "main")
    without, archive.catalog = archive.catalog, Catalog(archive.store, keyring)
    require_encryption(archive.store, keyring, archive.partition, "main")
    erase(archive)
    archive.catalog = without
    archive.lose("catalog/heads/")

    verdict = archive.verify(repair=True)

    assert verdict.exit_code == 3
    assert any("brought back" in each.text for each in verdict.findings)
    assert load_protection(archive.store, archive.partition).erasing


def test_a_merge_that_began_before_an_erase_stages_nothing_that_was_erased():
    archive = archive_of()
    step = once("after", "upload", lambda: erase(archive))
    merging = Catalog(Intercepted(archive.store, step)).partition(archive.partition, 1)

    Rewriter(merging, "STANDARD").rewrite(lambda: list(merging.segments()))

    assert archive.under("data/") == [archive.keys.segment(10, 20)]
    assert (holders_in_memory(archive.store), shown(archive)) == ([], [b"stays"] * 2)


def stepping_in(archive, at, action):
    """A catalog that does `action` before or after one of its writes, and a list of those."""
    steps = []

    def step(*call):
        if call[1] in WRITES:
            steps.append(call)
            if len(steps) == at:
                action()

    return Catalog(Intercepted(archive.store, step)), steps


def crash():
    raise Crash


@pytest.mark.heavy
@pytest.mark.parametrize("first", [1, 2, 3])
def test_after_a_crash_at_any_step_nothing_else_is_lost_and_a_second_erase_completes_it(first):
    catalog, steps = stepping_in(with_leftovers(), 0, crash)
    carry_out(plan(Archive(), catalog=catalog), threads=InlineExecutor)
    assert len(steps) > 40
    for at in range(first, len(steps) + 1, 3):
        archive = with_leftovers()
        with pytest.raises(Crash):
            erase(archive, catalog=stepping_in(archive, at, crash)[0])
        assert archive.verify(1).damage == []

        assert erase(archive)[1] == [], steps[at - 1]

        assert (holders_in_memory(archive.store), shown(archive)) == ([], [b"stays"] * 4)
        assert len({each for ids in recorded(archive) for each in ids}) == 8
        assert archive.verify(1).damage == archive.under("staging/") == []


def test_an_erase_that_races_with_a_lock_is_in_force_before_it_or_changes_nothing():
    catalog, steps = stepping_in(archive_of(ledgers=[10]), 0, crash)
    carry_out(plan(Archive(), catalog=catalog), threads=InlineExecutor)
    outcomes = set()
    for at in range(1, len(steps) + 1):
        archive, seen = archive_of(ledgers=[10]), []

        def lock_now(archive=archive, seen=seen):
            seen.append(lock(archive.catalog, archive.partition, "audit", "someone", CREATED))

        erase(archive, catalog=stepping_in(archive, at, lock_now)[0])
        was_in_force = seen[0].erased_through >= 0
        outcomes.add(was_in_force)
        assert shown(archive) == ([b"stays"] if was_in_force else [b"SECRET", b"stays", b"SECRET"])
        if seen[0].erasing:
            assert holders_in_memory(archive.store) == [archive.keys.segment(10)]
        assert_is_whole(archive)
    assert outcomes == {False, True}
