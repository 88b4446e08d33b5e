"""The dispatcher against a model broker that deletes ledgers at any moment, without I/O."""

import random
from collections import deque
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offloader.catalog.cursors import (
    MAX_BATCH_MESSAGES,
    PROPERTY,
    ColdProperty,
    ForeignPropertyError,
    Progress,
    StoredCursor,
)
from offloader.gateway.cold.pages import Page, key_hash_of, page_of
from offloader.gateway.pulsar.ids import ack_set_of, bits_in
from offloader.gateway.pulsar.names import partition_named
from offloader.gateway.subscriptions.consumer import Consumer, HotRun
from offloader.gateway.subscriptions.key_shared import KeyShared
from offloader.gateway.subscriptions.options import (
    ConsumerOptions,
    SubscriptionId,
    SubscriptionType,
)
from offloader.gateway.subscriptions.shared import Shared
from offloader.gateway.subscriptions.single_active import SingleActive
from offloader.gateway.subscriptions.spans import Spans
from offloader.gateway.subscriptions.subscription import Subscription
from offloader.gateway.subscriptions.trims import TrimDetector
from offloader.positions import EARLIEST, LATEST, Position
from offloader.topics import Topic
from offloader.wire import commands_pb2 as pb
from offloader.wire.entries import Entry, build_entry
from offloader.wire.metadata_pb2 import MessageMetadata

TOPIC = Topic.parse("orders")
quick = settings(derandomize=True, database=None, deadline=None, max_examples=100)


class End(Consumer):
    """A consumer, with its client and its connection to the broker."""

    is_writable = True
    send_end_of_topic = pause_broker_while = position_on_broker = disconnect = None

    def __init__(self, **options):
        super().__init__(ConsumerOptions(SubscriptionId(TOPIC, "app"), **options))
        self.received = deque()
        self.unacknowledged = []
        self.lent = 0
        self.in_flight = deque()
        self.permits = 3

    def send_cold(self, page, indexes, _batches, _redeliveries):
        self.received += map(page.position, indexes)

    def send_hot(self, run):
        self.received.append(Position(run.ledger, run.first))

    def permit_broker(self, permits):
        self.lent += permits


class World:
    """Each method is one event, which does nothing if it cannot happen now."""

    def __init__(self, seed, kind, consumers, *, durable):
        self.chance = chance = random.Random(seed)
        places = [(ledger, entry) for ledger in range(2, 30, 3) for entry in range(8)]
        # Those left out are markers.
        self.keys = {
            Position(*at): b"%d" % chance.randrange(5) for at in places if chance.random() < 0.8
        }
        self.oldest = Position(chance.randrange(20), 0)
        self.broker_at = EARLIEST
        self.ends = [End() for _ in range(consumers)]
        self.consumers = self.ends[:1]
        self.pages = []
        start = Progress([(EARLIEST, self.oldest if durable else LATEST)])
        self.trims = None if durable else TrimDetector(self.oldest, now=0)
        self.dispatcher = kind(self.consumers, start, self, self.trims)
        self.done = []
        self.look = None

    def cached(self, position, routed):
        return next((page for page in self.pages if position in page), None)

    def run(self, *events):
        events = [*events, self.read, self.evict, self.look_at_the_edge]
        events += 3 * [self.dispatch, self.arrive, self.receive, self.acknowledge]
        for _ in range(20_000):
            self.chance.choice(events)(self.chance.choice(self.ends))
            self.dispatcher.pump()
            if len(self.done) == len(self.keys):
                return
        pytest.fail(f"It stalled before {min(set(self.keys) - set(self.done))}")

    def trim(self, _):
        if self.chance.random() < 0.1:
            self.oldest = Position(self.oldest.ledger + self.chance.randrange(5), 0)

    def join(self, end):
        if end not in self.consumers and self.chance.random() < 0.2:
            self.consumers.append(end)
            self.dispatcher.note_joined()

    def evict(self, _):
        del self.pages[: self.chance.randrange(2)]

    def retry(self, end):
        cold = [at for at in end.unacknowledged if at < self.oldest]
        if cold and self.chance.random() < 0.3:
            end.unacknowledged.remove(at := self.chance.choice(cold))
            self.dispatcher.redeliver(end, [at])

    def read(self, _):
        """A page may reach past what is wanted, and into what the broker still has."""
        if wanted := self.dispatcher.wanted:
            found = [at for at in self.keys if wanted[0] <= at]
            entries = [self.entry(at) for at in found[: self.chance.randint(1, 12)]]
            self.pages.append(page_of(wanted[0], entries) if entries else Page(*wanted))

    def look_at_the_edge(self, _):
        """The answer comes later than the question."""
        if self.look:
            self.trims.note_look(*self.look, now=0)
            self.look = None
        elif self.trims and (self.dispatcher.needs_look or self.dispatcher.is_waiting_for_broker):
            self.look = self.oldest, self.dispatcher.newest_held_ledger

    def dispatch(self, end):
        at = next((at for at in self.keys if at >= max(self.broker_at, self.oldest)), None)
        if at and end.lent > 0:
            end.lent -= 1
            end.in_flight.append(at)
            self.broker_at = at.next_entry()

    def arrive(self, end):
        if end.in_flight:
            ledger, entry, _ = at = end.in_flight.popleft()
            key_hash = key_hash_of(MessageMetadata(partition_key=self.keys[at]))
            end.hold(HotRun(ledger, entry, entry + 1, 1, None, b".", key_hash))

    def receive(self, end):
        if end.received:
            end.unacknowledged.append(end.received.popleft())
            end.permits += 1

    def acknowledge(self, end):
        if end.unacknowledged:
            self.done.append(at := end.unacknowledged.pop(0))
            self.dispatcher.acknowledge(at)

    def entry(self, at):
        return Entry(*at[:2], build_entry(MessageMetadata(partition_key=self.keys[at]), b""))


def test_a_reader_gets_each_entry_once_and_in_order_whenever_ledgers_go():
    for seed in range(60):
        world = World(seed, SingleActive, 1, durable=False)
        world.run(world.trim)
        assert world.done == list(world.keys), seed


@pytest.mark.parametrize("durable", [True, False])
def test_a_shared_subscription_has_each_entry_acknowledged_once(durable):
    for seed in range(30):
        world = World(seed, Shared, 3, durable=durable)
        world.run(world.join, world.retry, *([] if durable else [world.trim]))
        assert sorted(world.done) == list(world.keys), seed


def test_a_key_is_worked_on_in_order_while_consumers_join():
    for seed in range(30):
        world = World(seed, KeyShared, 3, durable=True)
        world.run(world.join)
        for key in set(world.keys.values()):
            # The model broker deals hot entries to anyone, so they need only come last.
            cold = [at for at in world.keys if world.keys[at] == key and at < world.oldest]
            assert [at for at in world.done if world.keys[at] == key][: len(cold)] == cold, seed


def test_large_batches_are_sent_one_for_each_permit_as_a_broker_does():
    batch = build_entry(MessageMetadata(num_messages_in_batch=800), b"")
    page = page_of(EARLIEST, [Entry(1, number, batch) for number in range(10)])
    dispatcher = SingleActive([end := End()], Progress([(EARLIEST, page.stop)]), None, None)

    dispatcher.pump(page)
    assert (len(end.received), end.permits) == (3, 3 - 2400)

    end.permits += 2000
    dispatcher.pump(page)
    assert len(end.received) == 3


def test_no_more_bytes_are_sent_ahead_of_permits_than_a_broker_reads_at_once():
    batch = build_entry(MessageMetadata(num_messages_in_batch=1000), bytes(1 << 20))
    page = page_of(EARLIEST, [Entry(1, number, batch) for number in range(12)])
    dispatcher = SingleActive([end := End()], Progress([(EARLIEST, page.stop)]), None, None)
    end.permits = 1000

    dispatcher.pump(page)

    assert len(end.received) == 5


def test_a_key_shared_consumer_that_stops_receiving_holds_up_only_its_own_keys():
    entries = [
        Entry(1, number, build_entry(MessageMetadata(partition_key=b"%d" % number), bytes(2000)))
        for number in range(5000)
    ]
    page = page_of(EARLIEST, entries)
    stuck, working = consumers = [End(), End()]
    working.permits = len(entries)

    KeyShared(consumers, Progress([(EARLIEST, page.stop)]), None, None).pump(page)

    assert len(stuck.received) == 3
    assert len(working.received) == sum(each.key_hash % 2 for each in page.routings) > 2000


def cold_page(count):
    data = build_entry(MessageMetadata(), b"")
    return page_of(EARLIEST, [Entry(1, number, data) for number in range(count)])


def failover(count):
    """Two standbys on a subscription with that many cold entries."""
    page = cold_page(count)
    subscription = Subscription(SubscriptionId(TOPIC, "app"), None)
    consumers = [End(type=SubscriptionType.FAILOVER) for _ in range(2)]
    subscription._consumers += consumers
    pages = SimpleNamespace(cached=lambda *_, **__: page)
    backlog = Progress([(EARLIEST, page.stop)])
    dispatcher = SingleActive(subscription._consumers, backlog, pages, None)
    subscription.session = SimpleNamespace(
        dispatcher=dispatcher,
        pump=dispatcher.pump,
        has_lease=True,
        reads_compacted=False,
        doubt_lease=lambda: None,
    )
    return subscription, consumers


def entries_of(end):
    return [position.entry for position in end.received]


def test_a_consumer_that_is_active_before_it_joins_ends_a_session_that_stands_by(monkeypatch):
    """A broker with no Failover delay names the active consumer before it answers SUBSCRIBE."""
    subscription, _ = failover(5)
    stopped, fresh = [], SimpleNamespace(pump=lambda: None)
    session = subscription.session
    session.has_lease, session.note_joined = False, lambda: None
    session.stop = lambda: stopped.append(session)
    monkeypatch.setattr(f"{Subscription.__module__}.Session", lambda *_: fresh)
    consumer = End(type=SubscriptionType.FAILOVER)
    consumer.is_active = True

    subscription.join(consumer)

    assert (stopped, subscription.session, consumer.is_active) == ([session], fresh, True)


@pytest.mark.parametrize("order", [1, -1])
def test_the_new_active_consumer_starts_over_though_the_old_one_hears_of_it_later(order):
    subscription, consumers = failover(5)
    old, new = consumers[::order]
    subscription.set_active(old, True)
    new.permits = 10

    subscription.set_active(new, True)
    assert entries_of(new) == [0, 1, 2, 3, 4]
    subscription.set_active(old, False)
    assert entries_of(new) == [0, 1, 2, 3, 4]


def test_a_standby_gets_none_of_the_hot_entries_that_were_held_while_it_was_active():
    """It could acknowledge them cumulatively, and with them cold ones that it never had."""
    subscription, (old, new) = failover(5)
    subscription.set_active(old, True)
    subscription.take_hot(old, HotRun(2, 7, 8, 1, None, b"."))
    new.permits = 10

    subscription.set_active(old, False)
    subscription.set_active(new, True)

    assert (entries_of(old), entries_of(new)) == ([0, 1, 2], [0, 1, 2, 3, 4])


def test_hot_entries_that_were_held_come_once_after_a_redelivery():
    subscription, (active, _) = failover(5)
    subscription.set_active(active, True)
    subscription.take_hot(active, HotRun(2, 7, 8, 1, None, b"."))
    active.permits = 10

    subscription.redeliver(active, [])
    subscription.take_hot(active, HotRun(2, 7, 8, 1, None, b"."))

    assert entries_of(active) == [0, 1, 2, 0, 1, 2, 3, 4, 7]


def test_a_batch_whose_acknowledged_part_cannot_be_kept_still_goes_to_the_next_consumer():
    page, consumers = cold_page(1), [End()]
    dispatcher = Shared(consumers, Progress([(EARLIEST, page.stop)]), None, None)
    dispatcher.pump(page)
    dispatcher.acknowledge(Position(1, 0), bits=1 << MAX_BATCH_MESSAGES)

    dispatcher.take_back(consumers.pop())
    consumers.append(End())
    dispatcher.pump(page)

    assert entries_of(consumers[0]) == [0]


@quick
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 20), st.integers(0, 20))))
def test_spans_are_sets(edits):
    spans, model = Spans(), set()
    for adds, start, stop in edits:
        (spans.add if adds else spans.remove)(Position(1, start), Position(1, stop))
        (model.update if adds else model.difference_update)(range(start, stop))
        assert {entry for entry in range(21) if Position(1, entry) in spans} == model
        assert spans.overlaps(Position(1, 5), Position(1, 9)) == bool(model & {*range(5, 9)})
        assert len(spans) == sum(entry - 1 not in model for entry in model)


@quick
@given(st.integers(0, 2**200))
def test_an_ack_set_keeps_its_bits(bits):
    assert bits_in(pb.MessageId(ack_set=ack_set_of(bits)).ack_set) == bits


def test_progress_too_large_to_store_errs_toward_sending_again():
    spans = [(Position(1, entry), Position(1, entry + 1)) for entry in range(0, 100_000, 2)]

    body = StoredCursor(pass_id="a").at(Progress(spans)).encode()

    loaded = Spans(StoredCursor.decode("key", body).progress.unacknowledged)
    assert all(start in loaded for start, _ in spans)
    assert Position(1, 1) not in loaded
    assert len(body) < 500_000


def test_a_property_that_no_gateway_could_have_written_is_refused():
    text = '{"pass_id": "a", "owed": [[1, 0, 2, 0]], "partly": [[1, 0, -1]]}'
    with pytest.raises(ForeignPropertyError, match="is not what a gateway wrote"):
        ColdProperty.among({PROPERTY: text})


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (b"orders", TOPIC),
        (b"public/default/orders-partition-2", TOPIC.partition(2)),
        (b"persistent://public/default/orders ", Topic("public", "default", "orders ")),
        (b"non-persistent://public/default/orders", None),
        (b"persistent://public/default/__change_events", None),
        (b"\xff", None),
    ],
)
def test_a_name_means_what_it_means_to_the_broker(name, expected):
    assert partition_named(name) == expected
