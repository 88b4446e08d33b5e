"""Which creation times start a new generation."""

from tests.support.archives import ORDERS, Archive


def test_a_generation_lasts_while_one_partition_survives():
    record = Archive().catalog.topic(ORDERS).changed(generations=())
    record = record.with_live({0: 1, 1: 2}, 2).with_live({0: 1, 1: 5, 2: 6}, 3)
    assert [(each.number, each.created_at) for each in record.generations] == [
        (1, {0: 1, 1: 5, 2: 6})
    ]
    assert record.with_live({0: 9}, 1).newest.number == 2
