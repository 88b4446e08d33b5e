"""Proving in one request that the broker can read thousands of entries.

A broker that is set to skip what BookKeeper has lost (`autoSkipNonRecoverableData`) passes over
anything from one entry to a ledger, and a reader cannot tell that from a run of markers. Its scan
of a backlog skips in the same way, but counts all that it does read, markers too.
"""

import logging

from offloader.broker.admin.ledgers import list_ledgers
from offloader.broker.admin.paths import subscription_path
from offloader.broker.admin.replies import parse_position
from offloader.broker.admin.rest import Rest
from offloader.network.retries import TransientError
from offloader.positions import EARLIEST, Position
from offloader.topics import Topic

log = logging.getLogger(__name__)

# Giving up means a request for each entry, which a slow broker likes even less.
_SCAN_SECONDS = 60.0


def scan_backlog(rest: Rest, partition: Topic, subscription: str, start: Position) -> Position:
    """The last of an unbroken run of readable entries from `start`. EARLIEST if none is proved.

    The subscription must have acknowledged nothing from `start` on.
    """
    path = f"{subscription_path(partition, subscription)}/analyzeBacklog"
    purpose, body = f"scan {partition}", {"ledgerId": start.ledger, "entryId": start.entry}
    try:
        found = rest.json(rest.exchange("POST", path, _SCAN_SECONDS, body), purpose)
    except TransientError as error:
        log.debug("Could not %s: %s", purpose, error)
        return EARLIEST
    if found.get("firstMessageId") != str(start):
        return EARLIEST
    last = parse_position(found["lastMessageId"])
    passed = list_ledgers(rest, partition).ledgers if last.ledger > start.ledger else ()
    sizes = {each.id: each.entries for each in passed if start.ledger <= each.id < last.ledger}
    if passed and start.ledger not in sizes:
        return EARLIEST
    # Newer brokers count markers apart.
    read = found["entries"] + found.get("markerMessages", 0)
    return last if read == sum(sizes.values()) - start.entry + last.entry + 1 else EARLIEST
