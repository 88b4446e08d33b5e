"""What a subscription does as its active consumer changes, without I/O."""

import asyncio
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from offloader.gateway.subscriptions.consumer import HotRun
from offloader.gateway.subscriptions.dispatch.single_active import SingleActive
from offloader.gateway.subscriptions.options import SubscriptionId, SubscriptionType
from offloader.gateway.subscriptions.subscription import Subscription
from tests.gateway.subscriptions.fakes import FakeConsumer, backlog_of, cold_page, entries_of
from tests.support.entry_shapes import TOPIC


def failover(count):
    """Two standbys on a subscription with that many cold entries."""

    async def subscribe():
        for consumer in consumers:
            subscription.join(consumer)

    services = Mock(is_draining=False, spawn=lambda work: work.close() or Mock())
    subscription = Subscription(SubscriptionId(TOPIC, "app"), services)
    consumers = [FakeConsumer(type=SubscriptionType.FAILOVER) for _ in range(2)]
    asyncio.run(subscribe())
    page, session = cold_page(count), subscription.session
    pages = SimpleNamespace(cached=lambda *_, **__: page)
    session.dispatcher = SingleActive(subscription.consumers, backlog_of(page), pages, None)
    session.ownership = Mock(has_lease=True, may_send_cold=True)
    return subscription, consumers


def test_a_consumer_that_is_active_before_it_joins_ends_a_session_that_stands_by(monkeypatch):
    """A broker with no Failover delay names the active consumer before it answers SUBSCRIBE."""
    subscription, _ = failover(5)
    stopped, fresh = [], object()
    session = subscription.session
    session.ownership.has_lease = False
    session.stop = lambda: stopped.append(session)
    monkeypatch.setattr(f"{Subscription.__module__}.Session", lambda *_: fresh)
    consumer = FakeConsumer(type=SubscriptionType.FAILOVER)
    consumer.is_active = True

    subscription.join(consumer)

    assert (stopped, subscription.session, consumer.is_active) == ([session], fresh, True)


@pytest.mark.parametrize("order", [1, -1])
def test_the_new_active_consumer_starts_over_though_the_old_one_hears_of_it_later(order):
    subscription, consumers = failover(5)
    old, new = consumers[::order]
    subscription.set_active(old, True)
    new.permits = 10

    subscription.set_active(new, True)
    assert entries_of(new) == [0, 1, 2, 3, 4]
    subscription.set_active(old, False)
    assert entries_of(new) == [0, 1, 2, 3, 4]


def test_a_standby_gets_none_of_the_hot_entries_that_were_buffered_while_it_was_active():
    """It could acknowledge them cumulatively, and with them cold ones that it never had."""
    subscription, (old, new) = failover(5)
    subscription.set_active(old, True)
    subscription.session.take_hot(old, HotRun(2, 7, 8, 1, None, b"."))
    new.permits = 10

    subscription.set_active(old, False)
    subscription.set_active(new, True)

    assert (entries_of(old), entries_of(new)) == ([0, 1, 2], [0, 1, 2, 3, 4])


def test_hot_entries_that_were_buffered_come_once_after_a_redelivery():
    subscription, (active, _) = failover(5)
    subscription.set_active(active, True)
    subscription.session.take_hot(active, HotRun(2, 7, 8, 1, None, b"."))
    active.permits = 10

    subscription.session.redeliver(active, [])
    subscription.session.take_hot(active, HotRun(2, 7, 8, 1, None, b"."))

    assert entries_of(active) == [0, 1, 2, 0, 1, 2, 3, 4, 7]
