"""A history that is over the quota takes long to copy, and traffic does not wait for it."""

from datetime import timedelta

import pytest

from offloader.errors import StoreUnavailableError
from offloader.offload import run
from tests.support.interception import Crash, run_with
from tests.support.mishaps import head_of, hold_name, hold_position, lift_quotas, set_quota
from tests.support.topics import topic_path

QUOTA = 20_000


@pytest.fixture
def backfill(rig, monkeypatch):
    """The topic, and ledger id -> values. Every commit outlasts a round."""
    monkeypatch.setattr(run, "_SHORTEST_ROUND", timedelta())
    monkeypatch.setattr(run, "_COPYING_PER_PLANNING", 0)
    rig.configure(run={"readers": 1})
    rig.policy(older_than="1d", release_after="1d", hold=True)
    topic = rig.topic(held=False)
    rig.retain()
    history = dict(rig.ledger(topic, 5, size=1000) for _ in range(5))
    set_quota(rig, "producer_exception", size=QUOTA)
    yield topic, history
    lift_quotas(rig)


def on_upload(action):
    def step(moment, name, arguments):
        if (moment, name) == ("before", "upload"):
            action(int(arguments[0].rpartition("/")[2].removesuffix(".parquet")))

    return step


def crash(_ledger):
    raise Crash


def joined(ledgers):
    return [value for values in ledgers.values() for value in values]


def test_traffic_of_more_than_the_quota_flows_during_the_copy(rig, backfill):
    topic, history = backfill
    sent, backlogs = joined(history), []

    def publish(ledger):
        if ledger in list(history)[::2]:
            sent.extend(rig.publish(topic, 12, size=1000))
            stats = rig.admin.get(f"{topic_path(topic)}/stats").json()
            backlogs.append(stats["subscriptions"][hold_name(rig)]["msgBacklog"])

    report = run_with(rig, on_upload(publish))

    assert backlogs == [12, 12, 12]
    assert report.findings == []
    assert report.totals.messages == len(sent)
    assert rig.values(topic, "--cold-only") == sent


def test_what_was_released_ahead_outlives_a_crash_and_the_loss_of_the_history(rig, backfill):
    topic, history = backfill
    with pytest.raises(Crash):
        run_with(rig, on_upload(crash))
    newer, sent = rig.ledger(topic, 12, size=1000)
    with pytest.raises(Crash):
        run_with(rig, on_upload(lambda ledger: ledger in history and crash(ledger)))
    assert hold_position(rig, topic) >= (newer, 11)
    assert "No damage" in rig.cli("verify").text

    rig.admin.delete(f"/admin/v2/namespaces/{rig.namespace}/retention").raise_for_status()
    rig.wait_until_trimmed(topic, newer)
    rig.run(expect=4)

    assert [(gap.entries, gap.before) for gap in head_of(rig, topic).gaps] == [(25, newer)]
    assert rig.values(topic, "--cold-only", "--skip-gaps") == sent


def test_a_newer_ledger_that_fails_stays_held_and_does_not_stop_the_history(rig, backfill):
    topic, history = backfill
    with pytest.raises(Crash):
        run_with(rig, on_upload(crash))
    newer, _ = rig.ledger(topic, 12, size=1000)

    def refuse(ledger):
        if ledger == newer:
            raise StoreUnavailableError("refused")

    assert run_with(rig, on_upload(refuse)).exit_code == 3

    assert hold_position(rig, topic) < (newer, 0)
    assert rig.values(topic, "--cold-only") == joined(history)
