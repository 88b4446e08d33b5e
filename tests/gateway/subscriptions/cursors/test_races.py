"""Gateways that race for one cursor, with seeded delays, pauses and crashes, in virtual time."""

import asyncio
import random
from contextlib import suppress
from types import SimpleNamespace

import pytest

from offloader.catalog.cursors import PROPERTY, ColdProperty, CursorProgress, Peer
from offloader.gateway.subscriptions.cursors.durable import DurableCursor, new_property
from offloader.gateway.subscriptions.cursors.lease import LeaseLostError
from offloader.positions import Position
from offloader.units import now_millis
from tests.support.archives import DAY, ORDERS
from tests.support.fake_time import run_in_fake_time
from tests.support.memory_store import MemoryStore

COUNT = 6
HOT_START = Position(1, COUNT)


class World:
    """A broker's subscription, its history, and the threads through which all calls go."""

    partition, hot_start = ORDERS, HOT_START

    def __init__(self, seed, *, pauses=0.0):
        self.chance = random.Random(seed)
        self.pauses = pauses
        self.store = MemoryStore()
        self.properties = {"team": "billing", PROPERTY: new_property(Position(1, 0))}
        self.archive_started_at = 0
        tiers = SimpleNamespace(catalog=self, broker=SimpleNamespace(admin=self))
        self.storage = SimpleNamespace(tiers=tiers, admin_threads=self)
        self.sent = []
        self.connected = set()

    def cursor(self, gateway):
        me = Peer(host="gateway", port=gateway, certificate="")
        services = SimpleNamespace(storage=self.storage, me=me, cursor_threads=self)
        return DurableCursor(services, self, "app")

    async def delay(self):
        is_paused = self.chance.random() < self.pauses
        await asyncio.sleep(self.chance.uniform(0, 20 if is_paused else 0.1))

    async def call(self, function, *arguments):
        await self.delay()
        result = function(*arguments)
        await self.delay()
        return result

    def subscription_properties(self, *_):
        return dict(self.properties)

    def set_subscription_properties(self, _partition, _name, properties):
        self.properties = properties

    async def refresh(self):
        return await self.call(lambda: HOT_START)

    async def is_archived(self, *_):
        return True

    async def head(self):
        return SimpleNamespace(started_at=self.archive_started_at)

    async def consume(self, gateway, most=COUNT, *, crashes=False):
        """One consumer's stay. It acknowledges what it is sent, until a seek disconnects it."""
        await asyncio.sleep(self.chance.uniform(0, 2))
        cursor = self.cursor(gateway)
        self.connected.add(cursor)
        with suppress(LeaseLostError):
            while (progress := await cursor.claim(None)) is None:
                await asyncio.sleep(0.2)
            while progress.unacknowledged and most and cursor in self.connected:
                if cursor.lease.is_valid:
                    self.sent.append(progress.first.entry)
                    progress, most = progress.within(progress.first.next_entry()), most - 1
                if self.chance.random() < 0.5 and progress.unacknowledged:
                    progress = progress.within(await cursor.renew(progress))
                await self.delay()
            if cursor.lease.is_ours and not crashes:
                await cursor.release(progress)

    async def seek(self, gateway, entry):
        async def move_on_broker():
            await self.delay()
            self.connected.clear()
            self.sent.clear()
            await self.delay()
            return True

        await asyncio.sleep(self.chance.uniform(0, 5))
        progress = CursorProgress.starting_at(Position(1, entry))
        assert await self.cursor(gateway).seek(progress, move_on_broker)

    def play(self, *actors):
        """All at once, and then a consumer that takes what is left."""

        async def scenario():
            await asyncio.gather(*actors)
            await self.consume(9)

        run_in_fake_time(scenario())
        return self.sent


def test_gateways_that_take_turns_send_each_entry_once():
    for seed in range(100):
        world = World(seed)
        assert world.play(*(world.consume(each, 2) for each in range(4))) == [*range(COUNT)], seed
        assert world.properties == {"team": "billing"}, seed


def test_a_seek_is_kept_while_other_gateways_save_or_finish():
    for seed in range(300):
        world = World(seed)
        sent = world.play(world.consume(0), world.seek(1, 2), world.consume(2))
        assert sent == [*range(2, COUNT)], seed
        assert world.properties == {"team": "billing"}, seed


def test_pauses_and_crashes_lose_nothing():
    for seed in range(300):
        world = World(seed, pauses=0.03)
        actors = world.consume(0), world.consume(1, 3, crashes=True), world.consume(2)
        assert {*world.play(*actors, world.seek(3, 2))} >= {*range(2, COUNT)}, seed


def test_a_seek_is_kept_while_an_admin_replaces_the_properties():
    async def replace_properties(world):
        await asyncio.sleep(world.chance.uniform(0, 5))
        async with world.cursor(0).keeping_property():
            present = await world.call(world.subscription_properties)
            await asyncio.sleep(2)
            await world.call(world.set_subscription_properties, 0, 0, present | {"team": "shop"})

    for seed in range(100):
        world = World(seed)
        del world.properties[PROPERTY]
        assert world.play(replace_properties(world), world.seek(1, 2)) == [*range(2, COUNT)], seed
        assert world.properties == {"team": "shop"}, seed


def test_what_an_admin_skips_is_not_sent_afterwards():
    async def skip(world):
        await asyncio.sleep(world.chance.uniform(0, 3))
        await world.cursor(1).skip_to(Position(1, 4))
        world.sent.append("skipped")

    for seed in range(100):
        world = World(seed)
        sent = world.play(world.consume(0), skip(world))
        assert {*sent[sent.index("skipped") + 1 :]} <= {4, 5} <= {*sent}, seed


@pytest.mark.parametrize(("days_later", "expected"), [(1, []), (-1, [*range(COUNT)])])
def test_a_subscription_that_is_older_than_the_archive_has_no_cold_backlog(days_later, expected):
    """The gateway had no rights on the topic when it was made, and so could not note that then."""
    world, made_at = World(0), now_millis() - 9 * DAY
    world.archive_started_at = made_at + days_later * DAY
    world.properties[PROPERTY] = ColdProperty.among(world.properties).changed(made_at=made_at).text
    assert world.play() == expected
