"""An archive takes the history of one cluster, whatever others are called."""

import json
import random
from dataclasses import replace
from datetime import timedelta

import pytest

from offloader.broker import Limits
from offloader.catalog import claim_archive
from offloader.errors import UnknownTopicError, UsageError
from offloader.offload.run import run
from tests.support.model_broker import ModelBroker, ModelLedger
from tests.support.simulation import TOPIC, Simulation
from tests.support.topics import create_topic, topic_path

HOUR = 3_600_000


def test_the_second_cluster_of_a_name_is_refused_before_it_writes(rig, make_rig, secured_pulsar):
    topic = rig.topic()
    _, values = rig.ledger(topic, 3)
    rig.run()
    admin, tenant = secured_pulsar.admin, rig.namespace.partition("/")[0]
    owners = {"allowedClusters": ["standalone"], "adminRoles": ["owner"]}
    admin.put(f"/admin/v2/tenants/{tenant}", json=owners).raise_for_status()
    admin.put(f"/admin/v2/namespaces/{rig.namespace}").raise_for_status()
    other = make_rig(secured_pulsar, namespace=rig.namespace)
    (other.folder / "token").write_text(secured_pulsar.token("owner"))
    other.configure(store=rig.settings["store"], pulsar={"token_file": "token"})
    before = rig.objects()

    assert "belongs to another cluster" in other.cli("run", expect=2).text
    create_topic(admin, topic)
    for command in (["run"], ["plan"], ["verify", "--repair"]):
        assert "its namespaces are not those" in other.cli(*command, expect=2).text
    assert "belongs to another cluster" in other.cli("doctor", expect=None).text

    assert rig.objects() == before
    assert other.cursors(topic) == {}
    assert rig.run()["findings"] == []
    assert rig.values(topic) == values

    other.cli("init", "--rebind")
    assert "was deleted" in other.cli("run").text
    assert "belongs to another cluster" in rig.cli("run", expect=2).text


@pytest.mark.parametrize("is_bound", [True, False])
def test_the_only_topic_can_be_made_again_behind_another_address(rig, broker_proxy, is_bound):
    topic = rig.topic()
    if not is_bound:  # as 0.1.0 left it
        manifest = json.loads(rig.get("archive.json"))
        del manifest["binding"]
        rig.put("archive.json", json.dumps(manifest))
    rig.admin.delete(topic_path(topic), params={"force": "true"}).raise_for_status()
    create_topic(rig.admin, topic)
    rig.configure(pulsar={"service_url": broker_proxy.service_url})

    assert "as generation 1" in rig.cli("run").text

    assert list(json.loads(rig.get("archive.json"))["binding"]["namespaces"]) == [rig.namespace]


class WithoutSystemTopics(ModelBroker):
    def __init__(self, created_at, first_ledger, port=1):
        limits = Limits(retention_age=timedelta())
        super().__init__(TOPIC, limits, random.Random(0), lambda: created_at)
        self.log = [ModelLedger(first_ledger)]
        self.service_url = f"pulsar://127.0.0.1:{port}"

    def ledgers(self, partition):
        if partition != TOPIC:
            raise UnknownTopicError(str(partition))
        return super().ledgers(partition)


@pytest.mark.parametrize(
    ("second", "sign"),
    [
        ((20 * HOUR, 200, 2), "another pulsar.service_url"),
        ((5 * HOUR, 200), "too old"),
        ((20 * HOUR, 50), "too old"),
        ((20 * HOUR, 200), None),
    ],
)
def test_without_system_topics_the_address_and_the_topics_age_tell(second, sign):
    world = Simulation(0)

    def run_on(broker):
        run(replace(world.context, broker=broker), [world.policy])
        return len(world.context.catalog.topic(TOPIC).generations)

    run_on(WithoutSystemTopics(10 * HOUR, 100))
    if sign:
        before = dict(world.store.objects)
        with pytest.raises(UsageError, match=sign):
            run_on(WithoutSystemTopics(*second))
        assert world.store.objects == before
        claim_archive(world.store, "model", world.now, rebind=True)

    assert run_on(WithoutSystemTopics(*second)) == 2
