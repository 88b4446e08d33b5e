"""Wrapping and unwrapping small secrets with a named master key."""

import threading
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Protocol

from offloader.config import EncryptionKey
from offloader.encryption.errors import KeyUnavailableError

_MOST_REMEMBERED = 4096


class _MasterKey(Protocol):
    def wrap(self, secret: bytes) -> bytes: ...

    def unwrap(self, wrapped: bytes) -> bytes | None:
        """None if another key wrapped it."""


class Keyring:
    """Safe to share between threads. A key is read, or its service asked, only once it is used."""

    def __init__(self, settings: Mapping[str, EncryptionKey] | None = None) -> None:
        self._settings = settings or {}
        self._keys: dict[str, _MasterKey] = {}
        # Only what a key has really unwrapped, so that success proves that it can.
        self._unwrapped: dict[tuple[str, str], bytes] = {}
        self._lock = threading.Lock()

    def wrap(self, name: str, secret: bytes) -> str:
        return b64encode(self._key(name).wrap(secret)).decode()

    def unwrap(self, name: str, wrapped: str) -> bytes:
        secret = self._unwrapped.get((name, wrapped)) or self._unwrap(name, wrapped)
        if secret is None:
            raise KeyUnavailableError(
                f"encryption_keys.{name} is not the key that the archive knows by that name.",
                "Give it the original key. A new key needs a new name.",
            )
        with self._lock:
            if len(self._unwrapped) >= _MOST_REMEMBERED:
                self._unwrapped.clear()
            self._unwrapped[name, wrapped] = secret
        return secret

    def _unwrap(self, name: str, wrapped: str) -> bytes | None:
        try:
            encrypted = b64decode(wrapped)
        except ValueError:
            return None  # as for any other damage to it, which cannot be told from a wrong key
        return self._key(name).unwrap(encrypted)

    def _key(self, name: str) -> _MasterKey:
        with self._lock:
            if name not in self._keys:
                self._keys[name] = self._open(name)
            return self._keys[name]

    def _open(self, name: str) -> _MasterKey:
        if (settings := self._settings.get(name)) is None:
            raise KeyUnavailableError(
                f"This needs the encryption key {name!r}, which the configuration does not have.",
                "Add it under encryption_keys.",
            )
        # Imported here, so that an archive with no encryption loads neither library.
        if settings.file:
            from offloader.encryption.key_file import KeyFile

            return KeyFile(name, settings.file)
        from offloader.encryption.kms import KmsKey

        return KmsKey(name, settings)
