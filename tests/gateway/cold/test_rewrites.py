"""A reader goes on undisturbed while objects are rewritten, and is shown nothing that is erased."""

from unittest.mock import patch

import pytest

from offloader.catalog import Catalog
from offloader.catalog.protection import require_encryption
from offloader.catalog.rewrites import finish_rewrite
from offloader.encryption import KeyUnavailableError
from offloader.gateway.cold import compacted_history, page_reader
from offloader.gateway.cold.compacted_history import CompactedHistory
from offloader.gateway.cold.history import ColdHistory
from offloader.positions import EARLIEST, LATEST, Position
from tests.gateway.cold.in_memory import (
    MIB,
    Reader,
    archive_of,
    bulk,
    in_row_groups_of,
    run,
    upload,
)
from tests.maintenance.test_rewriting import keyring_in
from tests.support.archives import ORDERS, Archive, closing_time
from tests.support.entry_shapes import batch, item, plain
from tests.support.erasing import erase_in, merge_in


@pytest.fixture(autouse=True)
def no_reading_ahead(monkeypatch):
    monkeypatch.setattr(page_reader, "_READ_AHEAD_SECONDS", 0)


@pytest.mark.parametrize("trust_seconds", [0, 1000], ids=["new-head", "old-head"])
def test_an_object_may_leave_staging_while_it_is_read(monkeypatch, trust_seconds):
    monkeypatch.setattr(page_reader, "TRUST_SECONDS", trust_seconds)
    archive = archive_of(bulk(10), bulk(20))
    with in_row_groups_of(MIB), patch("offloader.maintenance.rewriting.finish_rewrite"):
        merge_in(archive.partition_catalog(), [10, 20])

    async def scenario(storage):
        reader = Reader(storage)
        taken = await reader.take(1)
        finish_rewrite(archive.partition_catalog())
        assert archive.under("staging/") == []
        assert taken + await reader.take() == bulk(10) + bulk(20)

    run(archive, scenario)


def test_objects_and_their_catalog_pages_may_be_merged_away_under_an_old_head(
    monkeypatch, small_pages
):
    monkeypatch.setattr(page_reader, "TRUST_SECONDS", 1000)
    archive = Archive(ledgers := range(10, 30))

    async def scenario(storage):
        reader = Reader(storage)
        taken = await reader.take(1)
        merge_in(archive.partition_catalog(), ledgers[5:])
        taken += await reader.take()
        assert [each[:2] for each in taken] == [(at, entry) for at in ledgers for entry in (0, 1)]

    run(archive, scenario)


def test_what_is_erased_leaves_the_cached_pages_and_the_last_id(distrust):
    batches = [batch([item(), item(), item()], ledger=10, entry=at) for at in range(3)]
    archive = archive_of(batches, [plain(ledger=20, publish_time=closing_time(20))])
    whole_batch = [Position(10, 2, index) for index in range(3)]

    async def scenario(storage):
        history = ColdHistory(storage, ORDERS)
        assert len(await Reader(storage).take()) == 4
        assert await history.last() == await history.find_time(closing_time(20)) == Position(20, 0)

        erased = [Position(10, 1, 0), Position(10, 1, 2), *whole_batch, Position(20, 0)]
        erase_in(archive.partition_catalog(), erased)

        assert [each[:2] for each in await Reader(storage).take()] == [(10, 0), (10, 1)]
        page = await history.page(EARLIEST, LATEST, routed=True)
        assert page.ack_sets == {Position(10, 1): 0b010}
        assert await history.last() == Position(10, 1, 1)
        assert await history.find_time(closing_time(20)) is None

    run(archive, scenario)


@pytest.mark.parametrize("is_compacted_state", [False, True], ids=["log", "compacted-state"])
def test_a_compacted_reader_forgets_an_erased_message_and_takes_it_for_no_tombstone(
    monkeypatch, distrust, is_compacted_state
):
    monkeypatch.setattr(compacted_history, "_MAX_AGE_MILLIS", 0)
    ledger = 9 if is_compacted_state else 10
    items = [item(partition_key=b"gone"), item(partition_key=b"stays")]
    items += [item(b"", compacted_out=True)] * is_compacted_state  # which is not an erased one
    older = [plain(partition_key=b"k", ledger=ledger), batch(items, ledger=ledger, entry=1)]
    archive = archive_of(*[older][is_compacted_state:], [plain(partition_key=b"k", ledger=20)])
    if is_compacted_state:
        state = upload(archive, 9, older)
        archive.store.put(archive.keys.compacted, archive.objects[archive.keys.segment(9)])
        archive.store.delete([archive.keys.segment(9)])
        archive.partition_catalog().edit(lambda head: head.with_compacted(state))
    archive.partition_catalog().edit(lambda head: head.changed(compacted_through=Position(20, 0)))

    async def scenario(storage):
        history = CompactedHistory(storage, ORDERS)

        async def read():
            start, found = EARLIEST, []
            while start < LATEST:
                page = await history.page(start, LATEST, routed=False)
                found += [(each[:2], page.ack_sets.get(each.position)) for each in page.entries]
                start = page.stop
            return found, await history.last_instead_of(EARLIEST)

        assert await read() == ([((ledger, 1), None), ((20, 0), None)], Position(20, 0))
        erase_in(archive.partition_catalog(), [Position(ledger, 1, 0), Position(20, 0)])
        assert await read() == ([((ledger, 0), None), ((ledger, 1), 0b10)], Position(ledger, 1, 1))
        assert len(storage.key_scans._scans) == 1

    run(archive, scenario)


def test_an_encrypted_history_is_read_with_its_key_and_refused_without(tmp_path):
    archive, keyring = Archive([10, 20, 30]), keyring_in(tmp_path, "main")
    require_encryption(archive.store, keyring, ORDERS, "main")
    with_key = Catalog(archive.store, keyring)
    merge_in(with_key.partition(ORDERS, 1), [20, 30])

    async def refused(storage):
        reader, history = Reader(storage), ColdHistory(storage, ORDERS)
        for read in reader.take, history.last, lambda: history.find_time(closing_time(20)):
            with pytest.raises(KeyUnavailableError, match="main"):
                await read()
        assert reader.position == Position(10, 2)

    async def served(storage):
        assert [each.ledger for each in await Reader(storage).take()] == [10, 10, 20, 20, 30, 30]

    run(archive, refused)
    archive.catalog = with_key
    run(archive, served)
