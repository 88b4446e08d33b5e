"""What a subscription may pass over in the bucket.

What was removed on purpose is not lost, so it passes over that as it does over what retention took.
A gap stops it until an operator has opened that gap.
"""

from dataclasses import replace

from offloader.catalog import Gap, PartitionCatalog
from offloader.errors import GapError
from offloader.policy.patterns import as_argument
from offloader.positions import Position
from offloader.reading.boundary import ArchivedSpan, Fate
from offloader.reading.cold import may_be_in_time_range
from offloader.reading.partition_log import PartitionLog
from offloader.reading.selection import Selection, Skip
from offloader.reading.tiers import PartitionSource, Tiers
from offloader.topics import Topic


def require_passable(partition: Topic, span: ArchivedSpan) -> None:
    """Raises if a subscription must stop at this span. The next head may say otherwise."""
    if span.gap and not span.gap.is_passable:
        raise GapError(f"{partition} has a gap: {span.gap}. {_way_past(partition)}")


def unrecorded_gap_error(partition: Topic, gap: Gap) -> GapError:
    return GapError(
        f"{partition} has a gap that no run has recorded yet: {gap}. If the topic is no longer to "
        "be offloaded, remove its policy and its hold: subscriptions go on after "
        f"`offloader unhold {as_argument(partition)}`. Otherwise the next run records the gap. "
        f"{_way_past(partition)}"
    )


def _way_past(partition: Topic) -> str:
    command = f"offloader gaps ack --pass {as_argument(partition)}"
    return f"To let subscriptions go on without those messages, run `{command}`."


class ColdLog(PartitionLog):
    """Reads rows as any log does, but passes over what a subscription may."""

    def __init__(
        self, tiers: Tiers, source: PartitionSource, start: Position, selection: Selection
    ) -> None:
        skip = selection.skip | Skip.EXPIRED | Skip.UNKNOWN_START
        super().__init__(tiers, source, start, replace(selection, skip=skip))

    def pass_gap(self, catalog: PartitionCatalog, gap: Gap, end: Position) -> None:
        if self.position < end:
            if may_be_in_time_range(catalog, gap, self.selection):
                require_passable(self.partition, ArchivedSpan(Fate.LOST, end, gap))
            self.position = end
