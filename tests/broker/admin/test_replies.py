"""Replies that a real broker gives only in a race, or in another time zone."""

import pytest

from offloader.broker import Ledger
from offloader.broker.admin import replies
from offloader.topics import Topic

TOPIC = Topic.parse("orders")


def live(*ledger_ids, confirmed):
    return {
        "ledgers": [{"ledgerId": ledger, "size": 0} for ledger in ledger_ids],
        "lastConfirmedEntry": confirmed,
        "currentLedgerEntries": 9,
        "currentLedgerSize": 70,
        "entriesAddedCounter": 19,
        "numberOfEntries": 19,
        "state": "LedgerOpened",
        "cursors": {},
    }


def info(*ledger_ids, created="2024-05-01T10:00:00Z"):
    *closed, last = ledger_ids
    ledgers = [{"ledgerId": each, "entries": 10, "size": 100, "timestamp": 5} for each in closed]
    return {"creationDate": created, "ledgers": [*ledgers, {"ledgerId": last, "timestamp": 6}]}


def test_a_ledger_that_rolled_between_the_requests_is_still_open():
    state = replies.partition_state(TOPIC, live(1, 2, confirmed="2:6"), info(1, 2, 3), now=0)
    assert state.ledgers == (Ledger(1, 10, 100, 5), Ledger(2, 7, 70, None))


def test_a_ledger_trimmed_between_the_requests_is_left_out():
    state = replies.partition_state(TOPIC, live(1, 2, confirmed="1:9"), info(2), now=0)
    assert state.ledgers == (Ledger(2, 0, 0, None),)


@pytest.mark.parametrize("stored", [info(1), info(8, 9)])
def test_lists_that_do_not_match_give_no_state(stored):
    assert replies.partition_state(TOPIC, live(1, 2, confirmed="2:0"), stored, now=0) is None


@pytest.mark.parametrize(
    "created",
    ["2024-05-01T10:00:00.12Z", "2024-05-01T10:00:00.120Z", "2024-05-01T18:00:00.12+08:00"],
)
def test_the_creation_time_does_not_depend_on_its_format(created):
    assert replies.ledger_list(info(1, created=created)).created_at == 1_714_557_600_120
