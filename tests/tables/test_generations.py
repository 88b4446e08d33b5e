"""A topic that was deleted and made again never hides its earlier history."""

import json

import pulsar
import pytest
from pulsar.schema import AvroSchema, Integer, Record, String

import offloader
from tests.support.tables import go_cold, values
from tests.support.topics import topic_path


class Old(Record):
    name = String()


class New(Record):
    age = Integer()


def delete(rig, topic):
    go_cold(rig, topic)
    rig.admin.delete(topic_path(topic), params={"force": True}).raise_for_status()


def test_every_way_of_reading_tells_of_it_and_can_read_it(rig, caplog):
    topic = rig.topic()
    old = rig.publish(topic, 5)
    file = rig.folder / "checkpoint"
    assert rig.values(topic, "--checkpoint", file, "--limit", 2) == old[:2]
    delete(rig, topic)
    new = rig.publish(rig.topic(held=False), 3)
    count = f'select count(*) n from "{topic}"'

    for _ in ("before a run has met the new one", "after"):
        for result in (rig.cli("read", topic), rig.cli("sql", count)):
            assert result.err.count("also has generation 1") == 1
        for generation, expected in [(1, old), (2, new), ("all", old + new)]:
            assert rig.values(topic, "--generation", generation) == expected
            result = rig.cli("sql", count, "--json", "--generation", generation)
            assert (result.lines, result.err) == ([{"n": len(expected)}], "")
        rig.run()

    lines = rig.cli("read", f"{rig.namespace}/*", "--generation", "all").lines
    assert [line["generation"] for line in lines] == [1] * 5 + [2] * 3
    by_id = rig.cli("read", topic, "--generation", "all", "--from", lines[0]["id"], expect=2)
    assert "one generation" in by_id.err
    resumed = ("--checkpoint", file, "--generation", "all", "--limit", 2)
    assert [rig.values(topic, *resumed) for _ in range(4)] == [
        *(old[2:4], [old[4], new[0]], new[1:], [])
    ]
    assert json.loads(file.read_text())["checkpoint"] == 2
    assert rig.values(topic, "--checkpoint", file) == []
    caplog.clear()
    with rig.connect() as client:
        assert values(client.scan(topic)) == new
        assert "also has generation 1" in caplog.text
        assert values(client.scan(topic, generation="all", follow=True, end="latest")) == old + new
        splits = client.splits(topic, generation="all")
        assert [(each.generation, values(each.read())) for each in splits] == [(1, old), (2, new)]
        with pytest.raises(offloader.UsageError, match="one generation"):
            client.create_reader(topic, pulsar.MessageId.earliest, generation="all")

    rig.cli("purge", topic, "--generation", 1, "--yes")
    assert rig.cli("read", topic).err == ""


def test_each_generation_is_decoded_by_its_own_schemas(rig):
    def send(record):
        producer = rig.client.create_producer(rig.topic(), schema=AvroSchema(type(record)))
        producer.send(record)
        producer.close()

    topic = f"{rig.namespace}/orders"
    send(Old(name="a"))
    delete(rig, topic)
    send(New(age=3))

    lines = rig.cli("read", topic, "--generation", "all").lines
    assert [line["value"] for line in lines] == [{"name": "a"}, {"age": 3}]
    with rig.connect() as client:
        rows = client.sql(f'select __generation g, name, age from "{topic}"', generation="all")
        assert rows.read_all().to_pylist() == [
            {"g": 1, "name": "a", "age": None},
            {"g": 2, "name": None, "age": 3},
        ]


@pytest.mark.parametrize("partitions", [(0, 2), (2, 0)], ids=["gained", "lost"])
def test_a_checkpoint_is_refused_on_a_generation_with_other_partitions(rig, partitions):
    topic, resumed = rig.topic(partitions=partitions[0]), ("--checkpoint", rig.folder / "at")
    first = f"{topic}-partition-0" if partitions[0] else topic
    old = rig.publish(first, 3)
    assert rig.values(topic, *resumed, "--limit", 1) == old[:1]
    go_cold(rig, first)
    path = topic_path(topic) + ("/partitions" if partitions[0] else "")
    rig.admin.delete(path, params={"force": True}).raise_for_status()
    new = rig.publish(rig.topic(partitions=partitions[1], held=False), 1)

    assert "--generation 1" in rig.cli("read", topic, *resumed, expect=2).err
    assert rig.values(topic, *resumed, "--generation", "all") == old[1:] + new
    assert rig.values(topic, *resumed) == []
