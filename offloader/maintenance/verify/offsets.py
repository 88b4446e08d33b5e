"""Checking the Kafka offsets that gateways have stored. Nothing can work them out again."""

import re
from dataclasses import replace
from itertools import chain

from offloader.catalog import keys
from offloader.catalog.offsets import Numbered, OffsetCatalog
from offloader.errors import CorruptArchiveError
from offloader.findings import Finding
from offloader.maintenance.verify.audit import damage
from offloader.store import Store
from offloader.topics import Topic

_HEAD_OR_MARKER = re.compile(
    r"gateway/[^/]+/(?P<topic>[^/]+/[^/]+/[^/]+)/p(?P<index>[0-9]{5,})(/head)?\.json"
)


def numbered_partitions(store: Store) -> list[Topic]:
    """Those that a gateway has given offsets, whether or not they are offloaded."""
    found = set()
    for key, *_ in chain(store.list(keys.NUMBERED), store.list(keys.OFFSETS)):
        if match := _HEAD_OR_MARKER.fullmatch(key):
            if topic := keys.topic_of(f"{keys.TOPICS}{match['topic']}/topic.json"):
                found.add(topic.partition(int(match["index"])))
            elif named := Numbered.load_if_valid(store, key):  # A long name is cut short in keys.
                found.add(Topic.parse(named.topic))
    return sorted(found)


def check_offsets(store: Store, partition: Topic) -> Finding | None:
    try:
        OffsetCatalog(store, partition).check()
    except CorruptArchiveError as error:
        return replace(damage(keys.offsets(partition), error), remedy=error.remedy, topic=partition)
    return None
