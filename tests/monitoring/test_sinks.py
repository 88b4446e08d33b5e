"""A sink's failure is an error that a run can log, whatever its cause."""

import pytest

from offloader.errors import OffloaderError
from offloader.monitoring.sinks import Pushgateway
from tests.support.http_stub import HttpStub


def test_a_missing_file_of_authorities_is_a_clear_error(monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    with HttpStub(lambda _: (200, {})) as stub, pytest.raises(OffloaderError, match="Cannot push"):
        Pushgateway({}, stub.url).update({}, lambda samples: samples)
