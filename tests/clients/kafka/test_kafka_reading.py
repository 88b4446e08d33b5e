"""Every Kafka client reads what a Pulsar client read, once and in order."""

import pytest

from tests.clients.kafka.consumers import spark_records
from tests.clients.kafka.history import Readers, by_partition
from tests.clients.witness import WitnessError

IN_SPARK = pytest.mark.xdist_group("spark")
CLIENTS = ["confluent", "java-3", "java-4", "kcat", pytest.param("spark", marks=IN_SPARK)]


@pytest.mark.parametrize("client", CLIENTS)
def test_once_and_in_order_across_a_trim_and_each_gateways_death(
    history, two_gateways, consume, client
):
    history.publish(500, transactions=True)
    history.age()
    history.publish(500, transactions=True)
    (first, second), servers = two_gateways
    reader = Readers(consume(client, servers, history.topic))

    reader.advance_to(100)
    first.kill()
    reader.advance_to(len(history) // 2 + 100)
    first.start()
    history.age()  # under the reader, which is in what was hot
    history.publish(20)
    second.kill()
    reader.advance_to(len(history))
    history.publish(20, transactions=True)
    reader.advance_to(len(history))

    assert by_partition(reader.received) == history.records


@pytest.mark.parametrize("client", ["confluent", "java-3", "java-4"])
def test_a_seek_by_time_finds_a_cold_message_and_a_hot_one(
    rig, history, start_kafka_gateway, consume, client
):
    history.publish(20)
    times = [_after(history)]
    history.publish(20)
    history.age()
    times.append(_after(history))
    history.publish(20)
    consumer = consume(client, start_kafka_gateway(rig).kafka, history.topic)
    Readers(consumer).advance_to(len(history))

    for time in times:
        expected = {
            index: records[next(each.offset for each in records if each.timestamp >= time) :]
            for index, records in history.records.items()
        }
        consumer.seek(time)
        reader = Readers(consumer)
        reader.advance_to(sum(map(len, expected.values())))
        assert by_partition(reader.received) == expected


@IN_SPARK
def test_a_spark_batch_reads_the_bucket_alone(rig, history, start_kafka_gateway, spark):
    history.publish(50, transactions=True)
    history.age()
    gateway = start_kafka_gateway(rig, "--cold-only")
    options = {"kafka.bootstrap.servers": gateway.kafka, "subscribe": history.topic}

    rows = spark.read.format("kafka").options(includeHeaders=True, **options).load()

    assert by_partition(spark_records(rows)) == history.records


@pytest.mark.parametrize("client", ["java-3", "java-4"])
def test_a_producer_is_told_that_the_gateway_is_read_only(
    rig, start_kafka_gateway, java_witness, client
):
    topic = rig.topic()
    settings = {"bootstrap.servers": start_kafka_gateway(rig).kafka}

    with pytest.raises(WitnessError, match="read-only"):
        java_witness(client).call("produce", topic=topic, settings=settings)


def _after(history):
    return 1 + max(each.timestamp for records in history.records.values() for each in records)
