"""Keeps readers going through their deaths.

A reader makes *passes*. Each starts at a topic's first message, with a new subscription, group or
checkpoint, and ends once it has reached the live stream. So it keeps needing the bucket.
"""

import itertools
import json
import threading
import time
from dataclasses import dataclass, field

from tests.soak.program import Program
from tests.soak.records import Record
from tests.soak.site import NAMESPACE, TOPICS
from tests.soak.victims import Victim

REPEATS = {"consumer": "unsaved", "reader": "last batch", "scan": "never", "kafka": "uncommitted"}
_PASS_SECONDS, _LEAST_RATE = 40, 150
_LIVE_SECONDS = 5


@dataclass
class Pass:
    name: str
    topic: str
    record: Record
    goal: dict  # by partition, the serial that it must reach
    checkpoint: str | None = None
    last: dict = field(default_factory=dict)  # by partition, the message that came last
    reached: set = field(default_factory=set)  # the partition and serial of all that it has got


class Reader(Victim):
    """Of any kind in `REPEATS`. A Kafka group has two members, of which one is killed at a time."""

    def __init__(self, *arguments, producers, gateways):
        super().__init__(*arguments)
        self.passes = []
        self.has_finished = threading.Event()
        self._producers, self._gateways = producers, gateways
        self._members = [self.program]
        if self.kind == "kafka":
            self._members.append(Program(self.site, "kafka-2"))
        self._delivering = None  # the id of the process that has last written down a message
        self._final_goal = None
        self._hurry = self.program.folder / "hurry"
        # The stock Reader loses a chunked message if it reconnects, to a broker too.
        names = [name for name in TOPICS if (self.kind, name) != ("reader", "documents")]
        self._topics = itertools.cycle(self.chance.sample(names, len(names)))

    def finish(self):
        """Have it read to the producers' last messages, at full speed."""
        self._final_goal = dict(self._producers.newest)
        self._hurry.touch()

    def step(self):
        if self.has_finished.is_set():
            self.site.sleep(1)
            return
        name, topic = f"{self.kind}-{len(self.passes)}", next(self._topics)
        now = Pass(name, topic, Record(self.program.folder / f"{name}.jsonl"), goal={})
        self.passes.append(now)
        for member in self._members:
            self._start(member, now)
        self._read_to(now, lambda: self._final_goal or self._producers.newest)
        live_until = time.monotonic() + _LIVE_SECONDS
        self._read_until(now, lambda: time.monotonic() > live_until or self._final_goal)
        if self._final_goal:
            self._read_to(now, lambda: self._final_goal)
        is_last = self._final_goal and now.goal.items() <= self._final_goal.items()
        for member in self._members:
            member.end()
        now.reached.clear()
        if self.kind == "consumer":  # or it would keep the broker from deleting ledgers
            for partition in TOPICS[topic]:
                self.site.unsubscribe(partition, name)
        if is_last:
            self.has_finished.set()

    def _read_to(self, now, newest):
        """First through the history as it is now, and then through what has come meanwhile."""
        for _ in range(2):
            now.goal = {partition: newest()[partition] for partition in TOPICS[now.topic]}
            self._read_until(now, lambda: now.goal.items() <= now.reached)

    def _read_until(self, now, is_done):
        while not is_done():
            self._delivering = None
            self.site.sleep(0.1)
            self._follow(now)
            for member in self._members:
                if member.pid == self._delivering and self.schedule.is_due(self.kind):
                    self._kill(member)
                if not member.is_running():
                    if (code := member.end()) >= 0:
                        self.site.count("exits", self.kind, code)
                        self.site.sleep(0.5)
                    self._start(member, now)

    def _kill(self, member):
        """It has just got messages. One that reads the bucket itself dies in that, if it can."""
        kill = member.killer(self.kind)
        self.store.aim(kill, skip=self.chance.randrange(10))
        self.site.sleep(self.chance.uniform(0, 2))
        self.store.aim(None)
        kill()

    def _follow(self, now):
        for event in now.record.read():
            now.checkpoint = event.get("checkpoint", now.checkpoint)
            for message in event.get("messages", []):
                now.last[message.partition] = message
                now.reached.add((message.partition, message.serial))
                self._delivering = event["pid"]

    def _start(self, member, now):
        self._follow(now)
        partitions = TOPICS[now.topic]
        gateways = self.chance.sample(self._gateways, len(self._gateways))
        history = sum(self._producers.count[partition] for partition in partitions)
        options = {
            "record": str(now.record.path),
            "topic": f"{NAMESPACE}/{now.topic}",
            "name": now.name,
            "rate": _LEAST_RATE + history / _PASS_SECONDS,
            "hurry": str(self._hurry),
            "url": "pulsar://" + ",".join(gateway.address for gateway in gateways),
        }
        match self.kind:
            case "consumer":
                owed = {each: self.site.archive.first_owed(each, now.name) for each in partitions}
                now.record.append(saved={each: entry for each, entry in owed.items() if entry})
            case "reader":
                last_ids = {partition: message.id for partition, message in now.last.items()}
                options["last_ids"] = dict.fromkeys(partitions) | last_ids
            case "scan":
                options["checkpoint"] = now.checkpoint
            case "kafka":
                options["servers"] = ",".join(gateway.kafka_address for gateway in gateways)
                options["partitions"] = partitions
                # The group waits out the session of a dead member that is not static.
                is_static = len(self.passes) % 5 != 2
                options["instance"] = member.folder.name if is_static else None
        member.start("tests.soak.clients", self.kind, json.dumps(options))
        if self.kind == "scan" and "scan" in self.schedule.behind() and self.chance.random() < 0.3:
            # It may fetch all that it needs before it gives its first message.
            self.store.aim(member.killer("scan"), "GET .*/data/", self.chance.randrange(4))
