"""Where one of the broker's policies is to be changed."""

from dataclasses import dataclass

from offloader.doctor.results import Command
from offloader.topics import Topic


@dataclass(frozen=True)
class Place:
    """A namespace's policy overrides the broker's, and a topic's local one its global one."""

    tenant: str
    namespace: str
    topic: Topic | None = None  # if it has a policy of its own

    @classmethod
    def of(cls, topic: Topic, *, is_own: bool) -> "Place":
        return cls(topic.tenant, topic.namespace, topic if is_own else None)

    def __str__(self) -> str:
        return str(self.topic or f"Namespace {self.tenant}/{self.namespace}")

    def command(self, verb: str, *options: str) -> Command:
        if self.topic:
            return ("pulsar-admin", "topicPolicies", verb, self.topic.url, *options)
        return ("pulsar-admin", "namespaces", verb, f"{self.tenant}/{self.namespace}", *options)
