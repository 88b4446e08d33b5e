"""What a query asks for, from the syntax tree that DuckDB gives as JSON."""

import json
import re
from collections.abc import Iterator
from typing import Any

from offloader.errors import UsageError

# DuckDB takes bytes for one JSON string, of their escaped form, and so finds no member in them.
# `->>` can be defined anew. Its relatives cannot all be, so the query is edited for them.
BYTES_AS_TEXT_MACROS = """
    create macro as_text(x blob) as decode(x), (x) as x;
    create macro "->>"(x, path) as json_extract_string(as_text(x), path)
"""

_READS_JSON = re.compile(r"json|from_json.*|json_(?!object$|array$|quote$|group_).*")

Node = dict[str, Any]


class Query:
    def __init__(self, text: str, tree_as_json: str) -> None:
        self._text = text
        try:
            tree = json.loads(tree_as_json)
            self._nodes = list(_nodes(tree))
            self.table_names = sorted(set(_tables(tree, frozenset())))
        except RecursionError:
            raise UsageError("The query is nested too deeply.") from None
        if tree["error"] and tree["error_type"] == "parser":
            raise UsageError(f"The query has a mistake: {tree['error_message']}.")
        if tree["error"] or len(tree["statements"]) != 1:
            raise UsageError(
                "Give one query: SELECT, DESCRIBE, SUMMARIZE or SHOW TABLES. "
                "A PIVOT must list its values with IN."
            )
        _refuse_two_spellings(self.table_names)
        shown = {each["table_name"] for each in self._nodes if each.get("type") == "SHOW_REF"}
        self.lists_columns = "__show_tables_expanded" in shown  # SHOW ALL TABLES
        self.lists_tables = self.lists_columns or '"tables"' in shown

    def with_bytes_as_text(self) -> str:
        """With `as_text` around each column that is read as JSON. Only DuckDB knows its type."""
        text = self._text.encode()
        columns = {
            (operand["query_location"], operand["query_location_length"])
            for operand in map(_json_operand, self._nodes)
            if operand and operand["class"] == "COLUMN_REF"
        }
        for start, length in sorted(columns, reverse=True):
            end = start + length
            text = b"%b as_text(%b)%b" % (text[:start], text[start:end], text[end:])
        return text.decode()


def _json_operand(node: Node) -> Node | None:
    operand: Node | None = None
    match node:
        case {"class": "FUNCTION", "function_name": name, "arguments": [first, *_]}:
            operand = first["expression"] if _READS_JSON.fullmatch(name.lower()) else None
        case {"class": "LAMBDA", "expr": {"class": "CONSTANT" | "PARAMETER"}}:
            is_arrow = node["syntax_type"] == "SINGLE_ARROW"  # It parses `a -> 'b'` as a lambda.
            operand = node["lhs"] if is_arrow else None
        case {"class": "CAST", "type_expr": {"type_name": name}} if name.lower() == "json":
            operand = node["child"]
    return operand


def _nodes(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    for child in tree if isinstance(tree, list) else ():
        yield from _nodes(child)


def _tables(node: Any, defined: frozenset[str]) -> Iterator[str]:
    """The tables in a syntax tree, apart from those that a WITH defines."""
    if isinstance(node, list):
        for child in node:
            yield from _tables(child, defined)
    elif isinstance(node, dict):
        if node.get("type") == "RECURSIVE_CTE_NODE":
            defined |= {node["cte_name"].lower()}
        for definition in node.get("cte_map", {}).get("map", ()):
            yield from _tables(definition["value"], defined)
            defined |= {definition["key"].lower()}
        is_bare = node.get("type") == "BASE_TABLE" and not node["schema_name"]
        if is_bare and node["table_name"].lower() not in defined:
            yield node["table_name"]
        for key, child in node.items():
            if key != "cte_map":
                yield from _tables(child, defined)


def _refuse_two_spellings(names: list[str]) -> None:
    spellings: dict[bytes, str] = {}
    for name in names:
        if (other := spellings.setdefault(name.encode().lower(), name)) != name:
            raise UsageError(
                f"Pulsar tells {other!r} from {name!r}, and SQL does not. Spell them alike, or "
                "if they are two topics, write one of them with persistent:// in front."
            )
