"""The rules by which offsets are given out, on any sequence of events."""

from itertools import pairwise

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from offloader.catalog import Gap
from offloader.catalog.offsets import Identity, OffsetHead, OffsetRange, RangeKind
from offloader.gateway.offsets import rules
from offloader.gateway.offsets.tallies import Part
from offloader.positions import Position

seeded = settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])

FIRST = Identity(1, True, 1000)
EMPTY = OffsetHead(topic="persistent://acme/shop/orders", identity=FIRST)
GAP = Gap(after=4, before=6, certain=True, entries=1, cause="", found_at=1, is_partial=True)

sizes = st.sampled_from([0, 1, 3, rules.LEAST_RESERVE // 2, 3 * rules.LEAST_RESERVE])
# For each entry of a ledger, how many offsets it takes and whether it is lost.
ledgers = st.lists(st.tuples(st.integers(0, 4), st.booleans()), min_size=1, max_size=8)


def parts_of(entries):
    found = []
    for entry, (taken, is_lost) in enumerate(entries):
        start, taken = Position(5, entry), 1 if is_lost else taken
        if found and bool(found[-1].gap) == is_lost:
            start, taken = found[-1].start, found.pop().taken + taken
        found.append(Part(start, Position(5, entry + 1), taken, 0, GAP if is_lost else None))
    return found


def is_seamless(ranges, base, end):
    in_order = all(a.end == b.base and a.stop <= b.start for a, b in pairwise(ranges))
    return in_order and (ranges[0].base, ranges[-1].end) == (base, end)


def whole(taken, kind=RangeKind.COUNTED):
    span = {"start": Position(5, 0), "stop": Position(6, 0)}
    return OffsetRange(**span, base=100, end=100 + taken, taken=taken, kind=kind)


@seeded
@given(st.lists(st.tuples(sizes, st.sampled_from(["grow", "close", "lose", "make again"]))))
def test_a_gateway_that_knows_only_what_is_stored_never_gives_a_served_offset_again(events):
    stored = ours = EMPTY
    ledger, entry, served = 2**62, 0, 0
    for taken, event in events:
        entry += 1
        ours = rules.with_hot(ours, Position(ledger, entry), taken, 0)
        assert ours.end - taken >= served
        if (reserved := rules.with_reserve(ours)) is not ours:
            stored = ours = reserved
        served = ours.end
        assert rules.with_progress(stored, ours) == ours
        if event == "close":
            stored = rules.closed(ours)
            assert stored.end == served
        elif event == "lose":
            stored = rules.given_up(stored, 0)
        elif event == "make again":
            stored = rules.succeeded(stored, FIRST)
        if event != "grow":
            ours, ledger, entry = stored, ledger + 1, 0
            assert served <= stored.end < 2**40


@seeded
@given(ledgers)
def test_what_is_left_of_a_numbered_ledger_has_its_old_offsets_or_none(entries):
    counts = [taken or int(is_lost) for taken, is_lost in entries]
    found = parts_of(entries)
    ranges = rules.around_losses(whole(sum(counts)), found)
    assert is_seamless(ranges, 100, 100 + sum(counts))
    counted = [each for each in ranges if each.kind is RangeKind.COUNTED]
    for each in counted:
        assert each.base == 100 + sum(counts[: each.start.entry])
    for outer in (found[0], found[-1]):
        assert outer.gap or any(each.start == outer.start for each in counted)


@seeded
@given(ledgers)
def test_entries_after_a_loss_in_the_open_ledger_get_offsets_that_were_never_served(entries):
    head = rules.with_reserve(rules.with_hot(EMPTY, Position(5, 1), entries[0][0], 0))
    first, *rest = (closed := rules.closed_as(head, parts_of(entries))).recent
    assert is_seamless(closed.recent, 0, closed.end)
    assert all(each.base >= head.open.end for each in rest)
    assert (first.kind is RangeKind.RESERVED) == any(is_lost for _, is_lost in entries)


@seeded
@given(ledgers, st.integers(1, 40))
def test_what_a_repair_brings_back_stays_within_the_range_of_its_gap(entries, size):
    found = parts_of(entries)
    ranges = rules.filled(whole(size, RangeKind.GAP), found)
    if sum(each.taken for each in found) > size:
        assert ranges is None
    else:
        assert is_seamless(ranges, 100, 100 + size)
        assert [each.taken for each in ranges[: len(found)]] == [
            0 if each.gap else each.taken for each in found
        ]


def test_a_partition_is_known_by_its_generation_or_else_by_its_creation_time():
    unmet = Identity(1, False, 1000)
    assert rules.is_same(unmet, FIRST)
    assert rules.is_same(FIRST, Identity(1, True, 2000)), "its cluster's metadata was moved"
    assert not rules.is_same(unmet, Identity(1, False, 2000))
    assert not rules.is_same(Identity(1, True, 0), Identity(2, False, 0))
