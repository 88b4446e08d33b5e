"""Globs on tenant/namespace/topic.

`*` is any run of characters within one part, and `?` is any one. The syntax of other pattern
languages is refused, because taken literally it would quietly match nothing.
"""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Self

from offloader.errors import UsageError
from offloader.topics import SCHEME, UNPARTITIONED, Topic

MAX_LENGTH = 1000

_ODD_NAMES = "If the name really has that character, write ? in its place."
_DOUBTS = {
    r"[\"'`\u2018\u2019\u201c\u201d]": f"has a quotation mark in it. {_ODD_NAMES}",
    r"[,;]|[*?]\S*\s.*[*?]": (
        f"looks like several patterns. Give each one separately. {_ODD_NAMES}"
    ),
    r"^!": "starts with !, which does not negate. List the pattern under exclude.",
    r"^-": 'starts with a dash. In a list, put a space after the dash; for an ending, write "*-".',
    r"[][{}|\\^\uff0a]|\$$|\.\+": (
        f"is not a glob: the only wildcards are * and ?. Give each choice separately. {_ODD_NAMES}"
    ),
    r"\.\*": (
        "could be a regular expression or a glob. Write * in place of .* for any text, "
        "or .?* for a dot and then any text."
    ),
    r"\*\*": "has **. One * covers one part, so a whole tenant is tenant/*/*.",
    r"\s/|/\s": "has a space beside a slash.",
    r"-partition(\*|-[0-9]*[*?][0-9*?]*)$": (
        "would miss the partitions, which match by their topic's name. Leave out -partition."
    ),
}


def is_literal(glob: str) -> bool:
    return "*" not in glob and "?" not in glob


@dataclass(frozen=True, slots=True)
class Pattern:
    """Three globs. `index` is set when a command names one partition, as in `a-partition-3`."""

    tenant: str
    namespace: str
    name: str
    index: int = UNPARTITIONED

    @classmethod
    def parse(cls, text: str, *, anywhere: bool = False) -> Self:
        """A bare name is in public/default, as for a topic, or with `anywhere` in any namespace."""
        text = text.strip()
        _refuse_doubtful(text)
        if "/" not in text and anywhere:
            text = f"*/*/{text}"
        elif "/" not in text and not is_literal(text[0]):
            raise UsageError(
                f"{text!r} does not say where to look. Write */*/{text} for every namespace, "
                f"or public/default/{text} for that one."
            )
        topic = Topic.parse(text)
        if topic.is_system:
            raise UsageError(f"{text!r} names Pulsar's own system topics, which are left alone.")
        return cls(topic.tenant, topic.namespace, topic.name, topic.index)

    def __str__(self) -> str:
        return str(Topic(self.tenant, self.namespace, self.name, self.index))

    @property
    def base(self) -> Self:
        """The same pattern for all partitions."""
        return replace(self, index=UNPARTITIONED)

    def matches(self, topic: Topic) -> bool:
        """Partitions match by their topic's name, and system topics never match."""
        return (
            fnmatchcase(topic.name, self.name)
            and fnmatchcase(topic.namespace, self.namespace)
            and fnmatchcase(topic.tenant, self.tenant)
            and self.index in (UNPARTITIONED, topic.index)
            and not topic.is_system
        )

    def namespaces(
        self, tenants: Callable[[], Iterable[str]], namespaces_of: Callable[[str], Iterable[str]]
    ) -> Iterator[tuple[str, str]]:
        """Where its topics can be. Only a wildcard asks for a list, which takes an admin."""
        for tenant in [self.tenant] if is_literal(self.tenant) else tenants():
            if fnmatchcase(tenant, self.tenant):
                names = [self.namespace] if is_literal(self.namespace) else namespaces_of(tenant)
                yield from ((tenant, name) for name in names if fnmatchcase(name, self.namespace))

    def covers(self, other: "Pattern") -> bool:
        """Whether this matches everything that `other` matches."""
        # Match the other's own text. Only a star can stand for its stars.
        return all(
            fnmatchcase(theirs, ours.replace("?", "[!*]"))
            for ours, theirs in zip(self._globs, other._globs, strict=True)
        )

    def is_narrower_than(self, other: "Pattern") -> bool:
        return other.covers(self) and not self.covers(other)

    def overlaps(self, other: "Pattern") -> bool:
        """Whether some topic could match both. It can err towards yes where both have wildcards."""
        return all(map(_overlap, self._globs, other._globs))

    @property
    def _globs(self) -> tuple[str, str, str]:
        return self.tenant, self.namespace, self.name


def as_pattern(topic: Topic) -> str:
    """A pattern for this topic, in which ? stands for what a pattern cannot say."""
    name = str(topic)
    with suppress(UsageError):
        if is_literal(name) and str(Pattern.parse(name)) == name:
            return name
    return re.sub(r"[^\w./=:-]", "?", name)


def as_argument(topic: Topic) -> str:
    return shlex.quote(as_pattern(topic))


def _overlap(one: str, other: str) -> bool:
    if is_literal(one):
        return fnmatchcase(one, other)
    if is_literal(other):
        return fnmatchcase(other, one)
    starts = zip(one.partition("*")[0], other.partition("*")[0], strict=False)
    ends = zip(one.rpartition("*")[2][::-1], other.rpartition("*")[2][::-1], strict=False)
    return all(a == b or "?" in (a, b) for a, b in (*starts, *ends))


def _refuse_doubtful(text: str) -> None:
    if not text:
        raise UsageError("'' is an empty pattern.")
    if len(text) > MAX_LENGTH:
        raise UsageError(f"{text[:20]!r}... is longer than the limit of {MAX_LENGTH} characters.")
    if not text.isprintable():
        raise UsageError(f"{text!r} has an invisible character. {_ODD_NAMES}")
    for doubt, problem in _DOUBTS.items():
        if re.search(doubt, text):
            raise UsageError(f"{text!r} {problem}")
    path = text.removeprefix(SCHEME)
    if "://" not in path and re.fullmatch("[^/]+/[^/]+/?", path):
        tenant, namespace = path.split("/")[:2]
        raise UsageError(
            f"{text!r} has two parts, and a pattern has three: tenant/namespace/topic. "
            f"For all of those namespaces' topics, write {tenant}/{namespace}/*."
        )
