"""A topic's limits are its own, else its namespace's, else the broker's."""

from dataclasses import replace
from datetime import timedelta

from offloader.broker import Limits
from tests.support.topics import set_retention, topic_path, wait_until


def test_a_topics_limits_override_its_namespaces(open_broker, pulsar_urls, admin, partition):
    def limits():
        return open_broker(pulsar_urls).admin.limits(partition)

    def post(path, body=None, **params):
        admin.post(path, json=body, params=params).raise_for_status()

    assert limits() == Limits(retention_age=timedelta(0), retention_size=0)

    namespace = f"/admin/v2/namespaces/{partition.tenant}/ns"
    set_retention(admin, f"{partition.tenant}/ns", minutes=-1, megabytes=50)
    post(f"{namespace}/messageTTL", 600)
    post(f"{namespace}/subscriptionExpirationTime", 90)
    by_age = {"limitTime": 120, "limitSize": -1, "policy": "consumer_backlog_eviction"}
    post(f"{namespace}/backlogQuota", by_age, backlogQuotaType="message_age")
    inherited = Limits(
        ttl=timedelta(minutes=10),
        quota_age=timedelta(minutes=2),
        quota_age_policy="consumer_backlog_eviction",
        subscription_expiry=timedelta(minutes=90),
        retention_size=50 << 20,
    )
    wait_until(lambda: limits() == inherited)

    post(f"{topic_path(partition)}/messageTTL", messageTTL=0)
    wait_until(lambda: limits() == replace(inherited, ttl=None))
    by_size = {"limitSize": 1000, "limitTime": -1, "policy": "producer_exception"}
    post(f"{topic_path(partition)}/backlogQuota", by_size)
    own = replace(inherited, ttl=None, quota_size=1000, quota_size_policy="producer_exception")
    wait_until(lambda: limits() == own)
