"""Pulsar's own admin client: at the broker for a whole topic, and at a gateway for its twin."""

from dataclasses import dataclass

import httpx
import pytest

from localstack.process import free_port
from localstack.programs import pulsar_major
from tests.gateway.comparing import Side, numbers, poll, take
from tests.support.gateway import Gateway
from tests.support.java import JavaAdmin
from tests.support.topics import topic_path

EARLIEST, LATEST = ["earliest"], ["latest"]

# Only the later clients give all messages of a batch.
BY_ID = "getMessagesById" if pulsar_major() > 3 else "getMessageById"


@dataclass
class AdminSide:
    """Its consumers are at another gateway than the one that takes its admin calls."""

    side: Side
    admin: JavaAdmin
    http: httpx.Client

    def __call__(self, method, *arguments):
        return self.admin.topics(method, self.side.topic, *arguments)

    def get(self, path, **parameters):
        return self.http.get(topic_path(self.side.topic) + path, params=parameters)

    def backlog(self, name):
        return self("getStats", True)["subscriptions"][name]["msgBacklog"]

    def id(self, number):
        """Of that message of the topic."""
        with self.side.java.reader(self.side.topic) as reader:
            return reader.drain()[number].id

    def as_whole(self, id_):
        return [self.side.twins.in_whole(id_[0]), *id_[1:]]

    def seen(self, message):
        """Of a message that the admin client gave."""
        return message | {"id": self.as_whole(message["id"]), "topic": None}

    def receive(self, name, count):
        """The numbers of all that the subscription has, which must be that many."""
        consumer = self.side.subscribe(name, batch_index_ack_enabled=True)
        messages = take(consumer, count)
        assert poll(consumer, 0.2) is None
        consumer.close()
        return numbers(messages)


@dataclass
class Admins:
    gateway: Gateway
    url: str
    clients: list  # at the broker and at the gateway: the Java client, and a plain one


def admin_port(scheme="http"):
    """The arguments that make a gateway serve the admin API, and its URL."""
    port = free_port()
    return ("--admin-listen", str(port)), f"{scheme}://127.0.0.1:{port}"


@pytest.fixture(scope="package")
def admins(site, jvm, pulsar_urls):
    arguments, url = admin_port()
    gateway = Gateway(site.rig, *arguments).start()
    with (
        jvm.admin(pulsar_urls.admin_url) as direct,
        jvm.admin(url) as through,
        httpx.Client(base_url=url, trust_env=False, timeout=60) as http,
    ):
        yield Admins(gateway, url, [(direct, site.rig.admin), (through, http)])
    gateway.kill()
    print(log := gateway.log.read_text())
    assert "Traceback" not in log


@pytest.fixture
def compare(site, admins):
    """`compare(twins, scenario)` returns what the scenario gave, the same on both sides."""

    def run(twins, scenario):
        def on(side):
            return scenario(AdminSide(side, *admins.clients[side.topic == twins.trimmed]))

        return site.compare(twins, on)

    return run
