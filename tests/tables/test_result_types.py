"""A query's values reach Arrow as they were."""

import duckdb
import pytest

from offloader.tables.result_types import (
    LONGEST_ARROW_MICROS,
    refusing_long_intervals,
    with_lost_types_as_text,
)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        (f"{2**128 - 1}::uhugeint", str(2**128 - 1)),
        (f"'{10**45}'::bignum", str(10**45)),
        ("timetz '10:00:00+03'", "10:00:00+03"),
        ("42::variant", "42"),
        ("[{'BIT': ['101'::bit], 'e': 'BIT)'::enum('BIT)')}]", [{"BIT": ["101"], "e": "BIT)"}]),
    ],
)
def test_what_arrow_would_garble_comes_as_text(expression, value):
    with duckdb.connect() as connection:
        query = f'select i "a.b", {expression} "a.b" from range(2) t(i) order by 1 desc'
        table = with_lost_types_as_text(connection.sql(query)).to_arrow_table()

    assert table.column_names == ["a.b", "a.b"]
    assert [column.to_pylist() for column in table.columns] == [[1, 0], [value, value]]


@pytest.mark.parametrize(
    "around",
    [
        "v",
        "[[null], [-v]]",
        "[v, null]::interval[2]",
        "{'n': 1, 'i': [{'i': v}]}",
        "(1, v)",
        "map {coalesce(v, interval 1 day): 1}",
        "map {1: [v]}",
        """union_value("it's" := v)::union(n int, "it's" interval)""",
    ],
)
def test_an_interval_reaches_arrow_as_it_is_or_is_refused(around):
    def result(micros):
        values = f"select unnest([to_microseconds({micros}), null, interval 9000 years]) v"
        return connection.sql(f"select 1 a, {around} a from ({values})")

    with duckdb.connect() as connection:
        longest = refusing_long_intervals(result(LONGEST_ARROW_MICROS), LONGEST_ARROW_MICROS)
        table, expected = longest.to_arrow_table(), result(LONGEST_ARROW_MICROS).to_arrow_table()
        assert table.schema == expected.schema
        assert table.column(1).to_pylist() == expected.column(1).to_pylist()

        too_long = refusing_long_intervals(result(LONGEST_ARROW_MICROS + 1), LONGEST_ARROW_MICROS)
        with pytest.raises(duckdb.InvalidInputException, match="more than 292 years"):
            too_long.to_arrow_table()
