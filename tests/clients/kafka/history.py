"""A topic with every kind of entry, and the records that Kafka's clients must make of it."""

import itertools
from contextlib import suppress

from tests.clients.kafka.consumers import Record
from tests.support.erasing import erase
from tests.support.stack import unique_name
from tests.support.topics import wait_until

_SIZE = 500


class History:
    """`records` has what Pulsar's Java Reader read of each partition, before any trim."""

    def __init__(self, rig, java, *, partitions=2):
        self.topic = rig.topic(unique_name("topic"), partitions=partitions)
        self._rig = rig
        self._java = java
        self.partitions = [f"{self.topic}-partition-{index}" for index in range(partitions)]
        self._numbers = itertools.count()
        self.records = {index: [] for index in range(partitions)}
        self._ids = {}

    def __len__(self):
        return sum(map(len, self.records.values()))

    def publish(self, count, *, transactions=False):
        """About so many to each partition: single, in batches, in chunks, and without a value."""
        for index, partition in enumerate(self.partitions):
            with self._java.reader(partition, "latest") as reader:
                visible = self._send(partition, self._messages(count // 4))
                batched = self._messages(count - visible)
                visible += self._send(partition, batched, batch_size=7, compression="LZ4")
                visible += self._send(partition, self._messages(1), chunk_size=_SIZE // 2)
                if transactions:
                    self._send(partition, self._messages(3), end="abort")
                    visible += self._send(partition, self._messages(3), end="commit")
                visible += self._send(partition, [{"value": None, "key": "gone"}, "ü".encode()])
                for _ in range(visible):
                    self._note(index, reader.read_next())

    def age(self):
        """Offload it all, and wait until the broker has deleted it."""
        sealed = [self._rig.seal(partition) for partition in self.partitions]
        self._rig.run(self.topic)
        for partition, ledger in zip(self.partitions, sealed, strict=True):
            self._rig.wait_until_trimmed(partition, ledger)

    def erase(self, index, offsets):
        """The last thing that may be done to a history."""
        erase(self._rig, self.partitions[index], [self._ids[index, each] for each in offsets])
        self.records[index] = [each for each in self.records[index] if each.offset not in offsets]

    def _messages(self, count):
        return [
            {
                "value": f"message {number}".ljust(_SIZE, ".").encode(),
                "key": f"key-{number % 7}",
                "properties": {"n": str(number), "from": "Pulsar"},
                **({"event_time": 1_700_000_000_000 + number} if number % 5 == 0 else {}),
            }
            for number in itertools.islice(self._numbers, count)
        ]

    def _send(self, partition, messages, *, end=None, **producing):
        transaction = end and self._java.begin()
        with self._java.producer(partition, **producing) as producer:
            producer.send(*messages, transaction=transaction)
        if transaction:
            getattr(transaction, end)()
        return len(messages)

    def _note(self, index, seen):
        records, timestamp = self.records[index], seen.event_time or seen.publish_time
        value = None if seen.value is None else seen.value.decode()
        self._ids[index, len(records)] = seen.id
        records.append(Record(index, len(records), timestamp, seen.key, value, seen.properties))


class Readers:
    """Consumers that are polled in turn, and all that they have had together."""

    def __init__(self, *consumers):
        self.consumers = list(consumers)
        self.received = []

    def poll_until(self, condition, what, despite=()):
        def has_arrived():
            for consumer in self.consumers:
                with suppress(despite):
                    self.received += consumer.poll()
            return condition()

        wait_until(has_arrived, timeout=120, interval=0, what=what)

    def advance_to(self, count, *, despite=()):
        self.poll_until(lambda: len(self.received) >= count, f"{count} records", despite)


def by_partition(records):
    found = {}
    for record in records:
        found.setdefault(record.partition, []).append(record)
    return found
