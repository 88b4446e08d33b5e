"""Sets of positions that are mostly long runs."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

from offloader.positions import Position, Span


class Spans:
    """A set of half-open ranges, kept as their sorted edges: start, stop, start, and so on."""

    __slots__ = ("_edges",)

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self._edges: list[Position] = []
        for start, stop in spans:
            self.add(start, stop)

    def __len__(self) -> int:
        return len(self._edges) // 2

    def __iter__(self) -> Iterator[Span]:
        return zip(self._edges[::2], self._edges[1::2], strict=True)

    def __contains__(self, position: Position) -> bool:
        return bisect_right(self._edges, position) % 2 == 1

    @property
    def first(self) -> Span:
        return self._edges[0], self._edges[1]

    @property
    def last(self) -> Span:
        return self._edges[-2], self._edges[-1]

    def has_before(self, position: Position) -> bool:
        return bool(self._edges) and self._edges[0] < position

    def overlaps(self, start: Position, stop: Position) -> bool:
        low = bisect_right(self._edges, start)
        return start < stop and (low % 2 == 1 or low < bisect_left(self._edges, stop))

    def add(self, start: Position, stop: Position) -> None:
        self._paint(start, stop, inside=True)

    def remove(self, start: Position, stop: Position) -> None:
        self._paint(start, stop, inside=False)

    def _paint(self, start: Position, stop: Position, *, inside: bool) -> None:
        if start >= stop:
            return
        # An odd index lies inside a span. An edge is needed where the colour changes.
        low, high = bisect_left(self._edges, start), bisect_right(self._edges, stop)
        edges = [start] if low % 2 != inside else []
        if high % 2 != inside:
            edges.append(stop)
        self._edges[low:high] = edges
