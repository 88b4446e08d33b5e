"""Spans behave as sets of positions."""

from hypothesis import given, settings
from hypothesis import strategies as st

from offloader.gateway.subscriptions.dispatch.spans import Spans
from offloader.positions import Position


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 20), st.integers(0, 20))))
def test_spans_are_sets(edits):
    spans, model = Spans(), set()
    for adds, start, stop in edits:
        (spans.add if adds else spans.remove)(Position(1, start), Position(1, stop))
        (model.update if adds else model.difference_update)(range(start, stop))
        assert {entry for entry in range(21) if Position(1, entry) in spans} == model
        assert spans.overlaps(Position(1, 5), Position(1, 9)) == bool(model & {*range(5, 9)})
        assert len(spans) == sum(entry - 1 not in model for entry in model)
