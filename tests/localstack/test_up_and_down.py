import os
import signal
import subprocess
import sys

import psutil
import pytest

from localstack.errors import StackError
from localstack.process import Process, has_ended
from localstack.stack import Stack, up
from tests.support.topics import wait_until

WAITING_TESTS = """
import os
import signal
from pathlib import Path

import boto3
import pytest


@pytest.mark.parametrize("name", ["a", "b"])
def test_waits(name, stack, server_folder):
    session = boto3.Session()
    settings = [variable for variable in os.environ if variable.startswith("OFFLOADER_")]
    seen = [server_folder, stack.admin_url, session.get_credentials().access_key]
    seen += [session.available_profiles, settings]
    draft = Path(__file__).with_name(name)
    draft.write_text("|".join(map(str, seen)))
    draft.rename(draft.with_suffix(".seen"))
    signal.pause()
"""


def servers_under(folder):
    return [process.find() for process in Process.all_under(folder)]


def test_up_starts_one_loopback_stack_and_down_removes_only_that(server_folder, pytestconfig):
    folder = server_folder / "up-and-down"
    folder.mkdir()
    (folder / "notes.txt").touch()

    def run(command):
        arguments = [sys.executable, "-m", "localstack", command, "--folder", folder]
        return subprocess.check_output(arguments, cwd=pytestconfig.rootpath, text=True)

    printed = run("up")
    stack, servers = Stack.load(folder / "stack.json"), servers_under(folder)

    assert f"export OFFLOADER_PULSAR__SERVICE_URL={stack.service_url}\n" in printed
    assert run("up") == printed
    assert len(servers) == 3
    sockets = [socket for server in servers for socket in server.net_connections("tcp")]
    listening = {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN}
    assert listening - {"::1"} == {"127.0.0.1"}

    assert run("down") == "Stopped the stack.\n"
    assert all(map(has_ended, servers))
    assert {file.name for file in folder.iterdir()} == {"notes.txt", "lock"}
    assert run("down") == "No stack is running.\n"


def test_a_folder_that_pulsar_cannot_use_is_refused_by_name(tmp_path):
    with pytest.raises(StackError, match="my stack/pulsar: its path has ' '"):
        up(tmp_path / "my stack")


@pytest.mark.usefixtures("server_folder")  # its workers start servers
def test_workers_share_one_stack_that_sees_no_user_settings_and_ends_on_ctrl_c(
    tmp_path, pytestconfig
):
    (tmp_path / "test_waiting.py").write_text(WAITING_TESTS)
    (tmp_path / "aws.ini").write_text("[profile work]\nregion = eu-west-1\n")
    users_settings = {
        "AWS_CONFIG_FILE": str(tmp_path / "aws.ini"),
        "AWS_PROFILE": "work",
        "AWS_ACCESS_KEY_ID": "users-own",
        "OFFLOADER_STORE__URL": "s3://production",
    }
    plugins = ["-p", "tests.support.environment", "-p", "tests.support.stack"]
    options = ["-n", "2", "--dist", "loadgroup", "--timeout", "300"]
    run = subprocess.Popen(
        [sys.executable, "-m", "pytest", *plugins, *options, tmp_path],
        cwd=pytestconfig.rootpath,
        env=os.environ | users_settings,
        start_new_session=True,
        # A shell starts background jobs, as this suite may be, with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        wait_until(lambda: len(list(tmp_path.glob("*.seen"))) == 2 or run.poll(), timeout=240)
        first, second = ((tmp_path / f"{name}.seen").read_text().split("|") for name in "ab")
        folder = tmp_path / first[0]
        servers = servers_under(folder)
    finally:
        if run.poll() is None:
            os.killpg(run.pid, signal.SIGINT)
        run.wait()

    assert first == second
    assert first[2:] == ["offloader", "[]", "[]"]
    assert len(servers) == 3
    assert all(map(has_ended, servers))
    assert not folder.exists()
