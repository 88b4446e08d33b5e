"""A relay between a scripted client and a scripted broker, for faults that need exact timing."""

import asyncio
import socket
import threading
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from offloader.broker import Ledger, PartitionState
from offloader.catalog import Catalog, claim_archive
from offloader.config import GatewaySettings
from offloader.errors import AccessDeniedError
from offloader.gateway.cold.history import ColdHistory
from offloader.gateway.cold.pages import EntryPage
from offloader.gateway.listener import HangUpError
from offloader.gateway.pulsar import link
from offloader.gateway.pulsar.link import Link
from offloader.gateway.pulsar.relay import Relay
from offloader.gateway.services import Services
from offloader.gateway.subscriptions.consumer import MAX_BUFFERED_BYTES
from offloader.gateway.subscriptions.registry import Subscriptions
from offloader.positions import Position
from offloader.reading.tiers import Tiers
from offloader.topics import Topic
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from offloader.wire.frames import Frame, body_of, command_of
from tests.support.memory_store import MemoryStore

MEGABYTE = bytes(1 << 20)


def subscribing(*, durable):
    earliest = pb.Subscribe.EARLIEST
    return pb.Subscribe(
        topic=b"orders", subscription=b"app", durable=durable, initial_position=earliest
    )


class ScriptedLink(Link):
    def __init__(self):
        super().__init__(2 << 20)
        self._commands = asyncio.Queue()
        self.on_frames = lambda _, frames: [self._commands.put_nowait(each[0]) for each in frames]

    async def pair(self):
        """Returns the socket at the other end."""
        near, far = socket.socketpair()
        await asyncio.get_running_loop().connect_accepted_socket(lambda: self, near)
        return far

    async def expect(self, kind):
        command = await self._commands.get()
        assert command.type == kind, command
        return body_of(command)

    async def grant(self, kind):
        asked = await self.expect(kind)
        self.send(Command.SUCCESS, pb.Success(request_id=asked.request_id))

    def deliver(self, ledger, entry, data=b""):
        delivery = pb.Delivery(id=pb.MessageId(ledger=ledger, entry=entry))
        self.write(Frame(command_of(Command.MESSAGE, delivery), data).encode())


class Admin:
    """Of a topic whose oldest ledger is 1, until a test says otherwise."""

    def __init__(self):
        self.in_memory = self.in_metadata_store = 1
        self.has_rights = True
        self.is_answering = threading.Event()
        self.is_answering.set()

    def ledgers(self, _):
        return self._answer(self.in_metadata_store)

    def has_entry_filters(self, _partition):
        return False

    def state(self, _):
        return self._answer(self.in_memory)

    def subscription_properties(self, *_):
        self._answer(None)
        return {}

    def _answer(self, oldest):
        self.is_answering.wait(30)
        if not self.has_rights:
            raise AccessDeniedError("No.")
        return PartitionState(Topic.parse("orders"), 1, (Ledger(oldest, 0, 0, None),))


class Stage:
    """The bucket is empty."""

    def __init__(self):
        self.admin = admin = Admin()
        claim_archive(store := MemoryStore(), None, now=0)
        tiers = Tiers(Catalog(store), SimpleNamespace(admin=admin), None)
        self.services = Services(tiers, GatewaySettings(), None, None)
        self.subscriptions = Subscriptions(self.services)

    def knows(self, _connect):
        return True

    async def dial(self, _connect, broker_link):
        far = await self.broker.pair()
        await asyncio.get_running_loop().connect_accepted_socket(lambda: broker_link, far)
        self.broker.send(Command.CONNECTED, pb.Connected())

    @asynccontextmanager
    async def subscribed(self, *, durable=False):
        self.client, self.broker = client, broker = ScriptedLink(), ScriptedLink()
        relay = Relay(self, self.subscriptions)
        self.relaying = asyncio.create_task(relay.run(await client.pair(), None))
        try:
            async with asyncio.timeout(30):
                client.send(Command.CONNECT, pb.Connect())
                await client.expect(Command.CONNECTED)
                client.send(Command.SUBSCRIBE, subscribing(durable=durable))
                await broker.grant(Command.SUBSCRIBE)
                await client.expect(Command.SUCCESS)
                client.send(Command.FLOW, pb.Flow(permits=1000))
                await broker.expect(Command.FLOW)
                yield client, broker
        finally:
            client.abort()
            broker.abort()
            await asyncio.wait([self.relaying])


@pytest.fixture
def stage():
    stage = Stage()
    yield stage
    stage.admin.is_answering.set()
    stage.services.close()


def test_the_hot_start_moves_as_soon_as_the_broker_passes_over_a_ledger(stage):
    history = ColdHistory(stage.services.storage, Topic.parse("orders"))
    stage.admin.in_memory = 2
    assert asyncio.run(history.refresh()) == Position(2, 0)


def test_nothing_reaches_a_closed_consumer_past_what_was_buffered(stage):
    async def scenario():
        async with stage.subscribed() as (client, broker):
            stage.admin.is_answering.clear()
            broker.deliver(2, 0)
            broker.send(Command.CLOSE_CONSUMER, pb.ConsumerRequest())
            broker.deliver(2, 1)
            broker.send(Command.PING, pb.Empty())

            await client.expect(Command.CLOSE_CONSUMER)
            await client.expect(Command.PING)

    asyncio.run(scenario())


@pytest.mark.parametrize("durable", [False, True], ids=["reader", "durable"])
@pytest.mark.parametrize("is_moved", [True, False], ids=["moved", "refused"])
def test_an_ack_behind_a_seek_reaches_the_broker_only_if_the_seek_fails(stage, durable, is_moved):
    """Clients send acks on a timer, and a busy broker applies one to the cursor that it moved."""
    ack = pb.Ack(type=pb.Ack.CUMULATIVE, ids=[pb.MessageId(ledger=1, entry=5)])

    async def scenario():
        async with stage.subscribed(durable=durable) as (client, broker):
            client.send(Command.SEEK, pb.Seek(id=pb.MessageId(ledger=1, entry=2)))
            asked = await broker.expect(Command.SEEK)
            client.send(Command.ACK, ack)
            client.send(Command.PING, pb.Empty())
            await broker.expect(Command.PING)

            if is_moved:
                broker.send(Command.CLOSE_CONSUMER, pb.ConsumerRequest())
                broker.send(Command.SUCCESS, pb.Success(request_id=asked.request_id))
                await client.expect(Command.CLOSE_CONSUMER)
                await client.expect(Command.SUCCESS)
            else:
                broker.send(Command.ERROR, pb.Error(request_id=asked.request_id))
                await client.expect(Command.ERROR)
                assert await broker.expect(Command.ACK) == ack
            client.send(Command.PING, pb.Empty())
            await broker.expect(Command.PING)

    asyncio.run(scenario())


@pytest.mark.parametrize("cause", ["moved", "subscribed-again"])
def test_a_client_is_not_left_waiting_for_the_receipt_of_an_ack_that_is_dropped(stage, cause):
    async def scenario():
        async with stage.subscribed(durable=True) as (client, broker):
            client.send(Command.SEEK, pb.Seek(id=pb.MessageId(ledger=1, entry=2)))
            asked = await broker.expect(Command.SEEK)
            client.send(Command.ACK, pb.Ack(request_id=7, ids=[pb.MessageId(ledger=1, entry=5)]))
            client.send(Command.PING, pb.Empty())
            await broker.expect(Command.PING)

            if cause == "moved":
                broker.send(Command.CLOSE_CONSUMER, pb.ConsumerRequest())
                broker.send(Command.SUCCESS, pb.Success(request_id=asked.request_id))
            else:
                client.send(Command.SUBSCRIBE, subscribing(durable=True))

            receipt = await client.expect(Command.ACK_RESPONSE)
            assert (receipt.request_id, receipt.error) == (7, pb.CONSUMER_NOT_FOUND)

    asyncio.run(scenario())


@pytest.mark.parametrize("durable", [False, True], ids=["reader", "durable"])
def test_a_consumer_that_subscribes_twice_starts_afresh_with_no_permits(stage, durable):
    async def scenario():
        async with stage.subscribed(durable=durable) as (client, broker):
            client.send(Command.SUBSCRIBE, subscribing(durable=durable))
            client.send(Command.FLOW, pb.Flow(permits=7))
            client.send(Command.PING, pb.Empty())
            closing = await broker.expect(Command.CLOSE_CONSUMER)
            await broker.expect(Command.PING)
            broker.deliver(1, 0)
            broker.send(Command.SUCCESS, pb.Success(request_id=closing.request_id))
            await broker.grant(Command.SUBSCRIBE)
            await client.expect(Command.SUCCESS)

            client.send(Command.FLOW, pb.Flow(permits=10))
            assert (await broker.expect(Command.FLOW)).permits == 10

    asyncio.run(scenario())


def test_a_client_hears_only_once_that_its_consumer_was_closed(stage):
    async def scenario():
        async with stage.subscribed() as (client, broker):
            broker.send(Command.CLOSE_CONSUMER, pb.ConsumerRequest())
            broker.send(Command.CLOSE_CONSUMER, pb.ConsumerRequest())
            broker.send(Command.PING, pb.Empty())

            await client.expect(Command.CLOSE_CONSUMER)
            await client.expect(Command.PING)

    asyncio.run(scenario())


def test_large_messages_wait_for_a_slow_refresh(stage):
    count = MAX_BUFFERED_BYTES // len(MEGABYTE) + 4

    async def scenario():
        async with stage.subscribed() as (client, broker):
            stage.admin.is_answering.clear()
            for entry in range(count):
                broker.deliver(2, entry, MEGABYTE)
            await asyncio.sleep(1)  # How slow the refresh is.
            stage.admin.is_answering.set()

            found = [(await client.expect(Command.MESSAGE)).id.entry for _ in range(count)]
            assert found == list(range(count))

    asyncio.run(scenario())


def test_a_gateway_that_is_stopping_does_not_load_one_page_for_ever(stage, monkeypatch):
    asked, was_asked = [], asyncio.Event()

    async def page_without_waiting(_history, start, stop, *, routed):
        stage.services.is_draining = True
        asked.append(start)
        was_asked.set()
        if len(asked) > 1:
            await asyncio.Future()  # or the event loop would never run again
        return EntryPage(start, stop)

    async def scenario():
        async with stage.subscribed() as (_, broker):
            monkeypatch.setattr(ColdHistory, "page", page_without_waiting)
            stage.admin.in_memory = 5
            broker.deliver(5, 0)
            await was_asked.wait()
            assert len(asked) == 1

    asyncio.run(scenario())


def test_a_frozen_client_does_not_keep_its_messages_from_the_others(stage, monkeypatch):
    monkeypatch.setattr(link, "_MAX_BACKED_UP_SECONDS", 0.05)

    async def scenario():
        async with stage.subscribed() as (client, broker):
            client.set_reading(False)
            for entry in range(4):
                broker.deliver(1, entry, MEGABYTE)

            with pytest.raises(HangUpError) as raised:
                await stage.relaying
            assert raised.value.reason == "frozen"
            consumers = stage.services.metrics.registry.get_sample_value
            assert consumers("offloader_gateway_consumers") == 0

    asyncio.run(scenario())


def test_a_topic_on_which_the_gateway_has_no_rights_logs_no_errors(stage, caplog):
    stage.admin.has_rights = False

    async def scenario():
        async with stage.subscribed(durable=True) as (client, broker):
            client.send(Command.CLOSE_CONSUMER, pb.ConsumerRequest())
            await broker.grant(Command.CLOSE_CONSUMER)
            await client.expect(Command.SUCCESS)

    asyncio.run(scenario())
    assert "cannot save" not in caplog.text
