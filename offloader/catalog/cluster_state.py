"""What runs save of a namespace, for a recovery. docs/internals/format.md specifies it.

A version is never changed. Versions belong to one *series* for as long as a topic lives on from
each to the next, so what a run finds on a replaced cluster never displaces what came before.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from typing import Any, Literal, NamedTuple, Self
from urllib.parse import unquote

from offloader.broker import CursorState
from offloader.broker.admin.metadata import Permissions, TenantInfo
from offloader.broker.admin.replies import COMPACTION_CURSOR
from offloader.catalog.documents import Document
from offloader.catalog.gap_detection import archive_of_hold
from offloader.catalog.keys import folder_name
from offloader.positions import Position
from offloader.store import Store

PREFIX = "cluster/"
# A subscription, and a property of namespaces and topics, by which a recovery shows on a cluster.
RECOVERY = "offloader-recovery"
# The broker's own cursors, and those of restores.
_INTERNAL = re.compile(
    rf"{COMPACTION_CURSOR}|pulsar\.dedup|pulsar\.repl\..*|.*{RECOVERY}|.*offloader-restore-\w{{16}}"
)


def is_of_application(name: str, cursor: CursorState) -> bool:
    """As opposed to a stamped hold, and the cursors of restores and of the broker itself."""
    return archive_of_hold(cursor) is None and not _INTERNAL.fullmatch(name)


_NAME = re.compile(r"([0-9]{15})-([0-9]{15})\.json")
_DAY_MILLIS = 86_400_000
_NEWEST_VERSIONS = 5
_DAYS = 7
_NEWEST_SERIES = 3
_LONGEST_SERIES = 4


class SavedSubscription(Document):
    # By partition index: the ledger and entry at or before its first unacknowledged message.
    positions: dict[int, tuple[int, int]]
    cold: tuple[int, ...] = ()  # the partitions where a gateway has, or may have, more to say
    is_replicated: bool = False

    def position(self, index: int) -> Position | None:
        return Position(*self.positions[index]) if index in self.positions else None


class SavedTopic(Document):
    generation: int
    subscriptions: dict[str, SavedSubscription] = {}  # noqa: RUF012 (pydantic copies defaults)
    policies: dict[str, Any] | None = None  # None here and below: no run could read it
    global_policies: dict[str, Any] | None = None
    unnamed_through: str | None = None  # the system topic's end when a run last found its limits
    is_compacted: bool = False
    terminated: tuple[int, ...] = ()  # partition indexes


class NamespaceState(Document):
    format: Literal[1] = 1
    namespace: str  # with its tenant
    cluster: str | None = None
    tenant: TenantInfo | None = None
    policies: dict[str, Any] | None = None
    bundles: int | None = None
    permissions: Permissions | None = None
    topics: dict[str, SavedTopic] = {}  # noqa: RUF012
    unarchived: tuple[str, ...] = ()  # the names of its other topics


class Version(NamedTuple):
    """Orders from the oldest to the newest."""

    saved_at: int  # when the run asked the broker
    series: int  # the `saved_at` of the first of its series

    def key(self, namespace: str) -> str:
        return f"{_folder_of(namespace)}{self.saved_at:015}-{self.series:015}.json"


class NamespaceMark(Document):
    """The property that a recovery leaves on a namespace."""

    step: Literal["unfinished", "partial", "done"]  # partial: the state has other topics too
    version: Version | None
    sets_policies: bool = False

    @classmethod
    def among(cls, properties: Any) -> Self | None:
        try:
            return cls.model_validate_json(properties[RECOVERY])
        except (KeyError, ValueError):
            return None


class SavedStates:
    """The versions that there were when it was made, of these namespaces at least, or of all."""

    def __init__(self, store: Store, namespaces: Collection[str] = ()) -> None:
        self._store = store
        self._versions: dict[str, list[Version]] = defaultdict(list)
        for listed in store.list(_folder_of(min(namespaces)) if len(namespaces) == 1 else PREFIX):
            folder, _, name = listed.key.rpartition("/")
            if match := _NAME.fullmatch(name):
                self._versions[f"{folder}/"].append(Version(int(match[1]), int(match[2])))

    def namespaces(self) -> list[str]:
        """Without any whose name is too long for a key."""
        names = {unquote(folder[len(PREFIX) : -1]): folder for folder in self._versions}
        return sorted(
            n for n, folder in names.items() if n.count("/") == 1 and _folder_of(n) == folder
        )

    def versions(self, namespace: str) -> list[Version]:
        """Oldest first."""
        return sorted(self._versions.get(_folder_of(namespace), ()))

    def load(self, namespace: str, version: Version) -> NamespaceState | None:
        """None if it is damaged or gone."""
        return NamespaceState.load_if_valid(self._store, version.key(namespace))

    def newest(
        self, namespace: str, among: Iterable[Version] | None = None
    ) -> tuple[Version, NamespaceState] | None:
        """The newest that can be read."""
        for version in sorted(self.versions(namespace) if among is None else among, reverse=True):
            if state := self.load(namespace, version):
                return version, state
        return None

    def add(self, state: NamespaceState, seen_at: int, series: int | None) -> None:
        """With no `series`, it begins one."""
        versions = self._versions[_folder_of(state.namespace)]
        saved_at = max([seen_at, *(each.saved_at + 1 for each in versions)])  # Clocks differ.
        version = Version(saved_at, series or saved_at)
        self._store.create(version.key(state.namespace), state.encode())
        versions.append(version)

    def prune(self, namespace: str) -> None:
        if spare := spare_versions(self.versions(namespace)):
            self._store.delete([each.key(namespace) for each in spare])


def spare_versions(versions: Sequence[Version]) -> list[Version]:
    """All but the newest few, one for each of the last days, and the ends of earlier series.

    Only versions of a series push out others of that series. Of the ends, the first stays, with
    the newest and those that lasted longest, so a cluster that is wiped again and again pushes
    out nothing but its own.
    """
    ordered = sorted(versions)
    if not ordered:
        return []
    *ends, newest = sorted({each.series: each for each in ordered}.values())
    current = [each for each in ordered if each.series == newest.series]
    days = [list(day)[-1] for _, day in groupby(current, lambda v: v.saved_at // _DAY_MILLIS)]
    lasted = {
        end: after.series - end.series
        for end, after in zip(ends, [*ends[1:], newest], strict=False)
    }
    longest = sorted(ends, key=lasted.__getitem__)[-_LONGEST_SERIES:]
    kept = {
        *current[-_NEWEST_VERSIONS:],
        *days[-_DAYS:],
        *ends[:1],
        *ends[-_NEWEST_SERIES:],
        *longest,
    }
    return [each for each in ordered if each not in kept]


def _folder_of(namespace: str) -> str:
    return PREFIX + "".join(f"{folder_name(name)}/" for name in namespace.split("/"))
