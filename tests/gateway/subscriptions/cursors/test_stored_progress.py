"""A cold backlog as the bucket and the broker store it."""

import pytest

from offloader.catalog.cursors import (
    PROPERTY,
    ColdProperty,
    CursorProgress,
    ForeignPropertyError,
    StoredCursor,
)
from offloader.gateway.subscriptions.dispatch.spans import Spans
from offloader.positions import Position


def test_progress_too_large_to_store_errs_toward_sending_again():
    spans = [(Position(1, entry), Position(1, entry + 1)) for entry in range(0, 100_000, 2)]

    body = StoredCursor(pass_id="a").at(CursorProgress(spans)).encode()

    loaded = Spans(StoredCursor.decode("key", body).progress.unacknowledged)
    assert all(start in loaded for start, _ in spans)
    assert Position(1, 1) not in loaded
    assert len(body) < 500_000


def test_a_property_that_no_gateway_could_have_written_is_refused():
    text = '{"pass_id": "a", "owed": [[1, 0, 2, 0]], "partly": [[1, 0, -1]]}'
    with pytest.raises(ForeignPropertyError, match="is not what a gateway wrote"):
        ColdProperty.among({PROPERTY: text})
