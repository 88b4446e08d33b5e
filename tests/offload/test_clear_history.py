"""What `run`, `plan` and `status` say and do about a topic's key."""

import pytest

from tests.support.encryption import are_encrypted, findings_of, turn_on, write_key
from tests.support.interception import once, run_with
from tests.support.topics import topic_path


@pytest.mark.heavy
def test_it_is_told_until_it_is_encrypted_and_never_mailed(rig):
    def levels(command):
        return [
            each["level"] for each in findings_of(rig.cli(command, "--json").json, "clear-history")
        ]

    topic = rig.topic()
    rig.ledger(topic)
    rig.run()
    turn_on(rig)

    assert list(map(levels, ["plan", "run", "status"])) == [["warning"], ["note"], ["warning"]]
    assert rig.cli("run", "--quiet").text == ""
    rig.policy()
    said = rig.cli("status").text
    assert ("1 segment in clear" in said, f"offloader encrypt {topic}" in said) == (True, True)

    rig.cli("encrypt", topic)
    assert list(map(levels, ["plan", "run", "status"])) == [[], [], []]


@pytest.mark.heavy
def test_it_is_told_of_a_topic_that_was_deleted_before_its_policy_got_a_key(rig):
    def told(command):
        return [e["topic"] for e in findings_of(rig.cli(command, "--json").json, "clear-history")]

    topic = rig.topic()
    rig.ledger(topic)
    rig.run()
    rig.admin.delete(topic_path(topic), params={"force": "true"}).raise_for_status()
    turn_on(rig)

    assert [len(told(command)) for command in ("plan", "run", "status")] == [1, 1, 1]
    rig.cli("encrypt", topic)
    assert (are_encrypted(rig), told("run"), told("status")) == ([True], [], [])


@pytest.mark.heavy
def test_plan_tries_the_key_of_a_policy_and_the_key_on_record(rig):
    rig.topic()
    rig.policy(encryption_key="main")
    assert "encryption key 'main'" in rig.cli("plan", expect=3).text

    turn_on(rig)
    rig.run()
    rig.policy()
    rig.cli("plan")
    write_key(rig.folder, "main")
    assert "is not the key" in rig.cli("plan", expect=3).text
    rig.cli("status")


@pytest.mark.heavy
def test_a_clear_copy_that_completes_after_encrypt_is_encrypted_by_its_run(rig):
    topic = rig.topic()
    _, sent = rig.ledger(topic)
    turn_on(rig)
    rig.policy()

    step = once("before", "complete", lambda: rig.cli("encrypt", topic, "--key", "main"))
    assert run_with(rig, step).exit_code == 0

    assert (are_encrypted(rig), rig.values(topic, "--cold-only")) == ([True], sent)
