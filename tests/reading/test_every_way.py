"""Every way of reading gives what a stock client reads from a twin that was never trimmed.

Set OFFLOADER_TEST_HISTORIES to try more histories.
"""

import os
import random
from dataclasses import dataclass
from datetime import UTC, datetime

import pulsar
import pytest

from offloader.wire.compression import Codec
from tests.support import topics
from tests.support.entry_shapes import PUBLISHED, batch, item, pairs, plain
from tests.support.gateway import create_twins
from tests.support.raw_producer import send_raw
from tests.support.rig import drain

SEEDS = range(int(os.environ.get("OFFLOADER_TEST_HISTORIES", "2")))
RANGES = 4


class History:
    """Writes the same random entries to a partition of each twin."""

    def __init__(self, twins, java, chance):
        self.twins, self.java, self.chance = twins, java, chance
        self.count = 0
        self.chunks = {}  # by partition: those of a message that is under way

    def write(self, whole, trimmed, *, is_last):
        chunks, entries = self.chunks.setdefault(whole, []), []
        for _ in range(self.chance.randint(2, 7)):
            if chunks and self.chance.random() < 0.5:
                entries.append(chunks.pop(0))
            elif not chunks and self.chance.random() < 0.25:
                chunks += self._chunked()
            else:
                entries.append(self.chance.choice([self._single, self._batch])())
        if is_last:
            entries += [*chunks, self._single()]
        aborted_at = self.chance.choice([None, 0, len(entries) - is_last])
        for partition in whole, trimmed:
            send_raw(self.twins.rig, partition, entries[:aborted_at])
            if aborted_at is not None:
                self._abort(partition)
                send_raw(self.twins.rig, partition, entries[aborted_at:])
        ledgers = (self.twins.rig.hot_ledgers(each)[-1] for each in (trimmed, whole))
        self.twins.ledgers.update([tuple(ledgers)])

    def _abort(self, partition):
        transaction = self.java.begin()
        with self.java.producer(f"persistent://{partition}") as producer:
            producer.send(b"aborted", transaction=transaction)
        transaction.abort()

    def _fields(self):
        self.count += 1
        key = self.chance.choice(["a", "b", "é"]).encode()
        return {"partition_key": key, "properties": pairs((b"n", b"%d" % self.count))}

    def _entry_fields(self):
        # Producers' clocks differ, so times go backwards now and then.
        time = PUBLISHED + 1000 * (self.count + self.chance.randint(-4, 4))
        return {"publish_time": time, "sequence_id": self.count}

    def _value(self):
        return self.chance.choice([b"", b"value %d" % self.count, "值".encode() * 40])

    def _single(self):
        codec = self.chance.choice(list(Codec))
        return plain(self._value() or b"-", codec, **self._fields(), **self._entry_fields())

    def _batch(self):
        items = [item(self._value(), **self._fields()) for _ in range(self.chance.randint(1, 5))]
        return batch(items, codec=self.chance.choice(list(Codec)), **self._entry_fields())

    def _chunked(self):
        count = self.chance.randint(2, 3)
        whole = self._fields() | self._entry_fields() | {"uuid": b"producer-%d" % self.count}
        whole |= dict.fromkeys(["total_chunk_msg_size", "uncompressed_size"], 10 * count)
        return [
            plain(b"%d" % index * 10, chunk_id=index, num_chunks_from_msg=count, **whole)
            for index in range(count)
        ]


@dataclass
class Range:
    topic: str
    start: str | None
    end: str | None
    condition: str  # the same, in SQL
    expected: list

    @property
    def options(self):
        given = {"--from": self.start, "--to": self.end}
        return [part for name, value in given.items() if value for part in (name, value)]


def format_id(id_):
    return ":".join(map(str, id_))


def format_time(millis):
    return datetime.fromtimestamp(millis / 1000, UTC).isoformat()


def random_range(chance, topic, partitions):
    if chance.random() < 0.5:
        partition, messages = chance.choice(list(partitions.items()))
        first, last = sorted(chance.choices(range(len(messages)), k=2))
        start, end = (format_id(messages[at]["id"]) for at in (first, last))
        place = "string_split({}, ':')::bigint[]".format
        condition = f"{place('__messageId')} between {place(repr(start))} and {place(repr(end))}"
        return Range(partition, start, end, condition, messages[first : last + 1])
    messages = [each for messages in partitions.values() for each in messages]
    since, until = sorted(each["publish_time"] for each in chance.choices(messages, k=2))
    start, end = format_time(since), format_time(until + 1000)
    expected = [each for each in messages if since <= each["publish_time"] <= until]
    condition = f"__publishTime >= '{start}' and __publishTime < '{end}'"
    return Range(topic, start, end, condition, expected)


def essence(messages):
    return [(format_id(m["id"]), m["key"], m["data"], m["properties"]) for m in messages]


def of_rows(*tables):
    rows = [row for table in tables for row in table.to_pylist()]
    return [(r["__messageId"], r["__key"], r["value"], dict(r["__properties"])) for r in rows]


def content(messages):
    return [(m["key"], m["data"], m["properties"], m["publish_time"]) for m in messages]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_way_of_reading_agrees_with_a_stock_client(rig, java, start_gateway, connect, seed):
    chance = random.Random(seed)
    twins = create_twins(rig, partitions=seed % 2 * 2)
    topic, history = twins.trimmed.removeprefix("persistent://"), History(twins, java, chance)
    twin_pairs = [tuple(map(str, pair)) for pair in twins.pairs()]
    # Two ledgers are cold, one is closed and still hot, and one is open.
    for number in range(4):
        for pair in twin_pairs:
            history.write(*pair, is_last=number == 3)
            for partition in pair if number < 3 else ():
                rig.seal(partition)
        if number == 1:
            rig.run(topic)
    for _, trimmed in twin_pairs:
        topics.wait_until(lambda: len(rig.hot_ledgers(trimmed)) == 2)  # noqa: B023

    def as_trimmed(messages):
        ids = ((twins.in_trimmed(each["id"][0]), *each["id"][1:]) for each in messages)
        return [
            each | {"id": id_, "topic": each["topic"].replace("-whole", "-trimmed")}
            for each, id_ in zip(messages, ids, strict=True)
        ]

    partitions = {trimmed: as_trimmed(rig.read_stock(whole)) for whole, trimmed in twin_pairs}
    everything = [each for messages in partitions.values() for each in messages]
    assert len(everything) == history.count
    ranges = [Range(topic, None, None, "true", everything)]
    ranges += [random_range(chance, topic, partitions) for _ in range(RANGES)]

    with rig.connect() as client:
        for number, each in enumerate(ranges):
            expected, bounds = essence(each.expected), {"start": each.start, "end": each.end}
            lines = rig.cli("read", each.topic, *each.options).lines
            read = [(n["id"], n["key"], n["value"].encode(), n["properties"]) for n in lines]
            assert read == expected
            assert of_rows(client.scan(each.topic, **bounds).read_all()) == expected
            splits = client.splits(each.topic, **bounds)
            assert of_rows(*(split.read().read_all() for split in splits)) == expected
            query = f'from "{each.topic}" where {each.condition}'
            assert sorted(of_rows(client.sql(query).read_all()), key=str) == sorted(
                expected, key=str
            )

            count = twins.partitions
            target = rig.topic(f"restored-{number}", partitions=count, held=False)
            rig.admin.put(f"{topics.topic_path(target)}/subscription/keep").raise_for_status()
            rig.cli("restore", each.topic, "--into", target, *each.options)
            names = [f"{target}-partition-{index}" for index in range(count)] or [target]
            assert content(m for name in names for m in rig.read_stock(name)) == content(
                each.expected
            )

    through_gateway = connect(start_gateway(rig).url)
    for whole, trimmed in twin_pairs:
        messages, url = partitions[trimmed], f"persistent://{trimmed}"
        assert rig.read(trimmed) == messages
        assert drain(through_gateway.create_reader(url, pulsar.MessageId.earliest)) == messages
        for at in chance.sample(range(len(messages) - 1), RANGES):
            ledger, entry, index, batch_index = messages[at]["id"]
            start = pulsar.MessageId(index, ledger, entry, batch_index)
            assert rig.read(trimmed, start) == messages[at + 1 :]
            # A stock client drops a chunked message that began before its start.
            in_whole = pulsar.MessageId(index, twins.in_whole(ledger), entry, batch_index)
            assert drain(through_gateway.create_reader(url, start)) == as_trimmed(
                rig.read_stock(whole, in_whole)
            )
