"""Calls follow a topic that moves between brokers."""

from offloader.broker import EntryKind
from offloader.positions import EARLIEST
from tests.support.brokers import new_partition, numbered, publish, receive
from tests.support.stack import create_namespace, stock_client


def test_every_call_follows_the_topic_from_broker_to_broker(open_broker, two_brokers):
    partition = new_partition(two_brokers.admin, create_namespace(two_brokers.admin))
    broker = open_broker(two_brokers.other(two_brokers.owner(partition)), timeout="2m")
    hold = broker.hold(partition, "hold", {}, at_latest=False)
    client = stock_client(two_brokers.service_url)
    publish(client, partition, numbered(300, size=1000))
    client.close()

    stream = broker.read(partition, EARLIEST, prefetch_bytes=20_000)
    entries = []
    for _ in range(2):
        entries += receive(stream, 50)
        two_brokers.move(partition)
        last = entries[-1]
        assert hold.release(last.position, {}) == last.position
        assert broker.admin.state(partition).cursors["hold"].mark_delete == last.position
        assert list(broker.admin.explain(partition, last.ledger, [0])) == [(0, EntryKind.DATA)]
    entries += receive(stream, 300 - len(entries))
    assert [entry.entry for entry in entries] == list(range(300))

    assert broker.admin.limits(partition).unknown == frozenset()
    hold.close()
    assert broker.admin.delete_subscription(partition, "hold")
    open_ledger = broker.admin.state(partition).ledgers[-1]
    broker.admin.unload(partition)
    assert broker.admin.state(partition).ledgers[-1].id > open_ledger.id
