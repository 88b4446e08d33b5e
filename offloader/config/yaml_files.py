"""YAML files, read as nested text with the line of each key, and values written to match.

No value is given a type here. YAML's guesses (`no` is false, `1:30` is 90, `010` is 8) therefore
never apply, and each setting reads its own text. No message quotes the file, which may hold a
secret by mistake.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from offloader.errors import UsageError
from offloader.units import format_size

MAX_BYTES = 512 * 1024
MAX_DEPTH = 10
MAX_VALUES = 10_000
MAX_VALUE_LENGTH = 4096

KeyPath = tuple[str | int, ...]

_NULLS = {"~", "null", "Null", "NULL"}
_STRING_TAG = "tag:yaml.org,2002:str"
_INDENTED_WITH_TAB = re.compile(r"\ufeff?[ \xa0]*\t\s*[^\s#]")
_TEMPLATE = re.compile(r"\$\{|\$\(|\{\{")
_UNQUOTED_STAR = 'a value that starts with * must be in quotes, like "*-DLQ".'


@dataclass(frozen=True)
class YamlText:
    """A file's text, with its byte-order mark and line ends as they were saved."""

    name: str
    text: str
    encoding: str = "utf-8"

    def error(self, line: int, problem: str) -> UsageError:
        return UsageError(f"{self.name}:{line}: {problem}")

    def with_plain_spaces(self) -> str:
        """The text at its own length, without the tabs and no-break spaces that PyYAML refuses."""
        for number, line in enumerate(self.text.splitlines(), start=1):
            if _INDENTED_WITH_TAB.match(line):
                raise self.error(number, "this line is indented with a tab. YAML needs spaces.")
        return self.text.replace("\t", " ").replace("\xa0", " ")


@dataclass
class YamlDocument:
    """Nested dicts, lists and text. An empty value is "", and an explicit null is None."""

    name: str
    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[KeyPath, str] = field(default_factory=dict)

    def origin(self, path: KeyPath) -> str:
        """Where the value at `path` was given or, if it was not, the nearest section around it."""
        while path and path not in self.origins:
            path = path[:-1]
        return self.origins.get(path, self.name)


def read_yaml(path: Path) -> YamlText:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} is larger than the limit of {format_size(MAX_BYTES)}.")
    try:
        encoding = str(yaml.reader.Reader(data).encoding)
    except yaml.reader.ReaderError as error:
        raise UsageError(
            f"{path} is not UTF-8 text, or has a control character, at position {error.position}. "
            "Save it as plain text in UTF-8."
        ) from None
    return YamlText(str(path), data.decode(encoding), encoding)


def parse_document(source: YamlText) -> YamlDocument:
    document = YamlDocument(source.name)
    if root := compose(source):
        document.values = _Flattener(source, document).value(root, ())
    return document


def compose(source: YamlText) -> yaml.MappingNode | None:
    """The file's one mapping, or None if it has only comments."""
    try:
        composer = _Composer(source)
        roots = []
        while composer.check_node():
            if (root := composer.get_node()) and root.value:
                roots.append(root)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(source, error) from None
    except (yaml.reader.ReaderError, ValueError, OverflowError):
        raise UsageError(f"{source.name} has a character that YAML does not allow.") from None
    if len(roots) > 1:
        raise source.error(_line(roots[1]), "a second YAML document starts here. Keep one a file.")
    if not roots:
        return None
    if not isinstance(roots[0], yaml.MappingNode):
        raise source.error(
            _line(roots[0]), "expected lines of `key: value`, with a space after the colon."
        )
    return roots[0]


def to_yaml(value: str | Sequence[str]) -> str:
    """One line of YAML that reads back as exactly this text, or this list of texts."""
    if not isinstance(value, str):
        return f"[{', '.join(map(quoted, value))}]"
    is_safe = re.fullmatch(r"\w([\w .:/+-]*[\w/])?", value) and ": " not in value
    return value if is_safe and value.lower() != "null" else quoted(value)


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


def quote_key(key: str) -> str:
    """Without what follows a colon or the like, since `token:abc` is one key to YAML."""
    name = re.split(r"[:=]", key, maxsplit=1)[0][:40]
    return repr(name if name == key else f"{name}...")


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _syntax_error(source: YamlText, error: yaml.MarkedYAMLError) -> UsageError:
    context, problem = error.context or "", error.problem or ""
    unclosed = re.search("quoted scalar|flow|simple key", context)
    mark = error.context_mark if unclosed else error.problem_mark
    if "alias" in context or "undefined alias" in problem:
        advice = _UNQUOTED_STAR
    elif "mapping values" in problem or "simple key" in context:
        advice = (
            "this is not valid YAML. Check the indentation of this line and the one before, "
            "and that a colon and a space follow each key."
        )
    elif "block" in context:
        advice = "this is not valid YAML. Check this line's indentation and quotes."
    else:
        advice = f"this is not valid YAML ({context}, {problem})."
    return source.error(mark.line + 1 if mark else 1, advice)


class _Composer(yaml.BaseLoader):
    def __init__(self, source: YamlText) -> None:
        super().__init__(source.with_plain_spaces())
        self._source = source
        self._depth = 0
        self._count = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        self._depth += 1
        self._count += 1
        _check_limits(self._source, event.start_mark.line + 1, self._depth, self._count)
        if getattr(event, "tag", None) not in (None, _STRING_TAG):
            raise self._source.error(
                event.start_mark.line + 1, "a value that starts with ! is a YAML tag. Remove it."
            )
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


def _check_limits(source: YamlText, line: int, depth: int, count: int) -> None:
    if depth > MAX_DEPTH:
        raise source.error(line, f"this is nested deeper than the limit of {MAX_DEPTH} levels.")
    if count > MAX_VALUES:
        raise source.error(
            line,
            f"the file passes the limit of {MAX_VALUES:,} values, counting what aliases repeat.",
        )


class _Flattener:
    """Checks the limits again, since aliases multiply what the composer counted once."""

    def __init__(self, source: YamlText, document: YamlDocument) -> None:
        self._source = source
        self._origins = document.origins
        self._count = 0

    def value(self, node: yaml.Node, path: KeyPath) -> Any:
        self._count += 1
        _check_limits(self._source, _line(node), len(path), self._count)
        if isinstance(node, yaml.ScalarNode):
            return self._text(node)
        if isinstance(node, yaml.SequenceNode):
            return [self._placed(item, item, (*path, i)) for i, item in enumerate(node.value)]
        values: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._source.error(_line(key), "a key must be a plain name.")
            if key.value in lines:
                raise self._source.error(
                    _line(key),
                    f"{quote_key(key.value)} is already set on line {lines[key.value]}. Keep one.",
                )
            lines[key.value] = _line(key)
            values[key.value] = self._placed(key, value, (*path, key.value))
        return values

    def _placed(self, at: yaml.Node, node: yaml.Node, path: KeyPath) -> Any:
        self._origins[path] = f"{self._source.name}:{_line(at)}"
        return self.value(node, path)

    def _text(self, node: yaml.ScalarNode) -> str | None:
        text = str(node.value).strip()
        if len(text) > MAX_VALUE_LENGTH:
            problem = f"this value is longer than the limit of {MAX_VALUE_LENGTH} characters."
        elif "\n" in text or (node.style is None and node.end_mark.line > node.start_mark.line):
            problem = (
                "this value runs on into the next line. Check that line's indentation, "
                "and start each item of a list with a dash and a space."
            )
        elif _TEMPLATE.search(text):
            problem = "this value has a placeholder, and files are not expanded. Fill it in."
        else:
            return None if node.style is None and text in _NULLS else text
        raise self._source.error(_line(node), problem)
