"""A read that goes on from a position whose ledger is no longer there."""

import random
from contextlib import closing
from datetime import timedelta

import pytest

from offloader.broker import EntryKind, Limits
from offloader.catalog import Catalog, claim_archive
from offloader.config import Config
from offloader.errors import GapError
from offloader.jobs.context import JobContext
from offloader.maintenance.purge import carry_out, plan_purge
from offloader.offload.run import run
from offloader.policy.model import Policy
from offloader.positions import EARLIEST, Position
from offloader.reading.partition_stream import PartitionStream
from offloader.reading.selection import Selection, Skip, position_at
from offloader.reading.tiers import PartitionSource, Tiers, find_sources
from offloader.units import now_millis
from tests.support.archives import ORDERS, Archive
from tests.support.memory_store import MemoryStore
from tests.support.model_broker import ModelBroker
from tests.support.simulation import TOPIC, InlineExecutor

HIDDEN = Limits(unknown=frozenset({"retention"}))


class World:
    def __init__(self):
        limits = Limits(retention_age=timedelta())
        self.broker = ModelBroker(TOPIC, limits, random.Random(0), now_millis)
        self.catalog = Catalog(MemoryStore())
        claim_archive(self.catalog.store, "model", now_millis() + 1000)

    def ledger(self, *entries):
        """Each is the options of a publish. Returns the positions of its messages."""
        before = len(self.broker.messages)
        for options in entries or [{}, {}]:
            self.broker.publish(**options)
        self.broker.roll()
        return self.broker.messages[before:]

    def run(self, *, hold="auto"):
        pulsar = {"service_url": "pulsar://127.0.0.1:1", "admin_url": "http://127.0.0.1:1"}
        config = Config(pulsar=pulsar, store={"url": self.catalog.store.url})
        policy = Policy(name="all", topics=["acme/shop/*"], older_than="0s", hold=hold)
        assert run(JobContext(config, self.broker, self.catalog), [policy]).exit_code == 0
        self.broker.trim()

    def read(self, start, skip=Skip.NOTHING):
        tiers = Tiers(self.catalog, self.broker, InlineExecutor())
        [source] = find_sources(tiers, TOPIC)
        with closing(PartitionStream(tiers, source, start, Selection(skip=skip))) as stream:
            return [position_at(rows, at) for rows in stream.read() for at in range(len(rows))]


@pytest.mark.parametrize("has_run_since", [False, True])
def test_a_ledger_whose_rest_was_lost_unseen_is_a_gap(has_run_since):
    world = World()
    world.ledger()
    world.run()
    world.broker.log[-1].id += 1  # so that no run has seen the next ledger
    lost = world.ledger()
    del world.broker.log[:-1]
    world.broker.unload()
    later = world.ledger()
    head = world.catalog.partition(TOPIC, 1)
    head.edit(lambda head: head.changed(seen=()))
    if has_run_since:
        world.run()

    with pytest.raises(GapError, match=f"had reached ledger {lost[0].ledger}"):
        world.read(lost[0].next_message())
    assert world.read(lost[0].next_message(), Skip.GAPS) == later


@pytest.mark.parametrize("ending", [[], [{"marker": True}]], ids=["batch", "batch and marker"])
def test_a_reader_that_had_the_last_expired_message_has_missed_nothing(ending):
    world = World()
    world.run()
    *_, last_but_one, last = world.ledger({}, {"batch": 3}, *ending)
    world.run()
    carry_out(plan_purge(world.catalog, TOPIC, None, None), None)
    later = world.ledger()

    assert world.read(last.next_message()) == later
    with pytest.raises(GapError, match="expired"):
        world.read(last_but_one.next_message())


def test_only_a_stock_reader_of_a_topic_with_no_archive_passes_what_was_never_offloaded(caplog):
    world, as_stock_client = World(), Skip.NEVER_OFFLOADED
    start = world.ledger()[0].next_message()
    world.broker.trim()
    later = world.ledger()

    with pytest.raises(GapError, match="never offloaded"):
        world.read(start)
    assert world.read(start, as_stock_client) == later
    assert "messages may be missing" in caplog.text

    world.run()
    for skip in Skip.NOTHING, as_stock_client:
        with pytest.raises(GapError, match="never offloaded"):
            world.read(start, skip)
        assert world.read(start, skip | Skip.GAPS) == later


@pytest.mark.parametrize("is_archived_meanwhile", [False, True])
def test_a_read_stops_if_a_ledger_goes_as_it_is_about_to_ask_again_for_its_first_entry(
    is_archived_meanwhile,
):
    def lose_both_ledgers(_partition, _ledger, entries):
        del world.broker.explain
        world.broker.trim()
        world.ledger()
        if is_archived_meanwhile:
            world.run()
        return [(entry, EntryKind.GONE) for entry in entries]

    world = World()
    start = world.ledger()[-1].next_message()
    world.ledger({"aborted": True}, {})
    world.broker.explain = lose_both_ledgers

    with pytest.raises(GapError, match="never offloaded"):
        world.read(start)


def test_a_read_stops_if_a_ledger_goes_after_a_probe_has_put_off_its_first_entry():
    """A probe closes the reader, so what that had been sent is asked for again."""

    def read(partition, position, **options):
        if position == wanted:
            world.broker.trim()
            world.ledger()
        return ModelBroker.read(world.broker, partition, position, **options)

    world = World()
    start = world.ledger({}, {"aborted": True})[0].next_message()
    wanted, _ = world.ledger()
    world.broker.explain = lambda *asked: [(each, EntryKind.UNDESCRIBED) for each in asked[-1]]
    world.broker.read = read

    with pytest.raises(GapError, match="never offloaded"):
        world.read(start)


@pytest.mark.parametrize("first", [{"aborted": True}, {"marker": True}], ids=str)
def test_a_ledger_without_messages_that_goes_cold_before_it_is_asked_for_again_is_no_gap(first):
    def offload(_partition, _ledger, entries):
        del world.broker.explain
        world.run()
        return [(entry, EntryKind.GONE) for entry in entries]

    world = World()
    world.run()
    start = world.ledger()[-1].next_message()
    world.ledger(first)
    later = world.ledger()
    world.broker.explain = offload

    assert world.read(start) == later
    assert world.broker.log[0].id > later[-1].ledger


def test_lengthening_retention_does_not_hide_what_the_short_one_took():
    world = World()
    world.run(hold=False)
    world.ledger()
    world.broker.trim()
    world.broker.unload()
    world.broker._limits = Limits(retention_age=timedelta(days=7))

    with pytest.raises(GapError, match="retention does not cover"):
        world.read(EARLIEST)


def test_a_read_from_earliest_that_has_had_nothing_yet_goes_on_after_a_purge():
    world = World()
    world.run()
    tiers = Tiers(world.catalog, world.broker, InlineExecutor())
    with closing(PartitionStream(tiers, *find_sources(tiers, TOPIC))) as stream:
        assert list(stream.read()) == []
        world.ledger()
        world.run()
        carry_out(plan_purge(world.catalog, TOPIC, None, None), None)
        later = world.ledger()

        assert [position_at(rows, at) for rows in stream.read() for at in range(len(rows))] == later


@pytest.mark.parametrize(
    "at_last_run",
    [Limits(retention_age=timedelta()), Limits(retention_size=1), HIDDEN],
    ids=["none", "small", "unknown"],
)
def test_a_reader_that_may_not_ask_for_retention_stops_unless_a_run_found_it_enough(at_last_run):
    world = World()
    world.broker._limits = at_last_run
    world.run(hold=False)
    world.broker.unload()
    world.ledger()
    world.broker._limits = HIDDEN

    with pytest.raises(GapError, match="retention does not cover"):
        world.read(EARLIEST)


def test_a_start_in_a_ledger_that_the_partition_lacks_is_a_gap_unless_it_may_be_skipped():
    tiers = Tiers(Archive([10, 20]).catalog, None, InlineExecutor())

    def ledgers(skip):
        stream = PartitionStream(
            tiers, PartitionSource(ORDERS, 1, None), Position(15, 1), Selection(skip=skip)
        )
        return {ledger for rows in stream.read() for ledger in rows["__ledgerId"].to_pylist()}

    with pytest.raises(GapError, match="reached ledger 15"):
        ledgers(Skip.EXPIRED)
    assert ledgers(Skip.UNKNOWN_START) == {20}
