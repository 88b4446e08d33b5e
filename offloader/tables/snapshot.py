"""Reading partitions several times over, as a self-join does, and getting the same messages."""

import threading
from collections.abc import Generator, Sequence
from functools import partial

from offloader.positions import EARLIEST, Position
from offloader.reading.ends import end_of
from offloader.reading.read_request import ReadRequest
from offloader.reading.tiers import PartitionSource, Tiers
from offloader.tables.scan import Part, read_span


class Snapshot:
    """Each partition ends where it did when it was first needed."""

    def __init__(self, tiers: Tiers) -> None:
        self._tiers = tiers
        self._ends: dict[PartitionSource, Position] = {}
        self._lock = threading.Lock()

    def parts(
        self, request: ReadRequest, sources: Sequence[PartitionSource], columns: Sequence[str]
    ) -> Generator[Part, None, None]:
        tiers = self._tiers
        with self._lock:
            new = [source for source in sources if source not in self._ends]
            self._ends |= tiers.for_each(new, partial(end_of, tiers))
        for source in sources:
            yield from read_span(tiers, request, source, (EARLIEST, self._ends[source]), columns)
