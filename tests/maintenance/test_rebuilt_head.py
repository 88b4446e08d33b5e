"""A head that a repair has rebuilt tells the gaps that the lost one would have told."""

from dataclasses import replace

import pytest

from offloader.broker import CursorState, Ledger, Limits
from offloader.catalog.gap_detection import find_gap, stamp
from offloader.positions import Position
from offloader.topics import Topic
from tests.support.fault_proxy import ACCESS_DENIED, FaultProxy
from tests.support.histories import offloaded
from tests.support.mishaps import clear_backlog, findings, head_of


def rebuild_head(rig):
    rig.delete(*rig.objects("catalog/heads/"))
    rig.cli("verify", "--repair")


def seen_but_not_copied(rig, **rules):
    """A topic with one cold ledger, and a later one of 7 entries. The broker has both."""
    rig.retain()
    rig.policy(**rules)
    topic, _ = offloaded(rig, 1)
    rig.policy(older_than="1h", **rules)
    ledger, _ = rig.ledger(topic, 7)
    assert rig.run()["ledgers"] == 0
    return topic, ledger


def trim(rig, topic, ledger):
    """Retention is short only between two runs, so no run sees that it was."""
    rig.retain(minutes=0, megabytes=0)
    rig.wait_until_trimmed(topic, ledger)
    rig.retain()


def test_a_ledger_that_goes_after_the_repair_is_a_certain_gap(rig):
    topic, ledger = seen_but_not_copied(rig, hold=False)
    rebuild_head(rig)
    trim(rig, topic, ledger)

    [loss] = findings(rig.run(expect=4), "loss")

    assert "at least 7 entries" in loss


def test_with_no_hold_a_ledger_that_went_before_the_repair_is_a_possible_gap(rig):
    topic, ledger = seen_but_not_copied(rig, hold=False)
    trim(rig, topic, ledger)
    rebuild_head(rig)

    rig.run(expect=4)

    assert head_of(rig, topic).gaps[0].covers(ledger)


def test_a_hold_that_was_moved_by_force_and_stamped_again_still_shows_it(rig):
    topic, ledger = seen_but_not_copied(rig)
    clear_backlog(rig, topic)
    with FaultProxy(rig.s3.endpoint_url) as proxy:  # The run stamps the hold, and cannot copy.
        proxy.inject(ACCESS_DENIED, key=f"{ledger:019}.parquet")
        rig.configure(store={"endpoint_url": proxy.url})
        assert rig.run(expect=1)["ledgers"] == 0
    rig.configure(store={"endpoint_url": rig.s3.endpoint_url})
    trim(rig, topic, ledger)
    rebuild_head(rig)

    [loss] = findings(rig.run(expect=4), "loss")

    assert "moved by force" in loss
    assert head_of(rig, topic).gaps[0].covers(ledger)


@pytest.mark.parametrize("last", [0, 10])
def test_only_a_stamp_from_before_the_last_cold_ledger_raises_doubt(rig, last):
    topic = rig.topic()
    head = head_of(rig, topic).changed(seen=(), frontier=last, last_ledger=last)
    with rig.context() as context:
        state = context.broker.admin.state(Topic.parse(topic))

    def gap(released):
        cursor = CursorState(Position(20, -1), stamp(head.hold, released))
        now = replace(state, ledgers=(Ledger(20, 0, 0, None),), cursors={head.hold.name: cursor})
        return find_gap(head, now, Limits(), head.checked_at)

    assert gap(released=last) is None
    assert "moved by force" in gap(released=-1).cause
