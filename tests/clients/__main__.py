"""Install what these tests need, then run them where loopback is the only network.

Flink listens on every address, whatever it is told. Arguments go to pytest.
"""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path

from localstack import stack
from localstack.errors import StackError
from localstack.programs import nginx
from tests.clients import programs
from tests.support.replicas import THROUGH_REPLICAS

_UNSHARE = ["unshare", "--map-root-user", "--net"]
# With the twin comparisons of the Python and Java clients, this time behind a load balancer.
_TESTS = [
    Path(__file__).parent,
    *(
        Path(__file__).parent.parent / f"gateway/subscriptions/test_{each}.py"
        for each in ("readers", "durable")
    ),
]
_INSIDE = "--inside-namespace"
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def enter_namespace(arguments):
    if not shutil.which("unshare") or subprocess.run([*_UNSHARE, "true"]).returncode:
        sys.exit("These tests need Linux, with unshare and the right to make user namespaces.")
    try:
        stack.install()
        nginx()
        programs.go_witness()
        programs.flink_jars()
    except StackError as error:
        sys.exit(str(error))
    os.execvp("unshare", [*_UNSHARE, sys.executable, "-m", __package__, _INSIDE, *arguments])


def run_tests(arguments):
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    os.environ.pop("OFFLOADER_TEST_STACK", None)  # out of reach from here
    os.environ[THROUGH_REPLICAS] = "1"
    os.execv(sys.executable, [sys.executable, "-m", "pytest", *_TESTS, *arguments])


if sys.argv[1:2] == [_INSIDE]:
    run_tests(sys.argv[2:])
else:
    enter_namespace(sys.argv[1:])
