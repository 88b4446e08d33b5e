"""All that is not history is the broker's business."""

import random

import pulsar

from tests.gateway.comparing import PATIENCE_MILLIS, cold_property, numbers, take
from tests.support.rig import drain
from tests.support.stack import unique_name
from tests.support.topics import wait_until

EARLIEST = pulsar.MessageId.earliest


def test_a_topic_with_no_archive_is_as_the_broker_has_it(site):
    topic = site.rig.topic(unique_name("plain"), held=False)
    site.rig.wait_until_trimmed(topic, site.rig.ledger(topic, 3)[0])
    consumer = site.client.subscribe(topic, "app", initial_position=pulsar.InitialPosition.Earliest)
    values = [random.Random(size).randbytes(size) for size in (0, 10, 2_000_000, 10)]
    producer = site.client.create_producer(topic, batching_enabled=False)
    for value in values:
        producer.send(value)

    assert [message.data() for message in take(consumer, 4)] == values
    assert drain(site.client.create_reader(topic, EARLIEST)) == site.rig.read_stock(topic)
    wait_until(lambda: cold_property(site.rig, topic, "app") is None)
    producer.close()
    consumer.unsubscribe()


def test_a_topic_that_is_not_persistent(site):
    topic = f"non-persistent://{site.rig.namespace}/{unique_name('news')}"
    consumer = site.client.subscribe(topic, "app")
    producer = site.client.create_producer(topic)
    producer.send(b"now")
    assert take(consumer, 1)[0].data() == b"now"
    producer.close()
    consumer.close()


def test_transactions_go_through_and_their_history_reads_the_same(site):
    topic = site.rig.topic(unique_name("transactional"))
    with site.java.producer(topic) as producer:
        for value in (b"kept", b"aborted", b"kept too"):
            transaction = site.java.begin()
            producer.send(value, transaction=transaction)
            (transaction.abort if value == b"aborted" else transaction.commit)()
    hot = site.java.read(topic)
    assert [message.value for message in hot] == [b"kept", b"kept too"]
    assert hot == site.direct_java.read(topic)

    ledger = site.rig.seal(topic)
    site.rig.run(topic)
    site.rig.wait_until_trimmed(topic, ledger)
    assert site.java.read(topic) == hot


def test_a_reader_follows_its_topic_to_another_broker(
    two_brokers, make_rig, start_gateway, connect, jvm
):
    rig = make_rig(two_brokers)
    topic = rig.topic()
    ledger, _ = rig.ledger(topic, 10)
    rig.run()
    rig.wait_until_trimmed(topic, ledger)
    first, second = two_brokers.brokers
    two_brokers.move(topic, to=second)  # The service URL is the first's.
    gateway = start_gateway(rig)
    client = connect(gateway.url)
    reader = client.create_reader(topic, EARLIEST, receiver_queue_size=2)
    messages = [reader.read_next(PATIENCE_MILLIS) for _ in range(4)]
    with jvm.connect(gateway.url) as java:
        assert numbers(java.read(topic)) == list(range(10))

    two_brokers.move(topic, to=first)
    client.create_producer(topic).send(b"", properties={"n": "10"})

    messages += [reader.read_next(PATIENCE_MILLIS) for _ in range(7)]
    assert numbers(messages) == list(range(11))
