"""Secrets in files that something else rotates."""

from pathlib import Path

from offloader.errors import UsageError


class SecretFile:
    def __init__(self, path: Path, setting: str) -> None:
        self._path = path
        self._setting = setting
        self._secret = ""

    def read(self) -> str:
        """What the file holds now. While it is being rewritten, what it held before."""
        problem = "it is empty"
        try:
            text = self._path.read_text(encoding="utf-8-sig", errors="replace")
            self._secret = text.strip() or self._secret
        except OSError as error:
            problem = str(error.strerror)
        if not self._secret:
            raise UsageError(f"Cannot read {self._setting} {self._path}: {problem}.")
        return self._secret
