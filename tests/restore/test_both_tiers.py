"""A restore has all that `read` shows, or says where it ends."""

import json

from tests.restore.restoring import archive, avro, contents, format_id, restore, set_policy
from tests.restore.test_resuming import kill_at_receipt
from tests.support.tables import go_cold
from tests.support.topics import topic_path


def data(rig, topic):
    return [each["data"] for each in rig.read_stock(topic)]


def test_it_covers_cold_and_hot_unless_told_otherwise(rig, two_tiers):
    topic, before = two_tiers
    rig.retain()

    whole = restore(rig, topic, f"{topic}-whole", "--from", "yesterday", "--to", "in 1m", "--json")
    assert (whole.json["messages"], whole.json["findings"]) == (21, [])
    assert contents(rig.read_stock(f"{topic}-whole")) == contents(before)

    hot = ["--from", format_id(before[14]["id"]), "--to", format_id(before[18]["id"])]
    [planned] = restore(rig, topic, f"{topic}-hot", *hot, "--dry-run", "--json").json["partitions"]
    assert planned["planned"]["messages"] == 5
    assert planned["planned"]["bytes"] > 0
    restore(rig, topic, f"{topic}-hot", *hot)
    assert contents(rig.read_stock(f"{topic}-hot")) == contents(before[14:19])

    cold = restore(rig, topic, f"{topic}-cold", "--cold-only").text
    assert "Restored 13 messages" in cold
    assert "Its history there ends at 20" in cold
    assert "Restored 8 messages" in restore(rig, topic, f"{topic}-cold").text
    assert contents(rig.read_stock(f"{topic}-cold")) == contents(before)


def test_a_resumed_restore_ends_where_each_partition_did_at_first(rig, broker_proxy):
    rig.retain()
    topic, into = rig.topic(partitions=3), f"{rig.namespace}/again"
    partitions = [f"{topic}-partition-{index}" for index in range(3)]
    sent = [rig.publish(partitions[0], 5), rig.publish(partitions[1], 5), []]
    kill_at_receipt(rig, broker_proxy, 1, topic, "--into", into)
    for partition in partitions:
        rig.publish(partition, 2)
    archive(rig, topic, 3)

    restore(rig, topic, into)

    assert [data(rig, f"{into}-partition-{index}") for index in range(3)] == sent
    assert restore(rig, topic, into, "--json").json["messages"] == 6


def test_what_the_broker_loses_between_two_attempts_is_a_gap(rig, broker_proxy):
    rig.retain()
    topic, into = rig.topic(), f"{rig.namespace}/again"
    rig.publish(topic, 5)
    kill_at_receipt(rig, broker_proxy, 1, topic, "--into", into)
    rig.admin.delete(topic_path(topic), params={"force": True}).raise_for_status()

    assert "when this restore began" in restore(rig, topic, into, expect=4).text
    restore(rig, topic, into, "--skip-gaps")


def test_appending_a_topic_to_itself_ends_and_repeats_it_once(rig):
    rig.retain()
    topic = rig.topic()
    sent = rig.publish(topic, 3)

    for _ in range(2):
        restore(rig, topic, topic, "--append")

    assert data(rig, topic) == sent * 2


def test_a_schema_that_only_the_broker_has_is_registered(rig, java):
    rig.retain()
    topic, into = rig.topic(), rig.topic("again", held=False)
    with java.producer(topic, schema_type="AVRO", schema=avro("a")) as producer:
        producer.send(b"\0")
    java.producer(into, schema_type="AVRO", schema=avro("z")).close()

    restore(rig, topic, into)

    assert [int.from_bytes(each.schema_version) for each in java.read(into)] == [1]
    stored = rig.admin.get(f"/admin/v2/schemas/{into}/schema/1").json()
    assert json.loads(stored["data"]) == json.loads(avro("a"))


def test_it_does_not_guess_between_generations(rig, broker_proxy, tmp_path):
    topic, into = rig.topic(), f"{rig.namespace}/again"
    old = rig.publish(topic, 4)
    go_cold(rig, topic)
    rig.admin.delete(topic_path(topic), params={"force": True}).raise_for_status()
    rig.retain()
    set_policy(rig, "deduplication", True)
    assert "ends at" in restore(rig, topic, into, "--dry-run").text
    new = rig.publish(rig.topic(held=False), 3)
    assert "other messages" in restore(rig, topic, topic, expect=2).text

    for _ in ("before a run has met the new one", "after"):
        refusal = restore(rig, topic, into, expect=2).text
        assert "generation 1 has 4 messages" in refusal
        assert "generation 2 has 0 messages in the bucket, and is the one on the broker" in refusal
        restore(rig, topic, f"{into}-2", "--generation", 2)
        assert data(rig, f"{into}-2") == new
        rig.run()

    options = ["--generation", "all", "--id-map", tmp_path / "ids"]
    kill_at_receipt(rig, broker_proxy, 5, topic, "--into", into, *options)
    for _ in range(2):
        restore(rig, topic, into, *options)
    assert data(rig, into) == old + new
    mapped = map(json.loads, (tmp_path / "ids").read_text().splitlines())
    assert [line["generation"] for line in mapped] == [1] * 4 + [2] * 3


def test_a_resumed_restore_leaves_out_no_partition_in_silence(rig, broker_proxy):
    rig.retain()
    topic, into = rig.topic(partitions=2), f"{rig.namespace}/again"
    sent = [rig.publish(f"{topic}-partition-{index}", 3) for index in range(2)]
    kill_at_receipt(rig, broker_proxy, 1, topic, "--into", into)
    # As the broker does with an idle one, if the attempt ended before it had subscribed there.
    rig.admin.delete(topic_path(f"{into}-partition-1"), params={"force": True}).raise_for_status()
    rig.admin.post(f"{topic_path(topic)}/partitions", json=3).raise_for_status()

    assert "more partitions than" in restore(rig, topic, into).text

    assert [data(rig, f"{into}-partition-{index}") for index in range(2)] == sent


def test_the_lost_end_of_an_earlier_generation_is_a_gap_before_a_run_records_it(rig):
    rig.retain()
    topic, into = rig.topic(), f"{rig.namespace}/again"
    _, old = rig.ledger(topic, 2)
    rig.publish(topic, 2)
    rig.run()
    rig.admin.delete(topic_path(topic), params={"force": True}).raise_for_status()
    new = rig.publish(rig.topic(held=False), 1)
    rig.cli("read", topic, "--generation", "all", expect=4)

    assert "has a gap" in restore(rig, topic, into, "--generation", "all", expect=4).text
    restore(rig, topic, into, "--generation", "all", "--skip-gaps")
    assert data(rig, into) == old + new
