"""The readers, each as a program: `python -m tests.soak.clients KIND OPTIONS_AS_JSON`.

Each writes down a message before it acknowledges it, and imports only its own client, so that it
starts quickly. It reads until it is killed, and exits 1 if a server is away for too long.
"""

import json
import os
import sys
import threading
import time
import traceback
from pathlib import Path

from tests.soak.records import Message, Record

_QUEUE = 50  # messages: few enough that the gateway is still sending when either of them dies
_SCAN_COLUMNS = ["value", "__key", "__properties", "__publishTime", "__eventTime", "__topic"]
_SCAN_COLUMNS += ["__ledgerId", "__entryId", "__batchIndex"]


class Client:
    def __init__(self, record, topic, name, rate, hurry, **options):
        self._record = Record(Path(record))
        self._topic, self._name, self._options = topic, name, options
        self._rate, self._hurry = rate, Path(hurry)
        self._owed_seconds = 0

    def consumer(self):
        import pulsar

        log = Path("client.log")
        log.write_text("")
        logger = pulsar.FileLogger(pulsar.LoggerLevel.Warn, str(log))
        client = pulsar.Client(self._options["url"], logger=logger, operation_timeout_seconds=10)
        with _LeavingAt(pulsar.PulsarException), log.open() as complaints:
            consumer = client.subscribe(
                self._topic,
                self._name,
                initial_position=pulsar.InitialPosition.Earliest,
                receiver_queue_size=_QUEUE,
            )
            while True:
                message = consumer.receive()
                # If it reconnects between two chunks, this client drops their message, at a broker
                # too, and says so. The next process gets that message again.
                if "chunk id is invalid" in complaints.read():
                    _leave(1, "The client has dropped a chunked message.")
                self._note([_of_pulsar(message)])
                consumer.acknowledge(message)

    def reader(self):
        import pulsar

        quiet = pulsar.ConsoleLogger(pulsar.LoggerLevel.Error)
        client = pulsar.Client(self._options["url"], logger=quiet, operation_timeout_seconds=10)

        def follow(partition, last):
            start = pulsar.MessageId(-1, *last) if last else pulsar.MessageId.earliest
            topic = f"{self._topic.rpartition('/')[0]}/{partition}"
            with _LeavingAt(pulsar.PulsarException):
                reader = client.create_reader(topic, start, receiver_queue_size=_QUEUE)
                while True:
                    self._note([_of_pulsar(reader.read_next())])

        for place in self._options["last_ids"].items():
            threading.Thread(target=follow, args=place).start()
        threading.Event().wait()

    def scan(self):
        import offloader
        from tests.soak.archive import message_of_row, rows_of

        options = {"columns": _SCAN_COLUMNS, "checkpoint": self._options["checkpoint"]}
        with _LeavingAt(offloader.UnavailableError), offloader.connect() as client:
            for batch in client.scan(self._topic, follow=True, raw=True, **options):
                messages = [message_of_row(row, row["value"]) for row in rows_of(batch)]
                self._note(messages, checkpoint=offloader.checkpoint_of(batch))

    def kafka(self):
        from confluent_kafka import Consumer, KafkaError, KafkaException

        settings = {
            "bootstrap.servers": self._options["servers"],
            "group.id": self._name,
            "group.instance.id": self._options["instance"],
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "check.crcs": True,
            "session.timeout.ms": 20_000 if self._options["instance"] else 6000,
            "heartbeat.interval.ms": 1000,
            "reconnect.backoff.max.ms": 1000,
            # As docs/kafka.md advises, for a member that loses its gateway as it joins.
            "topic.metadata.refresh.interval.ms": 5000,
            "max.partition.fetch.bytes": 32_768,
            "queued.min.messages": _QUEUE,
            "fetch.queue.backoff.ms": 20,
        }
        consumer = Consumer({key: value for key, value in settings.items() if value is not None})
        names = self._options["partitions"]

        def on_assign(_, assigned):
            self._record.append(assigned=[names[each.partition] for each in assigned])

        consumer.subscribe([self._topic], on_assign=on_assign)
        commit_at = time.monotonic()
        while True:
            # One at a time, since a rebalance inside `consume` would be noted out of order.
            if (record := consumer.poll(0.2)) is None:
                continue
            if error := record.error():
                print(error, flush=True)
                if error.code() == KafkaError._FATAL:  # whose `fatal()` is false
                    _leave(2, "The client has given up.")
                continue
            self._note([_of_kafka(names[record.partition()], record)])
            if time.monotonic() > commit_at:
                try:
                    stored = consumer.commit(asynchronous=False)
                except KafkaException as refusal:
                    print(refusal, flush=True)
                else:
                    done = [each for each in stored if not each.error and each.offset >= 0]
                    self._record.append(committed={names[p.partition]: p.offset for p in done})
                commit_at = time.monotonic() + 0.5

    def _note(self, messages, **event):
        """It is slow on purpose, so that most kills find it among cold messages."""
        self._record.append(messages=messages, **event)
        self._owed_seconds += len(messages) / self._rate
        if self._owed_seconds > 0.05:
            pause, self._owed_seconds = min(self._owed_seconds, 1), 0
            if not self._hurry.exists():
                time.sleep(pause)


class _LeavingAt:
    """Ends the process from any thread, without waiting for a client to close."""

    def __init__(self, expected):
        self._expected = expected

    def __enter__(self):
        return self

    def __exit__(self, _kind, error, _traceback):
        if isinstance(error, self._expected):
            _leave(1, repr(error))
        _leave(2, traceback.format_exc())


def _leave(code, reason):
    print(reason, flush=True)
    os._exit(code)


def _of_pulsar(message):
    id_ = message.message_id()
    return Message.of(
        message.topic_name(),
        None if message.has_null_value() else message.data(),
        message.partition_key() or None,
        message.properties(),
        message.event_timestamp() or None,
        publish_time=message.publish_timestamp(),
        id=(id_.ledger_id(), id_.entry_id(), id_.batch_index()),
    )


def _of_kafka(partition, record):
    return Message.of(
        partition,
        record.value(),
        None if record.key() is None else record.key().decode(),
        {name: value.decode() for name, value in record.headers() or []},
        offset=record.offset(),
        timestamp=record.timestamp()[1],
    )


if __name__ == "__main__":
    getattr(Client(**json.loads(sys.argv[2])), sys.argv[1])()
