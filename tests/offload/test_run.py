"""What a run copies and releases, and what it says of that."""

import io

import duckdb
import pulsar
import pyarrow.parquet as pq
import pytest

from tests.support.topics import topic_path, wait_until

pytestmark = pytest.mark.usefixtures("on_localstack")  # most other tests use MinIO

CODECS = ["NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY"]


def test_every_codec_comes_back_as_a_stock_reader_saw_it(rig):
    topic = rig.topic()
    for codec in CODECS:
        compression = getattr(pulsar.CompressionType, codec)
        rig.publish(topic, 5, size=300, compression_type=compression)
        last, _ = rig.ledger(topic, 20, batch=8, size=300, compression_type=compression)
    before = rig.read_stock(topic)
    assert len(before) == 125

    report = rig.run()

    assert (report["ledgers"], report["messages"]) == (5, 125)
    rig.wait_until_trimmed(topic, last)
    assert rig.read_stock(topic) == []
    assert rig.read(topic) == before
    assert rig.read(topic, cold_only=True) == before


def test_a_second_run_does_nothing(rig):
    topic = rig.topic()
    ledger, _ = rig.ledger(topic)
    rig.run()
    rig.wait_until_trimmed(topic, ledger)
    objects = rig.objects()

    assert "Nothing offloaded from 1 partition" in rig.cli("run").out
    assert rig.objects() == objects
    assert rig.cli("run", "--quiet").text == ""


def test_the_summary_and_plain_lines_say_what_moved(rig):
    topic = rig.topic()
    ledger, _ = rig.ledger(topic, 50, size=1000)

    result = rig.cli("run")

    assert f"ledger {ledger} is cold: 50 messages" in result.err
    assert "Offloaded 1 ledger, 50 messages: 5" in result.out
    assert "messages/s" in result.out
    assert "\x1b" not in result.text


def test_size_over_takes_the_oldest_until_the_rest_fits(rig):
    rig.policy(older_than=None, size_over="25KB")
    topic = rig.topic()
    ledgers = [rig.ledger(topic, 10, size=1000)[0] for _ in range(4)]

    assert rig.run()["partitions"][0]["offloaded"] == ledgers[:2]
    rig.wait_until_trimmed(topic, ledgers[1])
    assert rig.hot_ledgers(topic)[:2] == ledgers[2:]


def test_release_after_keeps_a_copied_ledger_held(rig):
    rig.policy(release_after="1h")
    topic = rig.topic()
    ledger, _ = rig.ledger(topic)

    assert rig.run()["partitions"][0]["released"] == 0
    [status] = rig.cli("status", "--json").json["topics"]
    assert status["both_bytes"] == status["kept_hot_by"]["our hold (not yet released)"] > 0

    rig.policy(release_after="1ms")
    assert rig.run()["partitions"][0]["released"] == 1
    rig.wait_until_trimmed(topic, ledger)


def test_without_a_hold_nothing_is_left_on_the_broker(rig):
    rig.retain()
    rig.policy(hold=False)
    topic = rig.topic()
    _, sent = rig.ledger(topic)

    rig.run()

    assert rig.values(topic, "--cold-only") == sent
    wait_until(lambda: rig.cursors(topic) == {})


def test_new_topics_and_partitions_are_found(rig):
    rig.retain()
    topic = rig.topic(partitions=1)
    rig.admin.post(f"{topic_path(topic)}/partitions", json=3).raise_for_status()
    other = rig.topic("refunds", held=False)
    _, in_new_partition = rig.ledger(f"{topic}-partition-2")
    _, in_new_topic = rig.ledger(other)

    assert rig.run(f"{topic}-partition-2")["ledgers"] == 1
    assert rig.run()["ledgers"] == 1

    assert rig.values(topic, "--cold-only") == in_new_partition
    assert rig.values(other, "--cold-only") == in_new_topic
    assert [each["generation"] for each in rig.cli("ls", "--json").json["generations"]] == [1, 1]


def test_segments_are_plain_parquet(rig, tmp_path):
    topic = rig.topic()
    _, sent = rig.ledger(topic, 30, batch=7)
    rig.run()
    [key] = rig.objects("data/")
    (tmp_path / "segment.parquet").write_bytes(rig.get(key))

    assert pq.read_table(io.BytesIO(rig.get(key)))["value"].to_pylist() == sent
    query = "select value, __key, __properties['n'] from read_parquet(?) limit 1 offset 8"
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        row = database.execute(query, [str(tmp_path / "segment.parquet")]).fetchone()
    assert row == (sent[8], "key-1", "8")


@pytest.mark.parametrize("name", ["two words", "100%25+tax", "订单", "_hidden", "长" * 40])
def test_unusual_names_work_throughout(rig, name):
    topic = rig.topic(name)
    ledger, sent = rig.ledger(topic)
    rig.run()
    rig.wait_until_trimmed(topic, ledger)

    assert rig.values(topic) == sent
    assert [each["topic"] for each in rig.cli("ls", "--json").json["generations"]] == [topic]
    assert rig.cli("status", "--json", topic).json["topics"][0]["stored_messages"] == 10


def test_one_failing_topic_does_not_stop_the_others(rig):
    broken, healthy = rig.topic("broken"), rig.topic("healthy")
    held, _ = rig.ledger(broken)
    _, sent = rig.ledger(healthy)
    rig.policy("one", topics=[f"{rig.namespace}/bro*"])
    rig.policy("other", topics=[f"{rig.namespace}/*ken"])

    result = rig.cli("run", expect=3)

    assert "tie for" in result.err
    assert rig.values(healthy, "--cold-only") == sent
    assert held in rig.hot_ledgers(broken)


def test_max_duration_stops_cleanly_and_the_next_run_carries_on(rig):
    topic = rig.topic()
    _, sent = rig.ledger(topic, 100, size=1000)

    result = rig.cli("run", "--max-duration", "2s", "--max-rate", "1KB/s", expect=3)

    assert "stopped before it was done" in result.err
    assert rig.objects("data/") == {}
    assert rig.run()["ledgers"] == 1
    assert rig.values(topic) == sent
