"""Runs and reads through a store that fails in every way that S3 does."""

import random

import pytest

from tests.support.fault_proxy import CONFLICT, ERROR_IN_200, INTERNAL_ERROR, SLOW_DOWN, Fault
from tests.support.mishaps import findings, hold_position

BEFORE_THE_EFFECT = {"500": INTERNAL_ERROR, "503": SLOW_DOWN, "reset": Fault.RESET}
OF_WRITES = {
    **BEFORE_THE_EFFECT,
    "409": CONFLICT,
    "lost reply": Fault.LOST_REPLY,
    "error after the effect": Fault.ERROR_AFTER_EFFECT,
    "reset in the request": Fault.RESET_IN_REQUEST,
}
OF_READS = {
    **BEFORE_THE_EFFECT,
    "reset in the body": Fault.RESET_IN_BODY,
    "truncated body": Fault.TRUNCATED_BODY,
    "stall in the body": Fault.STALL_IN_BODY,
}


@pytest.fixture
def rig(make_rig, minio, proxy):
    rig = make_rig(store=minio)
    rig.configure(store={"endpoint_url": proxy.url, "timeout": "2s"})
    return rig


def test_each_fault_of_a_write_costs_only_a_retry(rig, proxy):
    topic, sent = rig.topic(), []

    for name, fault in OF_WRITES.items():
        sent += rig.ledger(topic)[1]
        rules = [
            proxy.inject(fault, method="PUT", key=key, times=1) for key in ("/data/", "/heads/")
        ]
        assert rig.run()["ledgers"] == 1, name
        assert all(rule.fired for rule in rules), name

    assert rig.values(topic, "--cold-only") == sent
    assert len(rig.objects("data/")) == len(OF_WRITES)


def test_an_upload_of_several_parts_survives_a_fault_at_each_step(rig, proxy, monkeypatch):
    monkeypatch.setattr("offloader.store.s3.uploads.USUAL_PART_SIZE", 5 << 20)
    topic, chance = rig.topic(), random.Random(1)
    sent = [chance.randbytes(1 << 20) for _ in range(6)]
    producer = rig.client.create_producer(topic)
    for value in sent:
        producer.send(value)
    producer.close()
    rig.seal(topic)
    rig.configure(store={"timeout": "30s"})
    faults = [
        ("CreateMultipartUpload", Fault.LOST_REPLY),
        ("UploadPart", Fault.RESET_IN_REQUEST),
        ("UploadPart", Fault.LOST_REPLY),
        ("CompleteMultipartUpload", CONFLICT),
        ("CompleteMultipartUpload", ERROR_IN_200),
        ("CompleteMultipartUpload", Fault.LOST_REPLY),
    ]
    rules = [proxy.inject(fault, operation=operation, times=1) for operation, fault in faults]

    assert rig.run()["ledgers"] == 1

    assert all(rule.fired for rule in rules)
    assert [message["data"] for message in rig.read(topic, cold_only=True)] == sent
    rig.cli("verify", "--deep")


def test_each_fault_of_a_read_costs_only_a_retry(rig, proxy):
    topic = rig.topic()
    _, sent = rig.ledger(topic)
    rig.run()
    sent += rig.publish(topic)

    for name, fault in OF_READS.items():
        rule = proxy.inject(fault, method="GET", key="/data/", times=1)
        assert rig.values(topic) == sent, name
        assert rule.fired, name


def test_a_flaky_store_loses_and_repeats_nothing(rig, proxy):
    topic = rig.topic()
    sent = [value for _ in range(4) for value in rig.ledger(topic)[1]]
    proxy.be_flaky(0.25)

    rig.run()

    assert rig.values(topic) == rig.values(topic, "--cold-only") == sent
    assert sum(request.fault is not None for request in proxy.requests) >= 3


@pytest.mark.parametrize("failing", ["/data/", "/heads/"])
def test_nothing_is_released_while_writes_fail_and_the_next_run_recovers(rig, proxy, failing):
    topic = rig.topic()
    rig.policy(older_than="1d")
    ledger, sent = rig.ledger(topic)
    rig.run()
    rig.policy()
    proxy.inject(INTERNAL_ERROR, method="PUT", key=failing)

    [error] = findings(rig.run(expect=1), "error")

    assert "keeps failing" in error
    assert hold_position(rig, topic) < (ledger, 0)
    proxy.heal()
    rig.run()
    assert rig.values(topic, "--cold-only") == sent


def test_one_failing_partition_does_not_stop_the_others(rig, proxy):
    sick, well = rig.topic("sick"), rig.topic("well")
    rig.ledger(sick)
    _, sent = rig.ledger(well)
    proxy.inject(INTERNAL_ERROR, method="PUT", key="/data/.*/sick/")

    rig.run(expect=3)

    assert rig.values(well, "--cold-only") == sent


@pytest.mark.parametrize("failing", ["/data/", "/heads/"])
def test_a_read_fails_rather_than_give_the_hot_part_alone(rig, proxy, failing):
    topic = rig.topic()
    rig.ledger(topic)
    rig.run()
    rig.publish(topic)
    proxy.inject(SLOW_DOWN, method="GET", key=failing)

    assert rig.cli("read", topic, expect=1).out == ""
