"""What Pulsar's Python Reader does by itself, so that it is not taken for the gateway's doing."""

import pulsar
import pytest

from offloader.wire.commands_pb2 import Command
from tests.support.topics import wait_until


@pytest.fixture(autouse=True)
def quiet_gateway():
    """There is none."""


def test_python_itself_repeats_a_batch_when_it_reconnects(rig, connect, broker_proxy):
    """On the broker itself, with no gateway. The manual and the soak allow it until this fails."""
    topic, sent = rig.topic("orders"), []
    rig.retain()
    client = connect(rig.settings["pulsar"]["service_url"])
    batching = client.create_producer(
        topic, batching_enabled=True, batching_max_publish_delay_ms=60_000
    )
    for value in b"a", b"b":
        batching.send_async(value, None)
    batching.flush()
    client.create_producer(topic).send(b"c")
    broker_proxy.rewrite = lambda frame: sent.append(frame.command.type) or frame
    reader = connect(broker_proxy.service_url).create_reader(topic, pulsar.MessageId.earliest)
    values = [reader.read_next().data() for _ in range(2)]
    wait_until(lambda: sent.count(Command.MESSAGE) == 2)
    assert reader.has_message_available()  # If it must ask, the answer comes after the message.

    broker_proxy.cut()
    wait_until(lambda: len(broker_proxy.sent(Command.SUBSCRIBE)) == 2)

    values += [reader.read_next(30_000).data() for _ in range(3)]
    assert values == [b"a", b"b", b"a", b"b", b"c"]
