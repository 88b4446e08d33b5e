import json
import logging
import os
import re
import shlex
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from offloader.cli.main import COMMANDS, main
from offloader.cli.options import DELETION_TIME, add_common_options, json_option
from offloader.cli.output.terminal import print_json
from offloader.errors import GapError

ROOT = Path(__file__).parents[2]
WITH_A_TRIAL_COMMAND = """
import sys, time, click
from offloader.cli.main import main
from offloader.cli.output.terminal import say
@main.command()
def trial():
{}
main()
"""


def invoke(*arguments, **options):
    return CliRunner().invoke(main, arguments, **options)


def all_commands(command=main, path=()):
    yield path
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from all_commands(command.get_command(context, name), (*path, name))


@pytest.fixture
def trial(monkeypatch):
    """Makes `offloader trial` call the function given."""

    def install(action):
        command = json_option(click.Command("trial", callback=lambda **_: action()))
        click.option("--before", type=DELETION_TIME)(command)
        monkeypatch.setitem(main.commands, "trial", add_common_options(command))

    return install


def start_trial(body):
    script = WITH_A_TRIAL_COMMAND.format("\n".join(f"    {line}" for line in body))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", script, "trial"], cwd=ROOT, text=True, **pipes)


def raising(error):
    def action():
        raise error

    return action


@pytest.mark.parametrize("path", list(all_commands()), ids=" ".join)
def test_help_has_an_example_and_fits_80_columns(path):
    result = invoke(*path, "--help", terminal_width=78)
    assert result.exit_code == 0
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert " ".join(["offloader", *path]) in result.stdout.partition("  Example")[2]


def test_every_example_parses(monkeypatch):
    monkeypatch.chdir(ROOT / "examples")  # one of them names the folder policies/
    monkeypatch.setattr(click.Command, "invoke", lambda _command, _context: None)
    helps = [invoke(*path, "--help").stdout for path in all_commands() if path]
    examples = "".join(text.partition("  Example")[2] for text in helps).replace("\\\n", " ")
    lines = re.findall(r"(?m)^ +offloader (.+?)(?: +[|>#&].*)?$", examples)
    assert lines
    assert {line: invoke(*shlex.split(line)).stderr for line in lines} == dict.fromkeys(lines, "")


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "offloader", "--help"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert all(name in result.stdout for name in COMMANDS)
    assert not imported & {"pyarrow", "boto3", "botocore", "pulsar", "numpy"}


def test_version():
    assert invoke("--version").stdout == f"offloader {version('pulsar-offloader')}\n"


@pytest.fixture
def config(tmp_path):
    (tmp_path / "policies").mkdir()
    (tmp_path / "policies/orders.yaml").write_text("topics: [a]\nolder_than: 1h")
    (tmp_path / "a.yaml").write_text("store: {url: 's3://history'}")
    return str(tmp_path / "a.yaml")


@pytest.mark.parametrize("place", [0, 1, 2])
def test_config_may_stand_anywhere(config, place):
    words = ["policy", "list"]
    assert "orders" in invoke(*words[:place], "--config", config, *words[place:]).stdout


def test_two_different_configs_are_refused(config):
    result = invoke("-c", config, "policy", "list", "-c", "other.yaml")
    assert (result.exit_code, "given twice" in result.stderr) == (2, True)


def test_bash_completes_commands_options_and_policy_names(config, tmp_path):
    launcher = tmp_path / "offloader"
    launcher.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m offloader "$@"\n')
    launcher.chmod(0o755)
    script = """
        eval "$(offloader completion bash)"
        tab() {
            COMP_WORDS=(offloader "$@"); COMP_CWORD=$#; COMPREPLY=()
            _offloader_completion offloader; echo "${COMPREPLY[*]}"
        }
        tab pol; tab policy set x --older; tab --config "$1" policy show or
    """
    result = subprocess.run(
        ["bash", "-c", script, "bash", config],
        cwd=ROOT,
        env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert (result.stdout.splitlines(), result.stderr) == (["policy", "--older-than", "orders"], "")


def test_an_error_is_one_plain_line_and_its_exit_code(trial):
    trial(raising(GapError("a\x1b[2J\n100%s has a gap.")))
    result = invoke("trial")
    assert (result.exit_code, result.stdout) == (4, "")
    assert result.stderr == "error: a\\x1b[2J\\n100%s has a gap.\n"


def test_an_error_is_json_on_request(trial):
    trial(raising(GapError("A gap.")))
    result = invoke("trial", "--json", "--log-format", "json")
    assert json.loads(result.stdout) == {
        "error": {"type": "GapError", "message": "A gap.", "exit_code": 4}
    }
    assert json.loads(result.stderr).items() >= {("level", "error"), ("message", "A gap.")}


def test_stdout_stays_one_json_document_when_an_error_follows_the_result(trial):
    trial(lambda: (print_json({"done": 1}), raising(GapError("A gap."))()))
    result = invoke("trial", "--json")
    assert (json.loads(result.stdout), result.exit_code) == ({"done": 1}, 4)


def test_wrong_usage_names_the_option_and_the_cause(trial):
    trial(raising(AssertionError()))
    result = invoke("trial", "--before", "6m ago", "--json")
    assert result.exit_code == json.loads(result.stdout)["error"]["exit_code"] == 2
    assert "'--before': '6m' is ambiguous" in result.stderr


def test_a_file_that_cannot_be_written_gives_a_message(trial, tmp_path):
    trial(lambda: (tmp_path / "no/map").write_text(""))
    result = invoke("trial")
    assert result.exit_code == 1
    assert result.stderr == f"error: {tmp_path}/no/map: No such file or directory.\n"


def test_a_broken_connection_is_not_taken_for_a_closed_pipe(trial):
    trial(raising(BrokenPipeError(32, "Broken pipe")))
    assert invoke("trial").exit_code == 1


@pytest.mark.parametrize(("flags", "lines"), [([], 1), (["-v"], 2), (["-vv"], 3)])
def test_verbose_shows_our_logs_and_never_those_of_libraries(trial, flags, lines):
    def log():
        logging.getLogger("botocore.auth").debug("signature")
        for level in (logging.WARNING, logging.INFO, logging.DEBUG):
            logging.getLogger("offloader.x").log(level, "ours")

    trial(log)
    expected = ["warning: ours", "info: ours", "debug: ours"][:lines]
    assert invoke(*flags, "trial").stderr.splitlines() == expected


@pytest.mark.parametrize(
    ("body", "exit_code"),
    [(["while True: print('x')"], 0), (["say('x')", "raise click.exceptions.Exit(3)"], 3)],
    ids=["a stream stops", "a report keeps its exit code"],
)
def test_a_closed_pipe_ends_quietly(body, exit_code):
    with start_trial(["sys.stdin.read()", *body]) as process:
        process.stdout.close()
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == ("", exit_code)


def test_a_command_runs_without_stdout_and_stderr(config):
    command = shlex.join([sys.executable, "-m", "offloader", "policy", "list", "-c", config])
    assert subprocess.run(["sh", "-c", f"{command} >&- 2>&-"], cwd=ROOT).returncode == 0


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cleans_up_and_ends_without_a_traceback(stop):
    body = ["try: say('ready'); [time.sleep(0.05) for _ in range(2000)]", "finally: say('tidy')"]
    with start_trial(body) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(stop)
        assert process.communicate() == ("tidy\n", f"error: Stopped by {stop.name}.\n")
        assert process.returncode == 128 + stop


@pytest.mark.parametrize(
    ("second", "output", "code"),
    [("SIGHUP", "tidy\n", 143), ("SIGINT", "", -signal.SIGINT)],
    ids=["a hangup", "Ctrl-C"],
)
def test_a_second_signal_cuts_the_cleaning_up_short_unless_it_is_a_hangup(second, output, code):
    body = [
        "from signal import SIGHUP, SIGINT, SIGTERM, raise_signal",
        "try: raise_signal(SIGTERM)",
        f"finally: raise_signal({second}); say('tidy')",
    ]
    with start_trial(body) as process:
        assert (process.communicate()[0], process.returncode) == (output, code)
