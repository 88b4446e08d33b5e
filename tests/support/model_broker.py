"""One topic of a broker, in memory, with the habits that make Pulsar hard to archive.

Empty ledgers vanish, cursors drift, readers are moved without a word, an unload ends the lease,
a forced move wipes a cursor's properties, and a TTL does not. Markers, aborted entries and those
that a filter rejects are never sent, and one that is lost stalls a reader or takes a read with it.
"""

from dataclasses import dataclass, field
from itertools import takewhile

from offloader.broker import (
    BacklogScan,
    CursorState,
    EntryKind,
    HoldBusyError,
    Ledger,
    PartitionState,
)
from offloader.broker.model import LedgerList, SubscriptionStats
from offloader.errors import AccessDeniedError
from offloader.positions import EARLIEST, LATEST, Position
from offloader.units import to_millis
from offloader.wire.entries import Entry
from tests.support import entry_shapes


def key_of(position):
    return b"key-%d" % (sum(position) % 7)


@dataclass
class Stored:
    position: Position
    published_at: int
    data: bytes
    kind: EntryKind
    is_filtered: bool = False


@dataclass
class ModelLedger:
    id: int
    entries: list[Stored] = field(default_factory=list)
    closed_at: int | None = None

    @property
    def last(self):
        return Position(self.id, len(self.entries) - 1)

    def facts(self):
        size = sum(len(each.data) for each in self.entries)
        return Ledger(self.id, len(self.entries), size, self.closed_at)


class ModelBroker:
    """Stands in for `Broker`, and for its `admin` too."""

    def __init__(self, topic, limits, chance, clock):
        self.admin = self.metadata = self
        self.service_url = "pulsar://127.0.0.1:1"
        self.topic = topic
        self.log = [ModelLedger(3)]
        self.messages = []  # the position of every message ever published
        self.undeliverable = set()  # the position of every entry that was ever filtered or lost
        self.skips_lost = False  # autoSkipNonRecoverableData
        self.longest_scan = 10_000  # subscriptionBacklogScanMaxEntries
        self.cursors = {}
        self.lease = None
        self.streams = []
        self.on_release = lambda passed, properties: None
        self.chance = chance
        self._limits = limits
        self._added_since_load = 0
        self._clock = clock
        self._created_at = clock()

    def stored(self):
        return [entry for ledger in self.log for entry in ledger.entries]

    def publish(self, *, marker=False, aborted=False, filtered=False, batch=0):
        """Each message's value is its position."""
        position, now = self.log[-1].last.next_entry(), self._clock()
        messages = [position._replace(batch=index) for index in range(batch)] or [position]
        values = [repr(tuple(each)).encode() for each in messages]
        first = {"publish_time": now, "partition_key": key_of(messages[0])}
        if batch:
            pairs = zip(values, messages, strict=True)
            items = [entry_shapes.item(value, partition_key=key_of(at)) for value, at in pairs]
            entry = entry_shapes.batch(items, **first)
        else:
            entry = entry_shapes.plain(values[0], **first)
        kind = EntryKind.MARKER if marker else EntryKind.ABORTED if aborted else EntryKind.DATA
        filtered &= kind is EntryKind.DATA
        data = b"" if marker else entry.data
        self.log[-1].entries.append(Stored(position, now, data, kind, filtered))
        self._added_since_load += 1
        if kind is EntryKind.DATA:
            self.messages += messages
        if filtered:
            self.undeliverable.add(position)

    def lose_entry(self):
        if stored := self.stored():
            entry = self.chance.choice(stored)
            entry.kind = EntryKind.LOST
            self.undeliverable.add(entry.position)

    def roll(self):
        if self.log[-1].entries:
            self._close_ledger()

    def _close_ledger(self):
        last = self.log[-1]
        last.closed_at = self._clock()
        self.log = [ledger for ledger in self.log if ledger.entries]
        self.log.append(ModelLedger(last.id + self.chance.randint(1, 3)))
        for name, cursor in self.cursors.items():
            if cursor.mark_delete >= last.last and self.chance.random() < 0.7:
                self.cursors[name] = CursorState(self.log[-1].last, cursor.properties)

    def trim(self):
        retention = self._limits.retention_age
        while len(self.log) > 1 and retention is not None:
            oldest = self.log[0]
            is_held = any(cursor.mark_delete < oldest.last for cursor in self.cursors.values())
            if is_held or self._clock() - oldest.closed_at < to_millis(retention):
                return
            del self.log[0]

    def expire(self):
        if ttl := self._limits.ttl:
            born_before = self._clock() - to_millis(ttl)
            for entry in self.stored():
                for name, cursor in self.cursors.items():
                    if entry.published_at < born_before and cursor.mark_delete < entry.position:
                        self.cursors[name] = CursorState(entry.position, cursor.properties)

    def clear_backlog(self):
        end = self.log[-1].last
        self.cursors = {name: CursorState(end) for name in self.cursors}
        for stream in self.streams:
            stream.next, stream.was_moved = end.next_entry(), True

    def delete_subscriptions(self):
        self.cursors, self.lease = {}, None

    def delete_subscription(self, _partition, name):
        return self.cursors.pop(name, None) is not None

    def close(self):
        pass

    def namespace(self, *_):
        raise AccessDeniedError("These credentials may only consume.")

    tenant = topic_policies = stats = namespace

    def cluster_name(self):
        return "model"

    def tenants(self):
        return [self.topic.tenant]

    def namespaces(self, _tenant):
        return [self.topic.namespace]

    def partitions_in(self, _tenant, _namespace):
        return [self.topic]

    def scalable_topics_in(self, _tenant, _namespace):
        return []

    def is_migrating(self, _tenant, _namespace):
        return False

    def partition_count(self, _topic):
        return 0

    def limits(self, _partition, _inherits=None):
        return self._limits

    def is_known_to_limit_readers(self, _partition):
        return False

    def ledgers(self, _partition):
        return LedgerList(self._created_at, tuple(ledger.facts() for ledger in self.log))

    def state(self, partition):
        ledgers, cursors = self.ledgers(partition).ledgers, dict(self.cursors)
        return PartitionState(
            partition,
            self._created_at,
            ledgers,
            cursors=cursors,
            seen_at=self._clock(),
            trimmed_since_load=self._added_since_load > len(self.stored()),
        )

    def explain(self, _partition, ledger, entries):
        for entry in entries:
            found = next((each for each in self.log if each.id == ledger), None)
            yield entry, found.entries[entry].kind if found else EntryKind.GONE

    def scan(self, _partition, start):
        ahead = [each for each in self.stored() if each.position >= start][: self.longest_scan]
        kinds = [each.kind for each in ahead]
        if not ahead or ahead[0].position != start or EntryKind.LOST in kinds:
            return None
        entries = {}
        for ledger, entry, _ in (each.position for each in ahead):
            entries[ledger] = range(entries.get(ledger, [entry])[0], entry + 1)
        return BacklogScan(entries, len(kinds) - kinds.count(EntryKind.MARKER))

    def unload(self, _partition=None):
        self.lease, self._added_since_load = None, 0
        self._close_ledger()

    def hold(self, _partition, name, _labels, *, at_latest):
        return ModelHold(self, name, at_latest)

    def read(self, _partition, start, *, prefetch_bytes=None, **_):
        start = self.log[-1].last.next_entry() if start == LATEST else start
        return ModelStream(self, start, longest_read=1 if prefetch_bytes == 1 else 4)


class ModelHold:
    def __init__(self, broker, name, at_latest):
        self._broker = broker
        self._name = name
        self._at_latest = at_latest
        self.position()

    def position(self):
        broker = self._broker
        if broker.lease not in (None, self):
            raise HoldBusyError("Another run has the hold.")
        broker.lease = self
        start = broker.log[-1].last if self._at_latest else Position(broker.log[0].id, -1)
        return broker.cursors.setdefault(self._name, CursorState(start)).mark_delete

    def release(self, position, properties):
        broker, before = self._broker, self.position()
        if before <= position <= broker.log[-1].last:
            passed = [e for e in broker.stored() if before < e.position <= position]
            broker.on_release(passed, properties)
            broker.cursors[self._name] = CursorState(position, dict(properties))
        return self.position()

    def set_properties(self, position, properties):
        return self.position() == position and self.release(position, properties) == position

    def take_back(self, position):
        self.position()
        self._broker.cursors[self._name] = CursorState(
            Position(position.ledger, position.entry - 1)
        )

    def close(self):
        if self._broker.lease is self:
            self._broker.lease = None


class ModelStream:
    subscription = None

    def __init__(self, broker, start, longest_read):
        self._broker = broker
        self._longest_read = longest_read
        self._passed, self._has_sent, self._filtered = EARLIEST, False, 0
        self.next = start
        self.was_moved = False
        broker.streams.append(self)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def read_ahead(self):
        """It reads only when it is asked to."""

    def receive(self, _timeout):
        broker, sent = self._broker, []
        while not sent or (self._longest_read > 1 and broker.chance.random() < 0.6):
            if not (read := self._next_read()):
                break
            self.next = read[-1].position.next_entry()
            is_skipped = any(each.kind is EntryKind.LOST for each in read)
            for each in read:
                self._filtered += each.is_filtered and not is_skipped
                if each.kind is EntryKind.DATA and not (each.is_filtered or is_skipped):
                    sent.append(Entry(each.position.ledger, each.position.entry, each.data))
                    self._has_sent = True
                elif not self._has_sent:
                    self._passed = each.position
        return sent

    def _next_read(self):
        broker = self._broker
        unread = [each for each in broker.stored() if each.position >= self.next]
        read = unread[: broker.chance.randint(1, self._longest_read)]
        read = [each for each in read if each.position.ledger == read[0].position.ledger]
        if broker.skips_lost:
            return read
        return list(takewhile(lambda each: each.kind is not EntryKind.LOST, read))

    def last_position(self):
        return next((each.position for each in reversed(self._broker.stored()) if each.data), None)

    def passed_over(self):
        moved = Position(self.next.ledger, self.next.entry - 1) if self.was_moved else EARLIEST
        return max(self._passed, moved, Position(self._broker.log[0].id, -1))

    def stats(self):
        return SubscriptionStats("reader", durable=False, filtered=self._filtered)

    def may_have_skipped(self, after):
        return self.was_moved or all(ledger.id != after.ledger for ledger in self._broker.log)

    def close(self):
        if self in self._broker.streams:
            self._broker.streams.remove(self)
