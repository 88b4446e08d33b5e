"""Compares the bucket with the producers' receipts, and each reader's record with the bucket.

It imports nothing of offloader. Each function yields violations, whose first word is their kind.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from itertools import pairwise


def check_bucket(sends, logs):
    """`sends` are the producers' events. `logs` has the stored messages of each partition."""
    sent = {message.serial: (message, send) for send in sends for message in send["messages"]}
    stored = set()
    for partition, log in logs.items():
        for before, message in pairwise(log):
            if message.id <= before.id:
                kind = "repeated" if message.id == before.id else "reordered"
                yield f"{kind}: {partition} has {message.id} after {before.id}"
            elif message.id[:2] == before.id[:2] and message.publish_time != before.publish_time:
                yield f"altered: {message} lacks the publish time of its batch"
        for message in log:
            stored.add((partition, message.id, message.serial))
            if message.serial not in sent:
                yield f"invented: nobody sent {message}"
            else:
                yield from _check_stored(message, *sent[message.serial])
    for message, send in sent.values():
        place = message.partition, message.id, message.serial
        if send["outcome"] == "receipted" and place not in stored:
            yield f"lost: the bucket lacks {message}"


def _check_stored(message, original, send):
    if send["outcome"] == "aborted":
        yield f"invented: {message} was aborted"
    if _content(message) != _content(original):
        yield f"altered: {message} was sent as {original}"
    began = send["began"] if message.id[2] <= 0 else 0  # a batch has its first message's time
    if not began <= message.publish_time <= send["ended"]:
        yield f"altered: {message} was sent from {send['began']} to {send['ended']}"
    # A client sends a message again until it has a receipt, so the broker can have earlier copies.
    if original.id and message.id > original.id:
        yield f"repeated: {message} follows its receipt, {original.id}"


def _content(message):
    return message.partition, message.serial, message.fingerprint, message.event_time


class Log:
    """One partition's stored messages. A message's index in it is also its offset in Kafka."""

    def __init__(self, messages):
        self.messages = messages
        self.ids = [message.id for message in messages]
        self._indexes = defaultdict(list)
        for index, message in enumerate(messages):
            self._indexes[message.serial].append(index)

    def find(self, got):
        """The index of what a reader got, or None. Its id or offset chooses among copies."""
        copies = self._indexes.get(got.serial, [])
        exact = (each for each in copies if each == got.offset or self.ids[each] == got.id)
        return next(exact, copies[0] if copies else None)


class Reading:
    """One pass of a reader over a topic, from its start, through any number of processes.

    Every reader must get each message for the first time in the order of the log. What it may get
    again depends on `repeats`:

    - "never".
    - "last batch": a process may get a batch again at once, if the next entry is no batch. Pulsar's
      Python Reader does that when it reconnects between the two, at a broker too.
    - "unsaved": anything that had not been `saved` as acknowledged.
    - "uncommitted": when a process is `assigned` a partition, it may go back as far as what was
      `committed` then. From there it goes straight on.
    """

    def __init__(self, logs, repeats):
        self.deliveries = self.repeated = 0
        self._logs = logs
        self._repeats = repeats
        self._reached = Counter()  # by partition, the first index that was never delivered
        self._saved = Counter()
        self._skipped = set()
        self._may_repeat = {}  # by process and partition, the least index that may come next
        self._is_under_way = set()

    @property
    def saved(self):
        """How many messages it may not get again."""
        return self._saved.total()

    def check(self, events):
        for event in events:
            for partition, entry in event.get("saved", {}).items():
                self._save(partition, bisect_left(self._logs[partition].ids, tuple(entry)))
            for partition, offset in event.get("committed", {}).items():
                self._save(partition, offset)
            for partition in event.get("assigned", []):
                self._may_repeat[event["pid"], partition] = self._saved[partition]
                self._is_under_way.discard((event["pid"], partition))
            for got in event.get("messages", []):
                yield from self._check_delivery(event["pid"], got)
        for partition, index in sorted(self._skipped):
            yield f"lost: it never got {self._logs[partition].messages[index]}"

    def check_reached(self, serials):
        """It must have got as far as the message with that serial, in each partition."""
        for partition, serial in serials.items():
            got = self._logs[partition].messages[: self._reached[partition]]
            if all(message.serial != serial for message in got):
                yield f"lost: it ended in {partition} before serial {serial}"

    def _save(self, partition, index):
        self._saved[partition] = max(self._saved[partition], index)

    def _check_delivery(self, pid, got):
        partition, log = got.partition, self._logs[got.partition]
        self.deliveries += 1
        if (index := log.find(got)) is None:
            yield f"invented: the bucket lacks {got}"
            return
        yield from _compare(got, log.messages[index], index)
        reached = self._reached[partition]
        if index >= reached:
            self._skipped.update((partition, each) for each in range(reached, index))
            self._reached[partition] = index + 1
        elif (partition, index) in self._skipped:
            self._skipped.remove((partition, index))
            yield f"reordered: {got} came after later messages"
        else:
            self.repeated += 1
            if not self._is_allowed_again(pid, partition, index):
                yield f"repeated: {got} came again"
        self._may_repeat[pid, partition] = index + 1
        self._is_under_way.add((pid, partition))

    def _is_allowed_again(self, pid, partition, index):
        if self._repeats == "uncommitted":
            least = self._may_repeat.get((pid, partition), self._reached[partition])
            return index == least if (pid, partition) in self._is_under_way else index >= least
        if self._repeats == "last batch":
            ids, reached = self._logs[partition].ids, self._reached[partition]
            ledger, entry, batch_index = ids[index]
            expected = self._may_repeat.get((pid, partition))
            is_in_turn = index == expected or (batch_index == 0 and expected == reached)
            return is_in_turn and ids[reached : reached + 1] == [(ledger, entry + 1, -1)]
        return self._repeats == "unsaved" and index >= self._saved[partition]


def _compare(got, stored, index):
    if got.offset is None:
        is_same = got._replace(id=stored.id) == stored
        if got.id != stored.id:
            yield f"renumbered: {got} has the id {stored.id}"
    else:
        timestamp = stored.event_time or stored.publish_time
        is_same = (got.fingerprint, got.timestamp) == (stored.fingerprint, timestamp)
        if got.offset != index:
            yield f"renumbered: {got} has {index} messages before it"
    if not is_same:
        yield f"altered: {got} is stored as {stored}"
