"""Changing the values in a policy's text, and leaving the rest as its author wrote it.

A YAML library's round trip would re-indent the file, and drop the comments of what it removes.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import yaml

from offloader.config.yaml_files import YamlText, compose, parse_document, quoted, to_yaml
from offloader.errors import UsageError

Value = str | list[str] | None
"""None removes the key."""

_BYTE_ORDER_MARK = "\ufeff"


def with_changes(values: Mapping[str, Any], changes: Mapping[str, Value]) -> dict[str, Any]:
    return {key: value for key, value in {**values, **changes}.items() if value is not None}


def rewrite(source: YamlText, changes: Mapping[str, Value]) -> YamlText:
    """The same file with `changes`. Comments, line ends and the encoding are kept."""
    wanted = with_changes(parse_document(source).values, changes)
    line_end = re.search(r"\r\n|\r|\n|$", source.text)
    mark = _BYTE_ORDER_MARK if source.text.startswith(_BYTE_ORDER_MARK) else ""
    text = re.sub(r"\r\n?", "\n", source.text.removeprefix(mark))
    if text and not text.endswith("\n"):
        text += "\n"
    edited = _edit_in_place(text, changes, wanted) or _lay_out_afresh(text, wanted)
    return replace(source, text=mark + edited.replace("\n", (line_end and line_end[0]) or "\n"))


def _edit_in_place(text: str, changes: Mapping[str, Value], wanted: dict[str, Any]) -> str | None:
    """None where a layout (JSON, anchors) makes an edit of its lines mean something else."""
    with suppress(UsageError, yaml.YAMLError):
        for key, value in changes.items():
            text = _edit(text, key, value)
        if with_changes(parse_document(YamlText("", text)).values, {}) == wanted:
            return text
    return None


def _lay_out_afresh(text: str, values: dict[str, Any]) -> str:
    settings = [f"{key}: {to_yaml(value)}\n" for key, value in values.items()]
    return _comments(text, 0, len(text), indent="") + "".join(settings)


def _edit(text: str, key: str, value: Value) -> str:
    root = compose(YamlText("", text))
    pairs = {name.value: (name, node) for name, node in root.value} if root else {}
    indent = " " * root.start_mark.column if root else ""
    if key not in pairs:
        if value is None:
            return text
        # Below the commented-out example of this key, if there is one.
        example = re.search(rf"^ *# ?{key}:.*\n", text, re.MULTILINE)
        at = example.end() if example else _line_end(text, _end(root)) if root else len(text)
        return f"{text[:at]}{indent}{key}: {to_yaml(value)}\n{text[at:]}"
    name, node = pairs[key]
    if value and isinstance(value, list) and _is_block_list(node):
        return _edit_items(text, node, value)
    start, end = _line_start(text, name.start_mark.index), _end(node)
    if value is None:
        end = _line_end(text, end)
        return text[:start] + _comments(text, start, end, indent) + text[end:]
    line = f"{indent}{key}: {to_yaml(value)}"
    return text[:start] + _comments(text, start, end, indent) + line + text[end:]


def _edit_items(text: str, node: yaml.Node, items: list[str]) -> str:
    """Each item that stays keeps its line, and the comments above and beside it."""
    indent = " " * node.start_mark.column
    start = end = _line_start(text, node.start_mark.index)
    old: dict[str, str] = {}
    orphans = ""
    for item in node.value:
        begin, end = end, _line_end(text, _end(item))
        if item.value in items and item.value not in old:
            old[item.value] = text[begin:end]
        else:
            orphans += _comments(text, begin, end, indent)
    lines = [old.get(item, f"{indent}- {quoted(item)}\n") for item in items]
    return text[:start] + "".join(lines) + orphans + text[end:]


def _is_block_list(node: yaml.Node) -> bool:
    return isinstance(node, yaml.SequenceNode) and not node.flow_style


def _end(node: yaml.Node) -> int:
    """Where a node's own text ends. A block's end mark lies beyond the comments after it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return _end(last[1] if isinstance(last, tuple) else last)
    return int(node.end_mark.index)


def _line_start(text: str, index: int) -> int:
    return text.rfind("\n", 0, index) + 1


def _line_end(text: str, index: int) -> int:
    return text.index("\n", index - 1) + 1


def _comments(text: str, start: int, end: int, indent: str) -> str:
    """The comments between two places, one to a line. They are all that lies between tokens."""
    tokens = yaml.scan(YamlText("", text).with_plain_spaces(), yaml.BaseLoader)
    gaps = [
        text[max(start, before.end_mark.index) : min(end, after.start_mark.index)]
        for before, after in pairwise(tokens)
        if before.end_mark and after.start_mark
    ]
    return "".join(f"{indent}{comment}\n" for gap in gaps for comment in re.findall("#.*", gap))
