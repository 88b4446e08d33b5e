"""The slips that a new operator makes. Each gets its cause, and none passes for success."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from offloader.cli.main import main


def invoke(*arguments):
    return CliRunner().invoke(main, arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("plan --at yesterday", "'yesterday' is in the past"),
        ("run --dry-run", "`offloader plan` is its dry run"),
        ("--json status", "--json goes after the command"),
        ("read t --from 1h --from=2h", "--from is given twice"),
        ("read t -n 1 --limit 2", "--limit is given twice"),
        ("policy set p --hold --no-hold", "--hold/--no-hold is given twice"),
        ("-c a.yaml -c b.yaml ls", "--config is given twice"),
        ("--log-format text ls --log-format json", "given twice"),
        ("read t --generation first", "a number, as `ls` shows it, or all"),
        ("completion", "Choose from: bash, zsh, fish. See"),
    ],
)
def test_wrong_usage_names_the_remedy(arguments, message):
    result = invoke(*arguments.split())

    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize("arguments", ["status --log-format json -x", "-x --log-format=json ls"])
def test_an_unknown_option_is_logged_as_json_on_request(arguments):
    assert "-x" in json.loads(invoke(*arguments.split()).stderr)["message"]


@pytest.mark.parametrize("group", [[], ["policy"], ["gaps"]])
def test_lists_of_commands_cut_no_summary_short(group):
    assert "...\n" not in invoke(*group, "--help").stdout.partition("Commands:")[2]


def test_a_configuration_and_a_policy_that_are_mixed_up_say_so(tmp_path):
    (tmp_path / "config.yaml").write_text("store:\n  url: s3://history\n")
    (tmp_path / "policy.yaml").write_text("topics: [orders]\n")

    assert "in the configuration" in invoke("policy", "validate", f"{tmp_path}/config.yaml").stderr
    assert "in a policy" in invoke("ls", "--config", f"{tmp_path}/policy.yaml").stderr


def test_a_sample_does_not_pass_for_a_deep_check(rig):
    assert "Choose one" in rig.cli("verify", "--deep", "--sample", "5%", expect=2).err


@pytest.mark.parametrize("command", ["disable", "remove"])
def test_dropping_a_policy_tells_of_the_holds_that_stay(rig, command):
    rig.policy("trial", topics=["a/b/c"], hold=False)

    assert "unhold" in rig.cli("policy", command, "main").text
    assert "unhold" not in rig.cli("policy", command, "trial").text


def test_a_name_that_matches_nothing_is_an_error_with_the_nearest_topic(rig):
    topic = rig.topic(partitions=2)

    for command in ("run", "plan", "status"):
        assert "has no partition 9" in rig.cli(command, f"{topic}-partition-9", expect=2).err
    assert "No partition" in rig.cli("verify", f"{topic}-partition-9", expect=2).err
    assert f"Did you mean {topic}?" in rig.cli("status", f"{rig.namespace}/ordres", expect=2).err
    assert "Did you mean" not in rig.cli("status", f"{rig.namespace}/audit", expect=2).err


def test_explain_takes_brackets_in_a_name_as_text(rig):
    topic = rig.topic("[red]x", held=False)

    assert [
        each["partition"] for each in rig.cli("policy", "explain", topic, "--json").json["next"]
    ] == [topic]


def test_the_store_s_address_as_the_admin_url_is_not_blamed_on_credentials(rig, minio):
    rig.configure(pulsar={"admin_url": minio.endpoint_url})

    assert "admin_url is the address of an S3 store" in rig.cli("run", expect=2).err
    assert "topics are not checked until the admin port" in rig.cli("doctor", expect=1).text


def test_doctor_puts_moving_the_readers_before_shortening_retention(rig):
    rig.retain()
    rig.topic()

    assert "use offloader.connect() or the gateway" in rig.cli("doctor").text


@pytest.fixture
def empty_archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert invoke("init", "--store-url", f"file://{tmp_path}/history").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        pytest.param(["ls", "caf\udce9"], "is not UTF-8", id="topic in Latin-1"),
        pytest.param(["sql", "select '\udce9'", "--cold-only"], "not UTF-8", id="query in Latin-1"),
        pytest.param(["sql", "-", "--cold-only"], "not UTF-8", id="query in UTF-16"),
        pytest.param(["sql", "select 1", "--cold-only", "-o", "loop"], "links", id="link loop"),
    ],
)
def test_unusable_text_or_paths_are_named(empty_archive, tmp_path, arguments, message):
    (tmp_path / "loop").symlink_to("loop")
    result = CliRunner().invoke(main, arguments, input="select 1".encode("utf-16"))

    assert result.exit_code == 2
    assert message in result.stderr


def test_a_closed_stdin_reads_as_empty(empty_archive):
    command = ["sh", "-c", '"$0" -m offloader erase orders --keys-from - --yes <&-', sys.executable]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)

    assert (ended.returncode, ended.stderr) == (2, "error: The file of --keys-from has no key.\n")


def test_a_repeated_column_does_not_take_the_name_of_another(empty_archive):
    result = invoke("sql", "select 1 a, 2 a, 3 a_", "--cold-only", "--json")

    assert json.loads(result.stdout) == {"a": 1, "a__": 2, "a_": 3}
