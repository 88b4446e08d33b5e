"""The hold, and the behaviour of cursors that the search for gaps rests on."""

import pytest

from offloader.broker import ClosedError, CursorState, HoldBusyError
from offloader.positions import EARLIEST, Position
from offloader.units import now_millis
from tests.support.brokers import numbered, publish
from tests.support.cursor_moves import MOVES
from tests.support.topics import ledger_ids, seal, topic_path, wait_until, wait_until_trimmed


@pytest.fixture
def hold(broker, partition):
    with broker.hold(partition, "hold", {"archive": "ours"}, at_latest=False) as held:
        yield held


@pytest.fixture
def cursor(broker, partition):
    return lambda: broker.admin.state(partition).cursors["hold"]


@pytest.fixture
def sealed_ledger(admin, pulsar_client, partition):
    def fill():
        publish(pulsar_client, partition, numbered(5, size=1000))
        return seal(admin, partition)

    return fill


def test_only_released_ledgers_are_deleted(hold, admin, partition, sealed_ledger):
    first, second = sealed_ledger(), sealed_ledger()
    assert hold.release(Position(first, 4), {}) in (Position(first, 4), Position(second, -1))
    wait_until_trimmed(admin, partition, first)
    assert ledger_ids(admin, partition)[0] == second
    hold.release(Position(second, 4), {})
    wait_until_trimmed(admin, partition, second)
    assert hold.position() >= Position(second, 4)


def test_a_rival_is_refused_until_the_hold_is_closed(hold, open_broker, pulsar_urls, partition):
    rival = open_broker(pulsar_urls)
    with pytest.raises(HoldBusyError, match=str(partition)):
        rival.hold(partition, "hold", {}, at_latest=False)
    hold.close()
    rival.hold(partition, "hold", {"archive": "theirs"}, at_latest=False)
    assert rival.admin.stats(partition).subscriptions["hold"].properties == {"archive": "ours"}
    with pytest.raises(ClosedError):
        hold.position()


def test_a_hold_at_latest_never_comes_back_at_earliest(broker, pulsar_client, partition):
    broker.hold(partition, "keeps the entries", {}, at_latest=False)
    publish(pulsar_client, partition, numbered(5))
    hold = broker.hold(partition, "hold", {}, at_latest=True)
    end = hold.position()
    assert end.entry == 4
    broker.admin.unload(partition)
    assert broker.admin.delete_subscription(partition, "hold")
    assert hold.position() >= end


def test_readers_are_not_among_the_cursors(hold, broker, partition):
    broker.read(partition, EARLIEST)
    assert list(broker.admin.state(partition).cursors) == ["hold"]
    durable = [each.durable for each in broker.admin.stats(partition).subscriptions.values()]
    assert sorted(durable) == [False, True]


def test_a_release_on_the_spot_replaces_the_properties(hold, cursor):
    start = hold.position()
    assert start.entry == -1
    for properties in {"first": 1}, {"second": -1}:
        assert hold.release(start, properties) == start
        wait_until(lambda: cursor() == CursorState(start, properties))  # noqa: B023


def test_a_release_backwards_or_past_the_end_changes_nothing(hold, cursor, sealed_ledger):
    ledger = sealed_ledger()
    here = hold.release(Position(ledger, 2), {"kept": 1})
    wait_until(lambda: cursor().properties)
    for elsewhere in Position(ledger, 1), Position(ledger + 10**6, 0):
        assert hold.release(elsewhere, {"kept": 0}) == here
    assert cursor() == CursorState(Position(ledger, 2), {"kept": 1})


def test_properties_survive_unloads_and_drift(hold, cursor, admin, partition, sealed_ledger):
    ledger = sealed_ledger()
    hold.release(Position(ledger, 4), {"kept": 1})
    wait_until(lambda: cursor().properties)
    wait_until_trimmed(admin, partition, ledger)
    for _ in range(2):
        seal(admin, partition)
    assert cursor().properties == {"kept": 1}
    assert cursor().mark_delete in (
        Position(ledger, 4),
        Position(*ledger_ids(admin, partition), -1),
    )


@pytest.mark.parametrize("move", MOVES)
def test_all_that_moves_the_hold_wipes_its_properties_but_expiry(
    hold, cursor, admin, partition, sealed_ledger, move
):
    first, _ = sealed_ledger(), sealed_ledger()
    published_at = now_millis()
    start = hold.release(Position(first, 0), {"kept": 1})
    wait_until(lambda: cursor().properties)
    hold.close()
    MOVES[move](admin, partition, "hold", published_at)
    expected = {"kept": 1} if move == "expiry" else {}
    wait_until(lambda: cursor().mark_delete > start and cursor().properties == expected)
    seal(admin, partition)
    assert cursor().properties == expected
    # Eviction by age would log an error every second for the rest of the run.
    admin.delete(topic_path(partition)).raise_for_status()
