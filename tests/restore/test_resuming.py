"""However a restore is interrupted, the target ends with each message once."""

import itertools
import random
import threading

import pytest

from offloader.wire.commands_pb2 import Command
from tests.restore.restoring import (
    archive,
    contents,
    format_id,
    java_contents,
    read_map,
    restore,
    set_policy,
    subscriptions,
)
from tests.support.topics import topic_path, wait_until


def at_receipt(proxy, number, fault):
    """Run `fault` in place of passing on that receipt."""
    receipts = itertools.count(1)

    def rewrite(frame):
        if frame.command.type == Command.SEND_RECEIPT and next(receipts) == number:
            return fault(frame)
        return frame

    proxy.rewrite = rewrite


def kill_at_receipt(rig, proxy, number, *arguments):
    reached = threading.Event()

    def stall(_frame):
        proxy.mute()
        reached.set()

    at_receipt(proxy, number, stall)
    rig.configure(pulsar={"service_url": proxy.service_url})
    with rig.spawn("restore", *arguments) as process:
        wait_until(lambda: reached.is_set() or process.poll() is not None)
        assert process.poll() is None, process.stderr.read()
    proxy.cut()


@pytest.mark.parametrize("fault", ["lost receipt", "cut", "unload"])
def test_it_carries_on_by_itself_with_deduplication_on(rig, broker_proxy, fault):
    rig.retain()
    topic, into = rig.topic(held=False), f"{rig.namespace}/again"
    for _ in range(2):  # The same name and sequence ids twice.
        rig.publish(topic, 600, producer_name="shop")
    archive(rig, topic)
    set_policy(rig, "deduplication", True)

    def unload(frame):
        rig.admin.put(f"{topic_path(into)}/unload").raise_for_status()
        return frame

    faults = {"lost receipt": lambda _: None, "cut": lambda _: broker_proxy.cut(), "unload": unload}
    at_receipt(broker_proxy, 5, faults[fault])
    rig.configure(pulsar={"service_url": broker_proxy.service_url})

    assert restore(rig, topic, into, "--json").json["messages"] == 1200

    assert len(broker_proxy.sent(Command.PRODUCER)) > 1
    assert contents(rig.read_stock(into)) == contents(rig.read_stock(topic))


def test_a_killed_append_resumes_among_other_messages(rig, broker_proxy, tmp_path):
    rig.retain()
    topic, into = rig.topic(held=False), rig.topic("again", held=False)
    values = rig.publish(topic, 1500)
    archive(rig, topic)
    set_policy(rig, "deduplication", True)
    others = rig.publish(into, 2)
    # A relative time means another time at each attempt.
    options = ["--append", "--from", "1h ago", "--id-map", tmp_path / "ids"]

    kill_at_receipt(rig, broker_proxy, 20, topic, "--into", into, *options)
    others += rig.publish(into, 2)
    assert "unfinished restore" in restore(rig, topic, into, "--append", expect=2).text
    result = restore(rig, topic, into, *options, "--json").json

    assert 0 < result["partitions"][0]["entries_before"] < 1500
    stored = rig.read_stock(into)
    restored = [each for each in stored if each["data"] not in others]
    assert [each["data"] for each in restored] == values
    assert len(stored) == 1504
    assert read_map(tmp_path / "ids") == [
        (format_id(old["id"]), format_id(new["id"]))
        for old, new in zip(rig.read_stock(topic), restored, strict=True)
    ]


def test_it_resumes_inside_a_chunked_message(rig, java, broker_proxy):
    rig.retain()
    topic, into = rig.topic(held=False), f"{rig.namespace}/again"
    with java.producer(topic, chunk_size=1000) as producer:
        producer.send(random.Random(1).randbytes(4500), b"after")
    archive(rig, topic)
    at_receipt(broker_proxy, 1, lambda _: broker_proxy.cut())
    rig.configure(pulsar={"service_url": broker_proxy.service_url})

    restore(rig, topic, into)

    original, restored = java.read(topic), java.read(into)
    assert java_contents(restored) == java_contents(original)
    assert [each.id.entry for each in restored] == [each.id.entry for each in original]


def test_what_was_consumed_and_deleted_is_not_sent_again(rig, broker_proxy):
    topic, into = rig.topic(), rig.topic("again", held=False)
    values = rig.publish(topic, 10)
    archive(rig, topic)
    subscription = f"{topic_path(into)}/subscription/app"
    rig.admin.put(subscription).raise_for_status()

    def consume_all():
        rig.admin.post(f"{subscription}/skip_all").raise_for_status()
        return rig.seal(into)

    kill_at_receipt(rig, broker_proxy, 1, topic, "--into", into)
    consume_all()
    assert restore(rig, topic, into, "--json").json["messages"] == 9
    assert [each["data"] for each in rig.read_stock(into)][-9:] == values[1:]
    assert subscriptions(rig, into) == ["app"]

    rig.wait_until_trimmed(into, consume_all())
    again = restore(rig, topic, into)
    assert "Restored 0 messages" in again.text
    assert "done before" in again.text
