"""Keys are safe for any topic's name, and sort as ledgers do."""

import pytest

from offloader.catalog import keys
from offloader.topics import Topic
from tests.support.archives import ORDERS, Archive


@pytest.mark.parametrize("name", ["..", "_x", "a b%2F?#", "ü~", "x" * 300, "é" * 100])
def test_any_name_makes_a_safe_key_and_is_found_again(name):
    topic = Topic("acme", "shop", name)
    archive = Archive([10], topic)
    folders = archive.keys.segment(10).split("/")

    assert len(folders) == 7
    assert all(len(each) <= 255 and each[0] not in "._" for each in folders)
    assert list(archive.catalog.topics()) == [topic]
    archive.lose("catalog/topics/")
    archive.lose("catalog/heads/")
    archive.verify(repair=True)
    assert list(archive.catalog.topics()) == [topic]
    assert archive.read() == [10]


def test_keys_sort_in_ledger_order():
    segment = keys.PartitionKeys(ORDERS, 1).segment
    assert segment(9) < segment(10) < segment(2**63 - 1)
