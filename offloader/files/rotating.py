"""Secrets and certificates in files that something else renews while we run."""

import logging
import ssl
import threading
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Generic, TypeVar

from offloader.errors import UsageError

log = logging.getLogger(__name__)

T = TypeVar("T")


class RotatingFiles(ABC, Generic[T]):
    """A value that is loaded again when its files change. `name` stands for them in messages."""

    def __init__(self, name: str, *paths: Path) -> None:
        self._name = name
        self._paths = paths
        self._lock = threading.Lock()
        self._value: T | None = None
        self._loaded_version: object = None

    def current(self) -> T:
        """While the files do not load, it is the value that they had before."""
        with self._lock:
            try:
                version = self._version()
                if self._value is None or version != self._loaded_version:
                    self._value, self._loaded_version = self._load(), version
            except OSError as error:
                if self._value is None:
                    raise UsageError(self._explain(error)) from error
                # A rewrite empties a file first, and a certificate and its key change one by one.
                log.debug("Keeping what was loaded before, as %s does not load", self._name)
            return self._value

    def _version(self) -> object:
        stats = map(Path.stat, self._paths)
        return [(stat.st_ino, stat.st_mtime_ns, stat.st_size) for stat in stats]

    @abstractmethod
    def _load(self) -> T:
        """Raises OSError if the files cannot be used."""

    @abstractmethod
    def _explain(self, error: OSError) -> str:
        """The message for files that have never loaded."""


class SecretFile(RotatingFiles[str]):
    def __init__(self, path: Path, setting: str) -> None:
        super().__init__(f"{setting} {path}", path)

    def _version(self) -> object:
        """Always a new one: tokens are of one size, and a file's time may be too coarse."""
        return object()

    def _load(self) -> str:
        if secret := self._paths[0].read_text(encoding="utf-8-sig", errors="replace").strip():
            return secret
        raise OSError(None, "it is empty")

    def _explain(self, error: OSError) -> str:
        return f"Cannot read {self._name}: {error.strerror}."


class TlsFiles(RotatingFiles[ssl.SSLContext]):
    """Certificates and keys, of which a subclass makes a client's or a server's context."""

    def _explain(self, error: OSError) -> str:
        return (
            f"Cannot load {self._name}: {error}. The files must be PEM, "
            "and the key must match the certificate and have no password."
        )
