"""An archive in memory, and a gateway's storage on top of it."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from offloader.gateway.cold import page_reader
from offloader.gateway.cold.history import ColdHistory
from offloader.gateway.cold.storage import Storage
from offloader.gateway.metrics import Metrics
from offloader.positions import EARLIEST, LATEST
from offloader.reading.tiers import Tiers
from offloader.segment import rows, writer
from tests.support.archives import ORDERS, Archive
from tests.support.entry_shapes import plain

MIB = 1 << 20


def in_row_groups_of(size):
    return patch.object(writer, "ROW_GROUP_SIZE", size)


def upload(archive, ledger, entries, group_bytes=MIB):
    with (
        in_row_groups_of(group_bytes),
        patch.object(rows, "BATCH_SIZE", group_bytes // 4),
    ):
        return archive.upload(ledger, archive.partition_catalog().head.last_ledger, entries=entries)


def archive_of(*ledgers, **options):
    archive = Archive()
    for entries in ledgers:
        archive.partition_catalog().commit([upload(archive, entries[0].ledger, entries, **options)])
    return archive


@cache
def bulk(ledger, count=2200, seed=0):
    """Entries of 1 KB that compress to half. Every 100th is left out, as a marker is."""
    chance = random.Random(ledger + seed)
    ids = [entry for entry in range(count) if entry % 100 != 99]
    return [plain(chance.randbytes(500) + bytes(500), ledger=ledger, entry=at) for at in ids]


class Reader:
    """Takes pages as a dispatcher does."""

    def __init__(self, storage, partition=ORDERS, position=EARLIEST):
        self.history = ColdHistory(storage, partition)
        self.position = position

    async def take(self, count=10**9):
        taken = []
        while len(taken) < count and self.position < LATEST:
            span = self.position, LATEST
            page = self.history.cached(self.position, routed=False)
            page = page or await self.history.page(*span, routed=False)
            assert self.position in page
            indexes = page.leading(page.indexes(span), messages=count - len(taken), size=MIB)
            taken += [*page.entries.part(indexes.start, indexes.stop)]
            self.position = page.position(indexes.stop)
        return taken


@pytest.fixture
def distrust(monkeypatch):
    """As if some seconds passed between any two steps."""
    monkeypatch.setattr(page_reader, "TRUST_SECONDS", 0)


def run(archive, scenario, cache_bytes=256 * MIB):
    """Returns how many bytes of segments the store gave."""
    fetched, read = [], archive.store.read

    def counted(*arguments):
        fetched.append(len(data := read(*arguments)))
        return data

    async def main():
        tiers = Tiers(archive.catalog, None, pool)
        settings = SimpleNamespace(cache=cache_bytes, serve_unfiltered=False)
        with closing(Storage(tiers, settings, Metrics(), asyncio.create_task)) as storage:
            await scenario(storage)

    with patch.object(archive.store, "read", counted), ThreadPoolExecutor(2) as pool:
        asyncio.run(main())
    return sum(fetched)
