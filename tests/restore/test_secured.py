"""Restoring into another cluster, which checks who is asking."""

import pulsar

from tests.restore.restoring import archive, contents, restore, subscriptions
from tests.support.topics import topic_path


def test_produce_and_consume_permission_are_enough(rig, make_rig, secured_pulsar, monkeypatch):
    rig.retain()
    topic = rig.topic(held=False)
    rig.publish(topic, 7, batch=3)
    archive(rig, topic)
    other = make_rig(
        secured_pulsar, authentication=pulsar.AuthenticationToken(secured_pulsar.admin_token)
    )
    into = other.topic(held=False)
    for name, value in {
        "SERVICE_URL": secured_pulsar.tls_service_url,
        "ADMIN_URL": secured_pulsar.tls_admin_url,
        "TLS__CA_FILE": str(secured_pulsar.ca_file),
        "TOKEN": secured_pulsar.token("restorer"),
    }.items():
        monkeypatch.setenv(f"OFFLOADER_PULSAR__{name}", value)
    secured_pulsar.grant(other.namespace, "restorer", "consume", "produce")

    assert "cannot read its retention" in restore(rig, topic, into, expect=2).text
    other.admin.put(f"{topic_path(into)}/subscription/app").raise_for_status()
    assert "cannot read the message TTL" in restore(rig, topic, into).text
    assert restore(rig, topic, into, "--json").json["messages"] == 0

    assert contents(other.read_stock(into)) == contents(rig.read_stock(topic))
    assert subscriptions(other, into) == ["app"]

    # Where the source could be on this cluster too, a role that cannot look does not guess.
    clusters = {"allowedClusters": other.admin.get("/admin/v2/clusters").json()}
    other.admin.put(f"/admin/v2/tenants/{rig.namespace.partition('/')[0]}", json=clusters)
    other.admin.put(f"/admin/v2/namespaces/{rig.namespace}").raise_for_status()
    assert "add --cold-only" in restore(rig, topic, into, expect=1).text
    assert restore(rig, topic, into, "--cold-only", "--json").json["messages"] == 0

    # This cluster puts metadata of its own before each entry, and these have a tag already.
    monkeypatch.setenv("OFFLOADER_PULSAR__TOKEN", secured_pulsar.admin_token)
    other.retain()
    archive(other, into)
    for _ in range(2):
        restore(other, into, f"{into}-twice")
    assert contents(other.read_stock(f"{into}-twice")) == contents(rig.read_stock(topic))
