"""The broker decides what a Kafka client's token may have, and for how long."""

import asyncio
import time
from contextlib import closing
from datetime import timedelta

import pytest

from localstack.secured import SecuredPulsar
from offloader.config import PulsarSettings
from offloader.errors import BrokerUnavailableError, OffloaderError, UnknownTopicError
from offloader.gateway.kafka.access import (
    TRUST_SECONDS,
    Access,
    Gatekeeper,
    GroupDeniedError,
    NotAuthenticatedError,
    TopicDeniedError,
)
from offloader.gateway.pulsar.routes import Brokers
from offloader.topics import Topic
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from tests.support import topics
from tests.support.broker_proxy import BrokerProxy
from tests.support.stack import create_namespace


class Clients:
    """The connections of one gateway, whose calls are run to their end."""

    def __init__(self, broker):
        self._runner = asyncio.Runner()
        urls = PulsarSettings(service_url=broker.service_url, admin_url=broker.admin_url)
        self._gatekeeper = Gatekeeper(Brokers(urls))
        self._open = []
        self.run = self._runner.run

    def connect(self, token=None):
        self._open.append(access := Access(self._gatekeeper))
        self.run(access.sign_in(token.encode()) if token else access.admit())
        return access

    def let_answers_lapse(self):
        self.run(asyncio.sleep(TRUST_SECONDS + 0.01))

    def close(self):
        async def leave():
            for access in self._open:
                access.close()
            await asyncio.sleep(0.01)

        self.run(leave())
        self._runner.close()


@pytest.fixture
def proxy(secured_pulsar):
    with closing(BrokerProxy(secured_pulsar)) as proxy:
        yield proxy


@pytest.fixture
def clients(proxy):
    with closing(Clients(proxy)) as clients:
        yield clients


@pytest.fixture
def shop(secured_pulsar):
    """A namespace in which "app" may consume, and "writer" only produce."""
    namespace = create_namespace(secured_pulsar.admin)
    secured_pulsar.grant(namespace, "app", "consume")
    secured_pulsar.grant(namespace, "writer", "produce")
    return namespace


@pytest.fixture
def orders(secured_pulsar, shop):
    topics.create_topic(secured_pulsar.admin, f"{shop}/orders", partitions=2)
    return Topic.parse(f"{shop}/orders")


@pytest.fixture
def app(clients, secured_pulsar):
    return clients.connect(secured_pulsar.token("app"))


def test_only_a_token_that_may_consume_gets_the_topic(clients, secured_pulsar, app, orders):
    clients.run(app.require(orders.partition(1)))

    for role in "writer", "stranger":
        with pytest.raises(TopicDeniedError):
            clients.run(clients.connect(secured_pulsar.token(role)).require(orders))
    expired = secured_pulsar.token("app", expires_in=timedelta(seconds=-60))
    for token in None, "made-up", expired:
        with pytest.raises(NotAuthenticatedError):
            clients.connect(token)


def test_a_new_token_on_a_connection_has_none_of_the_old_ones_rights(
    clients, secured_pulsar, app, orders
):
    clients.run(app.require(orders))

    clients.run(app.sign_in(secured_pulsar.token("writer").encode()))
    with pytest.raises(TopicDeniedError):
        clients.run(app.require(orders))
    with pytest.raises(NotAuthenticatedError):
        clients.run(app.sign_in(b"made-up"))
    with pytest.raises(NotAuthenticatedError):
        clients.run(app.admit())


@pytest.mark.heavy
def test_a_listing_has_only_the_topics_that_were_granted(clients, secured_pulsar, orders, shop):
    path = f"{topics.topic_path(orders)}/permissions/auditor"
    secured_pulsar.admin.post(path, json=["consume"]).raise_for_status()
    others = [Topic.parse(f"{shop}/other-{number}") for number in range(70)]
    listing = [Topic.parse("no-tenant/nothing/orders"), *others, orders, Topic.parse("orders")]

    auditor = clients.connect(secured_pulsar.token("auditor"))

    assert clients.run(auditor.allowed(listing)) == [orders]


@pytest.mark.heavy
def test_only_a_superuser_learns_that_a_namespace_does_not_exist(clients, secured_pulsar, app):
    topic = Topic.parse("public/nothing/orders")

    with pytest.raises(TopicDeniedError):
        clients.run(app.require(topic))
    with pytest.raises(UnknownTopicError):
        clients.run(clients.connect(secured_pulsar.admin_token).require(topic))


@pytest.mark.heavy
def test_a_groups_name_is_judged_as_a_subscriptions(clients, secured_pulsar, app, orders, shop):
    path, admin = f"/admin/v2/namespaces/{shop}", secured_pulsar.admin
    admin.post(f"{path}/subscriptionAuthMode", json="Prefix").raise_for_status()
    admin.post(f"{path}/permissions/subscription/app-audit", json=["auditor"]).raise_for_status()

    clients.run(app.require(orders))
    clients.run(app.require(orders, group="app-billing"))
    for group in "billing", "app-audit", "", " ":
        with pytest.raises(GroupDeniedError):
            clients.run(app.require(orders, group=group))


@pytest.mark.heavy
def test_asking_creates_no_topic_and_no_subscription(clients, secured_pulsar, app, shop):
    admin, names = secured_pulsar.admin, [f"{shop}/there", f"{shop}/not-there"]
    topics.create_topic(admin, names[0])

    clients.run(app.require(*map(Topic.parse, names), group="billing"))

    assert admin.get(f"/admin/v2/persistent/{shop}").json() == [f"persistent://{names[0]}"]
    assert topics.internal_stats(admin, names[0])["cursors"] == {}


@pytest.mark.heavy
def test_a_tokens_connections_and_a_topics_partitions_share_a_question(
    clients, secured_pulsar, proxy, orders
):
    connections = [clients.connect(secured_pulsar.token("app")) for _ in range(5)]

    async def ask_at_once():
        partitions = [orders.partition(index) for index in range(100)]
        await asyncio.gather(*(each.require(one) for each in connections for one in partitions))

    clients.run(ask_at_once())

    assert len(proxy.sent(Command.SUBSCRIBE)) == 1


@pytest.mark.heavy
def test_a_revocation_and_a_new_grant_take_effect(clients, secured_pulsar, app, orders, shop):
    clients.run(app.require(orders))

    secured_pulsar.revoke(shop, "app")
    clients.let_answers_lapse()
    with pytest.raises(TopicDeniedError):
        clients.run(app.require(orders))

    secured_pulsar.grant(shop, "app", "consume")
    clients.let_answers_lapse()
    clients.run(app.require(orders))


@pytest.mark.heavy
def test_a_broker_that_cannot_be_asked_is_neither_a_yes_nor_a_no(clients, proxy, app, orders):
    clients.run(app.require(orders))
    proxy.cut()
    clients.run(app.require(orders, group="after-a-lost-connection"))

    proxy.mute()
    with pytest.raises(BrokerUnavailableError):
        clients.run(app.require(orders, group="while-frozen"))
    clients.run(app.require(orders, group="while-frozen"))

    proxy.close()
    clients.let_answers_lapse()
    with pytest.raises(BrokerUnavailableError):
        clients.run(app.require(orders))
    with pytest.raises(BrokerUnavailableError):
        clients.run(app.allowed([orders]))


@pytest.mark.heavy
def test_an_answer_that_is_not_understood_is_no_yes(clients, proxy, app, orders):
    def reword(frame):
        if frame.command.type == Command.ERROR:
            frame.command.error.message = b"Something else"
        return frame

    proxy.rewrite = reword

    with pytest.raises(OffloaderError, match=r"does not show who may consume.*Something else"):
        clients.run(app.require(orders))


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("code", "message", "error"),
    [
        (pb.METADATA_ERROR, b"No group 'metadata has a max size of'", "does not show who"),
        (pb.UNKNOWN_ERROR, b"metadata has a max size of: no such group", "does not show who"),
        (
            pb.AUTHORIZATION_ERROR,
            b"org.apache.pulsar.metadata.api.MetadataStoreException: ConnectionLoss",
            "cannot read who",
        ),
    ],
    ids=["quoted", "other-code", "metadata-store"],
)
def test_what_only_looks_like_a_yes_or_a_no_is_neither(
    clients, proxy, app, orders, code, message, error
):
    def reword(frame):
        if frame.command.type == Command.ERROR:
            frame.command.error.error, frame.command.error.message = code, message
        return frame

    proxy.rewrite = reword

    with pytest.raises(OffloaderError, match=error):
        clients.run(app.require(orders))


@pytest.mark.heavy
class TestOtherBrokerSettings:
    @pytest.fixture(scope="class")
    @classmethod
    def secured_pulsar(cls, tmp_path_factory):
        broker = SecuredPulsar(tmp_path_factory.mktemp("secured") / "broker")
        broker.settings |= {
            "authenticationRefreshCheckSeconds": 3600,
            "anonymousUserRole": "app",
            "maxConsumerMetadataSize": 4096,
        }
        broker.start()
        yield broker
        broker.kill()

    def test_expiry_does_not_wait_for_the_brokers_own_check(self, clients, secured_pulsar, orders):
        token = secured_pulsar.token("app", expires_in=timedelta(seconds=15))
        expired_by = time.time() + 16
        access = clients.connect(token)
        clients.run(access.require(orders))

        time.sleep(max(0, expired_by - time.time()))
        clients.let_answers_lapse()

        with pytest.raises(NotAuthenticatedError):
            clients.run(access.require(orders))
        assert not access.is_admitted

    def test_a_client_without_sasl_has_the_anonymous_role(self, clients, orders):
        listing = [orders, Topic.parse("orders")]

        assert clients.run(clients.connect().allowed(listing)) == [orders]

    def test_a_higher_limit_on_metadata_still_leaves_nothing(
        self, clients, secured_pulsar, app, shop
    ):
        topics.create_topic(secured_pulsar.admin, topic := f"{shop}/plain")

        clients.run(app.require(Topic.parse(topic), group="billing"))

        assert topics.internal_stats(secured_pulsar.admin, topic)["cursors"] == {}
