"""Several gateways are one broker, whichever of them each connection reaches."""

import json
import signal
import time
from collections import defaultdict

import pulsar
import pytest

from offloader.catalog.cursors import PROPERTY
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from tests.gateway.comparing import (
    ALL,
    COLD,
    Side,
    cold_property,
    numbers,
    poll,
    share,
    stored_cursor,
    take,
)
from tests.gateway.raw_client import connected
from tests.support.gateway import Gateway
from tests.support.stack import stock_client
from tests.support.topics import topic_path, wait_until

LATEST = {"initial_position": pulsar.InitialPosition.Latest}


@pytest.fixture(scope="module")
def second(site):
    gateway = Gateway(site.rig).start()
    yield gateway
    gateway.kill()
    assert "Traceback" not in gateway.log.read_text()


@pytest.fixture(scope="module")
def client_of_second(second):
    client = stock_client(second.url)
    yield client
    client.shutdown()


@pytest.fixture
def here(site, history):
    return site.sides(history)[1]


@pytest.fixture
def there(history, client_of_second):
    return Side(history, history.trimmed, client_of_second, None)


@pytest.mark.parametrize("kind", ["Shared", "KeyShared"])
def test_each_message_goes_to_one_consumer_and_keys_stay_in_order(site, here, there, name, kind):
    consumers = [side.subscribe(name, kind, receiver_queue_size=2) for side in (here, there, here)]

    found = share(consumers, len(ALL))

    assert not any(map(poll, consumers))
    assert sorted(numbers(message for _, message in found)) == ALL
    assert consumers[1] in {consumer for consumer, _ in found[:COLD]}
    by_key = defaultdict(list)
    for _, message in found:
        by_key[message.partition_key()] += [each for each in numbers([message]) if 40 <= each < 65]
    assert kind == "Shared" or all(each == sorted(each) for each in by_key.values())
    wait_until(lambda: cold_property(site.rig, here.topic, name) is None)
    for consumer in consumers:
        consumer.close()


def test_a_subscription_that_is_not_durable_is_shared_too(site, second, history, name):
    request = {"type": pb.Subscribe.SHARED, "durable": False}
    with connected(site.gateway.port) as first, connected(second.port) as other:
        found = []
        for client in first, other:
            client.subscribe(
                history.trimmed, name, start=pb.MessageId(ledger=-1, entry=-1), **request
            )
            client.expect(Command.SUCCESS)
        for client in first, other, first:
            client.permit(1 if client is other or not found else 10)
            found.append(client.expect(Command.MESSAGE).id.entry)
    assert found == [0, 1, 2]


def test_an_exclusive_subscription_has_one_consumer_and_carries_on_anywhere(here, there, name):
    consumer = here.subscribe(name)
    consumer.acknowledge_cumulative(take(consumer, 45)[-1])
    with pytest.raises(pulsar.ConsumerBusy):
        there.subscribe(name)
    consumer.close()

    consumer = there.subscribe(name)
    assert numbers(take(consumer, len(ALL) - 45)) == ALL[45:]
    consumer.close()


def test_a_standby_at_another_gateway_takes_over_where_acknowledgements_ended(here, there, name):
    consumers = [side.subscribe(name, "Failover", receiver_queue_size=1) for side in (here, there)]
    while poll(consumers[0], 0.3):  # It may have been the active one only until the other came.
        pass
    for consumer in consumers:
        consumer.redeliver_unacknowledged_messages()
    found = share(consumers, 45)
    active = found[-1][0]
    active.close()

    [standby] = [each for each in consumers if each is not active]
    rest = numbers(take(standby, len(ALL) - len(found)))
    assert numbers(message for _, message in found) + rest == ALL
    standby.close()


@pytest.mark.parametrize("from_place", [50, len(ALL)], ids=["cold", "live"])
def test_a_seek_at_one_gateway_moves_the_consumers_of_all(site, here, there, name, from_place):
    options = {"receiver_queue_size": 1, "start_message_id_inclusive": True}
    consumers = [side.subscribe(name, "Shared", **options) for side in (here, there)]
    found = {numbers([each])[0]: here.seen(each) for _, each in share(consumers, from_place)}
    if from_place == len(ALL):
        wait_until(lambda: cold_property(site.rig, here.topic, name) is None)
        consumers[1].close()
        consumers[1] = there.subscribe(name, "Shared", **options)
    time.sleep(0.2)  # Clients group their acknowledgements for 100 ms.

    consumers[1].seek(there.id(found[42]))
    consumers[0].get_last_message_id()  # It waits for the reconnect, which empties the queue.

    assert sorted(numbers(each for _, each in share(consumers, len(ALL) - 42))) == ALL[42:]
    assert not any(map(poll, consumers))
    for consumer in consumers:
        consumer.close()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_consumers_carry_on_when_the_owner_fails(site, there, start_gateway, connect, name, how):
    owner = start_gateway(site.rig)
    options = {"receiver_queue_size": 1}
    lost = Side(None, there.topic, connect(owner.url), None).subscribe(name, "Shared", **options)
    survivor = there.subscribe(name, "Shared", **options)
    first = numbers(each for _, each in share([lost, survivor], 50))
    wait_until(lambda: stored_cursor(site.rig, there.topic, name).progress.first.entry >= 5)
    time.sleep(1.2)  # until all of that is saved
    saved = stored_cursor(site.rig, there.topic, name)

    owner.process.send_signal(how)
    rest = set()

    def has_all_that_is_cold():
        rest.update(numbers(each for _, each in share([survivor], 0)))
        return {*first, *rest} >= set(ALL[:COLD])

    wait_until(has_all_that_is_cold, interval=0)
    assert not rest & set(first)
    assert stored_cursor(site.rig, there.topic, name).owner != saved.owner

    wait_until(lambda: cold_property(site.rig, there.topic, name) is None)
    owner.process.send_signal(signal.SIGCONT)
    if how == signal.SIGSTOP:
        wait_until(lambda: owner.metric("cold_subscriptions") == 0)
    assert not stored_cursor(site.rig, there.topic, name).owed
    survivor.close()


def test_a_gateway_finds_a_broker_that_only_another_has_named(two_brokers, make_rig, start_gateway):
    rig = make_rig(two_brokers)
    topic = rig.topic()
    ledger, _ = rig.ledger(topic, 3)
    rig.run()
    rig.wait_until_trimmed(topic, ledger)
    two_brokers.move(topic, to=two_brokers.brokers[1])  # The service URL is the first's.
    with connected(start_gateway(rig).port) as client:
        client.send(Command.LOOKUP, pb.Lookup(topic=f"persistent://{topic}".encode(), request_id=1))
        url = client.expect(Command.LOOKUP_RESPONSE).url

    with connected(start_gateway(rig).port, proxy_to_broker_url=url) as client:
        client.subscribe(f"persistent://{topic}", "app")
        client.expect(Command.SUCCESS)
        client.permit(3)
        assert [client.expect(Command.MESSAGE).id.entry for _ in range(3)] == [0, 1, 2]


def test_a_cursor_that_the_first_release_kept_in_the_property_carries_on(site, here, name):
    reader = here.reader()
    ledger = here.drain(reader)[40]["id"][0]
    reader.close()
    here.subscribe(name, **LATEST).close()
    ledger = here.ledger(ledger)
    released = {"pass_id": "5f3a", "owed": [[ledger, 3, ledger, 4], [ledger, 18, ledger + 1, 0]]}
    path = f"{topic_path(here.topic)}/subscription/{name}/properties"
    site.rig.admin.put(path, json={PROPERTY: json.dumps(released)}).raise_for_status()

    consumer = here.subscribe(name, "Shared")

    assert numbers(take(consumer, 3)) == [43, 58, 59]
    consumer.close()


def test_a_consumer_that_leaves_at_once_causes_no_duplicates(site, twins, name):
    twins.publish(5)
    twins.cool()
    twins.publish(5)
    twins.mirror()
    with connected(site.gateway.port) as client:
        client.subscribe(twins.trimmed, name)
        client.expect(Command.SUCCESS)
    wait_until(lambda: not stored_cursor(site.rig, twins.trimmed, name).owner)
    direct = site.rig.client.subscribe(twins.trimmed, name)
    direct.acknowledge_cumulative(take(direct, 5)[-1])
    direct.close()
    twins.cool()
    twins.publish(1)
    twins.mirror()

    consumer = site.client.subscribe(twins.trimmed, name)

    assert numbers(take(consumer, 6)) == [0, 1, 2, 3, 4, 10]
    consumer.unsubscribe()
    assert not [key for key in site.rig.objects("gateway/") if name in key]


def test_a_listener_that_the_broker_does_not_know_is_refused(site, history):
    request = pb.Lookup(topic=history.trimmed.encode(), request_id=1, listener_name="nowhere")
    broker_port = int(site.rig.settings["pulsar"]["service_url"].rpartition(":")[2])
    answers = []
    for port in broker_port, site.gateway.port:
        with connected(port) as client:
            client.send(Command.LOOKUP, request)
            answers.append(client.expect(Command.LOOKUP_RESPONSE))
    assert answers[0] == answers[1]
    assert answers[0].result == pb.LookupResponse.FAILED
