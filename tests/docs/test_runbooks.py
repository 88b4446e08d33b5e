"""The commands of the docs, run in their order on the trouble that they are for."""

import re
import shlex
from datetime import datetime

import pulsar
import pytest

from offloader.units import format_time, to_millis
from tests.support.operating import ROOT, closed_port, namespace_path, set_quota, use_token, value
from tests.support.topics import topic_path, wait_until


def steps(page, heading):
    """The section's blocks of commands."""
    text = (ROOT / "docs" / page).read_text().partition(f"\n## {heading}\n")[2].split("\n## ")[0]
    return [block.splitlines() for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL)]


def follow(rig, block, *codes):
    results = []
    for line, code in zip(block, codes or [0] * len(block), strict=True):
        program, *arguments = shlex.split(line.replace("acme/shop", rig.namespace), comments=True)
        assert program == "offloader"
        results.append(rig.cli(*arguments, expect=code))
    return results


@pytest.fixture
def quiet_rig(make_rig, secured_pulsar):
    """On a broker where `unhold --all` disturbs no test that is under way."""
    token = secured_pulsar.admin_token
    rig = make_rig(secured_pulsar, authentication=pulsar.AuthenticationToken(token))
    use_token(rig, token)
    return rig


def gap_levels(rig):
    checks = rig.cli("doctor", "--json", expect=None).json["checks"]
    return [each["level"] for each in checks if each["code"] == "gap"]


def test_a_stalled_hold(rig):
    look, catch_up, last_resort = steps("troubleshooting.md", "A stalled hold")
    topic = rig.topic()
    rig.policy(topics=[topic])
    ledger, sent = rig.ledger(topic, 20, size=1000)
    set_quota(rig, namespace_path(rig), policy="producer_exception", limitSize=10_000)

    def is_blocked():
        try:
            rig.client.create_producer(f"persistent://{topic}").close()
        except pulsar.ProducerBlockedQuotaExceededException:
            return True
        return False

    wait_until(is_blocked)
    doctor, status = follow(rig, look, 0, 3)
    assert "set-backlog-quota" in doctor.text
    assert "quota is already reached" in status.text
    follow(rig, catch_up)
    rig.wait_until_trimmed(topic, ledger)
    wait_until(lambda: not is_blocked())
    assert rig.values(topic) == sent

    rig.publish(topic, 3)
    with closed_port() as address:
        rig.configure(store={"endpoint_url": f"http://{address}", "timeout": "1s"})
        dry, real = follow(rig, last_resort)
    assert "Would remove 1 hold" in dry.text
    assert "Removed 1 hold" in real.text
    wait_until(lambda: not rig.cursors(topic))


def test_a_gap(rig):
    look, acknowledge, read, open_gap = steps("troubleshooting.md", "A gap")
    topic = rig.topic()
    rig.policy(topics=[topic])
    ledger_before, before = rig.ledger(topic)
    rig.run()
    lost, _ = rig.ledger(topic)
    [hold] = [name for name in rig.cursors(topic) if rig.prefix in name and "read" not in name]
    rig.admin.post(f"{topic_path(topic)}/subscription/{hold}/skip_all").raise_for_status()
    rig.wait_until_trimmed(topic, lost)
    ledger_after, after = rig.ledger(topic)
    rig.configure(metrics={"textfile": "m.prom"})
    rig.run(expect=4)
    assert value((rig.folder / "m.prom").read_text(), "gaps") == 1

    gaps, segments = follow(rig, look)
    assert "Not acknowledged" in gaps.text
    [listed] = rig.cli("gaps", "list", "--json").json["gaps"]
    cold = rig.cli("read", topic, "--skip-gaps").lines
    period = [cold[at]["publish_time"] for at in (len(before) - 1, len(before))]
    start, end = (to_millis(datetime.fromisoformat(each)) for each in period)
    assert (listed["published_from"], listed["published_to"]) == (start, end)
    assert f"dates from {format_time(start)} to {format_time(end + 999)}." in gaps.text
    assert gap_levels(rig) == ["warning"]
    assert re.search(rf"{ledger_before} .* Gap before ledger {ledger_after}:", segments.text)
    follow(rig, acknowledge)
    assert gap_levels(rig) == []
    assert value((rig.folder / "m.prom").read_text(), "gaps") == 0
    [passed] = follow(rig, read)
    assert [line["value"].encode() for line in passed.lines] == before + after
    assert "Subscriptions now pass over them" in follow(rig, open_gap)[0].text


def test_stopping_offloading_a_topic(rig):
    [[exclude, *unhold]] = steps("how-to.md", "Stopping offloading a topic")
    (rig.folder / "policies/main.yaml").unlink()
    rig.policy("orders")
    topic = rig.topic()
    rig.ledger(topic)
    rig.run()

    follow(rig, [exclude])
    rig.run(expect=3)
    follow(rig, unhold)

    rig.run()
    wait_until(lambda: not rig.cursors(topic))


def test_uninstalling(quiet_rig):
    rig = quiet_rig
    copy, remove = steps("how-to.md", "Uninstalling")
    (rig.folder / "policies/main.yaml").unlink()
    rig.policy("orders", older_than="7d")
    topic = rig.topic()
    sent = rig.ledger(topic)[1] + rig.publish(topic)
    follow(rig, copy)
    dry, _ = follow(rig, remove)
    assert "nothing uncopied" in dry.text
    wait_until(lambda: not rig.cursors(topic))
    assert [message["data"] for message in rig.read(topic, cold_only=True)] == sent


def test_moving_an_archive(quiet_rig, s3):
    rig, bucket = quiet_rig, s3.create_bucket()
    [[*take_over, drop_old_holds]] = steps("how-to.md", "Moving an archive")
    topic = rig.topic()
    ledger, sent = rig.ledger(topic)
    rig.run()
    rig.wait_until_trimmed(topic, ledger)
    for key in rig.objects():
        rig.s3.client.put_object(Bucket=bucket, Key=f"moved/{key}", Body=rig.get(key))
    old = rig.folder / "old.yaml"
    old.write_text(rig.config_path.read_text())
    rig.configure(store={"url": f"s3://{bucket}/moved"})
    ledger, during_the_move = rig.ledger(topic)
    assert "init --rebind" in rig.cli("run", expect=2).text

    follow(rig, take_over)
    assert ledger in rig.hot_ledgers(topic)
    new, rig.config_path = rig.config_path, old
    follow(rig, [drop_old_holds.replace("--config old.yaml ", "")])
    rig.config_path = new
    rig.wait_until_trimmed(topic, ledger)
    rig.run()
    assert rig.values(topic) == sent + during_the_move
