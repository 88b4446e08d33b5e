"""What `status` shows."""

import pytest

pytestmark = pytest.mark.usefixtures("on_localstack")


def test_status_says_what_keeps_data_hot(rig):
    topic = rig.topic()
    gone, _ = rig.ledger(topic, size=1000)
    rig.run()
    rig.wait_until_trimmed(topic, gone)
    rig.client.subscribe(topic, "billing").close()
    rig.ledger(topic, size=2000)
    rig.run()
    rig.publish(topic, size=3000)

    [status] = rig.cli("status", "--json").json["topics"]

    sizes = [status[f"{tier}_bytes"] // 10_000 for tier in ("cold", "both", "hot")]
    assert sizes == [1, 2, 3]
    assert status["kept_hot_by"] == {
        "subscription billing": status["both_bytes"],
        "the open ledger": status["hot_bytes"],
    }
    bar = rig.cli("status").out.splitlines()[1].strip()
    assert len(bar) == 60
    assert bar.count("█") < bar.count("▒") < bar.count("░")
