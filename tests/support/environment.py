"""The environment of every test and of what it starts: made-up credentials, none of the user's."""

import gc
import os
import socket

import pytest

from localstack.process import LOOPBACK
from localstack.s3 import AWS_ENVIRONMENT

_FOREIGN_PREFIXES = ("AWS_", "BOTO_", "OFFLOADER_")
_PROXY_VARIABLES = ("no_proxy", "NO_PROXY")


def pytest_configure():
    # With Python's defaults, a fifth of a worker's time goes to walking its modules and tests.
    gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def isolated_environment():
    with pytest.MonkeyPatch.context() as patch, socket.socket() as closed_port:
        for name in [name for name in os.environ if name.startswith(_FOREIGN_PREFIXES)]:
            patch.delenv(name)
        for name, value in AWS_ENVIRONMENT.items():
            patch.setenv(name, value)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
            patch.setenv(name, os.devnull)
        for name in _PROXY_VARIABLES:
            patch.setenv(name, f"{LOOPBACK},localhost")
        # Or each program that a test starts would compile the whole package again.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        # A client that is given no endpoint is refused here instead of calling AWS.
        closed_port.bind((LOOPBACK, 0))
        patch.setenv("AWS_ENDPOINT_URL", f"http://{LOOPBACK}:{closed_port.getsockname()[1]}")
        yield
