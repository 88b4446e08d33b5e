"""The same history twice: kept whole on the broker, and trimmed there but served by gateways.

Every scenario runs on both twins and expects the same of each, so the broker itself confirms what
the gateway must do. A message's id and publish time are those the broker gave it, before any trim.
"""

import time

from tests.clients.go_client import Message, MessageId
from tests.support.stack import unique_name
from tests.support.topics import wait_until


class Twin:
    """A namespace whose topics have a past, and the URL at which clients read them."""

    def __init__(self, rig, java, gateway=None):
        self.rig = rig
        self.java = java
        self.gateway = gateway
        self.url = gateway.url if gateway else rig.settings["pulsar"]["service_url"]
        rig.policy(seal_after="never")
        if not gateway:
            rig.retain()

    def history(self, *, partitions=0):
        """A new topic, or with `partitions` a history for each partition of one."""
        topic = self.rig.topic(unique_name("topic"), partitions=partitions)
        names = [f"{topic}-partition-{index}" for index in range(partitions)]
        return [History(self, name) for name in names] or History(self, topic)

    def gateway_log(self):
        return self.gateway.log.read_text() if self.gateway else ""

    def crash_gateway(self):
        """Kill them all, if there are any, and start them again."""
        for gateway in self.gateway.gateways if self.gateway else ():
            gateway.kill()
            gateway.start()


class History:
    """One partition. `messages` is all that was published to it, of which `cold` has aged."""

    def __init__(self, twin, partition):
        self.topic = f"persistent://{partition}"
        self.messages = []
        self.cold = []
        self._twin = twin
        self._partition = partition
        self._sealed = None

    @property
    def hot(self):
        return self.messages[len(self.cold) :]

    def publish(self, count, *, size=0, **producing):
        """The first of these is published later than any message before it."""
        if self.messages:
            wait_until(lambda: time.time() * 1000 > self.messages[-1].publish_time + 1)
        numbers = range(len(self.messages), len(self.messages) + count)
        fields = [_fields(number, size) for number in numbers]
        java = self._twin.java
        with java.reader(self.topic, "latest") as reader:
            with java.producer(self.topic, **producing) as producer:
                producer.send(*fields)
            published = [_as_go_shows(reader.read_next()) for _ in numbers]
        self.messages += published
        return published

    def seal(self):
        self._sealed = self._twin.rig.seal(self._partition)

    def age(self):
        """Seal. On the trimmed twin, also offload and wait for the broker to delete it all."""
        self.seal()
        self.cold = list(self.messages)
        if self._twin.gateway:
            self._twin.rig.run(self._partition)
            self._twin.rig.wait_until_trimmed(self._partition, self._sealed)


def _fields(number, size):
    value = f"message {number}".ljust(size, ".").encode()
    return {"value": value, "key": f"key-{number % 7}", "properties": {"n": str(number)}}


def _as_go_shows(seen):
    # With no partitions or no batch, Java says -1 and Go says 0, except of a chunked message.
    message_id = MessageId(*(max(part, 0) for part in seen.id))
    if seen.first_chunk_id:
        message_id = message_id._replace(batch_index=-1)
    return Message(message_id, seen.value.decode(), seen.key, seen.properties, seen.publish_time)
