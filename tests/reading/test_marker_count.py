"""A count of markers spares a request for each, and hides no message."""

import gc
import random
import tracemalloc
from dataclasses import replace

import pulsar
import pytest

from localstack import programs
from offloader.broker import EntryKind, Limits, NoRoomError
from offloader.broker.admin.rest import Rest
from offloader.copying.proof import LedgerProof, OpenTransactionError
from offloader.jobs.cancellation import Cancellation, StoppedError
from offloader.positions import Position
from offloader.reading import marker_count
from offloader.reading.boundary import UnsentEntries
from offloader.topics import Topic
from offloader.units import now_millis
from offloader.wire.entries import Entry
from tests.support.entry_shapes import plain
from tests.support.model_broker import ModelBroker
from tests.support.raw_producer import send_raw
from tests.support.simulation import TOPIC

MARKER = plain(b"", marker_type=99)
COUNTS_MARKERS = programs.pulsar_major() >= 4


class CountingBroker(ModelBroker):
    def __init__(self, seed=0):
        super().__init__(TOPIC, Limits(), random.Random(seed), now_millis)
        self.asked = []

    def explain(self, partition, ledger, entries):
        for entry, kind in super().explain(partition, ledger, entries):
            self.asked.append(Position(ledger, entry))
            yield entry, kind

    def publish_marked(self, count):
        for _ in range(count):
            self.publish()
            self.publish(marker=True)
        return self.log[-1]


def first_missed(broker, ledger, sent, **options):
    """The first message among the entries of the ledger that are not in `sent`."""
    have = {each.entry for each in sent}
    unsent = [entry for entry in range(len(ledger.entries)) if entry not in have]
    missed = UnsentEntries(broker, TOPIC).first_undelivered(
        ledger.id, unsent, lambda: None, sent=sent, **options
    )
    return missed and (missed.position.entry, missed.kind)


def messages(ledger, *, without=()):
    return [
        Entry(ledger.id, entry, each.data)
        for entry, each in enumerate(ledger.entries)
        if each.kind is EntryKind.DATA and entry not in without
    ]


@pytest.mark.parametrize("longest_scan", [10_000, 400, 333])
def test_markers_cost_a_few_requests_wherever_a_scan_ends(longest_scan):
    broker = CountingBroker()
    broker.longest_scan = longest_scan
    ledger = broker.publish_marked(500)
    broker.roll()
    broker.publish_marked(100)

    assert first_missed(broker, ledger, messages(ledger)) is None
    assert len(broker.asked) < 10


@pytest.mark.parametrize("hidden", [2, 400, 998])
@pytest.mark.parametrize("later", [0, 100], ids=["at the end of the topic", "with more after it"])
def test_one_unsent_message_among_markers_is_found(hidden, later):
    broker = CountingBroker()
    ledger = broker.publish_marked(500)
    broker.roll()
    broker.publish_marked(later)

    sent = messages(ledger, without=[hidden])
    assert first_missed(broker, ledger, sent) == (hidden, EntryKind.DATA)


def test_a_marker_that_was_sent_does_not_make_up_for_a_message_that_was_not():
    broker = CountingBroker()
    ledger = broker.publish_marked(500)
    sent = sorted([*messages(ledger, without=[400]), Entry(ledger.id, 601, MARKER.data)])

    assert first_missed(broker, ledger, sent) == (400, EntryKind.DATA)


def test_an_aborted_message_does_not_end_the_search_for_one_that_is_not():
    broker = CountingBroker()
    ledger = broker.publish_marked(500)
    for entry in 600, 602:  # the longest run, so they are found first
        ledger.entries[entry].kind = EntryKind.ABORTED

    assert first_missed(broker, ledger, messages(ledger, without=[400])) == (400, EntryKind.DATA)


@pytest.mark.parametrize(
    "kind", [EntryKind.UNCOMMITTED, EntryKind.LOST, EntryKind.UNREADABLE], ids=lambda k: k.value
)
def test_an_entry_that_cannot_be_sent_is_not_taken_for_a_marker(kind):
    broker = CountingBroker()
    ledger = broker.publish_marked(500)
    ledger.entries[400].kind = kind

    assert first_missed(broker, ledger, messages(ledger)) == (400, kind)


@pytest.mark.parametrize("reason", ["too old", "no room", "it fails", "it goes too far"])
def test_a_broker_that_cannot_count_is_asked_to_once_and_then_about_each_entry(reason, monkeypatch):
    monkeypatch.setattr(marker_count, "_MOST_ENTRIES_PER_SCAN", 10_000)
    broker, scans = CountingBroker(), []
    ledger = broker.publish_marked(6000)

    def scan(*given):
        scans.append(given)
        if reason == "no room":
            raise NoRoomError("The topic has no room.")
        if reason == "it goes too far":
            broker.longest_scan = 10_001
        found = None if reason == "it fails" else ModelBroker.scan(broker, *given)
        return found._replace(non_markers=None) if reason == "too old" else found

    broker.scan = scan

    assert first_missed(broker, ledger, messages(ledger)) is None
    assert (len(scans), len(broker.asked)) == (1, 6000)


def test_an_open_transaction_in_a_later_ledger_does_not_double_the_requests():
    broker = CountingBroker()
    ledger = broker.publish_marked(500)
    broker.roll()
    for each in broker.publish_marked(100).entries:
        each.kind = EntryKind.UNCOMMITTED

    assert first_missed(broker, ledger, messages(ledger)) is None
    assert len(broker.asked) == 500 + 1


def test_a_few_markers_do_not_make_the_broker_scan_gigabytes():
    broker = CountingBroker()
    ledger = broker.publish_marked(200)
    broker.roll()
    broker.publish_marked(200)
    state = broker.state(TOPIC)
    large = replace(state.ledgers[1], size=2 << 30)
    broker.state = lambda _: replace(state, ledgers=(state.ledgers[0], large))
    broker.scan = lambda *_: pytest.fail("It scanned.")

    assert first_missed(broker, ledger, messages(ledger)) is None


def test_a_run_that_is_stopped_does_not_go_on_asking():
    broker, cancellation = CountingBroker(), Cancellation()
    ledger = broker.publish_marked(500)
    broker.scan = lambda *_: cancellation.stop()

    with pytest.raises(StoppedError):
        first_missed(broker, ledger, messages(ledger), check=cancellation.check)
    assert len(broker.asked) == 1


@pytest.mark.parametrize("seed", range(40))
def test_a_copy_has_every_message_and_exact_counts_whatever_is_among_the_markers(seed, monkeypatch):
    monkeypatch.setattr(marker_count, "_LEAST_COST", 1)
    monkeypatch.setattr(marker_count, "_MOST_IDLE_POLLS", 1)
    broker = CountingBroker(seed)
    chance = broker.chance
    broker.longest_scan, broker.skips_lost = chance.randint(2, 60), True
    rare = chance.choice([0, 0.02, 0.1])
    for _ in range(3):
        for _ in range(chance.randint(1, 80)):
            odds = {"marker": 0.5, "aborted": rare, "filtered": rare}
            broker.publish(**{name: chance.random() < each for name, each in odds.items()})
        broker.roll()
    if chance.random() < 0.3:
        broker.lose_entry()

    for ledger in broker.log:
        unsent = UnsentEntries(broker, TOPIC, may_lose=lambda _position: True)
        entries = range(len(ledger.entries))
        proof = LedgerProof(broker, TOPIC, ledger.id, entries, Cancellation(), unsent)
        kept = [each.entry for block in proof.read(1000) for each in block]

        lost = [each.position for each in ledger.entries if each.position in broker.undeliverable]
        kinds = [each.kind for each in ledger.entries]
        assert kept == [each.entry for each in messages(ledger, without=[p.entry for p in lost])]
        assert unsent.lost == lost
        assert unsent.markers == kinds.count(EntryKind.MARKER)
        assert unsent.aborted == kinds.count(EntryKind.ABORTED)


@pytest.fixture
def asked(monkeypatch):
    """The entries that the real broker is asked about."""
    paths, exchange = [], Rest.exchange

    def record(*given):
        if "/entry/" in given[2]:
            paths.append(given[2])
        return exchange(*given)

    monkeypatch.setattr(Rest, "exchange", record)
    return paths


def marked(numbers):
    return [entry for number in numbers for entry in (plain(b"%d" % number), MARKER)]


def left_out(rig, topic):
    with rig.context() as context:
        segments = context.catalog.partition(Topic.parse(topic), generation=1).segments()
        return [(each.entries - each.stored_entries) for each in segments]


def test_a_real_broker_counts_across_ledgers(rig, asked):
    count = 1500 if COUNTS_MARKERS else 100
    topic = rig.topic()
    for first in 0, count:
        send_raw(rig, topic, marked(range(first, first + count)))
        rig.seal(topic)

    rig.run()

    assert rig.values(topic, "--cold-only") == [b"%d" % number for number in range(2 * count)]
    assert left_out(rig, topic) == [count, count]
    assert len(asked) < count / 2 if COUNTS_MARKERS else len(asked) >= 2 * count


def test_a_hot_read_passes_a_long_run_of_markers_without_a_request_for_each(rig, asked):
    count = 2000 if COUNTS_MARKERS else 100
    topic = rig.topic()
    send_raw(rig, topic, [plain(b"before"), *[MARKER] * count])
    rig.seal(topic)
    send_raw(rig, topic, [plain(b"after")])

    assert rig.values(topic) == [b"before", b"after"]
    assert len(asked) < 20 if COUNTS_MARKERS else len(asked) >= count


@pytest.mark.heavy
def test_a_reader_that_waits_for_more_does_not_keep_its_count(rig):
    topic = rig.topic()
    send_raw(rig, topic, [plain(b"before"), *[MARKER] * (1000 if COUNTS_MARKERS else 100)])
    rig.seal(topic)
    send_raw(rig, topic, [plain(b"after")])

    with rig.connect() as client:
        reader = client.create_reader(topic, pulsar.MessageId.earliest)
        tracemalloc.start()
        try:
            assert [reader.read_next(30_000).data() for _ in range(2)] == [b"before", b"after"]
            assert not reader.has_message_available()
            gc.collect()
            kept = tracemalloc.take_snapshot()
        finally:
            tracemalloc.stop()

    counted = kept.filter_traces([tracemalloc.Filter(True, marker_count.__file__)])
    assert sum(each.size for each in counted.traces) < 10_000


def test_a_message_that_a_real_broker_passes_over_once_is_copied(rig, broker_proxy):
    topic, to_drop = rig.topic(), {400}
    send_raw(rig, topic, marked(range(300)))
    rig.seal(topic)

    def drop_once(frame):
        if frame.command.HasField("message") and frame.command.message.id.entry in to_drop:
            return to_drop.clear()
        return frame

    broker_proxy.rewrite = drop_once
    rig.configure(pulsar={"service_url": broker_proxy.service_url})
    rig.run()

    assert not to_drop
    assert rig.values(topic, "--cold-only") == [b"%d" % number for number in range(300)]


@pytest.mark.heavy
def test_real_transactions_are_counted_once_none_is_open(rig, java, asked):
    topic = rig.topic()
    producer = java.producer(f"persistent://{topic}")
    for number in range(300):
        transaction = java.begin()
        producer.send(b"%d" % number, transaction=transaction)
        transaction.abort() if number % 100 == 50 else transaction.commit()
    still_open = java.begin()
    producer.send(b"late", transaction=still_open)
    send_raw(rig, topic, [MARKER] * 200)
    ledger = rig.seal(topic)

    def copy():
        with rig.context() as context:
            broker, partition = context.broker, Topic.parse(topic)
            unsent = UnsentEntries(broker, partition)
            proof = LedgerProof(broker, partition, ledger, range(801), Cancellation(), unsent)
            return sum(map(len, proof.read(1 << 20))), unsent.markers, unsent.aborted

    with pytest.raises(OpenTransactionError):
        copy()
    still_open.commit()
    java.read(topic)
    asked.clear()

    assert copy() == (298, 500, 3)
    assert len(asked) < 400 if COUNTS_MARKERS else len(asked) >= 503
