"""Rotated files are followed, and what they held is kept while they do not load."""

import os
import shutil

import pytest

from localstack.certificates import Authority
from offloader.errors import UsageError
from offloader.files.rotating import SecretFile
from offloader.gateway.listener import CertificateFiles


def test_a_secret_that_was_never_read_is_an_error(tmp_path):
    path = tmp_path / "token"
    secret = SecretFile(path, "pulsar.token_file")
    with pytest.raises(UsageError, match=r"Cannot read pulsar\.token_file .*: No such file"):
        secret.current()
    path.write_text("\n")
    with pytest.raises(UsageError, match="it is empty"):
        secret.current()


def test_a_new_secret_is_seen_though_its_size_and_time_are_the_same(tmp_path):
    path = tmp_path / "token"
    secret = SecretFile(path, "pulsar.token_file")
    for token in "one", "two":
        path.write_text(token)
        os.utime(path, (0, 0))
        assert secret.current() == token
    path.unlink()
    assert secret.current() == "two"


def test_a_context_is_kept_until_both_certificate_and_key_are_renewed(tmp_path):
    in_use, renewed = map(Authority(tmp_path).issue, ("old", "new"))
    files = CertificateFiles(*in_use)
    first = files.current()
    shutil.copy(renewed.cert_file, in_use.cert_file)
    assert files.current() is first
    with pytest.raises(UsageError, match="key must match"):
        CertificateFiles(*in_use)
    shutil.copy(renewed.key_file, in_use.key_file)
    assert files.current() is files.current() is not first
