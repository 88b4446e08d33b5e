"""A consumer and a page for the tests of dispatching."""

from collections import deque

from offloader.catalog.cursors import CursorProgress
from offloader.gateway.cold.pages import page_of
from offloader.gateway.subscriptions.consumer import Consumer
from offloader.gateway.subscriptions.dispatch.backlog import Backlog
from offloader.gateway.subscriptions.options import ConsumerOptions, SubscriptionId
from offloader.positions import EARLIEST, Position
from offloader.topics import Topic
from offloader.wire.entries import Entry, build_entry
from offloader.wire.metadata_pb2 import MessageMetadata

TOPIC = Topic.parse("orders")


class FakeConsumer(Consumer):
    """A consumer, with its client and its connection to the broker."""

    is_writable = True
    send_end_of_topic = pause_broker_while = position_on_broker = disconnect = None

    def __init__(self, **options):
        super().__init__(ConsumerOptions(SubscriptionId(TOPIC, "app"), **options))
        self.received = deque()
        self.unacknowledged = []
        self.broker_permits = 0
        self.in_flight = deque()
        self.permits = 3

    def send_cold(self, page, indexes, _batches, _redeliveries):
        self.received += map(page.position, indexes)

    def send_hot(self, run):
        self.received.append(Position(run.ledger, run.first))

    def permit_broker(self, permits):
        self.broker_permits += permits


def cold_page(count):
    data = build_entry(MessageMetadata(), b"")
    return page_of(EARLIEST, [Entry(1, number, data) for number in range(count)])


def backlog_of(page):
    return Backlog(CursorProgress([(EARLIEST, page.stop)]))


def entries_of(end):
    return [position.entry for position in end.received]
