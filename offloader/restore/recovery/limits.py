"""The policies that could delete or block what is restored, and when they no longer would."""

from datetime import timedelta

from offloader.broker import Broker, Limits
from offloader.broker.admin import known_policies as known
from offloader.broker.admin.known_policies import Policies
from offloader.catalog.cluster_state import is_of_application
from offloader.positions import Position
from offloader.restore.entry_tags import read_tag
from offloader.restore.preflight import NEXT_ROUND
from offloader.restore.recovery.plan import TopicRecovery
from offloader.topics import Topic
from offloader.units import now_millis

_NO_QUOTA = {"limitSize": -1, "limitTime": -1, "policy": "producer_request_hold"}
_WAIT_SECONDS = 10.0

# Set on each topic for the time of its recovery, since the broker's defaults count too. Retention
# is not among them: the recovery's subscription keeps the messages.
LIFTED: Policies = {
    known.SCHEMA_COMPATIBILITY: "ALWAYS_COMPATIBLE",
    known.SUBSCRIPTION_EXPIRY: 0,
    known.INACTIVE_DELETION: {
        "inactiveTopicDeleteMode": "delete_when_no_subscriptions",
        "maxInactiveDurationSeconds": 60,
        "deleteWhileInactive": False,
    },
    known.TTL: 0,
    known.SIZE_QUOTA: _NO_QUOTA,
    known.AGE_QUOTA: _NO_QUOTA,
}
NAMES = {known.TTL: "TTL", known.SIZE_QUOTA: "size quota", known.AGE_QUOTA: "age quota"}


def harmful_limits(
    broker: Broker, topic: TopicRecovery, own: Policies, inherited: Limits
) -> list[str]:
    """Those that would now delete restored messages that are unacknowledged, or block for them."""
    ttl, age, size = inherited.ttl, inherited.quota_age, inherited.quota_size
    if known.TTL in own:
        ttl = timedelta(seconds=max(own[known.TTL], 0))
    if known.AGE_QUOTA in own:
        age = timedelta(seconds=max(own[known.AGE_QUOTA]["limitTime"], 0))
    if known.SIZE_QUOTA in own:
        size = own[known.SIZE_QUOTA]["limitSize"]
    size = None if size is None or size < 0 else size
    harmful = set()
    for partition in topic.partitions if ttl or age or size is not None else ():
        stats, cursors = broker.admin.stats(partition), broker.admin.state(partition).cursors
        behind = [
            each
            for name, each in stats.subscriptions.items()
            if each.durable and each.backlog and name in cursors
            if is_of_application(name, cursors[name])
        ]
        if not behind:
            continue
        first = min(cursors[each.name].mark_delete for each in behind).next_entry()
        if (oldest := _age_of_restored(broker, topic, partition, first)) is None:
            continue
        would_bite = {
            known.TTL: ttl and oldest + NEXT_ROUND > ttl,
            known.AGE_QUOTA: age and oldest + NEXT_ROUND > age,
            known.SIZE_QUOTA: size is not None and max(s.backlog_size for s in behind) >= size,
        }
        harmful |= {name for name, does in would_bite.items() if does}
    return [name for name in NAMES if name in harmful]


def _age_of_restored(
    broker: Broker, topic: TopicRecovery, partition: Topic, position: Position
) -> timedelta | None:
    """Of the first restored message from there on, or more if that is unknown. None: none is."""
    with broker.read(partition, position, prefetch_bytes=1 << 20) as stream:
        entries = stream.receive(_WAIT_SECONDS)
    last = topic.mark.appended_through.get(partition.index) if topic.mark else None
    if not entries:
        published_at = 0
    elif stored := read_tag(entries[0].data):
        published_at = stored.metadata.publish_time
    elif last and entries[0].position < last:
        published_at = topic.heads[partition.index].totals.min_publish_time or 0
    else:
        return None
    return timedelta(milliseconds=now_millis() - published_at)
