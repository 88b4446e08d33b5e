"""Spark reads topics, as a batch and as a stream."""

import pulsar
import pyspark
import pytest
from pyspark.sql.types import StructType

from offloader.errors import UsageError
from offloader.tables import spark as data_source
from tests.support.encryption import turn_on
from tests.support.tables import go_cold, ids
from tests.support.topics import topic_path
from tests.support.typed_rows import array, record
from tests.support.typed_topics import CASES, allow_any_schema, write_values


def source(reader, rig, **options):
    return reader.format("offloader").options(config=str(rig.config_path), **options)


def test_a_batch_read_has_a_task_for_each_split(spark, rig, request):
    rig.policy(share_under="0B")
    topic, before = request.getfixturevalue("two_tiers")

    frame = source(spark.read, rig).load([topic, f"{topic},{rig.namespace}/*"])
    found = frame.selectExpr(
        "__messageId", "value", "unix_millis(__publishTime)", "__properties", "spark_partition_id()"
    ).collect()

    tasks = [0] * 4 + [1] * 9 + [2] * 8
    assert list(map(tuple, found)) == [
        (id_, message["data"], message["publish_time"], message["properties"], task)
        for id_, message, task in zip(ids(before), before, tasks, strict=True)
    ]
    assert source(spark.read, rig, start="latest", coldOnly=True).load(topic).count() == 0


@pytest.mark.parametrize("third", range(3))  # each well within a test's time limit
def test_every_type_of_schema_gives_what_the_stock_client_read(spark, typed_topics, third):
    # A read costs seconds in Spark, so topics share one wherever no column of theirs clashes.
    groups = []
    with typed_topics.rig.connect() as client:
        for typed in map(typed_topics.get, CASES):
            own = {f.name: f.type for f in client.scan(typed.topic).schema}
            fitting = (g for g in groups if all(g[0].get(n, t) == t for n, t in own.items()))
            if (group := next(fitting, None)) is None:
                groups.append(group := ({}, []))
            group[0].update(own)
            group[1].append(typed)
    for _, members in groups[third::3]:
        frame = source(spark.read, typed_topics.rig).load(",".join(t.topic for t in members))
        rows = frame.toArrow().to_pylist(maps_as_pydicts="strict")
        for typed in members:
            own = [row for row in rows if row["__topic"].endswith(typed.topic)]
            assert [{name: row[name] for name in typed.rows[0]} for row in own] == typed.rows


def test_a_stream_restarts_from_its_checkpoint_without_loss_or_repeats(spark, rig):
    topic = rig.topic(partitions=1)
    rig.publish(topic, 3)
    frame = source(spark.readStream, rig, start="latest", columns="value").load(topic)
    batches, crashes_in = {}, {0}

    def keep(rows, number):
        if number in crashes_in:
            crashes_in.remove(number)
            raise RuntimeError("the sink crashed")
        assert number not in batches
        batches[number] = [bytes(row.value) for row in rows.collect()]

    def start():
        writer = frame.writeStream.foreachBatch(keep).trigger(availableNow=True)
        writer.option("checkpointLocation", str(rig.folder / "spark")).start().awaitTermination()

    def run():
        start()
        if pyspark.__version__ < "4.2":  # where a start that has a batch to finish makes no other
            start()

    with pytest.raises(Exception, match="the sink crashed"):
        run()
    sent = rig.publish(topic, 5, batch=2)
    crashes_in.add(1)
    with pytest.raises(Exception, match="the sink crashed"):
        run()
    later = rig.publish(topic, 2)
    go_cold(rig, f"{topic}-partition-0")
    rig.admin.post(f"{topic_path(topic)}/partitions", json=2).raise_for_status()
    later += rig.publish(f"{topic}-partition-1", 2)
    run()

    assert batches == {0: [], 1: sent, 2: later}


def test_a_stream_of_all_generations_has_each_message_once(spark, rig):
    topic = rig.topic()
    sent = rig.publish(topic, 3)
    go_cold(rig, topic)
    rig.admin.delete(topic_path(topic), params={"force": True}).raise_for_status()
    sent += rig.publish(rig.topic(held=False), 2)
    frame = source(spark.readStream, rig, generation="all", columns="value").load(topic)
    got = []

    writer = frame.writeStream.foreachBatch(lambda rows, _: got.extend(rows.collect()))
    writer = writer.trigger(availableNow=True).option("checkpointLocation", str(rig.folder / "all"))
    writer.start().awaitTermination()

    assert [bytes(row.value) for row in got] == sent


def test_a_stream_on_older_spark_refuses_a_start_that_would_move(rig, monkeypatch):
    monkeypatch.setattr(data_source, "_SPARK_GIVES_THE_START", False)

    def open_stream(start):
        options = {"config": str(rig.config_path), "topics": "a/b/c", "start": start}
        return data_source.OffloaderDataSource(options).streamReader(StructType())

    for fixed in ("earliest", "latest", "2026-03-01 14:00"):
        assert open_stream(fixed).initialOffset() == {}
    for moving in ("2h ago", "today 14:00"):
        with pytest.raises(UsageError, match="Give a date"):
            open_stream(moving)


@pytest.mark.parametrize(
    ("options", "named"), [({}, "note, places.zip"), ({"columns": "places"}, "places.zip")]
)
def test_a_stream_warns_once_of_fields_that_came_after_its_columns(rig, caplog, options, named):
    def send(value, **fields):
        schema = pulsar.schema.AvroSchema(None, schema_definition=record(**fields))
        write_values(rig.client, topic, schema, [value])

    def plan_a_batch():
        reader._look_at = 0
        reader.partitions({}, reader.latestOffset({}, None))
        return [each.message for each in caplog.records if "no columns" in each.message]

    allow_any_schema(rig)
    topic = rig.topic()
    send({"id": 1, "places": []}, id="int", places=array(record("P", city="string")))
    given = {"config": str(rig.config_path), "path": topic, **options}
    source = data_source.OffloaderDataSource(given)
    reader = source.streamReader(source.schema())
    assert plan_a_batch() == []

    places = array(record("P", city="string", zip="int"))
    send({"id": 2, "note": "x", "places": []}, id="int", note="string", places=places)
    plan_a_batch()
    [warning] = plan_a_batch()
    reader.stop()
    assert f"no columns for the fields {named}." in warning


def test_the_driver_says_where_to_look_for_json_that_does_not_fit(rig, caplog):
    class Order(pulsar.schema.Record):
        total = pulsar.schema.Long()

    typed, untyped = rig.topic(), rig.topic("untyped")
    schema = pulsar.schema.JsonSchema(Order)
    rig.client.create_producer(f"persistent://{typed}", schema=schema).send(Order(total=1))

    for topic, count in (untyped, 0), (typed, 1):
        source = data_source.OffloaderDataSource({"config": str(rig.config_path), "path": topic})
        reader = source.reader(source.schema())
        reader.partitions()
        reader.partitions()
        assert caplog.text.count("__extra is not null") == count


def test_an_encrypted_topic_is_read_only_with_its_key(spark, rig):
    turn_on(rig)
    topic = rig.topic()
    sent = rig.publish(topic)
    go_cold(rig, topic)
    frame = source(spark.read, rig).load(topic).select("value")

    assert [bytes(row.value) for row in frame.collect()] == sent

    (rig.folder / "main.key").unlink()
    with pytest.raises(Exception, match=r"Cannot read encryption_keys\.main\.file"):
        source(spark.read, rig).load(topic).collect()
