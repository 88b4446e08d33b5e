"""The real run, catalog and read code in a seeded world, which may change between any two calls."""

import random
from concurrent.futures import Executor, Future
from contextlib import closing
from datetime import timedelta

from offloader.broker import Limits
from offloader.catalog import Catalog, claim
from offloader.config import Config
from offloader.errors import ExitCode, GapError
from offloader.lifecycle import run as lifecycle
from offloader.lifecycle.deployment import Deployment
from offloader.lifecycle.findings import Level
from offloader.policy.model import Policy
from offloader.reading.rows import position_at
from offloader.reading.source import Tiers, find_sources
from offloader.reading.stream import PartitionStream
from offloader.topics import Topic
from tests.support.interception import Crash, intercepted
from tests.support.memory_store import MemoryStore
from tests.support.model_broker import ModelBroker

TOPIC = Topic.parse("acme/shop/orders")
NONE, HOUR = timedelta(), timedelta(hours=1)
_STEPS = 30
_CHANGE_BETWEEN_CALLS = 0.06


class InlineExecutor(Executor):
    """Does each task at once, so that a seed fixes the order of everything."""

    def __init__(self, *_):
        pass

    def submit(self, task, /, *arguments):
        future = Future()
        try:
            future.set_result(task(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


class Simulation:
    """In a calm world nothing may be lost, nor said to be. In a rough one no loss may be silent."""

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.now = 1_800_000_000_000
        self.is_calm = seed % 2 == 0
        hold = chance.random() < 0.85
        limits = Limits(
            retention_age=chance.choice([NONE, NONE, HOUR]) if hold or not self.is_calm else None,
            ttl=None if self.is_calm else chance.choice([None, HOUR]),
            quota_size=chance.choice([None, 10**6 if self.is_calm else 200]),
        )
        self.policy = Policy(
            name="all",
            topics=["acme/shop/*"],
            older_than=chance.choice(["0s", "0s", "30m"]),
            release_after=chance.choice(["0s", "0s", "20m"]),
            seal_after=chance.choice(["auto", "10m"]),
            hold=hold,
        )
        self.broker = broker = ModelBroker(TOPIC, limits, chance, lambda: self.now)
        broker.on_release = self._check_release
        self.store = MemoryStore(clock=lambda: self.now)
        config = Config(
            pulsar={"service_url": "pulsar://127.0.0.1:1", "admin_url": "http://127.0.0.1:1"},
            store={"url": self.store.url},
        )
        self.deployment = Deployment(config, broker, Catalog(self.store))
        # A topic that is younger than its archive can lose its start, which no calm world may.
        claim(self.store, broker.cluster_name(), self.now + self.is_calm)
        self.changes = [self.publish] * 3 + [broker.roll, broker.unload, self.wait, broker.expire]
        self.changes += [broker.trim] * 3
        if hold and not self.is_calm:
            self.changes += [broker.clear_backlog, broker.delete_subscriptions]
        self.crashes = self.rivals = 0
        self._depth = 0
        self._broken_promises = []

    def play(self):
        for _ in range(_STEPS):
            self.chance.choice([*self.changes, self.run, self.run, self.run, self.read])()
            assert not self._broken_promises, self._broken_promises
        self._check_the_end()

    @property
    def head(self):
        return Catalog(self.store).partition(TOPIC, 1).head

    def publish(self):
        for _ in range(self.chance.randint(1, 4)):
            self.broker.publish(marker=self.chance.random() < 0.15)

    def wait(self):
        self.now += self.chance.choice([1, 15, 70]) * 60_000

    def run(self, *, undisturbed=False):
        calls_left = self.chance.randint(1, 90) if self.chance.random() < 0.4 else 10**9
        lease = self.broker.lease

        def step(*_):
            nonlocal calls_left
            if not undisturbed:
                if (calls_left := calls_left - 1) <= 0:
                    raise Crash
                self._meddle()

        try:
            report = lifecycle.run(intercepted(self.deployment, step), [self.policy])
        except Crash:
            self.crashes += 1
            if self.broker.lease is not lease:
                self.broker.lease = None
            return None
        alarms = {Level.LOSS, Level.ERROR} if self.is_calm else {Level.ERROR}
        self._broken_promises += [str(each) for each in report.findings if each.level in alarms]
        self._broken_promises += [str(each) for each in report.findings if "--repair" in each.text]
        return report

    def read(self):
        owed, got = self._history(), []
        try:
            got.extend(self._positions(intercepted(self.deployment, lambda *_: self._meddle())))
        except GapError:
            assert not self.is_calm, "a reader saw a gap where nothing was lost"
            owed = [each for each in owed if got and each <= got[-1]]
        assert got == sorted(set(got))
        assert set(owed) <= set(got), "a reader passed over messages in silence"

    def _history(self):
        """What has been published from the first run on."""
        head = self.head
        return [each for each in self.broker.messages if head and each.ledger >= head.start]

    def _positions(self, deployment, *, cold_only=False, skip_gaps=False):
        tiers = Tiers(
            deployment.catalog, None if cold_only else deployment.broker, InlineExecutor()
        )
        [source] = find_sources(tiers, TOPIC)
        with closing(PartitionStream(tiers, source, skip_gaps=skip_gaps)) as stream:
            for rows in stream.read():
                for index, value in enumerate(rows["value"].to_pylist()):
                    assert value.decode() == str(position_at(rows, index))
                    yield position_at(rows, index)

    def _meddle(self):
        if self._depth or self.chance.random() > _CHANGE_BETWEEN_CALLS:
            return
        self._depth += 1
        for _ in range(self.chance.randint(1, 4)):
            self.chance.choice(self.changes)()
        if self.chance.random() < 0.25:
            self.rivals += 1
            self.run()
        self._depth -= 1

    def _check_release(self, passed, properties):
        catalog = Catalog(self.store).partition(TOPIC, 1)
        cold = {segment.ledger for segment in catalog.segments()}
        if not properties["offloader.released_before"]:  # ahead of its commit, in a backfill
            cold |= {ledger for ledger, _size in catalog.stored_ledgers()}
        if uncopied := {entry.position.ledger for entry in passed} - cold:
            self._broken_promises.append(f"ledgers {uncopied} were released before they were cold")

    def _check_the_end(self):
        self.broker.unload()
        self.now += 31 * 60_000
        report = self.run(undisturbed=True)
        assert not self._broken_promises, self._broken_promises
        gaps, history = self.head.gaps, self._history()
        assert (report.exit_code == ExitCode.DATA_LOST) == bool(gaps)

        def lost_in(gap):
            return [each for each in history if gap.after < each.ledger < gap.before]

        lost = {each for gap in gaps for each in lost_in(gap)}
        cold = list(self._positions(self.deployment, cold_only=True, skip_gaps=True))
        assert cold == [each for each in history if each not in lost], "a loss has no gap"
