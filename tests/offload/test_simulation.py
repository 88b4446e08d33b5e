"""Runs and reads in seeded worlds. Set OFFLOADER_TEST_SEEDS to play more of them."""

import os
from collections import Counter

import pytest

from offloader.catalog import PartitionCatalog, gap_detection
from offloader.offload.status import find_status
from offloader.policy.decisions import Action
from offloader.reading.partition_log import PartitionLog

SEEDS = range(int(os.environ.get("OFFLOADER_TEST_SEEDS", "60")))


def test_a_copy_that_a_rival_has_made_and_purged_is_not_taken_for_damage(play, monkeypatch):
    world = play(0)
    partition, upload = world.partitions[0], world.store.upload

    def beaten_once(*arguments, **options):
        monkeypatch.setattr(world.store, "upload", upload)
        beaten = upload(*arguments, **options)
        beaten.complete = lambda: False
        return beaten

    partition.publish()
    partition.unload()
    world.now += 31 * 60_000
    monkeypatch.setattr(world.store, "upload", beaten_once)

    assert world.run(undisturbed=True).exit_code == 0
    assert world.store.upload is upload


def test_nothing_is_lost_in_silence_or_repeated_in_any_world(play):
    happened = sum((play(seed).happened for seed in SEEDS), Counter())

    assert min(happened["crash"], happened["rival"], happened["resume"]) > len(SEEDS) / 2
    assert happened["undeliverable"]
    losses = "certain gap", "possible gap", "partial gap"
    for event in "expiry", "purge", "repair", "hold given up", *losses:
        assert happened[event] > len(SEEDS) / 50, event


def test_a_run_executes_the_plan_that_was_shown(new_world):
    seen = Counter()
    for world in (world for world in map(new_world, SEEDS) if not world.is_faulty):
        for _ in range(4):
            for change in world.chance.choices(world.changes, k=12):
                change()
            shown = find_status(world.context, [world.policy]).plans

            results = world.run(undisturbed=True).partitions

            for plan, result in zip(shown, results, strict=True):
                seen.update(decision.action for decision in plan.decisions)
                assert result.plan.hold_choice == plan.hold_choice
                assert result.sealed == bool(plan.ledgers(Action.SEAL))
                if not result.sealed:  # after which a run plans again
                    assert result.plan.decisions == plan.decisions
                    copied = [segment.ledger for segment in result.segments]
                    assert copied == [ledger.id for ledger in plan.ledgers(Action.OFFLOAD)]
                    assert result.released == sum(each.release for each in plan.decisions)
    assert set(seen) == set(Action)


def test_a_seed_fixes_the_world(play):
    first, again, other = (play(seed).partitions[0].messages for seed in (1, 1, 3))
    assert first == again != other


def _commit_in_memory_only(catalog, segments):
    for segment in segments:
        catalog._head.value = catalog.appended(catalog.head, segment)


@pytest.mark.parametrize(
    ("owner", "name", "broken", "complaint"),
    [
        (PartitionCatalog, "commit", _commit_in_memory_only, "before they were cold|has no gap"),
        (PartitionLog, "check_trimmed", lambda *_: None, "passed over messages in silence"),
        (gap_detection, "_doubt", lambda *_: None, "in silence|a loss has no gap"),
        (PartitionLog, "_pass_removed", lambda *_: None, "passed over messages in silence"),
    ],
    ids=[
        "release without commit",
        "reader trusts jumps",
        "no doubt of the hold",
        "reader passes expired messages",
    ],
)
def test_it_catches_broken_code(play, monkeypatch, owner, name, broken, complaint):
    monkeypatch.setattr(owner, name, broken)

    with pytest.raises(AssertionError, match=complaint):
        list(map(play, range(1, 400, 2)))
