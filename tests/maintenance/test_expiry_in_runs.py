"""Expiry as `plan` shows it and `run` applies it, on the real broker and store."""

import json

from tests.support.histories import joined, offloaded, segment_key
from tests.support.topics import topic_path


def test_expiry_is_planned_announced_and_applied_to_a_deleted_topic_too(rig):
    topic, ledgers = offloaded(rig, 2)
    rig.admin.delete(topic_path(topic), params={"force": "true"}).raise_for_status()
    rig.run(expect=None)
    rig.cli("gaps", "ack")
    rig.policy(expire_after="2d")
    assert rig.cli("plan", "--json").json["expiry"] == []
    assert "Due: 2 segments (6 messages" in rig.cli("plan", "--at", "in 3 days").text

    rig.policy(expire_after="0s")
    assert "will be deleted from" in rig.cli("run", "--quiet").text
    assert rig.cli("run", "--quiet").text == ""
    [due] = rig.cli("plan", "--json", "--at", "in 4 days").json["expiry"]
    assert (due["action"], due["through_ledger"]) == ("delete", max(ledgers))
    assert len(rig.objects("data/")) == 2

    rig.policy(expire_after="0s", expire_grace="0s")
    assert "deleted 2 segments" in rig.cli("run").text
    assert (len(rig.objects("data/")), len(rig.objects("catalog/deletions/"))) == (0, 1)
    rig.cli("verify")


def test_an_older_generation_expires_while_a_newer_one_lives(rig):
    topic, _ = offloaded(rig, 1)
    rig.admin.delete(topic_path(topic), params={"force": "true"}).raise_for_status()
    rig.policy(expire_after="0s")
    rig.run()
    _, ledgers = offloaded(rig, 1)
    [old] = [key for key in rig.objects("catalog/heads/") if "/g0001/" in key]
    head = json.loads(rig.get(old))
    head["expiry_notices"][0]["announced_at"] = 0
    rig.put(old, json.dumps(head))

    rig.run()

    assert rig.values(topic, "--generation", "1") == []
    assert list(rig.objects("data/")) == [segment_key(rig, min(ledgers))]
    assert rig.values(topic, "--cold-only") == joined(ledgers)
