"""The admin API shows no erased message that the bucket can answer for."""

from base64 import b64decode

import pytest

from tests.support.erasing import erase
from tests.support.stack import unique_name
from tests.support.topics import topic_path


def by_id(http, topic, id_):
    return http.get(f"{topic_path(topic)}/ledger/{id_[0]}/entry/{id_[1]}")


def test_only_survivors_are_peeked_fetched_and_named_as_the_last(admins, erased, name):
    admin, http = admins.clients[1]
    topic = erased.side.topic

    peeked = admin.topics("peekMessages", topic, name, 100)
    assert sum(bool(b64decode(each["value"])) for each in peeked) == len(erased.left)
    assert [by_id(http, topic, erased.ids[at]).status_code for at in (12, 17)] == [404, 404]
    partly = by_id(http, topic, erased.ids[6])
    assert partly.headers["X-Pulsar-num-batch-message"] == "3"
    assert "at batch index 2." in partly.headers["X-Pulsar-PROPERTY"]
    assert "at batch index 3." in by_id(http, topic, erased.ids[8]).headers["X-Pulsar-PROPERTY"]
    assert tuple(admin.topics("getLastMessageId", topic)) == erased.left[-1]


@pytest.mark.heavy
def test_a_cold_ledger_that_the_broker_still_has_is_shown_as_the_bucket_has_it(site, admins, name):
    rig, (_, http) = site.rig, admins.clients[1]
    topic = rig.topic(unique_name("kept"))
    rig.admin.put(f"{topic_path(topic)}/subscription/{name}").raise_for_status()
    _, values = rig.ledger(topic, 2)
    ids = [each["id"] for each in rig.read_stock(topic)]
    rig.run(topic)
    erase(rig, topic, ids[:1])

    assert by_id(rig.admin, topic, ids[0]).content == values[0]
    assert by_id(http, topic, ids[0]).status_code == 404
    assert by_id(http, topic, ids[1]).content == values[1]
    assert http.get(f"{topic_path(topic)}/subscription/{name}/position/1").content == b""
    first = {"initialPosition": "earliest", "messagePosition": 1}
    assert http.get(f"{topic_path(topic)}/examinemessage", params=first).status_code == 404
