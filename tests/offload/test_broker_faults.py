"""Unloads, restarts and changes of owner, in the middle of a copy or a read."""

from concurrent.futures import ThreadPoolExecutor

import pulsar
import pytest

from offloader.copying import proof
from offloader.errors import ExitCode, GapError
from offloader.reading import partition_log
from offloader.topics import Topic
from offloader.units import now_millis
from tests.support.cursor_moves import MOVES
from tests.support.interception import once, run_with
from tests.support.mishaps import head_of, hold_name, lose
from tests.support.rig import drain
from tests.support.topics import wait_until

MESSAGES = 600


@pytest.fixture(autouse=True)
def small_prefetch(monkeypatch):
    """So that most of a ledger is still on the broker when the fault comes."""
    monkeypatch.setattr(proof, "_MOST_PREFETCH_BYTES", 20_000)
    monkeypatch.setattr(partition_log, "_PREFETCH_BYTES", 20_000)


def copy_through(rig, topic, fault):
    _, sent = rig.ledger(topic, MESSAGES, size=1000)
    report = run_with(rig, once("after", "receive", fault))
    assert report.exit_code == ExitCode.DONE, report.findings
    assert rig.values(topic, "--cold-only")[-MESSAGES:] == sent
    return sent


def read_through(rig, topic, fault, *, skip=0):
    with rig.connect() as client:
        reader = client.create_reader(topic, pulsar.MessageId.earliest)
        values = [reader.read_next(30_000).data() for _ in range(skip + 1)]
        fault()
        return values + [message["data"] for message in drain(reader)]


def test_an_unload_during_a_copy(rig):
    topic = rig.topic()

    copy_through(rig, topic, lambda: rig.seal(topic))


def test_a_cut_connection_during_a_copy(rig, broker_proxy):
    topic = rig.topic()
    rig.configure(pulsar={"service_url": broker_proxy.service_url})

    copy_through(rig, topic, broker_proxy.cut)


def test_an_unload_during_a_read(rig):
    topic = rig.topic()
    sent = rig.publish(topic, MESSAGES, size=1000)

    assert read_through(rig, topic, lambda: rig.seal(topic)) == sent


def test_a_reader_that_is_overtaken_by_a_run_carries_on_from_the_bucket(rig):
    topic = rig.topic()
    ledger, sent = rig.ledger(topic, MESSAGES, size=1000)
    sent += rig.publish(topic)

    def offload():
        rig.run()
        rig.wait_until_trimmed(topic, ledger)

    assert read_through(rig, topic, offload) == sent


def test_a_reader_that_is_overtaken_by_a_loss_stops(rig):
    topic = rig.topic()
    rig.publish(topic, MESSAGES, size=1000)

    with pytest.raises(GapError):
        read_through(rig, topic, lambda: lose(rig, topic))


def test_a_reader_stops_where_it_knows_of_a_loss_that_no_run_could(rig):
    topic = rig.topic()
    ledger, _ = rig.ledger(topic, MESSAGES, size=1000)

    def expire():
        rig.publish(topic)
        MOVES["expiry"](rig.admin, Topic.parse(topic), hold_name(rig), now_millis())
        rig.wait_until_trimmed(topic, ledger)

    with pytest.raises(GapError):
        read_through(rig, topic, expire)


def test_a_broker_that_is_killed_and_restarted(make_rig, own_pulsar):
    rig = make_rig(own_pulsar)
    rig.configure(pulsar={"timeout": "2m"})
    idle, topic = rig.topic("idle"), rig.topic()

    with ThreadPoolExecutor(1) as background:
        starts = []

        def go_down(how):
            how()
            starts.append(background.submit(own_pulsar.start))

        sent = copy_through(rig, topic, lambda: go_down(own_pulsar.kill))
        starts[-1].result()
        sent += rig.publish(topic, MESSAGES, size=1000)
        assert read_through(rig, topic, lambda: go_down(own_pulsar.stop), skip=MESSAGES) == sent
        starts[-1].result()

    rig.run()
    assert rig.values(topic, "--cold-only") == sent
    assert head_of(rig, idle).gaps == ()


def test_a_topic_that_moves_between_two_brokers(make_rig, two_brokers):
    rig = make_rig(two_brokers)
    topic = rig.topic()
    two_brokers.move(topic, to=two_brokers.brokers[1])

    sent = copy_through(rig, topic, lambda: two_brokers.move(topic))
    sent += rig.publish(topic, MESSAGES, size=1000)
    assert read_through(rig, topic, lambda: two_brokers.move(topic), skip=MESSAGES) == sent

    wait_until(lambda: rig.run()["ledgers"])
    assert rig.values(topic, "--cold-only") == sent
