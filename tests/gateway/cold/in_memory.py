"""An archive in memory, and a gateway's storage on top of it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import patch

from offloader.gateway.cold.storage import Storage
from offloader.gateway.metrics import Metrics
from offloader.reading.tiers import Tiers
from offloader.segment import rows, writer
from tests.support.archives import Archive

MIB = 1 << 20


def upload(archive, ledger, entries, group_bytes=MIB):
    with (
        patch.object(writer, "ROW_GROUP_SIZE", group_bytes),
        patch.object(rows, "BATCH_SIZE", group_bytes // 4),
    ):
        return archive.upload(ledger, archive.partition_catalog().head.last_ledger, entries=entries)


def archive_of(*ledgers, **options):
    archive = Archive()
    for entries in ledgers:
        archive.partition_catalog().commit([upload(archive, entries[0].ledger, entries, **options)])
    return archive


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
