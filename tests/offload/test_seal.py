"""Which open ledgers a run closes."""

import pytest

from tests.support.operating import decisions

pytestmark = pytest.mark.usefixtures("on_localstack")


def test_seal_after_closes_an_old_open_ledger_and_spares_a_young_one(rig):
    rig.policy(seal_after="1h")
    topic = rig.topic()
    sent = rig.publish(topic)
    assert rig.run()["ledgers"] == 0

    rig.policy(seal_after="0s")
    assert [each["action"] for each in decisions(rig).values()] == ["seal"]
    assert rig.run()["messages"] == 10
    assert rig.values(topic, "--cold-only") == sent
    assert not rig.run()["partitions"][0]["sealed"]


def test_a_run_seals_no_more_than_its_cap(rig):
    rig.configure(run={"max_seals": 1})
    rig.policy(seal_after="0s")
    topic = rig.topic(partitions=2)
    for index in range(2):
        rig.publish(f"{topic}-partition-{index}")

    assert "run.max_seals allows 1" in rig.cli("plan").text
    assert [rig.run()["ledgers"] for _ in range(3)] == [1, 1, 0]
