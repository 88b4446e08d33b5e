"""Several gateways number one partition while runs, repairs and the broker change it."""

import asyncio
import itertools
import os
import time
from collections import Counter
from contextlib import suppress
from types import SimpleNamespace

import pytest

from offloader.catalog import offsets
from offloader.errors import (
    DataLossError,
    StoreUnavailableError,
    UnavailableError,
    UnknownTopicError,
)
from offloader.gateway import threads
from offloader.gateway.offsets import rules
from offloader.gateway.offsets.log import OffsetOutOfRangeError
from offloader.gateway.offsets.logs import OffsetLogs
from offloader.gateway.services import Services
from offloader.positions import Position
from offloader.reading.boundary import UndeliverableError
from offloader.reading.selection import position_at
from offloader.reading.tiers import Tiers
from offloader.units import now_millis
from tests.support.interception import intercepted
from tests.support.rewriting_simulation import RewritingSimulation
from tests.support.simulation import InlineExecutor, Simulation

SEEDS = int(os.environ.get("OFFLOADER_TEST_SEEDS", "16"))
SETTINGS = {"serve_unfiltered": True}


class Consumers:
    """A mixin. Its consumers go to any gateway with each read, and all that they get is noted."""

    def __init__(self, seed):
        super().__init__(seed)
        self.partition = self.partitions[0]
        self.loop = asyncio.new_event_loop()
        self.gateways = {}
        self.message_at, self.offset_of = {}, {}
        self.places = [None] * 3  # each consumer's next offset, and its last message
        self.is_disturbed = True
        self.opened = []  # A repair shuts them again, which a gateway need not learn at once.

    def jobs(self):
        jobs = super().jobs()
        return [*jobs, *[self.consume] * len(jobs), self.kill_gateway, *[self.open_gaps] * 2]

    def play(self):
        try:
            for _ in range(70):
                self.chance.choice(self.jobs() if self.chance.random() < 0.5 else self.changes)()
            self.is_disturbed = False
            self._check_the_log()
        finally:
            for task in (tasks := asyncio.all_tasks(self.loop)):
                task.cancel()
            self.loop.run_until_complete(asyncio.wait(tasks) if tasks else asyncio.sleep(0))
            self.loop.close()

    def kill_gateway(self):
        if logs := self.gateways.pop(self.chance.randrange(3), None):
            logs.close()

    def open_gaps(self):
        def opened(head):
            gaps, partial = (
                tuple(gap.changed(opened_at=now_millis()) for gap in some)
                for some in (head.gaps, head.partial_gaps)
            )
            return head.changed(gaps=gaps, partial_gaps=partial)

        if head := self.head(self.partition):
            self.opened += head.gaps
            self.context.catalog.partition(self.partition.topic, 1).edit(opened)

    def consume(self):
        who, gateway = self.chance.randrange(3), self.chance.randrange(3)
        was_archived = self.head(self.partition) is not None
        try:
            offset, last = self.places[who] or (self._ask(gateway, "start"), None)
            for _ in range(self.chance.randint(1, 4)):
                offset, last = self.places[who] = self._read(gateway, offset, last)
        except OffsetOutOfRangeError:
            self.happened["out of range"] += 1
            self._check_out_of_range(offset, was_archived)
            self.places[who] = None
        except rules.MiscountError:
            assert self.is_faulty
        except (DataLossError, UndeliverableError):
            self.happened["gap"] += 1
            assert not self.is_calm
        except (UnavailableError, UnknownTopicError):
            self.happened["try again"] += 1

    def _ask(self, gateway, name, *arguments):
        async def ask():
            if gateway not in self.gateways:
                context = intercepted(self.context, self._step)
                broker = context.broker if gateway else None
                tiers = Tiers(context.catalog, broker, InlineExecutor())
                cache = self.chance.choice([1, 1 << 20])
                services = Services(tiers, SimpleNamespace(cache=cache, **SETTINGS), None, None)
                self.gateways[gateway] = OffsetLogs(services)
            log = self.gateways[gateway].of(self.partition.topic)
            return await getattr(log, name)(*arguments)

        return self.loop.run_until_complete(ask())

    def _step(self, _moment, name, _arguments):
        if self.is_disturbed:
            if self.chance.random() < 0.2:  # Each change makes a gateway look again.
                self._meddle()
            if name in ("create", "replace", "etag") and self.chance.random() < 0.02:
                raise StoreUnavailableError("injected")

    def _read(self, gateway, offset, last):
        read = self._ask(gateway, "read", offset, self.chance.choice([1, 100, 1 << 20]))
        for index, at in enumerate(read.offsets.tolist()):
            message = position_at(read.rows, index)
            assert read.rows["value"][index].as_py().decode() == repr(tuple(message))
            assert offset <= at < read.next_offset <= read.bounds.end
            assert self.message_at.setdefault(at, message) == message, "an offset was used again"
            if not self._is_partly_lost(message.ledger):
                assert self.offset_of.setdefault(message, at) == at, "an offset changed"
                assert last is None or last < message, "a message came again"
            if last:
                passed = [each for each in self.partition.messages if last < each < message]
                assert not (passed and self._owed(passed)), "messages were passed over"
            last = message
            self.happened["message"] += 1
        return read.next_offset, last

    def _is_partly_lost(self, ledger):
        head = self.head(self.partition)
        return head and any(gap.covers(ledger) for gap in head.partial_gaps)

    def _owed(self, messages):
        """Those that are not erased, in an opened gap, or from before the first run."""
        head, erased = self.head(self.partition), self.erased(self.partition)
        if head is None:
            return [each for each in messages if each.ledger >= self.partition.log[0].id]
        catalog = self.context.catalog.partition(self.partition.topic, 1)
        return [
            each
            for each in messages
            if each.ledger >= head.start and each not in erased
            if not (each.ledger <= head.expired_through and not self.is_calm)
            if not any(gap.covers(each.ledger) and gap.is_passable for gap in head.gaps)
            if not any(gap.covers(each.ledger) for gap in self.opened)
            if not (self._is_partly_lost(each.ledger) and self._is_given_up(catalog, each))
        ]

    @staticmethod
    def _is_given_up(catalog, message):
        lost = catalog.lost_entries(message.ledger)
        return any(first <= message.entry < stop for first, stop in lost)

    def _check_out_of_range(self, offset, was_archived):
        head = self.head(self.partition)
        first = head.first_ledger if head else self.partition.log[0].id
        earlier = [message for at, message in self.message_at.items() if at <= offset]
        if head and not was_archived:  # The first run may have found its gap after the answer.
            earlier = [each for each in earlier if not head.gap_around(each.ledger)]
        assert all(each.ledger < first for each in earlier), "a consumer was reset for nothing"

    def _check_the_log(self):
        """A new gateway gives every message that the archive has."""
        self.partition.unload()
        self.now += 31 * 60_000
        self.run(undisturbed=True)
        if self.is_faulty:
            self.accept(undisturbed=True)
            self.run(undisturbed=True)
        self.open_gaps()
        self.gateways.clear()
        start, end = self._ask(1, "bounds")
        head = self.head(self.partition)
        offset, last = start, Position(head.first_ledger, -1)
        with suppress(*[rules.MiscountError] * self.is_faulty):
            while offset < end:
                offset, last = self._read(1, offset, last)
            assert not self._owed([each for each in self.partition.messages if each > last])
        if self.is_calm:
            kept = [each for each in self.partition.messages if each.ledger >= head.first_ledger]
            assert end - start == len(kept), "the offsets are not consecutive"
            self.happened["consecutive"] += 1


class PlainWorld(Consumers, Simulation):
    pass


class RewritingWorld(Consumers, RewritingSimulation):
    pass


@pytest.fixture
def play_with_clock(new_world, monkeypatch):
    monkeypatch.setattr(threads, "ThreadPoolExecutor", InlineExecutor)
    monkeypatch.setattr(offsets, "PAGE_RANGES", 2)
    monkeypatch.setattr(rules, "LEAST_RESERVE", 8)

    def play(seed, kind):
        world, calls = new_world(seed, kind), itertools.count()
        start = world.now
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: (world.now - start + next(calls)) / 1000)
            try:
                world.play()
            except Exception as error:
                error.add_note(f"seed {seed}")
                raise
        return world.happened

    return play


def test_no_offset_changes_and_no_message_is_passed_over_in_a_few_worlds(play_with_clock):
    assert sum((play_with_clock(seed, PlainWorld) for seed in range(2)), Counter())["message"]


@pytest.mark.heavy
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("kind", [PlainWorld, RewritingWorld], ids=["plain", "rewriting"])
def test_no_offset_changes_and_no_message_is_passed_over_in_any_world(play_with_clock, kind):
    happened = sum((play_with_clock(seed, kind) for seed in range(SEEDS)), Counter())
    for event in ("message", "gap", "out of range", "try again", "consecutive", "repair"):
        assert happened[event] > SEEDS / 50, event
