"""A key file is read as people save it, or refused without being shown."""

from base64 import b64encode

import pytest

from offloader.config import EncryptionKey
from offloader.encryption import Keyring, KeyUnavailableError
from offloader.encryption.key_file import KeyFile

KEY = bytes(range(224, 256))
TEXT = b64encode(KEY)


def key_file(folder, content):
    (folder / "key").write_bytes(content)
    return KeyFile("main", folder / "key")


@pytest.mark.parametrize(
    "content", [TEXT + b"\r\n", b"\xef\xbb\xbf" + TEXT, b"\n " + TEXT + b" \n\n"]
)
def test_space_and_a_byte_order_mark_do_not_change_the_key(tmp_path, content):
    wrapped = key_file(tmp_path, TEXT).wrap(b"secret")

    assert key_file(tmp_path, content).unwrap(wrapped) == b"secret"


@pytest.mark.parametrize("content", [b"", KEY, KEY.hex().encode(), TEXT[4:], TEXT + b"\n" + TEXT])
def test_anything_else_is_refused(tmp_path, content):
    with pytest.raises(KeyUnavailableError, match="does not hold 32 bytes in base64") as refusal:
        key_file(tmp_path, content)

    assert TEXT[4:].decode() not in str(refusal.value)


def test_a_wrapped_secret_that_is_no_longer_base64_is_refused(tmp_path):
    (tmp_path / "key").write_bytes(TEXT)
    keyring = Keyring({"main": EncryptionKey(file=tmp_path / "key")})

    with pytest.raises(KeyUnavailableError):
        keyring.unwrap("main", keyring.wrap("main", b"secret")[1:])


def test_a_key_that_is_given_as_its_path_is_not_shown(tmp_path):
    with pytest.raises(KeyUnavailableError, match="seems to be the key itself") as refusal:
        KeyFile("main", tmp_path / TEXT.decode())

    assert TEXT[-20:].decode() not in str(refusal.value)
