"""A broker that does not say when a ledger closed, or when its topic was created."""

import time

from tests.operations.support import value


def test_a_ledger_with_no_close_time_is_copied_at_once_and_does_not_expire(rig, metadata):
    metadata.on_etcd()
    began = time.time()
    rig.retain()
    rig.configure(metrics={"textfile": "offloader.prom"})
    rig.policy(older_than="1d", expire_after="30d", expire_grace="0s")
    topic = rig.topic()
    ledger, values = rig.ledger(topic, 3)
    metadata.without_close_time.add(ledger)
    values += rig.publish(topic, 1)
    assert "it has no close time" in rig.cli("plan", "--json").text

    report = rig.run()

    assert (report["messages"], report["findings"]) == (3, [])
    age = value((rig.folder / "offloader.prom").read_text(), "waiting_age_seconds", scope="all")
    assert 0 < age <= time.time() - began
    rig.delete(*rig.objects("data/"))
    assert f"Copied ledger {ledger}" in rig.cli("verify", "--repair").text
    assert rig.values(topic, "--cold-only") == values[:3]
