"""Two archives on one cluster."""

from tests.support.operating import value


def test_a_shared_topic_stays_hot_until_both_archives_have_it(rig, make_rig):
    other = make_rig(namespace=rig.namespace)
    textfile = rig.folder / "shared.prom"
    for each in (rig, other):
        each.configure(metrics={"textfile": str(textfile)})
    topic = rig.topic()
    other.run()
    ledger, sent = rig.ledger(topic)

    assert rig.run()["messages"] == 10
    assert other.objects("data/") == {}
    [status] = rig.cli("status", topic, "--json").json["topics"]
    assert any(other.prefix in reason for reason in status["kept_hot_by"])
    assert other.run()["messages"] == 10
    rig.wait_until_trimmed(topic, ledger)
    assert rig.values(topic) == other.values(topic) == sent

    rig.cli("unhold", topic)
    ledger, later = rig.ledger(topic, 5)
    other.run()
    rig.wait_until_trimmed(topic, ledger)
    assert other.values(topic) == sent + later
    for each, messages in ((rig, 10), (other, 15)):
        labels = {"archive": each.settings["store"]["url"], "scope": "all"}
        assert value(textfile.read_text(), "offloaded_messages_total", **labels) == messages
