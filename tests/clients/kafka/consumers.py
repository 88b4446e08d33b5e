"""Each Kafka client, behind the same few methods. `poll` raises what the client reports.

They fetch little at a time, so that they are still in the history when a test kills a gateway.
"""

import json
import queue
import select
import subprocess
from contextlib import suppress
from typing import NamedTuple

import confluent_kafka

from tests.clients import programs
from tests.clients.witness import WitnessError

_SETTINGS = {"auto.offset.reset": "earliest", "max.partition.fetch.bytes": 8192}
_OF_LIBRDKAFKA = _SETTINGS | {"queued.min.messages": 20, "fetch.queue.backoff.ms": 10}
_AT_ONCE = 20


class Record(NamedTuple):
    partition: int
    offset: int
    timestamp: int
    key: str | None
    value: str | None
    headers: dict[str, str]


def _text(data):
    return None if data is None else data.decode()


class Confluent:
    """With a `group` it subscribes, and otherwise takes every partition."""

    def __init__(self, servers, topic, group=None, settings=None):
        own = {"bootstrap.servers": servers, "group.id": group or "unused"}
        own["enable.auto.commit"] = bool(group)
        self._consumer = confluent_kafka.Consumer(_OF_LIBRDKAFKA | own | (settings or {}))
        self._unread = []
        if group:
            self._consumer.subscribe([topic])
        else:
            partitions = self._consumer.list_topics(topic, 60).topics[topic].partitions
            start = confluent_kafka.OFFSET_BEGINNING
            self._consumer.assign(
                [confluent_kafka.TopicPartition(topic, index, start) for index in partitions]
            )

    def poll(self):
        """An error that follows some records is raised by the next call."""
        taken = self._unread or self._consumer.consume(_AT_ONCE, 0.1)
        count = next((n for n, each in enumerate(taken) if each.error()), len(taken)) or 1
        self._unread = taken[count:]
        return [self._record(message) for message in taken[:count]]

    def assignment(self):
        return [each.partition for each in self._consumer.assignment()]

    def seek(self, time):
        wanted = self._consumer.assignment()
        for partition in wanted:
            partition.offset = time
        for found in self._consumer.offsets_for_times(wanted, 60):
            self._consumer.seek(found)

    def close(self):
        self._consumer.close()

    @staticmethod
    def _record(message):
        if message.error():
            raise WitnessError(str(message.error()))
        place = message.partition(), message.offset(), message.timestamp()[1]
        headers = {name: value.decode() for name, value in message.headers() or ()}
        return Record(*place, _text(message.key()), _text(message.value()), headers)


class Java:
    def __init__(self, witness, servers, topic, group=None, settings=None):
        own = {"bootstrap.servers": servers, "max.poll.records": _AT_ONCE}
        own |= {"group.id": group} if group else {}
        self._witness = witness
        self._number = witness.call("open", settings=_SETTINGS | own | (settings or {}))
        self._call("subscribe" if group else "assign", topic=topic)

    def poll(self):
        return [Record(*fields) for fields in self._call("poll")]

    def assignment(self):
        return self._call("assignment")

    def seek(self, time):
        self._call("seek", time=time)

    def commit(self):
        self._call("commit")

    def close(self):
        self._call("close")

    def _call(self, action, **arguments):
        return self._witness.call(action, on=self._number, **arguments)


class Kcat:
    def __init__(self, servers, topic, group=None, settings=None):
        options = [f"-X{k}={v}" for k, v in (_OF_LIBRDKAFKA | (settings or {})).items()]
        mode = ["-G", group, topic] if group else ["-C", "-o", "beginning", "-t", topic]
        # Without -E it ends as soon as it has no connection left, whatever the server.
        command = [programs.kcat(), "-b", servers, "-JuqE", *options, *mode]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0)
        self._unread = b""

    def poll(self):
        if select.select([self._process.stdout], [], [], 0.1)[0]:
            if not (more := self._process.stdout.read(16 << 10)):
                raise WitnessError("kcat has ended.")
            self._unread += more
        *lines, self._unread = self._unread.split(b"\n")
        return [self._record(json.loads(line)) for line in lines]

    def close(self):
        self._process.kill()
        self._process.communicate()

    @staticmethod
    def _record(fields):
        headers = fields.get("headers", [])
        shown = (fields[name] for name in ("partition", "offset", "ts", "key", "payload"))
        return Record(*shown, dict(zip(headers[::2], headers[1::2], strict=True)))


class Spark:
    """A streaming query, which waits with each micro-batch until the one before is taken."""

    def __init__(self, session, folder, servers, topic):
        options = {
            "kafka.bootstrap.servers": servers,
            "kafka.max.partition.fetch.bytes": _SETTINGS["max.partition.fetch.bytes"],
            "subscribe": topic,
            "startingOffsets": "earliest",
            "includeHeaders": True,
            "maxOffsetsPerTrigger": 200,
        }
        self._batches = queue.Queue(1)
        self._is_closed = False
        rows = session.readStream.format("kafka").options(**options).load()
        writer = rows.writeStream.option("checkpointLocation", str(folder))
        self._query = writer.foreachBatch(self._hand_over).start()

    def poll(self):
        if failure := self._query.exception():
            raise WitnessError(str(failure))
        try:
            return self._batches.get(timeout=0.1)
        except queue.Empty:
            return []

    def close(self):
        self._is_closed = True
        self._query.stop()

    def _hand_over(self, rows, _number):
        records = spark_records(rows)
        while not self._is_closed:
            with suppress(queue.Full):
                self._batches.put(records, timeout=0.1)
                return


def spark_records(rows):
    columns = "partition", "offset", "unix_millis(timestamp)", "string(key)", "string(value)"
    return [
        Record(*fields, {name: value.decode() for name, value in headers or ()})
        for *fields, headers in rows.selectExpr(*columns, "headers").collect()
    ]
