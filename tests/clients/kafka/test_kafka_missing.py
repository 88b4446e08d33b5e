"""What real clients do where messages were erased or lost."""

import pytest

from tests.clients.kafka.consumers import spark_records
from tests.clients.kafka.history import History, Readers, by_partition
from tests.clients.witness import WitnessError
from tests.support.mishaps import lose

pytestmark = pytest.mark.xdist_group("spark")


def spark_batch(spark, servers, topic):
    options = {"kafka.bootstrap.servers": servers, "subscribe": topic, "includeHeaders": True}
    return spark_records(spark.read.format("kafka").options(**options).load())


def test_erased_messages_leave_holes_that_every_client_passes(
    rig, history, start_kafka_gateway, consume, spark
):
    history.publish(30)
    history.age()
    end = len(history.records[0])
    history.erase(0, [0, 10, 11, end - 2, end - 1])
    servers = start_kafka_gateway(rig).kafka

    for client in "confluent", "java-3", "java-4", "kcat", "spark":
        reader = Readers(consume(client, servers, history.topic))
        reader.advance_to(len(history))
        assert by_partition(reader.received) == history.records, client
    assert by_partition(spark_batch(spark, servers, history.topic)) == history.records


def test_a_gap_is_an_error_until_it_is_opened(rig, java, start_kafka_gateway, consume, spark):
    rig.policy(seal_after="never")
    history = History(rig, java, partitions=1)
    history.publish(10)
    history.age()
    before = list(history.records[0])
    lose(rig, history.partitions[0])
    history.publish(10)
    rig.run(expect=4)
    servers = start_kafka_gateway(rig).kafka
    clients = "confluent", "java-3", "java-4"
    readers = [Readers(consume(each, servers, history.topic)) for each in clients]

    for reader in readers:
        with pytest.raises(WitnessError, match=r"(?i)corrupt message|invalid message"):
            reader.advance_to(len(history))
        assert reader.received == before
    with pytest.raises(Exception, match="corrupt message"):
        spark_batch(spark, servers, history.topic)

    rig.cli("gaps", "ack", "--pass", history.topic)

    for reader in readers:
        reader.advance_to(len(history), despite=WitnessError)
    streamed = Readers(consume("spark", servers, history.topic))
    streamed.advance_to(len(history))
    for received in [each.received for each in (*readers, streamed)]:
        assert [each[2:] for each in received] == [each[2:] for each in history.records[0]]
        assert received == readers[0].received
