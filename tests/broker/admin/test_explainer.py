"""The admin API tells why a reader was not sent an entry."""

import itertools
import random

import pytest

from localstack.programs import pulsar_major, pulsar_version
from offloader.broker import EntryKind
from offloader.broker.admin.rest import Rest
from offloader.broker.transport.http import AnswerOverdueError
from offloader.positions import EARLIEST, Position
from tests.support.brokers import numbered, publish, receive
from tests.support.topics import seal, set_retention, wait_until, wait_until_trimmed

DATA, MARKER, ABORTED = EntryKind.DATA, EntryKind.MARKER, EntryKind.ABORTED
UNDESCRIBED = EntryKind.UNDESCRIBED
TOO_LARGE = EntryKind.UNANSWERED if pulsar_major() >= 5 else UNDESCRIBED


def test_entries_that_a_reader_never_gets_are_explained(broker, admin, java, namespace, partition):
    set_retention(admin, namespace)
    producer = java.producer(partition.url)
    ledger = producer.send(b"plain")[0].ledger

    def kinds(count):
        return [kind for _, kind in broker.admin.explain(partition, ledger, range(count))]

    committed, aborted, undecided = java.begin(), java.begin(), java.begin()
    producer.send(b"committed", transaction=committed)
    committed.commit()
    producer.send(b"aborted", transaction=aborted)
    aborted.abort()
    wait_until(lambda: kinds(5) == [DATA, DATA, MARKER, ABORTED, MARKER])
    stream = broker.read(partition, EARLIEST)
    assert [entry.entry for entry in receive(stream, 2)] == [0, 1]
    assert stream.last_position() == Position(ledger, 1)
    assert not stream.may_have_skipped(Position(ledger, 1))

    producer.send(b"undecided", transaction=undecided)
    producer.send(b"behind it")
    seal(admin, partition)
    wait_until(lambda: kinds(7)[3:] == [ABORTED, MARKER, *[EntryKind.UNCOMMITTED] * 2])
    assert stream.last_position() < Position(ledger, 5)
    assert stream.receive(0) == []

    undecided.commit()
    assert [entry.entry for entry in receive(stream, 2)] == [5, 6]


def test_answers_come_in_order_and_the_caller_may_stop(broker, pulsar_client, partition):
    publish(pulsar_client, partition, numbered(60))
    ledger = receive(broker.read(partition, EARLIEST), 60)[0].ledger
    answers = broker.admin.explain(partition, ledger, itertools.cycle(range(60)))
    assert list(itertools.islice(answers, 60)) == [(entry, DATA) for entry in range(60)]
    answers.close()


def test_a_trimmed_ledger_is_gone(broker, admin, pulsar_client, partition):
    publish(pulsar_client, partition, numbered(2))
    ledger = seal(admin, partition)
    wait_until_trimmed(admin, partition, ledger)
    assert dict(broker.admin.explain(partition, ledger, [0, 1])) == dict.fromkeys(
        [0, 1], EntryKind.GONE
    )


def test_a_compressed_chunk_is_undescribed_since_the_broker_hangs(
    open_broker, pulsar_urls, java, partition
):
    producer = java.producer(partition.url, compression="zstd", chunk_size=1000)
    [last] = producer.send(random.Random(0).randbytes(2500))
    broker = open_broker(pulsar_urls, timeout="2s")
    receive(broker.read(partition, EARLIEST), 1)
    assert list(broker.admin.explain(partition, last.ledger, [0])) == [(0, UNDESCRIBED)]


def test_an_entry_that_is_only_slow_to_describe_is_not_taken_for_an_aborted_one(
    broker, admin, pulsar_client, namespace, partition, monkeypatch
):
    set_retention(admin, namespace)
    publish(pulsar_client, partition, numbered(3))
    seal(admin, partition)
    producer = pulsar_client.create_producer(partition.url)
    producer.send(b"", properties={"large": "x" * 20_000})
    ledger = producer.send(b"plain").ledger_id()
    exchange = Rest.exchange

    def overdue_by_id(rest, method, path, *more):
        if "/entry/" in path:
            raise AnswerOverdueError("no answer in time")
        return exchange(rest, method, path, *more)

    monkeypatch.setattr(Rest, "exchange", overdue_by_id)

    assert dict(broker.admin.explain(partition, ledger, [0, 1])) == {0: TOO_LARGE, 1: DATA}


def test_an_entry_too_large_to_describe_is_undescribed(broker, pulsar_client, partition):
    pulsar_client.create_producer(partition.url).send(b"", properties={"large": "x" * 20_000})
    [entry] = receive(broker.read(partition, EARLIEST), 1)
    assert list(broker.admin.explain(partition, entry.ledger, [0])) == [(0, TOO_LARGE)]


@pytest.mark.parametrize(
    ("options", "message", "on_pulsar_3"),
    [
        ({}, {"value": None, "key": "订单\r\n", "properties": {"名\n": "值\0"}}, UNDESCRIBED),
        ({}, {"value": b"", "key_bytes": b"\xff\0", "ordering_key": b"\xff\0"}, ABORTED),
        ({"encrypted": True, "compression": "lz4", "batch_size": 5}, b"secret", UNDESCRIBED),
    ],
    ids=["odd text", "binary keys", "encrypted"],
)
def test_an_aborted_message_is_explained_whatever_it_holds(
    broker, java, partition, options, message, on_pulsar_3
):
    transaction = java.begin()
    [sent] = java.producer(partition.url, **options).send(message, transaction=transaction)
    transaction.abort()
    kind = on_pulsar_3 if pulsar_version().startswith("3.") else ABORTED
    wait_until(lambda: dict(broker.admin.explain(partition, sent.ledger, [0])) == {0: kind})
