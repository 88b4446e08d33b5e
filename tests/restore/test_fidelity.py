"""Stock readers see on the restored topic what they saw on the original."""

import json
import random
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from tests.restore.restoring import (
    archive,
    avro,
    contents,
    exists,
    format_id,
    java_contents,
    read_map,
    restore,
    subscriptions,
)
from tests.support.stack import create_namespace, stock_client
from tests.support.topics import set_retention


def noise(size):
    return random.Random(size).randbytes(size)


def test_each_partition_comes_back_with_a_map_of_its_ids(rig, tmp_path):
    rig.retain()
    topic, into = rig.topic(partitions=2, held=False), f"{rig.namespace}/again"
    rig.publish(f"{topic}-partition-0", 20, batch=6)
    rig.publish(f"{topic}-partition-1", 9)
    archive(rig, topic, 2)
    bucket = rig.objects()

    planned = restore(rig, topic, into, "--dry-run", "--json").json
    assert [each["planned"]["messages"] for each in planned["partitions"]] == [20, 9]
    assert planned["creates_topic"]
    assert not exists(rig, into)

    assert "Restored 29 messages" in restore(rig, topic, into, "--id-map", tmp_path / "ids").text
    assert restore(rig, topic, into, "--json").json["messages"] == 0
    pairs = []
    for index in range(2):
        old, new = (rig.read_stock(f"{name}-partition-{index}") for name in (topic, into))
        assert contents(new) == contents(old)
        assert subscriptions(rig, f"{into}-partition-{index}") == []
        pairs += [(format_id(a["id"]), format_id(b["id"])) for a, b in zip(old, new, strict=True)]
    assert read_map(tmp_path / "ids") == pairs
    assert rig.objects() == bucket


def test_every_kind_of_entry_comes_back_and_stays_in_this_cluster(rig, java):
    rig.retain()
    topic, into = rig.topic(held=False), f"{rig.namespace}/again"
    rich = {"value": b"v", "key_bytes": b"\xff\0", "ordering_key": b"\x01", "event_time": 5}
    for options in (
        {"batch_size": 3, "compression": "ZLIB"},
        {"batch_size": 3, "encrypted": True},
        {"compression": "LZ4"},
    ):
        with java.producer(topic, **options) as producer:
            producer.send(b"one", b"", rich | {"properties": {"a": "é"}})
    for encrypted in (False, True):
        with java.producer(topic, chunk_size=1000, encrypted=encrypted) as producer:
            producer.send(noise(3500))
    with java.producer(topic) as producer:
        for end in ("commit", "abort"):
            transaction = java.begin()
            producer.send(end.encode(), transaction=transaction)
            getattr(transaction, end)()
        producer.send(None, {"value": b"late", "deliver_at": 4_000_000_000_000})
    original = java.read(topic)
    assert len(original) == 14
    archive(rig, topic)

    restore(rig, topic, into)
    restore(rig, topic, f"{into}-everywhere", "--replicate")

    restored = java.read(into)
    assert java_contents(restored) == java_contents(original)
    assert {(*each.replicate_to, each.transaction) for each in restored} == {("__local__", None)}
    assert not any(each.replicate_to for each in java.read(f"{into}-everywhere"))


def test_schemas_are_registered_in_order_and_renumbered(rig, java):
    rig.retain()
    topic, into = rig.topic(held=False), rig.topic("again", held=False)
    definitions = [avro("a"), avro("a", "b")]
    for definition in definitions:
        with java.producer(topic, schema_type="AVRO", schema=definition) as producer:
            producer.send(b"\0\0")
    java.producer(into, schema_type="AVRO", schema=avro("z")).close()
    archive(rig, topic)

    restore(rig, topic, into)

    versions = [int.from_bytes(each.schema_version) for each in java.read(into)]
    assert versions == [1, 2]
    stored = [rig.admin.get(f"/admin/v2/schemas/{into}/schema/{n}").json() for n in versions]
    assert [json.loads(each["data"]) for each in stored] == list(map(json.loads, definitions))

    other = rig.topic("text", held=False)
    java.producer(other, schema_type="STRING").close()
    assert "ALWAYS_COMPATIBLE" in restore(rig, topic, other, expect=2).text
    assert java.read(other) == []
    assert subscriptions(rig, other) == []


def test_a_reused_version_number_keeps_each_of_its_meanings(rig, java):
    rig.retain()
    topic, into = rig.topic(held=False), rig.topic("again", held=False)
    definitions = [avro("a"), avro("a", "b")]
    for definition in definitions:
        rig.admin.delete(f"/admin/v2/schemas/{topic}/schema?force=true")
        with java.producer(topic, schema_type="AVRO", schema=definition) as producer:
            producer.send(b"\0\0")
        archive(rig, topic)
    assert [int.from_bytes(each.schema_version) for each in java.read(topic)] == [0, 0]

    restore(rig, topic, into)

    versions = [int.from_bytes(each.schema_version) for each in java.read(into)]
    stored = [rig.admin.get(f"/admin/v2/schemas/{into}/schema/{n}").json() for n in versions]
    assert [json.loads(each["data"]) for each in stored] == list(map(json.loads, definitions))


def test_a_range_may_cut_through_batches(rig, java, tmp_path):
    rig.retain()
    topic = rig.topic(held=False)
    for compression in ("ZSTD", "NONE"):
        with java.producer(topic, batch_size=5, compression=compression) as producer:
            producer.send(*({"value": noise(n), "key": str(n)} for n in range(1, 6)))
    original = java.read(topic)
    archive(rig, topic)

    def unbatched(messages):
        return [replace(each, batch_size=0) for each in java_contents(messages)]

    for first, last in [(2, 7), (1, 1)]:
        into, wanted = f"{rig.namespace}/from-{first}", original[first : last + 1]
        bounds = ["--from", format_id(wanted[0].id), "--to", format_id(wanted[-1].id)]
        restore(rig, topic, into, *bounds, "--id-map", tmp_path / "ids")
        restored = java.read(into)
        assert unbatched(restored) == unbatched(wanted)
        assert read_map(tmp_path / "ids") == [
            (format_id(old.id), format_id(new.id))
            for old, new in zip(wanted, restored, strict=True)
        ]


def test_a_range_through_chunks_or_by_time_holds_what_read_shows(rig, java):
    rig.retain()
    topic = rig.topic(held=False)
    with java.producer(topic, chunk_size=1000) as producer:
        for size in (3500, 10, 3501):
            producer.send(noise(size))
    original = java.read(topic)
    archive(rig, topic)

    inside_last = original[2].id._replace(entry=original[2].id.entry - 1)
    bounds = ["--from", format_id(original[0].id), "--to", format_id(inside_last)]
    restore(rig, topic, f"{topic}-by-id", *bounds)
    assert java_contents(java.read(f"{topic}-by-id")) == java_contents(original[:2])

    since = original[2].publish_time
    instant = datetime.fromtimestamp(since / 1000, UTC).isoformat(timespec="milliseconds")
    restore(rig, topic, f"{topic}-by-time", "--from", instant)
    wanted = [each for each in original if each.publish_time >= since]
    assert java_contents(java.read(f"{topic}-by-time")) == java_contents(wanted)


@pytest.fixture
def stock_size_limit_afterwards(pulsar_urls):
    """pulsar-client applies the limit of the broker that it met last to the whole process."""
    yield
    client = stock_client(pulsar_urls.service_url)
    client.get_topic_partitions("persistent://public/default/any")
    client.close()


@pytest.mark.usefixtures("stock_size_limit_afterwards")
def test_a_destroyed_cluster_is_restored_from_the_bucket(make_rig, own_pulsar):
    rig = make_rig(own_pulsar)
    topic = rig.topic()
    values = rig.publish(topic, 30, batch=4) + rig.publish(topic, 1, size=100_000)
    original = rig.read_stock(topic)
    archive(rig, topic)

    own_pulsar.settings["maxMessageSize"] = 50_000
    own_pulsar.wipe()
    assert "namespaces create" in restore(rig, topic, topic, expect=2).text
    namespace = create_namespace(rig.admin)
    set_retention(rig.admin, namespace)
    refusal = restore(rig, topic, f"{namespace}/small", expect=1)
    assert "Raise their maxMessageSize" in refusal.text
    assert contents(rig.read_stock(f"{namespace}/small")) == contents(original[:30])

    tenant = rig.namespace.partition("/")[0]
    clusters = {"allowedClusters": rig.admin.get("/admin/v2/clusters").json()}
    rig.admin.put(f"/admin/v2/tenants/{tenant}", json=clusters)
    rig.admin.put(f"/admin/v2/namespaces/{rig.namespace}").raise_for_status()
    rig.retain()
    restore(rig, topic, topic, "--to", format_id(original[29]["id"]))
    assert contents(rig.read_stock(topic)) == contents(original[:30])

    newer, before = rig.publish(topic, 3), rig.objects()
    assert "belongs to another cluster" in rig.cli("run", expect=2).text
    assert rig.objects() == before
    rig.cli("init", "--rebind")
    archive(rig, topic)
    assert rig.values(topic, "--cold-only") == values[:30] + newer
    assert rig.values(topic, "--generation", 1) == values
    assert "--generation all" in restore(rig, topic, topic, expect=2).text
