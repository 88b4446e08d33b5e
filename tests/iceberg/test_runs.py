"""Tables as runs keep them, on the real broker and store."""

import subprocess
import sys
import threading
import time
from collections import Counter
from datetime import timedelta

import pytest

from offloader.iceberg.tables import Tables
from offloader.jobs.cancellation import Cancellation
from offloader.offload import table_updates
from tests.support import topics
from tests.support.encryption import readable_in, turn_on
from tests.support.entry_shapes import plain
from tests.support.iceberg import folder_of, in_order, open_table, table_rows, table_values
from tests.support.interception import run_with
from tests.support.operating import closed_port, value
from tests.support.raw_producer import send_raw


def test_a_run_brings_the_table_from_the_first_cold_message_to_the_newest_hot_one(rig):
    topic = rig.topic()
    _, cold = rig.ledger(topic, 20, batch=5)
    rig.run()
    hot = rig.publish(topic, 3)
    rig.policy(table=True)
    [finding] = rig.run()["findings"]
    assert "Added 23 rows" in str(finding)
    assert table_values(rig, topic) == cold + hot

    rig.seal(topic)
    later = rig.publish(topic, 4, batch=2)
    rig.run()
    table = open_table(rig, topic).scan().to_arrow()
    with rig.connect() as client:
        scanned = client.scan(topic, on_error="raw").read_all()
    assert table.column_names == [
        *scanned.column_names,
        "__generation",
        "__ledgerId",
        "__keyIsBase64",
    ]
    assert in_order(table, *scanned.column_names) == in_order(scanned)
    assert table_values(rig, topic) == cold + hot + later

    before = rig.objects("tables/")
    rig.run()
    assert rig.objects("tables/") == before


@pytest.mark.heavy
def test_a_run_with_no_new_rows_says_that_a_moved_table_points_at_the_old_place(rig):
    topic = rig.topic()
    ledger, sent = rig.ledger(topic)
    rig.policy(table=True)
    rig.run()
    rig.wait_until_trimmed(topic, ledger)
    rig.run()  # so that the next has nothing to commit
    bodies = {key: rig.get(key) for key in rig.objects()}
    old, rig.prefix = f"s3://{rig.bucket}/{rig.prefix}", f"{rig.prefix}-moved"
    for key, body in bodies.items():
        rig.put(key, body)
    rig.configure(store={"url": f"{old}-moved"})
    rig.cli("init", "--rebind")

    told = rig.cli("run", expect=3).text
    assert f"still points at {old}/tables/" in told
    assert "table rebuild" in told

    rig.cli("table", "rebuild", topic, "--yes")
    rig.run()
    assert table_values(rig, topic) == sent


@pytest.fixture
def dead_address():
    with closed_port() as address:
        yield address


@pytest.mark.heavy
def test_a_failing_table_delays_no_release_and_its_lag_grows(rig, monkeypatch, dead_address):
    topic = rig.topic()
    rig.ledger(topic)
    monkeypatch.setenv("OFFLOADER_TABLES__TOKEN", "hush-hush")
    uri = f"http://someone:hush-hush@{dead_address}"
    rig.configure(tables={"uri": uri}, metrics={"textfile": "metrics.prom"})
    rig.policy(table=True)
    result = rig.cli("run", "--json", expect=3)
    assert result.json["partitions"][0]["released"] == 1
    assert [each["code"] for each in result.json["findings"]] == ["table"]
    assert "hush-hush" not in result.out + result.err
    rig.run(expect=3)
    metrics = (rig.folder / "metrics.prom").read_text()
    assert value(metrics, "table_lag_seconds", topic=topic) > 0


def test_rounds_go_on_releasing_while_a_table_takes_its_time(rig, monkeypatch):
    topic, released = rig.topic(), threading.Event()
    rig.policy(table=True)

    def slow(_tables, _topic, _pace, update):
        rig.ledger(topic)
        update.is_complete = released.wait(60)

    def on_interim(report):
        if report.partitions[0].released:
            released.set()

    monkeypatch.setattr(Tables, "advance", slow)
    report = run_with(rig, lambda *_: None, round_interval=timedelta(), on_interim=on_interim)
    assert released.is_set()
    assert report.findings == []


@pytest.mark.heavy
def test_a_run_gives_up_on_a_table_that_hangs(rig, monkeypatch):
    rig.topic(held=False)
    rig.policy(table=True)
    rig.configure(tables={"timeout": "200ms"})
    ended = threading.Event()
    monkeypatch.setattr(Tables, "advance", lambda *_: ended.wait(60))
    [finding] = rig.run(expect=3)["findings"]
    ended.set()
    assert "no progress" in str(finding)


@pytest.mark.heavy
def test_a_table_that_hangs_does_not_hold_up_a_stop(rig, monkeypatch):
    rig.topic(held=False)
    rig.policy(table=True)
    cancellation, ended = Cancellation(), threading.Event()
    monkeypatch.setattr(Tables, "advance", lambda *_: (cancellation.stop(), ended.wait(600)))
    monkeypatch.setattr(table_updates, "_SECONDS_TO_STOP", 600)
    monkeypatch.setattr(table_updates, "_SILENT_SECONDS_TO_STOP", 0.1)
    [finding] = run_with(rig, lambda *_: None, cancellation=cancellation).findings
    ended.set()
    assert "ended before table" in finding.text


@pytest.mark.heavy
def test_one_table_s_backfill_does_not_leave_the_others_behind(rig, monkeypatch):
    rig.topic("large", held=False)
    rig.topic("small", held=False)
    rig.policy(table=True)
    turns = Counter()

    def advance(_tables, topic, _pace, update):
        turns[topic.name] += 1
        update.is_complete = topic.name == "small" or turns["large"] == 4

    monkeypatch.setattr(Tables, "advance", advance)
    monkeypatch.setattr(table_updates, "_AGAIN_SECONDS", 0)
    assert run_with(rig, lambda *_: None).findings == []
    assert turns["large"] == 4
    assert turns["small"] >= 3


@pytest.mark.heavy
def test_what_a_table_reads_from_the_broker_counts_towards_the_rate(rig):
    topic = rig.topic()
    rig.policy(table=True)
    published = rig.publish(topic, 20, size=5000)
    began = time.monotonic()
    rig.run("--max-rate", "25KB/s")
    assert time.monotonic() - began > 3.9
    assert table_values(rig, topic) == published


@pytest.mark.heavy
def test_a_table_waits_for_an_open_transaction_and_leaves_out_an_aborted_one(rig, java):
    topic = rig.topic()
    rig.policy(table=True)
    with java.producer(topic) as producer:
        aborted, committed = java.begin(), java.begin()
        producer.send(b"before")
        producer.send(b"committed", transaction=committed)
        producer.send(b"aborted", transaction=aborted)
        producer.send(b"after")
        rig.run()
        assert table_values(rig, topic) == [b"before"]
        aborted.abort()
        committed.commit()
        producer.send(b"last")
    topics.wait_until(lambda: len(rig.read_stock(topic)) == 4)
    rig.run()
    assert table_values(rig, topic) == [b"before", b"committed", b"after", b"last"]


@pytest.mark.heavy
def test_a_message_whose_chunks_span_runs_and_tiers_is_one_row(rig):
    def chunk(number, value):
        sizes = {"num_chunks_from_msg": 3, "total_chunk_msg_size": 6}
        return plain(value, uuid=b"u", chunk_id=number, **sizes)

    topic = rig.topic()
    rig.policy(table=True)
    send_raw(rig, topic, [chunk(0, b"ab"), plain(b"between")])
    rig.run()
    send_raw(rig, topic, [chunk(1, b"cd")])
    rig.seal(topic)
    rig.run()
    send_raw(rig, topic, [chunk(2, b"ef")])
    rig.run()
    rig.run()
    assert table_values(rig, topic) == [b"between", b"abcdef"]


@pytest.mark.heavy
def test_a_new_partition_joins_the_table_from_its_start(rig):
    topic = rig.topic(partitions=1)
    rig.policy(table=True)
    published = rig.publish(topic, 3)
    rig.run()
    rig.admin.post(f"{topics.topic_path(topic)}/partitions", json=2).raise_for_status()
    published += rig.publish(f"{topic}-partition-1", 3)
    rig.run()
    assert table_values(rig, topic) == published


def test_expiry_and_erase_reach_a_table_that_no_policy_asks_for_any_more(rig):
    topic = rig.topic()
    rig.policy(table=True)
    rig.ledger(topic, 3)
    hot = rig.publish(topic, 3, batch=3)
    rig.run()
    rig.policy(expire_after="0s", expire_grace="0s")
    rig.publish(topic, 1)
    rig.run()
    assert table_values(rig, topic) == hot
    rig.cli("erase", topic, "--key", "key-4", "--yes")
    assert table_values(rig, topic) == [hot[0], hot[2]]
    assert len(rig.objects(f"{folder_of(topic)}data/")) == 1
    rig.cli("verify")


@pytest.mark.heavy
def test_no_message_is_written_in_clear_once_the_policy_has_a_key(rig):
    topic = rig.topic()
    rig.policy(table=True)
    _, clear = rig.ledger(topic, 3)
    rig.run()
    turn_on(rig, table=True)
    rig.ledger(topic, 3)
    assert "gets no more messages" in str(rig.run()["findings"])
    assert table_values(rig, topic) == clear
    rig.cli("encrypt", topic)
    assert "gets no table" in str(rig.run()["findings"])
    assert not rig.objects("tables/")
    assert not any(b"message 1" in readable_in(rig.get(key)) for key in rig.objects())


@pytest.mark.heavy
def test_a_table_has_every_partition_generation_and_chunked_message(rig):
    topic = rig.topic("订单.Events-1", partitions=2)
    rig.policy(table=True)
    first = rig.publish(topic, 9)
    first += rig.publish(topic, 1, size=6 << 20, chunking_enabled=True)
    rig.run(topic, "--now")
    rig.admin.delete(f"{topics.topic_path(topic)}/partitions?force=true").raise_for_status()
    rig.run()
    rig.topic("订单.Events-1")
    second = rig.publish(topic, 2)
    rig.run()
    rows = table_rows(rig, topic)
    by_generation = [sorted(r["value"] for r in rows if r["__generation"] == n) for n in (1, 2)]
    assert by_generation == [sorted(first), sorted(second)]


@pytest.mark.heavy
def test_runs_that_race_and_are_killed_leave_each_message_once(rig):
    topic, published = rig.topic(), []
    rig.policy(table=True)
    for _ in range(3):
        published += rig.ledger(topic, 2000, batch=50)[1]
        before = len(rig.objects(f"{folder_of(topic)}data/"))
        with rig.spawn("run") as first, rig.spawn("run"):
            topics.wait_until(lambda n=before: len(rig.objects(f"{folder_of(topic)}data/")) > n)
            first.kill()
    rig.run()
    assert table_values(rig, topic) == published


@pytest.mark.heavy
def test_a_run_imports_nothing_of_iceberg_unless_a_policy_asks(rig):
    topic = rig.topic()
    rig.policy(table=True)
    rig.run()
    rig.policy()
    command = [sys.executable, "-X", "importtime", "-m", "offloader", "run", topic]
    done = subprocess.run([*command, "--config", rig.config_path], capture_output=True, check=True)
    assert b"offloader.offload.run" in done.stderr
    assert b"pyiceberg" not in done.stderr
