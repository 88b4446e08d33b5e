"""DuckDB's types that do not survive the way to Arrow."""

import re
from typing import Any

from offloader.extras import needing_extra

with needing_extra("sql", "duckdb"):
    import duckdb

# The first would turn negative, the second lose its zone, and the rest come as DuckDB's bytes.
_LOST = r"\b(UHUGEINT|TIME WITH TIME ZONE|BIGNUM|BIT|VARIANT)(?=[,)[]|$)"
_NAME_OR_LOST = re.compile(rf""""[^"]*"|'[^']*'|{_LOST}""")

# DuckDB counts an interval's hours and less in microseconds, and Arrow in nanoseconds.
LONGEST_ARROW_MICROS = 2**63 // 1000
_MICROS_A_YEAR = 31_557_600 * 10**6


def with_lost_types_as_text(result: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """At any depth."""
    types = list(map(str, result.types))
    kept = [_NAME_OR_LOST.sub(lambda m: "VARCHAR" if m[1] else m[0], each) for each in types]
    if kept == types:
        return result
    columns = (
        duckdb.SQLExpression(f"#{number}" if new == old else f"#{number}::{new}").alias(name)
        for number, (name, old, new) in enumerate(zip(result.columns, types, kept, strict=True), 1)
    )
    return result.select(*columns)


def refusing_long_intervals(
    result: duckdb.DuckDBPyRelation, most_micros: int
) -> duckdb.DuckDBPyRelation:
    """At any depth. DuckDB would let them overflow in silence."""
    error = (
        f"error('An interval has more than {most_micros // _MICROS_A_YEAR:,} years in hours or "
        "smaller units, which a result cannot hold. Cast it to varchar, or count it in days.')"
    )
    columns = []
    for number, kind in enumerate(result.types, 1):
        value = f"#{number}"
        if too_long := _has_long_interval(value, kind, most_micros):
            # Not a filter, which DuckDB may move ahead of the query's own. CASE takes no array.
            value = f"[{value}][case when {too_long} then {error} else 1 end]"
        columns.append(value)
    if all(each.startswith("#") for each in columns):
        return result
    named = zip(map(duckdb.SQLExpression, columns), result.columns, strict=True)
    return result.select(*(column.alias(name) for column, name in named))


def _has_long_interval(value: str, kind: Any, most_micros: int) -> str | None:
    """A condition on that expression. None if its type holds no interval."""
    match kind.id:
        case "interval":
            micros = f"hour({value}) * 3600000000 + minute({value}) * 60000000"
            return f"{micros} + microsecond({value}) not between -{most_micros} and {most_micros}"
        case "list" | "array":
            item = _has_long_interval("item", kind.children[0][1], most_micros)
            return item and f"list_bool_or(list_transform({value}, lambda item: {item}))"
        case "map":
            halves = [f"map_keys({value})", f"map_values({value})"]
            kinds = (duckdb.list_type(each) for _, each in kind.children)
            parts = list(zip(halves, kinds, strict=True))
        case "struct" | "tuple":
            numbered = enumerate(kind.children, 1)
            parts = [(f"struct_extract_at({value}, {n})", each) for n, (_, each) in numbered]
        case "union":  # Its first child is the tag.
            parts = [
                (f"union_extract({value}, {duckdb.ConstantExpression(name)})", each)
                for name, each in kind.children[1:]
            ]
        case _:
            return None
    conditions = (_has_long_interval(part, each, most_micros) for part, each in parts)
    return " or ".join(filter(None, conditions)) or None
