"""A page of cold entries."""

from itertools import combinations

import pytest

from offloader.gateway.cold.pages import EntryPage
from offloader.positions import Position
from tests.support.entry_shapes import plain


@pytest.mark.parametrize("ids", [[], [3], [2, 3, 4], [0, 1, 4, 5, 7]])
def test_a_pages_holes_are_where_it_has_no_entry(ids):
    page = EntryPage(Position(5, 0), Position(5, 9), [plain(ledger=5, entry=at) for at in ids])
    for first, stop in combinations(range(10), 2):
        holes = page.holes((Position(5, first), Position(5, stop)))
        found = [at for start, end in holes for at in range(start.entry, end.entry)]
        assert found == [at for at in range(first, stop) if at not in ids]
