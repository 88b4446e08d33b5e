"""One cause on many topics is one finding with one remedy, on the real broker and store."""

import json
import shlex

import pytest

from tests.support.fault_proxy import ACCESS_DENIED, Answer, FaultProxy
from tests.support.mishaps import clear_backlog, set_namespace
from tests.support.operating import faults, value
from tests.support.pulsar_admin import pulsar_admin
from tests.support.topics import wait_until


@pytest.fixture
def topics(rig):
    """Held, and more than a finding names."""
    names = [rig.topic(f"t{number}", held=False) for number in range(7)]
    rig.run()
    return names


def refusal(status):
    return Answer(status, body='{"reason": "no"}', headers={"Content-Type": "application/json"})


def test_stray_holds_are_one_finding_and_one_command_removes_them_all(rig, topics):
    rig.policy(hold=False)
    rig.retain(minutes=60)

    for command in "plan", "status", "run", "doctor":
        report = rig.cli(command, f"{rig.namespace}/*", "--json", expect=3).json
        [found] = [f for f in report.get("checks") or report["findings"] if f["level"] == "risk"]
        assert (found["code"], found["topic"], found["topics"]) == ("stray-hold", None, topics)
        text = rig.cli(command, f"{rig.namespace}/*", expect=3).text
        assert (text.count("still has our hold"), text.count(found["remedy"])) == (3, 1)
        assert "And 4 more" in text

    assert "Removed 7 holds" in rig.cli(*shlex.split(found["command"])[1:]).text
    rig.run()


def test_gaps_are_one_finding_that_keeps_the_facts_and_metrics_of_each(rig, topics):
    lost = {}
    for entries, topic in enumerate(topics[:4], start=2):
        lost[topic] = rig.ledger(topic, entries)[0]
        clear_backlog(rig, topic)
    for topic, ledger in lost.items():
        rig.wait_until_trimmed(topic, ledger)
    rig.configure(metrics={"textfile": "m.prom"})

    result = rig.cli("run", "--json", "--log-format", "json", expect=4)

    [found] = result.json["findings"]
    assert (found["code"], found["topics"]) == ("gap", list(lost))
    told = {each["topic"]: each["message"] for each in found["details"]}
    for gap in rig.cli("gaps", "list", "--json").json["gaps"]:
        assert f"ahead of ledger {gap['before']}:" in told.pop(gap["partition"])
        assert value((rig.folder / "m.prom").read_text(), "gaps", partition=gap["partition"]) == 1
    assert not told
    [logged] = [each for each in map(json.loads, result.err.splitlines()) if "finding" in each]
    assert (logged["code"], logged["details"]) == ("gap", found["details"])


@pytest.mark.parametrize(("status", "code"), [(503, "broker-unavailable"), (403, "access-denied")])
def test_a_broker_that_fails_every_topic_is_one_error(rig, topics, pulsar_urls, status, code):
    with FaultProxy(pulsar_urls.admin_url) as proxy:
        rig.configure(pulsar={"admin_url": proxy.url, "timeout": "1s"}, metrics={"textfile": "m"})
        proxy.inject(refusal(status), key="internalStats")
        result = rig.cli("run", "--json", expect=1)

    [found] = result.json["findings"]
    assert (found["code"], found["topics"], bool(found["remedy"])) == (code, topics, True)
    [line] = result.err.splitlines()
    assert line.endswith(f"Affected: {', '.join(topics[:5])}, and 2 more (--json lists them).")
    assert value((rig.folder / "m").read_text(), "last_run_errors") == 7


def test_refusals_by_the_broker_and_by_the_store_stay_apart(rig, topics, pulsar_urls):
    with FaultProxy(pulsar_urls.admin_url) as broker, FaultProxy(rig.s3.endpoint_url) as store:
        rig.configure(pulsar={"admin_url": broker.url}, store={"endpoint_url": store.url})
        broker.inject(refusal(403), key="t[01]/internalStats")
        store.inject(ACCESS_DENIED, key="heads/.*/t[23]/")
        found = rig.run(expect=3)["findings"]

    assert [each["code"] for each in found] == ["access-denied"] * 2
    assert sorted(each["topics"] for each in found) == [topics[:2], topics[2:4]]


def test_damage_is_one_finding_whose_command_repairs_it(rig, topics):
    heads = sorted(rig.objects("catalog/heads/"))
    for key in heads:
        rig.put(key, b"{")

    for command in "run", "ls", "verify":
        report = rig.cli(command, "--json", expect=4).json
        [found] = report["findings"]
        assert (found["code"], found["topics"]) == ("damage", topics)
        assert found["message"].count("verify --repair") == 1

    assert [each["key"] for each in report["damage"]] == heads
    rig.cli(*shlex.split(found["command"])[1:], expect=None)
    assert rig.cli("verify", "--json", expect=None).json["damage"] == []


def test_doctor_lists_each_namespace_s_command_under_one_finding(rig, make_rig):
    rigs = [rig, make_rig()]
    topics = sorted(each.topic(name, held=False) for each in rigs for name in "ab")
    rig.policy(topics=topics)
    for each in rigs:
        set_namespace(each, "messageTTL", 86_400)
    wait_until(lambda: [each["topics"] for each in faults(rig)] == [topics])

    [found] = faults(rig)
    text = rig.cli("doctor").text
    assert (text.count(found["remedy"]), text.count("set-message-ttl")) == (1, 2)
    for command in found["command"].split("; "):
        pulsar_admin(rig.admin, command)
    wait_until(lambda: not faults(rig))
