"""Counting by the catalog gives what counting the entries one by one does."""

from hypothesis import given, settings
from hypothesis import strategies as st

from offloader.catalog.counting import EntryCounter
from offloader.positions import Position
from tests.support.archives import Archive, listed_segment

LEDGERS = range(10, 1210, 2)  # two pages, and some in the head
ENTRIES = [Position(ledger, entry) for ledger in LEDGERS for entry in (0, 1)]
POSITIONS = st.builds(
    Position, st.integers(0, 20) | st.integers(0, 1300), st.integers(-1, 3), st.just(-1)
)


def test_any_spans_are_counted_and_indexed_with_each_page_read_once():
    archive, counter = Archive(), EntryCounter()
    archive.partition_catalog().commit(list(map(listed_segment, LEDGERS, [None, *LEDGERS])))
    assert counter.count(archive.partition_catalog(), [(Position(0, 0), Position(2000, 0))]) == (
        1200,
        1200,
    )
    for pointer in archive.partition_catalog().head.pages:
        del archive.objects[archive.keys.page(pointer.first_ledger, pointer.hash)]
    catalog = archive.partition_catalog()

    @settings(max_examples=100, derandomize=True, deadline=None)
    @given(st.lists(POSITIONS, unique=True, max_size=8).map(sorted), st.floats(0, 1))
    def check(edges, share):
        spans = list(zip(edges[::2], edges[1::2], strict=False))
        inside = [each for each in ENTRIES if any(low <= each < high for low, high in spans)]
        index = round(share * len(inside))
        assert counter.count(catalog, spans) == (len(inside), len(inside))
        assert counter.nth(catalog, spans, index) == [*inside, None][index]

    check()
