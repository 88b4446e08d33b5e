"""What a run tells of itself, as it goes and when it ends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from offloader.catalog import Head, Segment, Totals
from offloader.errors import ExitCode
from offloader.findings import Finding, Level, exit_code
from offloader.offload.plan import PartitionPlan
from offloader.offload.sizes import Sizes
from offloader.topics import Topic


class RunProgress:
    """Is told of each step, and shows nothing. `copied` is called from the copying threads."""

    def planned(self, partition: Topic, size: int) -> None: ...

    def sealed(self, partition: Topic, reason: str) -> None: ...

    def copied(self, partition: Topic, size: int) -> None: ...

    def committed(self, partition: Topic, segments: Sequence[Segment]) -> None: ...

    def checking(self, partitions: int) -> None:
        """`run --now` begins to find out whether so many are safe to delete."""

    def checked(self) -> None:
        """It has done so for one of them. Any thread may call this."""


@dataclass
class PartitionResult:
    """What a run has done on one partition in all its rounds, and how that leaves it."""

    segments: list[Segment] = field(default_factory=list)
    released: int = 0  # ledgers
    sealed: bool = False
    took_hold: bool = False  # where there was none
    findings: list[Finding] = field(default_factory=list)
    plan: PartitionPlan = field(init=False)  # with what still waits, and how near the limits are
    head: Head = field(init=False)


@dataclass(frozen=True)
class RunReport:
    partitions: list[PartitionResult]
    findings: list[Finding]
    elapsed: timedelta
    busy: set[Topic]  # the partitions that it left to another run
    # By partition, the histories that it has no result for: deleted, or under no policy.
    other_sizes: Mapping[Topic, Sizes] = field(default_factory=dict)
    # When each table last had every message, if the run found out. None: it has not come to them.
    tables_complete_at: Mapping[Topic, int | None] | None = None

    @property
    def totals(self) -> Totals:
        return Totals.of(segment for each in self.partitions for segment in each.segments)

    @property
    def exit_code(self) -> ExitCode:
        failed = {finding.topic for finding in self.findings if finding.level is Level.ERROR}
        worked = any(each.segments or each.plan.partition not in failed for each in self.partitions)
        return exit_code(self.findings, anything_worked=worked)
