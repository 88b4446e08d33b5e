"""Columns that several topics share hold each topic's values exactly."""

from decimal import Decimal

import pyarrow as pa
import pytest

from offloader.tables.merging import merge_columns

BIG = Decimal(2**64 - 1)


@pytest.mark.parametrize(
    "nested",
    [
        lambda type_, value: (type_, value),
        lambda type_, value: (pa.struct({"v": type_}), {"v": value}),
        lambda type_, value: (pa.list_(type_), [value]),
        lambda type_, value: (pa.map_(pa.string(), type_), [("k", value)]),
    ],
    ids=["column", "struct", "list", "map"],
)
@pytest.mark.parametrize(
    ("own", "value", "other", "expected"),
    [
        (pa.decimal128(20, 0), BIG, pa.float64(), str(BIG)),
        (pa.decimal128(38, 0), BIG, pa.decimal128(38, 10), str(BIG)),
        (pa.int64(), 2**63 - 1, pa.decimal128(10, 2), Decimal(2**63 - 1)),
        (pa.int64(), 7, pa.string(), "7"),
        (pa.int32(), 7, pa.int64(), 7),
    ],
)
def test_a_number_keeps_its_digits_beside_another_type(nested, own, value, other, expected):
    (own, value), (other, expected) = nested(own, value), nested(other, expected)

    (column,) = merge_columns([pa.schema({"f": own}), pa.schema({"F": other})])

    assert pa.array([value], own).cast(column.type).to_pylist() == [expected]
