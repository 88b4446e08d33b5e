"""Where one of the broker's policies is to be changed."""

from dataclasses import dataclass

from offloader.broker.admin.policies import PolicyLevel
from offloader.findings import Command
from offloader.topics import Topic


@dataclass(frozen=True)
class Place:
    """A namespace, or a topic's local or global policies."""

    tenant: str
    namespace: str
    topic: Topic | None = None  # if it has a policy of its own
    is_global: bool = False

    @classmethod
    def of(cls, topic: Topic, level: PolicyLevel = PolicyLevel.NAMESPACE) -> "Place":
        own = topic if level.is_on_topic else None
        return cls(topic.tenant, topic.namespace, own, level is PolicyLevel.GLOBAL)

    def __str__(self) -> str:
        return str(self.topic or f"Namespace {self.tenant}/{self.namespace}")

    def command(self, verb: str, *options: str) -> Command:
        if self.topic:
            scope = ("--global",) if self.is_global else ()
            return ("pulsar-admin", "topicPolicies", verb, self.topic.url, *options, *scope)
        return ("pulsar-admin", "namespaces", verb, f"{self.tenant}/{self.namespace}", *options)
