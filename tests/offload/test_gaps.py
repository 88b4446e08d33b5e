"""What the broker deleted uncopied is never passed over in silence, and nothing else alarms."""

from datetime import UTC, datetime

import pulsar
import pytest

from offloader.errors import ExitCode, GapError
from offloader.topics import Topic
from offloader.units import now_millis
from tests.support.brokers import publish
from tests.support.cursor_moves import MOVES
from tests.support.entry_shapes import plain
from tests.support.interception import once, run_with
from tests.support.mishaps import (
    clear_backlog,
    delete_hold,
    findings,
    head_of,
    hold_name,
    hold_position,
    lift_quotas,
    lose,
    set_namespace,
)
from tests.support.raw_producer import send_raw
from tests.support.topics import topic_path, wait_until


def values_of(result):
    return [line["value"].encode() for line in result.lines]


def an_instant():
    """A time that no message shares."""
    instant = now_millis() + 1
    wait_until(lambda: now_millis() > instant)
    return datetime.fromtimestamp(instant / 1000, UTC).isoformat(timespec="milliseconds")


def history(rig):
    topic = rig.topic()
    _, sent = rig.ledger(topic)
    rig.run()
    return topic, sent


def test_a_gap_stops_runs_and_readers_until_it_is_acknowledged_or_skipped(rig):
    topic, before = history(rig)
    lose(rig, topic)
    _, after = rig.ledger(topic)

    def check_readers():
        stopped = rig.cli("read", topic, expect=4)
        assert values_of(stopped) == before
        assert "--skip-gaps" in stopped.text
        assert rig.values(topic, "--skip-gaps") == before + after
        with pytest.raises(GapError):
            rig.read(topic)

    check_readers()
    assert rig.run(expect=4)["ledgers"] == 1
    rig.run(expect=4)
    rig.cli("status", topic, expect=4)
    assert values_of(rig.cli("read", topic, "--cold-only", expect=4)) == before

    rig.cli("gaps", "ack", topic)
    rig.run()
    check_readers()


@pytest.mark.parametrize("move", ["clear backlog", "truncate", "deleted hold"])
def test_a_ledger_that_no_run_ever_saw_is_missed(rig, move):
    topic, _ = history(rig)
    ledger, _ = rig.ledger(topic)
    if move == "deleted hold":
        delete_hold(rig, topic)
    else:
        MOVES[move](rig.admin, Topic.parse(topic), hold_name(rig), now_millis())
    rig.wait_until_trimmed(topic, ledger)

    rig.cli("read", topic, expect=4)
    rig.run(expect=4)

    [gap] = head_of(rig, topic).gaps
    assert gap.covers(ledger)


@pytest.mark.parametrize("move", ["eviction by size", "eviction by age"])
def test_eviction_takes_the_oldest_and_the_rest_is_saved(rig, move):
    topic = rig.topic()
    first, _ = rig.ledger(topic, 10, size=2000)
    rig.ledger(topic, 3)
    MOVES[move](rig.admin, Topic.parse(topic), hold_name(rig), 0)
    wait_until(lambda: hold_position(rig, topic) >= (first, 9))
    lift_quotas(rig)
    _, later = rig.ledger(topic, 3)
    rig.wait_until_trimmed(topic, first)

    rig.run(expect=4)

    assert head_of(rig, topic).gaps[0].covers(first)
    assert rig.values(topic, "--cold-only", "--skip-gaps")[-3:] == later


def test_a_ledger_that_a_run_had_seen_is_a_certain_gap_with_its_count(rig):
    topic = rig.topic()
    rig.policy(older_than="1d")
    ledger, _ = rig.ledger(topic, 7)
    published_at = now_millis()
    rig.run()
    MOVES["expiry"](rig.admin, Topic.parse(topic), hold_name(rig), published_at)
    rig.wait_until_trimmed(topic, ledger)

    [loss] = findings(rig.run(expect=4), "loss")

    assert "at least 7 entries" in loss


def test_an_expiry_that_no_readable_limit_explains_is_noticed(rig):
    topic, _ = history(rig)
    [*_, ledger] = rig.hot_ledgers(topic)
    # More than a ledger holds, so that it rolls over with no unload.
    publish(rig.client, Topic.parse(topic), [b""] * 50_001)
    MOVES["expiry"](rig.admin, Topic.parse(topic), hold_name(rig), now_millis())
    rig.wait_until_trimmed(topic, ledger)

    rig.cli("read", topic, expect=4)
    rig.run(expect=4)

    assert head_of(rig, topic).gaps[0].covers(ledger)


def test_a_ledger_deleted_during_its_copy_is_a_gap_and_later_ones_are_saved(rig):
    rig.configure(run={"readers": 1})
    topic = rig.topic()
    first, _ = rig.ledger(topic)
    later = []

    def delete_it():
        clear_backlog(rig, topic)
        rig.wait_until_trimmed(topic, first)
        later.extend(rig.ledger(topic)[1])

    report = run_with(rig, once("before", "upload", delete_it))

    assert report.exit_code == ExitCode.DATA_LOST
    assert [(gap.certain, gap.entries) for gap in head_of(rig, topic).gaps] == [(True, 10)]
    assert rig.values(topic, "--cold-only", "--skip-gaps") == later


@pytest.mark.parametrize("mishap", [clear_backlog, delete_hold])
def test_a_hold_that_was_moved_or_deleted_is_no_gap_while_the_ledgers_survive(rig, mishap):
    rig.retain()
    topic = rig.topic()
    _, sent = rig.ledger(topic)
    mishap(rig, topic)

    rig.run()

    assert rig.values(topic, "--cold-only") == sent


def test_a_gap_stops_only_the_ranges_that_it_may_touch(rig):
    topic = rig.topic()
    first = rig.publish(topic, 3)
    early = an_instant()
    ledger, second = rig.ledger(topic, 3)
    rig.run()
    just_before = an_instant()
    lose(rig, topic)
    just_after = an_instant()
    rig.ledger(topic, 3)
    late = an_instant()
    last_ledger, last = rig.ledger(topic, 3)

    for recorded in (False, True):
        assert rig.values(topic, "--to", early) == first
        assert rig.values(topic, "--to", f"{ledger}:5:-1:-1") == first + second
        assert rig.values(topic, "--from", f"{last_ledger}:0:-1:-1") == last
        rig.cli("read", topic, "--from", just_before, "--to", just_after, expect=4)
        rig.cli("read", topic, "--from", early, expect=4)
        if recorded:
            assert rig.values(topic, "--from", late) == last
        rig.run(expect=4)


def test_a_message_that_came_late_does_not_hide_a_gap(rig):
    topic, _ = history(rig)
    just_before = an_instant()
    lose(rig, topic)
    send_raw(rig, topic, [plain(b"late", publish_time=1000)])
    rig.ledger(topic, 1)
    rig.run(expect=4)

    rig.cli("read", topic, "--from", just_before, expect=4)
    rig.cli("read", topic, "--to", "2020-01-01", expect=4)  # which has a message past the gap
    assert rig.values(topic, "--from", "2019-01-01", "--to", "2020-01-01") == []


def test_a_gap_at_the_very_end_lies_before_latest(rig):
    topic, _ = history(rig)
    lose(rig, topic)

    for _recorded in (False, True):
        rig.cli("read", topic, "--to", "latest", expect=4)
        assert rig.values(topic, "--from", "latest") == []
        assert rig.read(topic, pulsar.MessageId.latest) == []
        rig.run(expect=4)


@pytest.mark.parametrize("seen", [True, False])
def test_a_deleted_topic_is_a_gap_only_for_what_a_run_had_seen(rig, seen):
    topic, cold = history(rig)
    rig.publish(topic)
    if seen:
        rig.run()
    rig.admin.delete(topic_path(topic)).raise_for_status()
    code = 4 if seen else 0

    assert values_of(rig.cli("read", topic, expect=code)) == cold
    assert any("was deleted" in text for text in findings(rig.run(expect=code), "warning"))
    assert values_of(rig.cli("read", topic, expect=code)) == cold


@pytest.mark.parametrize("with_history", [False, True])
@pytest.mark.parametrize("retention", [None, {"minutes": 60}, {"minutes": 60, "megabytes": 20_000}])
def test_an_idle_topic_raises_no_gap_however_often_it_is_unloaded(rig, retention, with_history):
    if retention:
        rig.retain(**retention)
        rig.policy(hold=False)
    else:
        set_namespace(rig, "messageTTL", 3600)
    topic, sent = rig.topic(), []
    if with_history:
        ledger, sent = rig.ledger(topic)
        rig.run()
        if not retention:
            rig.wait_until_trimmed(topic, ledger)

    for unloads in (1, 3):
        for _ in range(unloads):
            rig.seal(topic)
        assert rig.values(topic) == sent
        rig.run()


def test_with_no_hold_a_truncate_is_told_once(rig):
    rig.retain()
    rig.policy(hold=False)
    topic, _ = history(rig)
    ledger, _ = rig.ledger(topic)
    rig.admin.delete(f"{topic_path(topic)}/truncate").raise_for_status()
    rig.wait_until_trimmed(topic, ledger)
    rig.run(expect=4)
    rig.cli("gaps", "ack", topic)

    rig.seal(topic)

    rig.run()


@pytest.mark.parametrize("rules", [{"enabled": False}, {"hold": False}])
def test_a_hold_that_nothing_releases_is_reported(rig, rules):
    topic = rig.topic()
    rig.policy(**rules)

    assert f"offloader unhold {topic}" in rig.cli("run", expect=3).text
    assert f"offloader unhold {topic}" in rig.cli("status", topic, expect=3).text
