"""A broker that does not say when a ledger closed, or when its topic was created."""

import time

import pytest

from offloader.broker import UNKNOWN_TIME, Ledger, PartitionState
from offloader.catalog import LedgerInfo
from offloader.catalog.identity import GenerationMatch, match_generation
from offloader.offload.workers.dask_task import _has_ledger_of
from offloader.topics import Topic
from tests.support.archives import Archive, listed_segment
from tests.support.operating import value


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


@pytest.mark.parametrize(
    ("more_entries", "later", "verdict"),
    [
        (0, 0, GenerationMatch.SAME),
        (1, 0, GenerationMatch.UNCLEAR),
        (0, 1, GenerationMatch.UNCLEAR),
    ],
)
def test_another_clusters_ledger_under_a_cold_ones_id_proves_nothing(more_entries, later, verdict):
    catalog, cold = Archive().partition_catalog(), listed_segment(10, None)
    closed = Ledger(10, cold.entries + more_entries, 1, cold.closed_at + later)
    state = PartitionState(catalog.partition, UNKNOWN_TIME, (closed, Ledger(11, 0, 0, None)))

    assert match_generation(catalog.commit([cold]), UNKNOWN_TIME, state) is verdict


def test_on_etcd_a_dask_worker_tells_another_clusters_ledger_of_the_same_id(rig, metadata):
    metadata.on_etcd()
    partition = Topic.parse(rig.topic())
    rig.ledger(str(partition), 3)
    with rig.context() as context:
        broker = context.broker
        ledger = broker.admin.state(partition).ledgers[0]
        info = LedgerInfo.model_construct(
            topic=partition.url,
            created_at=UNKNOWN_TIME,
            ledger=ledger.id,
            entries=3,
            closed_at=ledger.closed_at,
        )

        assert _has_ledger_of(broker, info)
        assert not _has_ledger_of(broker, info.changed(entries=2))
        assert not _has_ledger_of(broker, info.changed(closed_at=ledger.closed_at - 1))
