"""A seek costs a few requests however long the history, and never misses its message."""

import pytest
import yaml

from benchmarks.long_history import SEGMENTS, LongHistory, first_message
from offloader.catalog.partition import PAGE_SEGMENTS
from offloader.config import load_config
from offloader.store import open_store
from tests.support.fault_proxy import FaultProxy
from tests.support.stack import unique_name

pytestmark = pytest.mark.xdist_group("long-history")

MOST_REQUESTS = 8
PAGE_EDGE = 200 * PAGE_SEGMENTS
# Where clocks agree; and where they do not, both sides of the edge of a page, and in the head.
PLACES = [1000, PAGE_EDGE - 1, PAGE_EDGE, SEGMENTS - 1]
STORED = {ledger - back for ledger in PLACES for back in range(4)}


@pytest.fixture(scope="module")
def archive(minio, tmp_path_factory):
    """The history, and a seek that gives what it found and the requests that it took."""
    config, url = tmp_path_factory.mktemp("seek") / "offloader.yaml", unique_name("s3://archive/h")

    def point_at(endpoint_url):
        config.write_text(yaml.safe_dump({"store": {"url": url, "endpoint_url": endpoint_url}}))

    point_at(minio.endpoint_url)
    with open_store(load_config(config).store) as store:
        history = LongHistory(store, SEGMENTS, STORED)
    with FaultProxy(minio.endpoint_url) as proxy:
        point_at(proxy.url)

        def seek(target):
            proxy.requests.clear()
            return first_message(config, target), len(proxy.requests)

        yield history, seek


def test_a_seek_by_id_takes_few_requests(archive):
    _, seek = archive
    for ledger in PLACES:
        found, requests = seek((ledger, 5))

        assert found == (ledger, 5)
        assert requests <= MOST_REQUESTS


def test_a_seek_by_time_finds_the_first_match_in_few_requests(archive):
    history, seek = archive
    for ledger in PLACES:
        nearby = [
            ((each, entry), time)
            for each in range(ledger - 10, ledger + 1)
            for entry, time in enumerate(history.publish_times(each))
        ]
        times = history.publish_times(ledger)
        for target in (times[0] - 1, times[0], times[2] + 1, max(times)):
            found, requests = seek(target)

            assert found == next(place for place, time in nearby if time >= target)
            assert requests <= MOST_REQUESTS
