"""Topics that are terminated, empty, typed, or made again under the same name."""

import json

from offloader.topics import Topic
from tests.support.fault_proxy import FaultProxy
from tests.support.topics import create_topic, topic_path


def test_an_empty_topic_is_held_and_reads_as_nothing(rig):
    topic = rig.topic()

    assert rig.run()["ledgers"] == 0
    assert rig.values(topic) == rig.values(topic, "--cold-only") == rig.read(topic) == []


def test_the_last_ledger_of_a_terminated_topic_is_offloaded_once(rig):
    rig.policy(older_than="1h")
    topic = rig.topic()
    sent = rig.publish(topic, 7, batch=3)
    rig.admin.post(f"{topic_path(topic)}/terminate").raise_for_status()

    assert [rig.run()["messages"] for _ in range(2)] == [7, 0]
    assert rig.values(topic) == rig.values(topic, "--cold-only") == sent


def test_a_topic_terminated_with_its_open_ledger_empty_is_read_whole(rig):
    topic = rig.topic()
    _, sent = rig.ledger(topic)
    rig.admin.post(f"{topic_path(topic)}/terminate").raise_for_status()

    assert rig.values(topic) == [message["data"] for message in rig.read(topic)] == sent


def test_a_topic_made_again_with_fewer_partitions_is_a_new_generation(rig):
    topic = rig.topic(partitions=3)
    old = [value for i in range(3) for value in rig.ledger(f"{topic}-partition-{i}", 2)[1]]
    rig.run()
    rig.admin.delete(f"{topic_path(topic)}/partitions?force=true").raise_for_status()
    assert rig.values(topic) == old

    create_topic(rig.admin, topic, partitions=1)
    new = rig.publish(topic, 2)
    unmet = rig.cli("read", topic)
    assert (len(unmet.lines), "also has generation 1" in unmet.err) == (2, True)
    assert "stays in the archive as generation 1" in rig.cli("run").text
    new += rig.ledger(f"{topic}-partition-0", 2)[1]
    assert rig.cli("run", "--quiet").text == ""

    generations = rig.cli("ls", "--json").json["generations"]
    summary = [
        (each["generation"], each["partition_count"], each["messages"]) for each in generations
    ]
    assert summary == [(1, 3, 6), (2, 1, 4)]
    assert rig.values(topic) == rig.values(topic, "--cold-only") == new
    assert rig.values(topic, "--generation", 1) == old
    assert [message["data"] for message in rig.read(topic, generation=1)] == old
    assert "It has: 1, 2" in rig.cli("read", topic, "--generation", 3, expect=2).err


def test_a_partition_deleted_on_its_own_leaves_a_gap_that_runs_report(rig):
    topic = rig.topic(partitions=2)
    rig.publish(f"{topic}-partition-1", 3)
    rig.run()
    rig.admin.delete(f"{topic_path(topic)}-partition-1?force=true").raise_for_status()

    assert "partition-1 has a gap: at least 3 entries" in rig.cli("run", expect=4).text
    assert "no partition 7" in rig.cli("gaps", "ack", f"{topic}-partition-7", expect=2).text
    rig.cli("gaps", "ack", topic)
    assert rig.cli("run", "--quiet").text == ""


def test_a_new_creation_time_on_a_topic_that_survived_stops_the_run(rig):
    topic = rig.topic()
    [key] = rig.objects("catalog/topics/")
    record = json.loads(rig.get(key))
    record["generations"][0]["created_at"]["-1"] -= 1
    rig.put(key, json.dumps(record))
    ledger, _ = rig.ledger(topic)

    assert "new creation time" in rig.cli("run", expect=1).err
    assert ledger in rig.hot_ledgers(topic)


def test_each_schema_version_is_stored_before_the_segment_that_uses_it(rig, java):
    topic = rig.topic()
    fields = [{"name": "id", "type": "int"}, {"name": "note", "type": "string", "default": ""}]
    definitions = [
        {"type": "record", "name": "Order", "fields": fields[:count]} for count in (1, 2)
    ]
    for definition in definitions:
        with java.producer(topic, schema_type="AVRO", schema=json.dumps(definition)) as producer:
            producer.send(b"\x02\x00")
    rig.seal(topic)

    with FaultProxy(rig.s3.endpoint_url) as proxy:
        rig.configure(store={"endpoint_url": proxy.url})
        rig.run()
        writes = [each.key.split("/")[2:4] for each in proxy.requests if each.method == "PUT"]
        with rig.context() as context:
            catalog = context.catalog
            [segment] = catalog.partition(Topic.parse(topic), 1).segments()
            stored = [catalog.schema(bytes.fromhex(v), h) for v, h in segment.schemas.items()]

    first_segment = [folder for folder, _ in writes].index("data")
    assert writes[:first_segment].count(["catalog", "schemas"]) == 2
    assert [json.loads(schema.data) for schema in stored] == definitions
