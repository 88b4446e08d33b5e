"""What producers and readers write down for the checker: files of JSON lines."""

import hashlib
import json
import os
from typing import NamedTuple


class Message(NamedTuple):
    """One message, as somebody saw it. What they could not see is None."""

    partition: str  # without tenant and namespace
    serial: int  # its property of that name, which no other message has
    fingerprint: str
    event_time: int | None
    publish_time: int | None = None
    id: tuple[int, int, int] | None = None  # ledger, entry and batch index
    offset: int | None = None  # Kafka's
    timestamp: int | None = None  # Kafka's

    @classmethod
    def of(cls, topic, value, key, properties, event_time=None, **seen):
        content = repr((key, sorted(properties.items()), value is None)).encode() + (value or b"")
        fingerprint = hashlib.blake2b(content, digest_size=8).hexdigest()
        serial = int(properties.get("serial", -1))
        return cls(topic.rpartition("/")[2], serial, fingerprint, event_time, **seen)

    @classmethod
    def load(cls, fields):
        message = cls(*fields)
        return message._replace(id=message.id and tuple(message.id))


class Record:
    """Several processes may append to one, and be killed while they do."""

    def __init__(self, path):
        self.path = path
        self._read_to = 0

    def append(self, **event):
        """It is one write, and its first newline ends any line that a kill has cut short."""
        with self.path.open("ab", buffering=0) as file:
            file.write(f"\n{json.dumps({'pid': os.getpid(), **event})}\n".encode())

    def read(self):
        """The events since the last call. One that was cut short never happened."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            file.seek(self._read_to)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._read_to += len(line)
                try:
                    event = json.loads(line)
                except ValueError:
                    continue
                if "messages" in event:
                    event["messages"] = list(map(Message.load, event["messages"]))
                yield event
