"""`unhold`, on the real broker and store."""

from tests.support.fault_proxy import ACCESS_DENIED, INTERNAL_ERROR, FaultProxy
from tests.support.histories import offloaded
from tests.support.mishaps import hold_name


def test_unhold_removes_only_our_hold_even_with_the_store_down(rig):
    rig.policy(release_after="1h")
    topic, _ = offloaded(rig, 1)
    rig.publish(topic, 5)
    rig.client.subscribe(topic, "offloader-of-another-archive").close()
    rig.cli("unhold", expect=2)
    [held] = rig.cli("unhold", topic, "--dry-run", "--json").json["holds"]
    assert (held["entries"], held["is_exact"], len(rig.cursors(topic))) == (5, True, 2)

    with FaultProxy(rig.s3.endpoint_url) as proxy:
        rig.configure(store={"endpoint_url": proxy.url, "timeout": "1s"})
        proxy.inject(INTERNAL_ERROR)
        text = rig.cli("unhold", topic).text

    assert f"{topic} 8 " in text
    assert "catalog did not answer" in text
    assert "Policy main still applies" in text
    assert list(rig.cursors(topic)) == ["offloader-of-another-archive"]


def test_unhold_all_finds_holds_in_namespaces_that_no_policy_names(rig, make_rig, monkeypatch):
    other = make_rig()
    theirs = other.topic()
    rig.policy("more", topics=[f"{other.namespace}/*"])
    ours = rig.topic(held=False)
    rig.run()
    (rig.folder / "policies" / "more.yaml").unlink()
    # The broker is shared, and looking at other tests' topics would load them.
    tenants = [each.namespace.partition("/")[0] for each in (rig, other)]
    monkeypatch.setattr("offloader.broker.admin.client.Admin.tenants", lambda _: tenants)

    assert len(rig.cli("unhold", "--all", "--json").json["holds"]) == 2

    assert rig.cursors(ours) == {}
    assert list(rig.cursors(theirs)) == [hold_name(other)]


def test_a_note_does_not_spoil_the_json(rig):
    topic = rig.topic(held=False)
    with FaultProxy(rig.s3.endpoint_url) as proxy:
        rig.configure(store={"endpoint_url": proxy.url})
        proxy.inject(ACCESS_DENIED)
        [note] = rig.cli("unhold", topic, "--json").json["findings"]

    assert (note["code"], note["level"]) == ("unhold-incomplete", "note")
