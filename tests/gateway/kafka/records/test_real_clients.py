"""What Kafka's Java client wrote, and what librdkafka makes of our batches, hot and cold."""

import subprocess
from contextlib import closing
from pathlib import Path

import confluent_kafka
import pytest

from localstack import programs
from offloader.gateway.offsets.counts import first_from
from tests.gateway.kafka.records.test_messages import GONE, MAPPINGS
from tests.support.entry_shapes import batch, field, item, plain
from tests.support.kafka_records import (
    TRANSACTIONAL,
    RowLog,
    Shown,
    control_batch,
    kafka_batch,
    kop_entry,
)
from tests.support.raw_producer import send_raw

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def written_by_java():
    """Entries with two records each, by message format and codec."""
    java = programs.java_home() / "bin/java", "-cp", programs.kafka_jars(programs.KAFKA_3) / "*"
    output = subprocess.check_output([*java, Path(__file__).with_name("Batches.java")], text=True)
    lines = map(str.split, output.splitlines())
    return {(int(magic), codec): kop_entry(bytes.fromhex(data), 2) for magic, codec, data in lines}


def java_records(magic, offset):
    first, second = (30, 10) if magic else (-1, -1)
    return [Shown(offset, first, b"k", None), Shown(offset + 1, second, None, b"v" * 40_000)]


def test_every_format_and_codec_of_the_java_client_is_understood(written_by_java):
    assert len(written_by_java) == 13
    for (magic, codec), entry in written_by_java.items():
        log = RowLog(entry, start=7)
        assert first_from(log.rows, log.edges, 11) == ((7, 30) if magic else None), (magic, codec)
        assert first_from(log.rows, log.edges, 31) is None, (magic, codec)
        if magic < 2:
            assert log.consume(7) == java_records(magic, 7), (magic, codec)


def read_with_librdkafka(gateway, topic, offset, until="_PARTITION_EOF"):
    """With its default of `read_committed`. Also gives the offset at which it stopped."""
    settings = {"bootstrap.servers": gateway.kafka, "group.id": "g", "enable.auto.commit": False}
    settings |= {"check.crcs": True, "enable.partition.eof": True}
    with closing(confluent_kafka.Consumer(settings)) as consumer:
        consumer.assign([confluent_kafka.TopicPartition(topic, 0, offset)])
        shown = []
        while not (message := consumer.poll(120)).error():
            headers = tuple((name.encode(), value) for name, value in message.headers() or ())
            fields = message.timestamp()[1], message.key(), message.value(), headers
            shown.append(Shown(message.offset(), *fields))
    assert message.error().name() == until, message.error()
    return shown, message.offset()


def test_librdkafka_reads_every_kind_of_entry_hot_and_cold(
    rig, start_kafka_gateway, written_by_java
):
    entries, expected = [], []
    for fields, shown in MAPPINGS.values():
        entries += [plain(**fields), batch([item(**fields)])]
        expected += [Shown(len(expected), **shown), Shown(len(expected) + 1, **shown)]
    for (magic, _), entry in written_by_java.items():
        entries.append(entry)
        expected += java_records(magic, len(expected))
    in_transaction = kop_entry(kafka_batch([Shown(0)], attributes=TRANSACTIONAL, producer=1), 1)
    for commits in False, True:
        entries += [in_transaction, kop_entry(control_batch(1, commits=commits), 1)]
    entries.append(batch([GONE, item(), GONE, GONE]))
    end = len(expected) + 8
    expected += [Shown(end - 6), Shown(end - 3)]
    topic = rig.topic()
    send_raw(rig, topic, entries)
    gateway = start_kafka_gateway(rig)

    assert read_with_librdkafka(gateway, topic, 0) == (expected, end)

    ledger = rig.seal(topic)
    rig.run()
    rig.wait_until_trimmed(topic, ledger)
    gateway = start_kafka_gateway(rig)

    assert read_with_librdkafka(gateway, topic, 0) == (expected, end)
    assert read_with_librdkafka(gateway, topic, end - 9) == (expected[-3:], end)
    assert read_with_librdkafka(gateway, topic, end - 2) == ([], end)


def test_librdkafka_stops_at_an_encrypted_entry_and_the_log_says_how_to_go_on(
    rig, start_kafka_gateway
):
    topic, key = rig.topic(), field(1, b"name") + field(2, b"key")
    send_raw(rig, topic, [plain(), batch([item(), item()], encryption_keys=[key]), plain()])
    gateway = start_kafka_gateway(rig)

    assert read_with_librdkafka(gateway, topic, 0, until="INVALID_MSG") == ([Shown(0)], 1)

    gateway.wait_for_log("seek to offset 3")
    assert read_with_librdkafka(gateway, topic, 3) == ([Shown(3)], 4)
