"""Going on from a checkpoint repeats and skips nothing, or is refused."""

import json
import signal

import pytest

import offloader
from offloader.cli.output import export
from tests.support.tables import go_cold, values
from tests.support.topics import topic_path


def one_by_one(client, topic, count):
    """Each of the first messages, from a scan of its own, and the checkpoint after it."""
    checkpoint = None
    for _ in range(count):
        batch = client.scan(topic, checkpoint=checkpoint, limit=1).read_next_batch()
        checkpoint = offloader.checkpoint_of(batch)
        yield batch["value"][0].as_py(), checkpoint


def test_every_checkpoint_is_exact_in_batches_and_chunks_and_once_gone_cold(rig, java):
    rig.retain()
    rig.topic("other")  # whose run makes the archive
    topic = rig.topic(held=False)
    sent = rig.publish(topic, 6, batch=3)
    large = [bytes([byte]) * 2500 for byte in b"xy"]
    with java.producer(topic, chunk_size=1000) as producer:
        producer.send(*large)
    sent += large + rig.publish(topic, 1)
    with rig.connect() as client:
        read, checkpoints = zip(*one_by_one(client, topic, len(sent)), strict=True)
    assert list(read) == sent
    assert max(map(len, checkpoints)) < 250
    rig.run()
    rig.retain(minutes=0, megabytes=0)
    go_cold(rig, topic)

    with rig.connect(cold_only=True) as client:
        for done, checkpoint in enumerate(checkpoints, 1):
            assert values(client.scan(topic, checkpoint=checkpoint)) == sent[done:]


def test_a_checkpoint_between_the_chunks_of_a_message_does_not_lose_it(rig, java):
    topic = rig.topic()
    with java.producer(topic, chunk_size=1000) as producer:
        [last] = producer.send(b"x" * 3500)
    file = rig.folder / "checkpoint"

    assert rig.values(topic, "--to", f"{last.ledger}:1:-1:-1", "--checkpoint", file) == []
    [mark] = json.loads(file.read_text())["partitions"].values()
    assert mark[2:] == [last.ledger, 2, -1]
    go_cold(rig, topic)

    assert rig.values(topic, "--checkpoint", file) == [b"x" * 3500]
    assert rig.values(topic, "--checkpoint", file) == []


def test_read_goes_on_from_its_file_whatever_the_start_now_means(rig):
    topic = rig.topic(partitions=2)
    rig.publish(topic, 4)
    options = ("--from", "latest", "--checkpoint", rig.folder / "checkpoint")
    assert rig.values(topic, *options) == []
    sent = rig.publish(topic, 12, batch=3)

    read = [rig.values(topic, *options, "--limit", 5) for _ in range(4)]

    assert list(map(len, read)) == [5, 5, 2, 0]
    assert sorted(value for part in read for value in part) == sorted(sent)
    assert not list(rig.folder.glob(".*"))


def test_a_checkpoint_is_refused_where_it_would_skip_messages(rig, two_tiers):
    topic, before = two_tiers

    def made(**options):
        return offloader.checkpoint_of(client.scan(topic, **options).read_next_batch())

    with rig.connect() as client:
        plain, end = made(limit=2), before[-1]["publish_time"]
        for other, checkpoint, cause in [
            (topic, made(key="key-1"), "another key"),
            (topic, made(end=end), "end time"),
            (rig.topic("other"), plain, "other topics"),
        ]:
            with pytest.raises(offloader.UsageError, match=cause):
                client.scan(other, checkpoint=checkpoint)
        elsewhere = json.loads(plain)
        elsewhere["partitions"][topic][1] -= 1  # the time at which the topic was made
        with pytest.raises(offloader.UsageError, match="another cluster"):
            client.scan(topic, checkpoint=json.dumps(elsewhere))
        go_cold(rig, topic)
        rig.admin.delete(topic_path(topic), params={"force": True}).raise_for_status()
        rig.publish(rig.topic(), 3)

        with pytest.raises(offloader.UsageError, match="with generation=1,"):
            client.scan(topic, checkpoint=plain)
        rest = values(client.scan(topic, checkpoint=plain, generation=1))
        assert rest == [message["data"] for message in before[2:]]


def test_the_file_is_never_past_the_output(rig, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    topic = rig.topic()
    _, sent = rig.ledger(topic, 3000, batch=500, size=200)
    rig.run()
    file = rig.folder / "checkpoint"

    with rig.spawn("read", topic, "--checkpoint", file) as process:
        process.stdout.readline()
        process.stdout.close()
        process.wait(60)
    assert json.loads(file.read_text())["partitions"] == {}

    with rig.spawn("read", topic, "--follow", "--checkpoint", file) as process:
        lines = [process.stdout.readline()]
        assert "Another read" in rig.cli("read", topic, "--checkpoint", file, expect=2).err
        process.send_signal(signal.SIGTERM)
        lines += process.stdout.readlines()
        assert process.wait(60) == 143
    rest = rig.values(topic, "--checkpoint", file)
    assert [json.loads(line)["value"].encode() for line in lines] + rest == sent


def test_a_signal_does_not_come_between_a_file_and_its_checkpoint(rig, monkeypatch):
    topic = rig.topic()
    rig.publish(topic, 3)
    output, file = rig.folder / "out.jsonl", rig.folder / "checkpoint"
    replacing = export.replacing

    def interrupted(path):
        if output.exists():
            signal.raise_signal(signal.SIGINT)
        return replacing(path)

    with monkeypatch.context() as patch:
        patch.setattr(export, "replacing", interrupted)
        rig.cli("read", topic, "-o", output, "--checkpoint", file, expect=130)

    assert len(output.read_text().splitlines()) == 3
    assert rig.values(topic, "--checkpoint", file) == []
