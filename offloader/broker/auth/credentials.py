"""Who we are to the cluster, on both of its ports."""

import re

from offloader.broker.auth.oauth import OAuth2Tokens
from offloader.broker.transport.tls import TlsContexts
from offloader.config import PulsarSettings
from offloader.errors import UsageError
from offloader.files.rotating import SecretFile
from offloader.wire.commands_pb2 import AuthData

_HEADER_SAFE = re.compile(r"[!-~]+")
_LONGEST_QUOTE = 300


class Credentials:
    def __init__(self, settings: PulsarSettings) -> None:
        self._settings = settings
        self.tls = TlsContexts(settings.tls)
        self._file = settings.token_file and SecretFile(settings.token_file, "pulsar.token_file")
        self._oauth2 = settings.oauth2 and OAuth2Tokens(
            settings.oauth2, settings.tls.ca_file, settings.timeout.total_seconds()
        )
        self._last_token = ""

    def token(self, *, renew: bool = False) -> str | None:
        """The token to use now. `renew` says that the broker is not content with the last one."""
        if self._oauth2:
            token = self._oauth2.current(renew=renew)
        elif self._file:
            token = self._file.current()
        elif self._settings.token:
            token = self._settings.token.get_secret_value().strip()
        else:
            return None
        # The HTTP library would refuse it too, but would quote it.
        if not _HEADER_SAFE.fullmatch(token):
            raise UsageError("The Pulsar token must be one line of ASCII with no spaces.")
        self._last_token = token
        return token

    def for_protocol(self, *, renew: bool = False) -> AuthData:
        if token := self.token(renew=renew):
            return AuthData(method="token", data=token.encode())
        return AuthData(method="tls" if self._settings.tls.cert_file else "none", data=b"")

    def quote(self, text: str) -> str:
        """A server's words, made fit for an error message: short, printable, with no token."""
        if self._last_token:
            text = text.replace(self._last_token, "[token]")
        printable = "".join(c if c.isprintable() else " " for c in text[:_LONGEST_QUOTE])
        return " ".join(printable.split()).rstrip(".")

    def close(self) -> None:
        if self._oauth2:
            self._oauth2.close()
