"""Live traffic never depends on the store."""

import pulsar
import pytest

from offloader.gateway.health import Health, health_checks
from tests.gateway.comparing import Side, assert_nothing_comes, cool, numbers, read, take
from tests.support.fault_proxy import INTERNAL_ERROR, Fault, FaultProxy
from tests.support.topics import wait_until

EARLIEST = pulsar.MessageId.earliest
LATEST = {"initial_position": pulsar.InitialPosition.Latest}


def test_it_starts_with_the_store_down_and_serves_history_once_that_is_back(
    rig, s3, start_gateway, connect
):
    archived, untrimmed = rig.topic("archived"), rig.topic("untrimmed")
    cool(rig, archived)
    plain = rig.topic("plain", held=False)
    with FaultProxy(s3.endpoint_url) as proxy:
        rig.configure(store={"endpoint_url": proxy.url, "timeout": "2s"})
        proxy.inject(INTERNAL_ERROR)
        gateway = start_gateway(rig)
        client = connect(gateway.url)
        assert gateway.metric("store_down") == 1

        live = []
        for topic in (archived, untrimmed, plain):
            side = Side(None, topic, client, None)
            consumers = [side.subscribe("live", **LATEST), side.reader(pulsar.MessageId.latest)]
            if topic != archived:
                consumers += [side.subscribe("all"), side.reader()]
            live.append((topic, client.create_producer(topic), consumers))
        cold = client.create_reader(archived, EARLIEST)

        for number in (5, 6):
            for topic, producer, consumers in live:
                producer.send(b"", properties={"n": str(number)})
                for each in consumers:
                    if isinstance(each, pulsar.Reader):
                        assert read(each, 1) == [number]
                    else:  # After the unload, it is sent 5 again.
                        wait_until(lambda: numbers(take(each, 1)) == [number])  # noqa: B023
                if number == 5:
                    rig.seal(topic)
        assert_nothing_comes(cold)
        wait_until(lambda: gateway.metric("stalled_subscriptions") == 1)
        assert [gateway.get(path).status_code for path in ("/livez", "/readyz", "/healthz")] == [
            200
        ] * 3

        proxy.heal()
        assert read(cold, 7) == list(range(7))
        wait_until(lambda: gateway.metric("store_down") == 0)


def test_it_notices_a_store_that_hangs_and_does_not_wait_for_it_to_stop(
    rig, s3, start_gateway, connect
):
    topic = rig.topic()
    cool(rig, topic)
    with FaultProxy(s3.endpoint_url) as proxy:
        rig.configure(store={"endpoint_url": proxy.url, "timeout": "10m"})
        gateway = start_gateway(rig)
        side = Side(None, topic, connect(gateway.url), None)
        consumer = side.subscribe("owner")
        take(consumer, 5)
        proxy.inject(Fault.STALL)
        assert_nothing_comes(side.reader(pulsar.MessageId.latest))
        wait_until(lambda: gateway.metric("store_down") == 1)

        assert gateway.stop() == 0
        assert "cannot save its progress" in gateway.log.read_text()


@pytest.mark.parametrize(
    ("health", "failing"),
    [
        (Health.STARTING, ["/readyz", "/healthz"]),
        (Health.SERVING, []),
        (Health.STOPPING, ["/readyz", "/healthz"]),
        (Health.STUCK, ["/livez", "/readyz", "/healthz"]),
    ],
)
def test_only_one_that_is_stuck_is_to_be_restarted(health, failing):
    assert [path for path, check in health_checks(lambda: health).items() if check()] == failing
