"""What a recovery is to bring back, and how far it has come."""

from dataclasses import dataclass, field
from typing import Any, Literal

from offloader.broker.admin import known_policies as known
from offloader.broker.admin.known_policies import Policies
from offloader.broker.admin.metadata import NamespaceInfo
from offloader.catalog import (
    Generation,
    Head,
    TopicRecord,
    Totals,
)
from offloader.catalog.cluster_state import (
    NamespaceMark,
    NamespaceState,
    SavedTopic,
    Version,
)
from offloader.catalog.documents import Document
from offloader.findings import Finding
from offloader.positions import Position
from offloader.restore.recovery.options import RecoveryOptions
from offloader.topics import UNPARTITIONED, Topic

TopicStep = Literal["publishing", "positioned", "limits", "done"]


class TopicMark(Document):
    """The property of a topic's first partition that says how far its recovery has come."""

    step: TopicStep
    policies: dict[str, Any]  # those that it had here before; at `limits`, those that it awaits
    # With --append, by partition: the last restored entry, which others' may come before.
    appended_through: dict[int, Position] = {}  # noqa: RUF012 (pydantic copies defaults)


@dataclass
class TopicRecovery:
    record: TopicRecord
    generation: Generation
    saved: SavedTopic
    heads: dict[int, Head]  # by partition index
    exists: bool
    mark: TopicMark | None
    is_original: bool  # the cluster has the very topic that was archived
    messages: int = 0  # sent by this attempt, or in a dry run to be sent
    size: int = 0
    waiting: list[str] = field(default_factory=list)  # the limits that are not yet set

    @property
    def name(self) -> Topic:
        return self.record.name

    @property
    def partitions(self) -> list[Topic]:
        indexes = range(self.generation.partition_count) or [UNPARTITIONED]
        return [self.name.partition(index) for index in indexes]

    @property
    def step(self) -> str:
        if self.mark:
            return self.mark.step
        return "present" if self.is_original else "new"

    @property
    def needs_messages(self) -> bool:
        return self.step in ("new", "publishing")

    @property
    def totals(self) -> Totals:
        return Totals.of(head.totals for head in self.heads.values())

    @property
    def lost_entries(self) -> int:
        """Those after the bucket's last message that a run had seen on the broker."""
        return sum(
            sum(ledger.entries for ledger in head.seen)
            + sum(gap.entries for gap in head.gaps if gap.after >= (head.last_ledger or -1))
            for head in self.heads.values()
        )


@dataclass
class NamespaceRecovery:
    name: str
    version: Version | None  # None if no run has saved its state
    state: NamespaceState
    present: NamespaceInfo | None  # on the cluster
    mark: NamespaceMark | None
    sets_policies: bool
    topics: list[TopicRecovery]
    is_whole: bool  # every topic that was asked for could be planned

    @property
    def missing_policies(self) -> Policies:
        """A policy that the namespace already has is left as it is."""
        saved = dict(self.state.policies or {}) if self.sets_policies else {}
        present = dict(self.present.policies) if self.present else {}
        for policies in (saved, present):
            if len(policies.get(known.REPLICATION, ())) == 1:  # Every namespace has its cluster.
                del policies[known.REPLICATION]
        return {name: value for name, value in saved.items() if name not in present}

    @property
    def has_work(self) -> bool:
        is_unfinished = self.mark is not None and self.mark.step == "unfinished"
        steps = {topic.step for topic in self.topics}
        lacks_topics = not steps <= {"present", "limits", "done"}
        return is_unfinished or lacks_topics or not self.present or bool(self.missing_policies)


@dataclass(frozen=True)
class RecoveryPlan:
    options: RecoveryOptions
    cluster: str
    namespaces: list[NamespaceRecovery]
    findings: list[Finding]

    @property
    def topics(self) -> list[TopicRecovery]:
        return [topic for namespace in self.namespaces for topic in namespace.topics]
