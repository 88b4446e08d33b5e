"""A topic that has ended, where the role may not read what became of it."""

import pytest

from localstack.programs import pulsar_major
from offloader.broker.admin.rest import Rest
from offloader.errors import AccessDeniedError
from tests.support import topics
from tests.support.entry_shapes import plain
from tests.support.raw_producer import send_raw
from tests.support.tables import go_cold


@pytest.fixture
def deny(monkeypatch):
    """Refuses the admin paths that start so, as a broker does for a lesser role."""

    def deny(*starts):
        def refusing(rest, method, path, purpose, *body):
            if path.startswith(starts):
                raise AccessDeniedError(f"Pulsar refused to {purpose}.")
            return request(rest, method, path, purpose, *body)

        monkeypatch.setattr(Rest, "request", refusing)

    request = Rest.request
    return deny


def deleted_topic(rig):
    topic = rig.topic()
    sent = rig.publish(topic, 3)
    go_cold(rig, topic)
    rig.admin.delete(f"{topics.topic_path(topic)}?force=true").raise_for_status()
    return topic, sent


def test_any_role_reads_a_deleted_topic_and_is_told_if_it_may_have_moved(rig, deny):
    topic, sent = deleted_topic(rig)
    assert rig.values(topic) == sent
    deny("clusters/")

    unsure = rig.cli("read", topic)
    assert (len(unsure.lines), "only a superuser can see" in unsure.err) == (3, True)
    assert rig.values(topic, "--cold-only") == rig.values(topic, "--to", "latest") == sent

    rig.topic("neighbour", held=False)
    sure = rig.cli("read", topic)
    assert (len(sure.lines), "superuser" in sure.err) == (3, False)


def test_a_terminated_topic_may_have_become_one_that_the_role_cannot_list(rig, deny):
    topic = rig.topic()
    sent = rig.publish(topic, 3)
    rig.admin.post(f"{topics.topic_path(topic)}/terminate").raise_for_status()
    assert rig.values(topic) == sent
    deny("scalable/")

    unsure = rig.cli("read", topic, expect=2)
    assert (len(unsure.lines), "`consume` on its namespace" in unsure.text) == (3, True)
    assert "refused to list the scalable" in rig.cli("read", f"{topic}*", expect=None).text


@pytest.mark.skipif(pulsar_major() < 4, reason="Pulsar 3.0 cannot migrate one namespace")
def test_a_producer_whose_clock_is_ahead_does_not_hide_a_migration(rig):
    topic = rig.topic()
    send_raw(rig, topic, [plain(publish_time=4_000_000_000_000)])
    go_cold(rig, topic)
    rig.admin.delete(f"{topics.topic_path(topic)}?force=true").raise_for_status()
    rig.admin.post(f"/admin/v2/namespaces/{rig.namespace}/migration", json=True).raise_for_status()

    assert "was migrated" in rig.cli("read", topic, "--to", "now", expect=2).text
