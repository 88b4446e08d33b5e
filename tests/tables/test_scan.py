"""A scan gives what a stock reader saw, of any topics and within any range."""

import json
from datetime import datetime
from itertools import islice

import pulsar
import pyarrow as pa
import pytest
from pulsar.schema import AvroSchema, Integer, Record, String

import offloader
from offloader.reading import budget
from tests.support.mishaps import lose
from tests.support.tables import go_cold, ids, values
from tests.support.topics import topic_path, wait_until


def millis(column):
    return column.cast(pa.int64()).to_pylist()


def test_a_scan_has_what_a_stock_reader_saw_within_any_bounds(rig, two_tiers):
    topic, before = two_tiers
    with rig.connect() as client:
        reader = client.scan(topic)
        assert isinstance(reader, pa.RecordBatchReader)
        table = reader.read_all()

        def scanned(**options):
            return client.scan(topic, **options).read_all()["__messageId"].to_pylist()

        every = ids(before)
        assert table["__messageId"].to_pylist() == every
        for ours, theirs in {"value": "data", "__key": "key", "__topic": "topic"}.items():
            assert table[ours].to_pylist() == [message[theirs] for message in before]
        assert millis(table["__publishTime"]) == [message["publish_time"] for message in before]
        assert millis(table["__eventTime"]) == [message["event_time"] for message in before]
        properties = list(map(dict, table["__properties"].to_pylist()))
        assert properties == [message["properties"] for message in before]

        ledger, entry, partition, batch = before[5]["id"]
        inside_a_batch = pulsar.MessageId(partition, ledger, entry, batch)
        assert scanned(start=inside_a_batch, end=every[14]) == every[5:15]
        since = table["__publishTime"][4].as_py()
        assert scanned(start=since, end=before[13]["publish_time"]) == every[4:13]
        assert scanned(start=pulsar.MessageId.latest) == []
        assert scanned(limit=6) == every[:6]
        chosen = client.scan(topic, columns=["__entryId", "value"]).read_all()
        assert chosen.column_names == ["__entryId", "value"]
        assert chosen["__entryId"].to_pylist() == [message["id"][1] for message in before]
        assert client.scan(topic, columns=[]).read_all().num_rows == len(before)


def test_mistakes_are_named_before_anything_is_read(rig):
    topic = rig.topic()
    with rig.connect() as client:
        for options, cause in [
            ({"columns": ["valeu"]}, "no column 'valeu'.*value"),
            ({"start": datetime(2026, 1, 1)}, "time zone"),  # noqa: DTZ001
            ({"start": 1.5}, "no place"),
            ({"key_hash_range": (0, 65536)}, "65535"),
            ({"key": [1]}, "text or bytes"),
            ({"on_error": "skip"}, "on_error"),
            ({"checkpoint": "{}"}, "not a checkpoint"),
            ({"checkpoint": '{"checkpoint":null}'}, "not a checkpoint"),
            ({"limit": -1}, "limit"),
        ]:
            with pytest.raises(offloader.UsageError, match=cause):
                client.scan(topic, **options)
        with pytest.raises(offloader.UnknownTopicError, match="No topic matches"):
            client.scan(f"{rig.namespace}/x*")


def test_a_list_and_a_pattern_give_each_message_once_also_of_a_deleted_topic(rig):
    split, gone, other = rig.topic("a-1", partitions=2), rig.topic("a-2"), rig.topic("b")
    sent = rig.publish(split, 8) + rig.publish(gone, 3)
    others = rig.publish(other, 2)
    go_cold(rig, gone)
    rig.admin.delete(topic_path(gone), params={"force": True}).raise_for_status()

    with rig.connect() as client:
        assert sorted(values(client.scan(f"{rig.namespace}/a-*"))) == sorted(sent)
        overlapping = [f"{split}-partition-1", other, f"{rig.namespace}/a-?"]
        assert sorted(values(client.scan(overlapping))) == sorted(sent + others)


def test_following_reads_new_partitions_and_new_topics_from_their_start(rig):
    rig.retain()
    topic = rig.topic("a", partitions=1)
    rig.publish(topic, 2)
    with rig.connect() as client:
        by_name = client.scan(topic, start="latest", follow=True)
        by_pattern = client.scan(f"{rig.namespace}/*", start="latest", follow=True)
        rig.admin.post(f"{topic_path(topic)}/partitions", json=2).raise_for_status()
        added = rig.publish(f"{topic}-partition-1", 3) + rig.publish(f"{topic}-partition-0", 1)
        fresh = rig.publish(rig.topic("b", held=False), 2)

        def first(count, reader):
            return sorted(islice((v for b in reader for v in b["value"].to_pylist()), count))

        assert first(4, by_name) == sorted(added)
        assert first(6, by_pattern) == sorted(added + fresh)


def test_following_warns_of_the_fields_of_a_new_topic_that_have_no_column(rig, caplog):
    class Order(Record):
        id = Integer()

    class Refund(Record):
        id = Integer()
        reason = String()

    def publish(name, record):
        topic, schema = f"persistent://{rig.namespace}/{name}", AvroSchema(type(record))
        rig.client.create_producer(topic, schema=schema).send(record)

    rig.retain()
    rig.topic("orders")
    publish("orders", Order(id=1))
    with rig.connect() as client:
        following = client.scan(f"{rig.namespace}/*", follow=True, limit=2)
        publish("refunds", Refund(id=2, reason="late"))

        assert sorted(following.read_all()["id"].to_pylist()) == [1, 2]
    assert "refunds is newer than this read" in caplog.text
    assert "no columns for its fields reason." in caplog.text


def test_read_follows_a_pattern_that_matches_nothing_yet(rig):
    rig.topic("other")
    file = rig.folder / "checkpoint"
    arguments = (f"{rig.namespace}/new-*", "--from", "latest", "--checkpoint", file)

    with rig.spawn("read", *arguments, "--follow", "--limit", 3) as process:
        wait_until(file.exists)
        sent = rig.publish(rig.topic("new-1"), 3)

        assert [json.loads(line)["value"].encode() for line in process.stdout] == sent
        assert process.wait(60) == 0


def test_following_ends_at_its_end(rig, two_tiers):
    topic, before = two_tiers
    sent = [message["data"] for message in before]

    with rig.connect() as client:
        assert values(client.scan(topic, follow=True, end="in 1s")) == sent
        assert values(client.scan(topic, follow=True, end="latest")) == sent
        assert values(client.scan(topic, follow=True, end=ids(before)[14])) == sent[:15]


def test_a_gap_is_an_error_however_often_one_reads_on(rig):
    topic = rig.topic()
    early = rig.publish(topic, 3)
    go_cold(rig, topic)
    lose(rig, topic)
    late = rig.publish(topic, 2)
    rig.run(expect=4)

    with rig.connect() as client:
        reader = client.scan(topic)
        assert reader.read_next_batch()["value"].to_pylist() == early
        for _ in range(2):
            with pytest.raises(offloader.GapError):
                reader.read_next_batch()
        with pytest.raises(offloader.GapError):
            [values(split.read()) for split in client.splits(topic)]
        with pytest.raises(offloader.GapError):
            client.sql(f'select count(*) from "{topic}"').read_all()
        assert values(client.scan(topic, skip_gaps=True)) == early + late
    for query in ["select count(*)", "select value"]:
        assert "has a gap" in rig.cli("sql", f'{query} from "{topic}"', expect=4).err
    output = rig.folder / "out.parquet"
    rig.cli("read", topic, "-o", output, expect=4)
    assert not output.exists()
    counted = rig.cli("sql", f'select count(*) n from "{topic}"', "--skip-gaps", "--json")
    assert counted.lines == [{"n": 5}]


def test_an_encrypted_batch_is_never_counted_as_one_message(rig, java, jvm):
    topic = rig.topic()
    with java.producer(topic, batch_size=3, encrypted=True) as producer:
        producer.send(b"a", b"b", b"c")
    count = f'select count(*) n from "{topic}"'

    with rig.connect() as client:
        with pytest.raises(offloader.OffloaderError, match="encrypted"):
            client.sql(count).read_all()
        with pytest.raises(offloader.OffloaderError, match=r"raw bytes, use on_error='raw'\.$"):
            client.scan(topic).read_all()
        [row] = client.scan(topic, on_error="raw").read_all().to_pylist()
        assert (row["value"], "encrypted" in row["__error"]) == (None, True)
    with rig.connect(private_keys=[jvm.private_key]) as client:
        assert client.sql(count).read_all().to_pylist() == [{"n": 3}]
        [split] = client.splits(topic)
        assert values(split.read()) == [b"a", b"b", b"c"]
        first = client.scan(topic, limit=1).read_next_batch()
        assert values(client.scan(topic, checkpoint=offloader.checkpoint_of(first))) == [b"b", b"c"]


@pytest.mark.parametrize("way", ["scan", "Reader"])
def test_a_follower_that_stalls_holds_one_budget_and_loses_nothing(rig, monkeypatch, way):
    monkeypatch.setattr(budget, "_PREFETCH_BYTES", 20_000)
    rig.retain()
    topic = rig.topic(partitions=4)
    partitions = [f"{topic}-partition-{index}" for index in range(4)]
    sent = [rig.publish(each, 2) for each in partitions]

    def consumers():
        stats = (rig.admin.get(f"{topic_path(each)}/stats").json() for each in partitions)
        return sum("reader" in name for each in stats for name in each["subscriptions"])

    with rig.connect() as client:
        if way == "scan":
            batches = client.scan(topic, follow=True)
            found = ((row["__topic"], row["value"]) for b in batches for row in b.to_pylist())
        else:
            reader = client.create_reader(topic, pulsar.MessageId.earliest)
            found = ((m.topic_name(), m.data()) for m in iter(reader.read_next, None))
        taken = list(islice(found, 8))
        assert consumers() == 4

        for own, partition in zip(sent, partitions, strict=True):
            own += rig.publish(partition, 30, size=1000)
        wait_until(lambda: consumers() == 1)  # The last to have had its turn has room of its own.
        taken += islice(found, 4 * 30)

    assert [[value for name, value in taken if name.endswith(each)] for each in partitions] == sent
