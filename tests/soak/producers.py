"""Stock clients that keep publishing, and write down what the broker has answered."""

import itertools
import random
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pulsar

from tests.soak.records import Message, Record
from tests.soak.site import NAMESPACE, PARTITIONS, TOPICS
from tests.support.java import JavaError, Jvm, compile_java

_PAUSE_SECONDS = 0.25
_MOST_IN_FLIGHT = 300
_CHUNK_BYTES = 1500
_CODECS = ("NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY")


class Producers:
    """Python's client writes `orders`. Java's writes chunks and transactions."""

    def __init__(self, site, seed):
        self.record = Record(site.folder / "receipts.jsonl")
        self.newest = dict.fromkeys(PARTITIONS, 0)  # the highest serial that has a receipt
        self.count = dict.fromkeys(PARTITIONS, 0)
        self.in_flight = set()
        self._site = site
        self._chance = random.Random(seed)
        self._serials = itertools.count(1)
        logger = pulsar.FileLogger(pulsar.LoggerLevel.Warn, str(site.folder / "producers.log"))
        self._python = pulsar.Client(site.broker.service_url, logger=logger)
        self._orders = [
            self._open_in_python(partition, batching, codec)
            for (partition, batching), codec in zip(
                itertools.product(TOPICS["orders"], (True, False)), itertools.cycle(_CODECS)
            )
        ]
        (folder := site.folder / "java").mkdir()
        compile_java((Path(__file__).parents[1] / "java").glob("*.java"), folder)
        self._jvm = Jvm(folder, folder)
        self._java = None
        self._java_producers = {}
        self._java_turn = threading.Lock()

    def send_orders(self, pause=_PAUSE_SECONDS):
        for _ in range(3):
            producer, is_batching = self._chance.choice(self._orders)
            for _ in range(self._chance.randint(1, 12 if is_batching else 3)):
                if len(self.in_flight) < _MOST_IN_FLIGHT:
                    self._send_in_python(producer)
        time.sleep(pause)

    def send_documents_and_payments(self, pause=_PAUSE_SECONDS):
        chance = self._chance
        document = self._draw(chance.choice([40, 2000, 6000]), padding=2000)
        payments = {
            partition: [self._draw(60, may_be_null=True) for _ in range(chance.randint(1, 6))]
            for partition in chance.sample(TOPICS["payments"], chance.randint(1, 2))
        }
        self._send_in_java({"documents": [document]})
        self._send_in_java(payments, ending=chance.choice([None, "commit", "commit", "abort"]))
        time.sleep(pause)

    def send_last(self):
        """One message to each partition, after all others, by which a reader knows the end."""
        self._site.wait_until(lambda: not self.in_flight, "the last receipts")
        for producer, is_batching in self._orders:
            if not is_batching:
                self._send_in_python(producer)
        for partition in (*TOPICS["documents"], *TOPICS["payments"]):
            self._site.wait_until(
                lambda name=partition: self._send_in_java({name: [self._draw(40)]}), "a receipt"
            )
        self._site.wait_until(lambda: not self.in_flight, "the last receipts")

    @contextmanager
    def without_java(self):
        """For a broker's death. Clients differ on a chunk that is sent twice, so none is."""
        with self._java_turn:
            self._close_java()
            yield

    def close(self):
        self._jvm.close()
        self._python.shutdown()

    def _draw(self, most_bytes, *, padding=200, may_be_null=False):
        chance, serial = self._chance, next(self._serials)
        value = chance.randbytes(chance.randint(0, most_bytes)) + b"." * chance.randrange(padding)
        properties = {"serial": str(serial)}
        if chance.random() < 0.3:
            properties["région"] = chance.choice(["", "eu", "日本"])
        fields = {
            "value": chance.choices([value, b"", None], [30, 1, may_be_null])[0],
            "properties": properties,
        }
        if chance.random() < 0.8:
            fields["key"] = f"clé-{chance.randrange(500)}"
        if chance.random() < 0.5:
            fields["event_time"] = 1_700_000_000_000 + chance.randrange(10**9)
        return fields

    def _note(self, outcome, began, messages):
        self.record.append(outcome=outcome, began=began, ended=_now(), messages=messages)
        if outcome == "receipted":
            for message in messages:
                self.count[message.partition] += 1
                self.newest[message.partition] = max(self.newest[message.partition], message.serial)

    def _open_in_python(self, partition, is_batching, codec):
        producer = self._python.create_producer(
            f"persistent://{NAMESPACE}/{partition}",
            batching_enabled=is_batching,
            compression_type=getattr(pulsar.CompressionType, codec),
            send_timeout_millis=0,
            max_pending_messages=0,
        )
        return producer, is_batching

    def _send_in_python(self, producer):
        fields, began = self._draw(200), _now()
        message = _message(producer.topic(), fields)

        def on_answer(result, id_):
            if result == pulsar.Result.Ok:
                place = id_.ledger_id(), id_.entry_id(), id_.batch_index()
                self._note("receipted", began, [message._replace(id=place)])
            else:
                self._note("unknown", began, [message])
            self.in_flight.remove(message.serial)

        self.in_flight.add(message.serial)
        producer.send_async(
            fields["value"],
            on_answer,
            properties=fields["properties"],
            partition_key=fields.get("key"),
            event_timestamp=fields.get("event_time"),
        )

    def _send_in_java(self, drawn, ending=None):
        """In a transaction, if it has an `ending`. Returns whether the messages were receipted."""
        began, outcome = _now(), "aborted" if ending == "abort" else "receipted"
        messages = [_message(name, fields) for name, some in drawn.items() for fields in some]
        with self._java_turn:
            try:
                ids = self._call_java(drawn, ending)
                messages = [each._replace(id=id_) for each, id_ in zip(messages, ids, strict=True)]
            except JavaError as error:
                self._site.say(f"The Java producer connects again, after {error}")
                outcome = "aborted" if ending == "abort" else "unknown"
                self._close_java()
        self._note(outcome, began, messages)
        return outcome == "receipted"

    def _call_java(self, drawn, ending):
        if self._java is None:
            self._java = self._jvm.connect(self._site.broker.service_url, transactions=True)
        producers = [self._java_producer(partition, some) for partition, some in drawn.items()]
        transaction = ending and self._java.begin(timeout=120)
        ids = [
            (id_.ledger, id_.entry, id_.batch_index)
            for producer, some in zip(producers, drawn.values(), strict=True)
            for id_ in producer.send(*some, transaction=transaction)
        ]
        if ending:
            getattr(transaction, ending)()
        return ids

    def _java_producer(self, partition, drawn):
        codec = self._chance.choice(_CODECS)
        if codec == "ZLib" and not all(fields["value"] for fields in drawn):
            codec = "NONE"  # Python's client discards an empty entry in zlib, from a broker too.
        if (partition, codec) not in self._java_producers:
            shape = {"chunk_size": _CHUNK_BYTES} if partition == "documents" else {"batch_size": 4}
            self._java_producers[partition, codec] = self._java.producer(
                f"persistent://{NAMESPACE}/{partition}", compression=codec, **shape
            )
        return self._java_producers[partition, codec]

    def _close_java(self):
        client, self._java, self._java_producers = self._java, None, {}
        if client:
            client.close()


def _message(topic, fields):
    content = fields["value"], fields.get("key"), fields["properties"], fields.get("event_time")
    return Message.of(topic, *content)


def _now():
    return time.time_ns() // 1_000_000
