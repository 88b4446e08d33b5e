"""Progress in the cold part outlives the gateway and the broker."""

import time

import pulsar

from tests.gateway.comparing import ALL, PATIENCE_MILLIS, numbers, stored_cursor, take
from tests.support.stack import unique_name
from tests.support.topics import wait_until

FROM_THE_START = {"initial_position": pulsar.InitialPosition.Earliest}
SHARED = {"consumer_type": pulsar.ConsumerType.Shared, **FROM_THE_START}


def acknowledge_all_but(consumer, count, *skipped):
    messages = take(consumer, count)
    for number, message in zip(numbers(messages), messages, strict=True):
        if number not in skipped:
            consumer.acknowledge(message)


def test_a_killed_gateway_is_followed_by_any_other(site, history, start_gateway, connect):
    name = unique_name("app")
    gateway = start_gateway(site.rig)
    client = connect(gateway.url)
    consumer = client.subscribe(history.trimmed, name, receiver_queue_size=5, **SHARED)
    acknowledge_all_but(consumer, 50, 43)

    def is_saved():
        owed = stored_cursor(site.rig, history.trimmed, name).owed
        return [span[1] for span in owed] == [3, 10]

    wait_until(is_saved)
    gateway.kill()

    consumer = site.client.subscribe(history.trimmed, name, **SHARED)
    assert numbers(take(consumer, 26)) == [43, *ALL[50:]]
    consumer.close()


def test_sigterm_saves_progress_and_leaves_no_send_in_doubt(site, history, start_gateway, connect):
    name, topic = unique_name("app"), site.rig.topic(unique_name("live"))
    gateway = start_gateway(site.rig)
    client = connect(gateway.url)
    producer = client.create_producer(topic, batching_enabled=False, max_pending_messages=0)
    reader = client.create_reader(history.trimmed, pulsar.MessageId.earliest, receiver_queue_size=2)
    read = [reader.read_next(PATIENCE_MILLIS) for _ in range(15)]
    consumer = client.subscribe(history.trimmed, name, **SHARED)
    acknowledge_all_but(consumer, 50, 43)
    sent, outcomes = 0, []

    gateway.process.terminate()
    while gateway.process.poll() is None:
        if sent - len(outcomes) < 50:
            producer.send_async(b"%d" % sent, lambda outcome, _: outcomes.append(outcome))
            sent += 1
        time.sleep(0.001)

    assert gateway.process.returncode == 0
    gateway.start()
    wait_until(lambda: len(outcomes) == sent)
    assert site.rig.values(topic) == [b"%d" % number for number in range(sent)]
    read += [reader.read_next(PATIENCE_MILLIS) for _ in ALL[15:]]
    assert numbers(read) == ALL
    assert numbers(take(consumer, 26)) == [43, *ALL[50:]]


def test_a_broker_restart_keeps_what_was_acknowledged(make_rig, own_pulsar, start_gateway, connect):
    rig = make_rig(own_pulsar)
    topic = rig.topic()
    ledger, _ = rig.ledger(topic, 10)
    rig.run()
    rig.wait_until_trimmed(topic, ledger)
    gateway = start_gateway(rig)
    consumer = connect(gateway.url).subscribe(topic, "app", **SHARED)
    acknowledge_all_but(consumer, 10, 3, 8)
    consumer.close()

    own_pulsar.kill()
    own_pulsar.start()

    client = connect(gateway.url)
    client.create_producer(topic).send(b"", properties={"n": "10"})
    assert numbers(take(client.subscribe(topic, "app", **SHARED), 3)) == [3, 8, 10]
