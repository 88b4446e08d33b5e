"""One set of columns for several topics."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa

_ANY_LONG = pa.decimal128(19, 0)


def merge_columns(schemas: Iterable[pa.Schema]) -> list[pa.Field]:
    """By name, whatever its case, since SQL ignores that."""
    return _merged(schemas, str.lower)


def _merged(records: Iterable[Iterable[pa.Field]], key: Callable[[str], str]) -> list[pa.Field]:
    named: dict[str, list[pa.Field]] = defaultdict(list)
    for record in records:
        for field in record:
            named[key(field.name)].append(field)
    return [alike[0].with_type(_common([each.type for each in alike])) for alike in named.values()]


def _common(types: Sequence[pa.DataType]) -> pa.DataType:
    """Types that do not agree become text, at any depth."""
    if all(map(pa.types.is_struct, types)):
        return pa.struct(_merged(types, str))  # Arrow casts a struct by its exact names.
    if all(map(pa.types.is_list, types)):
        return pa.list_(_common([each.value_type for each in types]))
    if all(map(pa.types.is_map, types)):
        return pa.map_(pa.string(), _common([each.item_type for each in types]))
    has_decimal = any(map(pa.types.is_decimal, types))
    if has_decimal:  # Arrow would allow an integer one digit too few.
        types = [_ANY_LONG if pa.types.is_integer(each) else each for each in types]
    try:
        schemas = [pa.schema([("", each)]) for each in types]
        common = pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except pa.ArrowException:
        return pa.string()
    # A double would round it, and neither DuckDB nor Spark has a wider decimal.
    return pa.string() if has_decimal and not pa.types.is_decimal128(common) else common
