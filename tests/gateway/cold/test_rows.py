"""Pages of rows, which share the reader and the cache with pages of entries."""

import pytest

from offloader.gateway.cold.page_reader import PageReader
from offloader.gateway.cold.pages import RowPage
from offloader.positions import EARLIEST, Position
from offloader.reading.selection import between
from offloader.reading.tiers import PartitionSource
from offloader.segment import join
from tests.gateway.cold.in_memory import MIB, Reader, archive_of, bulk, run
from tests.support.archives import ORDERS


def page_reader(storage):
    return PageReader(storage, PartitionSource(ORDERS, 1, None))


async def entries_from_rows(storage, position=EARLIEST):
    pages, entries = page_reader(storage), []
    while page := pages.cached(RowPage, position) or await pages.page(RowPage, position):
        assert position in page
        entries += join(between(page.rows, position, page.stop))
        position = page.stop
    return entries


@pytest.mark.parametrize("cache_bytes", [3 * MIB, 256 * MIB])
def test_every_row_comes_once_from_any_position(cache_bytes):
    async def scenario(storage):
        assert await entries_from_rows(storage) == bulk(10) + bulk(20)
        assert await entries_from_rows(storage, bulk(20)[700].position) == bulk(20)[700:]
        assert storage.loader.cache.size <= cache_bytes

    run(archive_of(bulk(10), bulk(20)), scenario, cache_bytes)


def test_rows_and_entries_share_one_fetch():
    async def entries(storage):
        assert await Reader(storage).take() == bulk(10)

    async def both(storage):
        await entries(storage)
        assert await entries_from_rows(storage) == bulk(10)

    archive = archive_of(bulk(10))
    assert run(archive, both) == run(archive, entries)


def test_a_page_keeps_no_more_than_its_own_rows_in_memory():
    async def scenario(storage):
        page = await page_reader(storage).page(RowPage, Position(10, 500))
        assert page.rows.nbytes <= page.size < 1.2 * page.rows.nbytes < 2 * MIB

    run(archive_of(bulk(10, 5000), group_bytes=8 * MIB), scenario)
