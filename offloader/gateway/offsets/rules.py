"""How offsets are given out. Each rule takes a head and returns the next, and none does I/O.

An offset that any gateway may have served is below the end of a stored range. No rule moves the
base of a range, and only an exact count lowers its end.
"""

from collections.abc import Iterable, Sequence

from offloader.broker import UNKNOWN_TIME
from offloader.catalog.offsets import Identity, OffsetHead, OffsetRange, RangeKind
from offloader.errors import DataLossError
from offloader.gateway.offsets.tallies import Part
from offloader.positions import EARLIEST, Position

# What the open ledger may take without another write. If it is lost, lag counts them all.
LEAST_RESERVE = 1_000_000
# For segments that were lost from the bucket. Nothing tells how many messages may come back.
_REPAIRABLE_GAP = 2**31


class MiscountError(DataLossError):
    """Some entries are not those that were numbered, so their offsets are unknown."""

    def __init__(self, topic: object, among: OffsetRange) -> None:
        super().__init__(
            f"{topic}: the messages from entry {among.start} on do not match the Kafka offsets "
            f"that were set for them, from {among.base} on.",
            f"`offloader read` gives those that there are. A Kafka consumer can seek to "
            f"{among.end} to go on without them.",
        )


def is_same(stored: Identity, found: Identity) -> bool:
    if stored.created_at == found.created_at != UNKNOWN_TIME:
        return True
    # Moving a cluster's metadata changes the time. Only runs can tell that from a new topic.
    is_time_of_no_use = stored.is_archived or UNKNOWN_TIME in (stored.created_at, found.created_at)
    return stored.generation == found.generation and is_time_of_no_use


def is_later(stored: Identity, found: Identity) -> bool:
    return (found.generation, found.created_at) > (stored.generation, stored.created_at)


def succeeded(head: OffsetHead, identity: Identity) -> OffsetHead:
    """For a partition that was made again. The last range stays, for the consumers at its end."""
    head = given_up(head, 0)
    last = tuple(each.changed(start=EARLIEST, stop=EARLIEST) for each in head.recent[-1:])
    return head.changed(identity=identity, base=head.end, pages=(), recent=last)


def with_hot(head: OffsetHead, stop: Position, taken: int, latest: int) -> OffsetHead:
    """With the next rows, which are of one ledger. Nothing lies between the former and these."""
    if head.open and head.open.start.ledger != stop.ledger:
        head = closed(head)
    ledger = head.open or OffsetRange(
        start=Position(stop.ledger, 0),
        stop=stop,
        base=head.end,
        end=head.end,
        taken=0,
        kind=RangeKind.RESERVED,
    )
    latest = max(ledger.latest, latest)
    return head.changed(open=ledger.changed(stop=stop, taken=ledger.taken + taken, latest=latest))


def with_reserve(head: OffsetHead) -> OffsetHead:
    """With room for the open ledger to grow well past its own size and that of the last."""
    ledger = head.open
    if ledger is None or 2 * ledger.taken < ledger.end - ledger.base:
        return head
    size = max(LEAST_RESERVE, 4 * ledger.taken, *(2 * each.taken for each in head.recent[-1:]))
    return head.changed(open=ledger.changed(end=ledger.base + size))


def with_progress(stored: OffsetHead, ours: OffsetHead) -> OffsetHead:
    """A gateway may have counted more of the open ledger than is stored."""
    theirs, mine = stored.open, ours.open
    if theirs is None or mine is None or stored.base != ours.base:
        return stored
    if (theirs.start, theirs.base) != (mine.start, mine.base) or theirs.stop >= mine.stop:
        return stored
    return stored.changed(open=mine.changed(end=theirs.end))


def closed(head: OffsetHead) -> OffsetHead:
    """The open ledger is known to have no more messages."""
    assert head.open is not None
    return head.with_range(
        head.open.changed(stop=_end_of(head.open), end=head.end, kind=RangeKind.COUNTED)
    )


def given_up(head: OffsetHead, latest: int) -> OffsetHead:
    """The open ledger, if there is one, has gone before anybody counted it."""
    if (ledger := head.open) is None:
        return head
    return head.with_range(ledger.changed(stop=_end_of(ledger), latest=max(ledger.latest, latest)))


def closed_as(head: OffsetHead, found: Sequence[Part]) -> OffsetHead:
    """The archive has these parts of the open ledger.

    Nobody knows which offsets were served for what follows a lost entry, so that gets new ones.
    """
    ledger = head.open
    assert ledger is not None
    lost = next((each for each in found if each.gap), None)
    stop = lost.start if lost else _end_of(ledger)
    before = [each for each in found if each.stop <= stop]
    taken = sum(each.taken for each in before)
    latest = max([ledger.latest, *(each.latest for each in before)])
    counted = ledger.changed(stop=stop, taken=taken, latest=latest)
    if lost and lost.gap and not lost.gap.is_partial:
        return given_up(head, lost.latest)
    if lost:
        head = head.with_range(counted.changed(end=max(ledger.end, counted.known_end)))
        return with_parts(head, found[len(before) :])
    return given_up(head, latest) if taken < ledger.taken else closed(head.changed(open=counted))


def with_parts(head: OffsetHead, found: Iterable[Part]) -> OffsetHead:
    for part in found:
        is_repairable = part.gap and part.gap.in_bucket
        head = head.with_range(_range(part, head.end, _REPAIRABLE_GAP if is_repairable else None))
    return head


def with_removed(head: OffsetHead, stop: Position) -> OffsetHead:
    """What went before it was numbered takes one offset, so that consumers learn that it went."""
    return with_parts(head, [Part(head.stop, stop, 1, 0)])


def filled(gap: OffsetRange, found: Sequence[Part]) -> list[OffsetRange] | None:
    """The ranges to replace a gap's, once a repair has brought some back. None if they do not fit.

    The parts that are still lost share what room is left.
    """
    spare = gap.end - gap.base - sum(each.taken for each in found)
    if spare < 0:
        return None
    share = spare // max(1, sum(each.gap is not None for each in found))
    ranges, base = [], gap.base
    for part in found:
        ranges.append(_range(part, base, part.taken + share if part.gap else None))
        base = ranges[-1].end
    rest = gap.changed(start=gap.stop, base=base, latest=0)
    return [*ranges, rest] if base < gap.end else ranges


def around_losses(whole: OffsetRange, found: Sequence[Part]) -> list[OffsetRange]:
    """A ledger's range in pieces, if entries of it were lost after it was numbered.

    Those before the first loss are counted from its base, and those after the last from its end.
    """
    lost = [index for index, each in enumerate(found) if each.gap]
    if not lost:
        return [whole]
    is_counted = whole.kind is RangeKind.COUNTED
    if not (is_counted and sum(each.taken for each in found) == whole.taken):
        before, after = found[: lost[0]], found[lost[-1] + 1 :] if is_counted else ()
        unknown = whole.end - whole.base - sum(each.taken for each in (*before, *after))
        first = found[lost[0]]
        stop = after[0].start if after else whole.stop
        found = [*before, first._replace(stop=stop, taken=max(unknown, 0)), *after]
    ranges, base = [], whole.base
    for part in found:
        ranges.append(_range(part, base))
        base = ranges[-1].end
    return ranges if base == whole.end else [whole.changed(kind=RangeKind.GAP, taken=0)]


def _range(part: Part, base: int, size: int | None = None) -> OffsetRange:
    return OffsetRange(
        start=part.start,
        stop=part.stop,
        base=base,
        end=base + (part.taken if size is None else size),
        taken=0 if part.gap else part.taken,
        kind=RangeKind.GAP if part.gap else RangeKind.COUNTED,
        latest=part.latest,
    )


def _end_of(ledger: OffsetRange) -> Position:
    return Position(ledger.start.ledger + 1, 0)
