"""A client with an http:// service URL comes back to the gateway, whichever broker has a topic."""

import httpx
import pulsar
import pytest

from tests.gateway.admin.administering import EARLIEST, admin_port
from tests.gateway.comparing import ALL, PATIENCE_MILLIS, cool, numbers, take
from tests.support.rig import drain
from tests.support.topics import topic_path


def lookup_path(topic):
    return topic_path(topic).replace("/admin/v2/", "/lookup/v2/topic/")


def test_stock_clients_read_the_history_and_use_transactions(admins, history, twins, jvm, connect):
    reader = connect(admins.url).create_reader(history.trimmed, pulsar.MessageId.earliest)
    assert numbers(drain(reader)) == ALL
    with jvm.connect(admins.url, transactions=True) as java:
        assert numbers(java.read(history.trimmed)) == ALL
        transaction = java.begin()
        java.producer(twins.trimmed).send(b"paid", transaction=transaction)
        transaction.commit()
        assert java.reader(twins.trimmed).read_next().value == b"paid"


@pytest.mark.parametrize("host", ["gateway.example.com", "[::1]"])
def test_the_answer_names_the_host_that_was_asked(admins, history, host):
    found = admins.clients[1][1].get(lookup_path(history.trimmed), headers={"Host": f"{host}:80"})

    assert found.json()["brokerUrl"] == f"pulsar://{host}:{admins.gateway.port}"
    assert "127.0.0.1" not in found.text


def test_one_client_uses_two_brokers(two_brokers, make_rig, start_gateway, connect, jvm):
    rigs = [make_rig(two_brokers), make_rig(two_brokers)]
    rigs[1].configure(store=rigs[0].settings["store"])
    topics = [rig.topic() for rig in rigs]
    for rig, topic, broker in zip(rigs, topics, two_brokers.brokers, strict=True):
        cool(rig, topic, 3)
        two_brokers.move(topic, to=broker)  # Our URLs are the first's.
    arguments, url = admin_port()
    first = start_gateway(rigs[0], *arguments)
    # The second sends its clients to the first, as to a load balancer.
    arguments, second_url = admin_port()
    address = f"127.0.0.1:{first.port}"
    start_gateway(
        rigs[0], *arguments, environment={"OFFLOADER_GATEWAY__ADVERTISED_ADDRESS": address}
    )
    found = httpx.get(second_url + lookup_path(topics[1]), trust_env=False)
    assert found.json()["brokerUrl"] == f"pulsar://{address}"

    with jvm.admin(second_url) as admin, jvm.connect(url) as java:
        for topic in topics:
            admin.topics("createSubscription", topic, "app", EARLIEST)
            admin.topics("skipMessages", topic, "app", 1)
            java.producer(topic).send({"value": b"", "properties": {"n": "3"}})
            assert admin.topics("getStats", topic, True)["subscriptions"]["app"]["msgBacklog"] == 3
            assert numbers(java.read(topic)) == [0, 1, 2, 3]
    client = connect(second_url)
    consumers = [client.subscribe(topic, "app") for topic in topics]
    producers = [client.create_producer(topic) for topic in topics]
    for consumer in consumers:
        messages = take(consumer, 3)
        assert numbers(messages) == [1, 2, 3]
        consumer.acknowledge_cumulative(messages[-1])

    two_brokers.move(topics[1], to=two_brokers.brokers[0])
    for producer, consumer in zip(producers, consumers, strict=True):
        producer.send(b"later")
        while consumer.receive(PATIENCE_MILLIS).data() != b"later":
            pass  # A move can repeat what was just acknowledged.
