"""Watching a run as it goes."""

from collections.abc import Sequence

from offloader.catalog import LedgerInfo, Segment
from offloader.topics import Topic


class Progress:
    """Hears everything and shows nothing. `copied` is called from the copying threads."""

    def planned(self, partition: Topic, ledgers: Sequence[LedgerInfo]) -> None:
        pass

    def sealed(self, partition: Topic, reason: str) -> None:
        pass

    def copied(self, partition: Topic, size: int) -> None:
        pass

    def committed(self, partition: Topic, segments: Sequence[Segment]) -> None:
        pass
