"""The ledgers and the state of a partition, as a real broker reports them."""

from dataclasses import replace

from offloader.broker import Ledger
from offloader.positions import EARLIEST, Position
from offloader.units import now_millis
from tests.support.brokers import numbered, publish, receive
from tests.support.topics import create_topic, seal, set_retention, topic_path, wait_until


def test_state_counts_closed_and_open_ledgers(broker, admin, pulsar_client, namespace, partition):
    set_retention(admin, namespace)
    publish(pulsar_client, partition, numbered(5))
    before = now_millis()
    broker.admin.unload(partition)
    publish(pulsar_client, partition, numbered(3))
    entries = receive(broker.read(partition, EARLIEST), 8)

    state = broker.admin.state(partition)
    closed, still_open = state.ledgers
    sizes = [sum(len(entry.data) for entry in part) for part in (entries[:5], entries[5:])]
    assert closed == Ledger(entries[0].ledger, 5, sizes[0], closed.closed_at)
    assert state.created_at <= before <= closed.closed_at <= now_millis()
    assert still_open == Ledger(entries[5].ledger, 3, sizes[1], None)
    assert (state.cursors, state.terminated, state.compacted_through) == ({}, False, None)
    assert broker.admin.ledgers(partition).ledgers == (closed, Ledger(still_open.id, 0, 0, None))
    assert broker.admin.stats(partition).storage_size == sum(sizes)


def test_the_creation_time_changes_only_with_the_generation(broker, admin, partition):
    created_at = broker.admin.state(partition).created_at
    seal(admin, partition)
    assert broker.admin.ledgers(partition).created_at == created_at
    admin.delete(topic_path(partition)).raise_for_status()
    create_topic(admin, partition)
    assert broker.admin.state(partition).created_at > created_at


def test_a_terminated_topic_has_no_open_ledger(broker, admin, pulsar_client, partition):
    broker.hold(partition, "hold", {}, at_latest=False).close()
    publish(pulsar_client, partition, numbered(4))
    [was_open] = broker.admin.state(partition).ledgers
    admin.post(f"{topic_path(partition)}/terminate").raise_for_status()
    for _ in "loaded", "loaded again":
        state = broker.admin.state(partition)
        [ledger] = state.ledgers
        assert state.terminated
        assert ledger.closed_at is not None
        assert replace(ledger, closed_at=None) == was_open
        broker.admin.unload(partition)


def test_state_says_how_far_a_topic_is_compacted(broker, admin, pulsar_client, partition):
    broker.hold(partition, "hold", {}, at_latest=False).close()
    last = pulsar_client.create_producer(partition.url).send(b"value", partition_key="key")

    def is_compacted():
        # A compaction that starts before the message can be read finds nothing to do.
        admin.put(f"{topic_path(partition)}/compaction")
        through = broker.admin.state(partition).compacted_through
        return through == Position(last.ledger_id(), last.entry_id())

    assert broker.admin.state(partition).compacted_through is None
    wait_until(is_compacted)
