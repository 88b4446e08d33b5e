"""Telling a topic from one that was made again, where creation times are missing or have moved."""

import pulsar
import pytest

from offloader.errors import UnknownTopicError
from offloader.topics import Topic
from tests.support.gateway import Gateway
from tests.support.interception import once, run_with
from tests.support.mishaps import delete_hold, findings
from tests.support.rig import drain
from tests.support.stack import stock_client
from tests.support.topics import create_topic, topic_path


def cold_topic(rig):
    topic = rig.topic()
    ledger, values = rig.ledger(topic, 3)
    rig.run()
    rig.wait_until_trimmed(topic, ledger)
    return topic, values


def make_again(rig, topic):
    rig.admin.delete(topic_path(topic), params={"force": "true"}).raise_for_status()
    create_topic(rig.admin, topic)


def generations(rig, topic):
    """(number, cold messages, whether it has ended)"""
    with rig.context() as context:
        record = context.catalog.topic(Topic.parse(topic))
        stored = zip(record.generations, context.catalog.partitions(record), strict=True)
        return [(g.number, each.head.totals.messages, bool(g.ended_at)) for g, each in stored]


def test_on_etcd_a_topic_outlives_its_ledgers_and_one_that_is_made_again_is_new(rig, metadata):
    metadata.on_etcd()
    topic, old = cold_topic(rig)
    rig.seal(topic)  # which leaves no ledger that a run has seen
    checkpoint = rig.folder / "checkpoint"
    assert rig.values(topic, "--checkpoint", checkpoint) == old
    assert "very topic" in rig.cli("restore", topic, "--into", topic, expect=2).text
    rig.run()

    make_again(rig, topic)
    new = rig.publish(topic, 2)
    assert rig.values(topic) == new
    assert "was deleted" in findings(rig.run(), "warning")[0]
    ledger = rig.seal(topic)
    rig.run()
    rig.wait_until_trimmed(topic, ledger)

    assert generations(rig, topic) == [(1, 3, True), (2, 2, False)]
    assert (rig.values(topic), rig.values(topic, "--generation", 1)) == (new, old)
    assert "generation 1" in rig.cli("read", topic, "--checkpoint", checkpoint, expect=2).text


@pytest.mark.parametrize("answer", ["same", "new"])
def test_on_etcd_with_no_hold_and_no_old_ledger_the_operator_decides(rig, metadata, answer):
    metadata.on_etcd()
    topic, old = cold_topic(rig)
    delete_hold(rig, topic) if answer == "same" else make_again(rig, topic)
    rig.seal(topic)
    new, before = rig.publish(topic, 2), rig.objects("catalog/")

    assert "--treat-as" in rig.cli("read", topic, expect=1).text
    assert "--treat-as" in rig.cli("run", expect=1).text
    assert rig.objects("catalog/") == before
    assert rig.values(topic, "--cold-only") == old
    rig.cli("run", "--treat-as", answer, expect=2)

    # That the hold was deleted is a possible gap, as on any cluster.
    rig.run(topic, "--treat-as", answer, expect=4 if answer == "same" else 0)
    assert rig.values(topic, "--skip-gaps") == (old + new if answer == "same" else new)


def test_on_etcd_a_reader_notices_that_its_topic_was_made_again(rig, metadata):
    metadata.on_etcd()
    topic, old = cold_topic(rig)
    with rig.connect() as client:
        reader = client.create_reader(topic, pulsar.MessageId.earliest)
        assert reader.read_next(30_000).data() == old[0]
        make_again(rig, topic)
        rig.publish(topic, 2)
        with pytest.raises(UnknownTopicError, match="made again"):
            drain(reader)


def test_on_etcd_a_run_notices_that_its_topic_was_made_again(rig, metadata):
    metadata.on_etcd()
    topic, _ = cold_topic(rig)
    rig.policy(seal_after="0s")
    rig.publish(topic, 1)

    def replace_topic():
        make_again(rig, topic)
        rig.publish(topic, 2)

    report = run_with(rig, once("before", "unload", replace_topic))

    assert any("made again during the run" in each.text for each in report.findings)
    assert generations(rig, topic)[0][:2] == (1, 3)


def test_on_etcd_a_repair_copies_from_the_broker(rig, metadata):
    metadata.on_etcd()
    rig.retain()
    topic = rig.topic()
    _, values = rig.ledger(topic, 3)
    rig.run()
    rig.delete(*rig.objects("data/"))

    assert "Copied ledger" in rig.cli("verify", "--repair").text
    assert rig.values(topic, "--cold-only") == values


@pytest.mark.parametrize("from_etcd", [False, True])
def test_after_a_move_of_the_metadata_everyone_gets_the_whole_topic(rig, metadata, from_etcd):
    if from_etcd:
        metadata.on_etcd()
    topic, cold = cold_topic(rig)
    metadata.move()
    hot = rig.publish(topic, 2)

    assert rig.values(topic) == cold + hot
    assert "very topic" in rig.cli("restore", topic, "--into", topic, expect=2).text
    assert "verify --repair" in rig.cli("run", expect=1).text
    rig.cli("verify", "--repair")
    rig.run()
    assert generations(rig, topic) == [(1, 3, False)]


def test_a_move_is_told_by_the_ledgers_where_there_is_no_hold(rig, metadata):
    rig.retain()
    rig.policy(hold=False, older_than="1d")
    topic = rig.topic()
    rig.ledger(topic, 3)
    rig.run()
    metadata.move()

    assert "verify --repair" in rig.cli("run", expect=1).text
    rig.cli("verify", "--repair")
    rig.run()
    assert generations(rig, topic) == [(1, 0, False)]


def test_after_a_move_an_idle_topic_with_no_hold_is_not_taken_for_a_new_one(rig, metadata):
    rig.retain()
    rig.policy(hold=False)
    topic = rig.topic()
    rig.topic("busy")
    rig.ledger(f"{rig.namespace}/busy", 1)
    rig.run()
    rig.seal(topic)  # as the brokers' restart does
    metadata.move()

    assert "--treat-as" in rig.cli("read", topic, expect=1).text
    rig.cli("verify", "--repair")
    assert "--treat-as" in rig.cli("run", expect=3).text
    rig.run(topic, "--treat-as", "same")
    rig.run()
    assert generations(rig, topic) == [(1, 0, False)]


def test_the_gateway_serves_the_right_generation(rig, metadata):
    def read():
        reader = client.create_reader(f"persistent://{topic}", pulsar.MessageId.earliest)
        return [message["data"] for message in drain(reader)]

    topic, old = cold_topic(rig)
    gateway = Gateway(rig).start()
    client = stock_client(gateway.url)
    try:
        metadata.on_etcd()
        assert read() == old
        make_again(rig, topic)
        new = rig.publish(topic, 2)
        assert read() == new
    finally:
        client.close()
        gateway.kill()
