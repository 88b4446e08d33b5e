"""A namespace or tenant that cannot be listed is one finding, and the others are served."""

import pytest

from localstack.programs import pulsar_major
from localstack.pulsar import CLUSTER
from tests.support.fault_proxy import Answer, FaultProxy
from tests.support.stack import create_namespace

REFUSAL = Answer(412, body='{"reason": "injected"}', headers={"Content-Type": "application/json"})
FAILURE = Answer(500, body='{"reason": "injected"}', headers={"Content-Type": "application/json"})


@pytest.fixture
def admin_proxy(rig, pulsar_urls):
    with FaultProxy(pulsar_urls.admin_url) as proxy:
        rig.configure(pulsar={"admin_url": proxy.url, "timeout": "3s"})
        yield proxy


@pytest.mark.parametrize(
    ("listing", "answer"),
    [("persistent/{}/ns", FAILURE), ("namespaces/{}", REFUSAL), ("scalable/{}/ns", REFUSAL)],
)
def test_a_listing_that_fails_is_one_finding(rig, admin, admin_proxy, listing, answer):
    topic = rig.topic()
    _, sent = rig.ledger(topic)
    tenant = create_namespace(admin).partition("/")[0]
    rig.policy(topics=[f"{tenant}/*/*", f"{tenant}/*/orders", topic])
    admin_proxy.inject(answer, key=f"admin/v2/{listing.format(tenant)}$")

    [finding] = [each for each in rig.run(expect=3)["findings"] if each["level"] == "error"]

    assert tenant in finding["message"]
    assert rig.values(topic, "--cold-only") == sent


def test_status_goes_on_past_a_failing_namespace_that_no_policy_names(rig, admin, admin_proxy):
    topic, other = rig.topic(), create_namespace(admin)
    failing = admin_proxy.inject(REFUSAL, key=f"admin/v2/persistent/{other}$")

    assert topic in rig.cli("status").text
    assert failing.fired


def test_a_broker_that_lists_nothing_is_an_error_and_not_an_empty_cluster(rig, admin_proxy):
    rig.topic()
    admin_proxy.inject(REFUSAL, key="admin/v2/(persistent|namespaces|tenants)")

    for command in "run", "status":
        outcome = rig.cli(command, expect=1)
        assert ("injected" in outcome.err, outcome.out) == (True, "")


def test_a_v1_namespace_is_named_until_its_policy_excludes_it(rig, admin, admin_proxy):
    topic = rig.topic()
    _, sent = rig.ledger(topic)
    tenant = rig.namespace.partition("/")[0]
    old = f"{tenant}/{CLUSTER}/old"
    if pulsar_major() < 4:
        admin.put(f"/admin/namespaces/{old}", json={}).raise_for_status()
    else:  # it can no longer make one
        names = Answer(200, body=f'["{old}", "{rig.namespace}"]')
        admin_proxy.inject(names, key=f"admin/v2/namespaces/{tenant}$")
    rig.policy(topics=[f"{tenant}/*/*"])

    exclusion = f"{tenant}/{CLUSTER}?old/*"
    for command in "plan", "run":
        text = rig.cli(command, expect=3).text
        assert f"{old} is a v1 namespace" in text
        assert f"exclude {exclusion} " in text
    assert rig.values(topic, "--cold-only") == sent
    count = f'select count(*) from "{tenant}/*/*"'
    assert str(len(sent)) in rig.cli("sql", count, "--cold-only").out.split()
    assert f"{old} is a v1 namespace" in rig.cli("sql", count, expect=2).err
    read = rig.cli("read", f"{tenant}/*/*", expect=2)
    assert (len(read.lines), f"{old} is a v1 namespace" in read.err) == (len(sent), True)
    assert rig.values(f"{rig.namespace}/*") == sent

    rig.policy(topics=[f"{tenant}/*/*"], exclude=[exclusion])
    assert rig.cli("run", "--quiet").text == ""
