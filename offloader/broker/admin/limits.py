"""The broker's own limits on a topic, which a hold must stay ahead of."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial

from offloader.broker.admin import policies
from offloader.broker.admin.policies import PolicyFinder, PolicyNames, Setting
from offloader.broker.admin.rest import Rest
from offloader.broker.model import Limits, PartitionStats
from offloader.topics import Topic

_MEBIBYTE = 1 << 20

Find = Callable[[PolicyNames], Setting]


class LimitFinder:
    def __init__(self, rest: Rest, stats: Callable[[Topic], PartitionStats]) -> None:
        self.policies = PolicyFinder(rest)
        self._stats = stats

    def limits(self, partition: Topic) -> Limits:
        # Policies belong to the base topic.
        return self.policies.memo.get(partition.base, lambda: self._find(partition))

    def inherited(self, topic: Topic) -> Limits:
        return _limits(partial(self.policies.inherited, topic), None)

    def _find(self, partition: Topic) -> Limits:
        find = partial(self.policies.in_effect, partition)
        stats = self._stats(partition)
        has_quota = stats.quota_size is not None or stats.quota_age is not None
        # Stats do not say which of the quotas that take turns is theirs, nor so what it does.
        return _limits(find, None if has_quota and self.policies.wavers(partition) else stats)


def _limits(find: Find, stats: PartitionStats | None) -> Limits:
    ttl, expiry = find(policies.TTL), find(policies.SUBSCRIPTION_EXPIRY)
    retention = find(policies.RETENTION)
    minutes = (retention.value or {}).get("retentionTimeInMinutes", -1)
    mebibytes = (retention.value or {}).get("retentionSizeInMB", -1)
    unknown = {
        "ttl": ttl.is_unknown,
        "subscription_expiry": expiry.is_unknown,
        "retention": retention.is_unknown,
    }
    # Stats have the quotas in effect, and `consume` permission is enough for them.
    if stats and stats.has_quotas:
        size, age = stats.quota_size, stats.quota_age
    else:
        by_size, by_age = find(policies.SIZE_QUOTA), find(policies.AGE_QUOTA)
        unknown["quota"] = by_size.is_unknown or by_age.is_unknown
        size = (by_size.value or {}).get("limitSize", -1)
        size = size if size >= 0 else None
        age = _period((by_age.value or {}).get("limitTime"), timedelta(seconds=1))
    size_policy = None if size is None else _quota_policy(find(policies.SIZE_QUOTA))
    age_policy = None if age is None else _quota_policy(find(policies.AGE_QUOTA))
    unknown["quota_policy"] = (size is not None and not size_policy) or bool(age and not age_policy)
    return Limits(
        ttl=_period(ttl.value, timedelta(seconds=1)),
        quota_size=size,
        quota_age=age,
        quota_size_policy=size_policy,
        quota_age_policy=age_policy,
        subscription_expiry=_period(expiry.value, timedelta(minutes=1)),
        retention_age=timedelta(minutes=minutes) if minutes >= 0 else None,
        retention_size=mebibytes * _MEBIBYTE if mebibytes >= 0 else None,
        unknown=frozenset(name for name, is_unknown in unknown.items() if is_unknown),
    )


def _quota_policy(quota: Setting) -> str | None:
    return None if quota.is_unknown else str(quota.value["policy"])


def _period(count: int | None, unit: timedelta) -> timedelta | None:
    """Zero turns the limit off."""
    return count * unit if count and count > 0 else None
