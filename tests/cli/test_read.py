"""`offloader read`: its lines, its range, and following."""

import base64
import json
from datetime import datetime

import pytest


@pytest.fixture
def history(rig):
    topic = rig.topic()
    rig.ledger(topic, 4)
    cold, _ = rig.ledger(topic, 6, batch=3)
    rig.publish(topic, 3)
    before = rig.read_stock(topic)
    rig.run()
    rig.wait_until_trimmed(topic, cold)
    return topic, before


def millis(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


def test_each_line_has_the_fields_that_a_stock_reader_saw(rig, history):
    topic, before = history

    lines = rig.cli("read", f"persistent://{topic}").lines

    for line in lines:
        line |= {name: millis(line[name]) for name in ("publish_time", "event_time")}
    assert lines == [
        {
            "id": ":".join(map(str, message["id"])),
            "value": message["data"].decode(),
            **{name: message[name] for name in ("topic", "key", "properties")},
            **{name: message[name] for name in ("publish_time", "event_time")},
        }
        for message in before
    ]


def test_from_to_and_limit(rig, history):
    topic, _ = history
    lines = rig.cli("read", topic).lines

    def read(*arguments):
        return rig.cli("read", topic, *arguments).lines

    assert read("--from", lines[5]["id"], "--to", lines[10]["id"]) == lines[5:11]
    assert read("--to", lines[7]["id"]) == lines[:8]
    assert read("--from", lines[11]["id"]) == lines[11:]
    assert read("--from", "earliest", "--to", "latest") == lines
    assert read("--from", "latest") == read("--to", "earliest") == read("--limit", 0) == []
    assert read("--limit", 6) == lines[:6]
    since, until = lines[4]["publish_time"], lines[10]["publish_time"]
    assert read("--from", since, "--to", until) == lines[4:10]
    assert read("--from", "2h ago") == lines
    assert "after --to" in rig.cli("read", topic, "--from", until, "--to", since, expect=2).err


def test_cold_only_needs_no_broker(rig, history):
    topic, before = history
    del rig.settings["pulsar"]
    rig.configure()

    assert rig.values(topic, "--cold-only") == [message["data"] for message in before[:10]]
    [generation] = rig.cli("ls", topic, "--json").json["generations"]
    assert [each["messages"] for each in generation["partitions"][0]["segments"]] == [4, 6]
    assert topic in rig.cli("ls").out


def test_bytes_that_are_not_text_are_base64_and_controls_are_escaped(rig):
    topic = rig.topic()
    producer = rig.client.create_producer(topic)
    producer.send(b"\xff\x00")
    producer.send("\x1b[31m\u202e订单".encode())

    result = rig.cli("read", topic)

    binary, control = result.lines
    assert base64.b64decode(binary["value_base64"]) == b"\xff\x00"
    assert (binary["key"], binary["event_time"], "value" in binary) == (None, None, False)
    assert control["value"] == "\x1b[31m\u202e订单"
    assert "订单" in result.out
    assert result.out.replace("\n", "").isprintable()


def test_an_id_names_its_partition(rig):
    topic = rig.topic(partitions=2)
    rig.publish(f"{topic}-partition-0", 2)
    sent = rig.publish(f"{topic}-partition-1", 3, batch=3)
    second = rig.cli("read", topic).lines[3]["id"]

    assert rig.values(topic, "--from", second) == sent[1:]
    rig.retain()
    assert "Restored 2" in rig.cli("restore", topic, "--into", f"{topic}-2", "--to", second).out
    assert "one partition" in rig.cli("read", topic, "--from", "5:0:-1:-1", expect=2).err
    other = rig.cli("read", f"{topic}-partition-0", "--from", "5:0:1:-1", expect=2)
    assert "is of partition 1" in other.err
    assert "no partition 7" in rig.cli("read", f"{topic}-partition-7", expect=2).err


def test_follow_goes_on_from_cold_to_live(rig, history):
    topic, before = history
    with rig.spawn("read", topic, "--follow", "--limit", len(before) + 2) as process:
        for _ in before:
            process.stdout.readline()
        live = rig.publish(topic, 2)

        assert [json.loads(line)["value"].encode() for line in process.stdout] == live
        assert process.wait(60) == 0


def test_a_closed_pipe_ends_it_quietly(rig):
    topic = rig.topic()
    rig.ledger(topic, 3000, batch=500, size=200)
    rig.run()

    with rig.spawn("read", topic) as process:
        process.stdout.readline()
        process.stdout.close()

        assert (process.wait(60), process.stderr.read()) == (0, "")
