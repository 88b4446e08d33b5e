"""Sets of positions that are mostly long runs."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

from offloader.positions import Position, Span


class Spans:
    """A set of half-open ranges, kept as their sorted bounds: start, stop, start, and so on."""

    __slots__ = ("_bounds",)

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self._bounds: list[Position] = []
        for start, stop in spans:
            self.add(start, stop)

    def __len__(self) -> int:
        return len(self._bounds) // 2

    def __iter__(self) -> Iterator[Span]:
        return zip(self._bounds[::2], self._bounds[1::2], strict=True)

    def __contains__(self, position: Position) -> bool:
        return bisect_right(self._bounds, position) % 2 == 1

    @property
    def first(self) -> Span:
        return self._bounds[0], self._bounds[1]

    @property
    def last(self) -> Span:
        return self._bounds[-2], self._bounds[-1]

    def has_before(self, position: Position) -> bool:
        return bool(self._bounds) and self._bounds[0] < position

    def overlaps(self, start: Position, stop: Position) -> bool:
        low = bisect_right(self._bounds, start)
        return start < stop and (low % 2 == 1 or low < bisect_left(self._bounds, stop))

    def add(self, start: Position, stop: Position) -> None:
        self._set(start, stop, inside=True)

    def remove(self, start: Position, stop: Position) -> None:
        self._set(start, stop, inside=False)

    def _set(self, start: Position, stop: Position, *, inside: bool) -> None:
        if start >= stop:
            return
        # An odd index lies inside a span. A bound is needed where inside meets outside.
        low, high = bisect_left(self._bounds, start), bisect_right(self._bounds, stop)
        bounds = [start] if low % 2 != inside else []
        if high % 2 != inside:
            bounds.append(stop)
        self._bounds[low:high] = bounds
