"""TLS settings as contexts, and TLS failures as errors."""

import ssl
from typing import Any

from offloader.config import TlsSettings
from offloader.errors import AccessDeniedError, UsageError
from offloader.files.rotating import TlsFiles


class _BrokerContext(ssl.SSLContext):
    """Expects `server_name`, if that is set, whichever host a library has dialled."""

    server_name: str | None = None

    def wrap_socket(self, *args: Any, **options: Any) -> ssl.SSLSocket:
        return super().wrap_socket(*args, **self._named(options))

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        return super().wrap_bio(*args, **self._named(options))

    def _named(self, options: dict[str, Any]) -> dict[str, Any]:
        return options | {"server_hostname": self.server_name} if self.server_name else options


class TlsContexts(TlsFiles):
    """The context for connections to brokers. It stays the same until one of its files changes."""

    def __init__(self, settings: TlsSettings) -> None:
        files = [path for path in (settings.ca_file, settings.cert_file, settings.key_file) if path]
        super().__init__(f"pulsar.tls from {', '.join(map(str, files))}", *files)
        self._settings = settings

    def _load(self) -> ssl.SSLContext:
        # Not Python's default context, which from 3.13 refuses many private authorities.
        context = _BrokerContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # ca_file may be an intermediate
        context.server_name = self._settings.server_name
        context.check_hostname = self._settings.verify_hostname
        if self._settings.ca_file:
            context.load_verify_locations(self._settings.ca_file)
        else:
            context.load_default_certs()
        if self._settings.cert_file:
            # Without a password OpenSSL would ask the terminal for one.
            context.load_cert_chain(self._settings.cert_file, self._settings.key_file, password="")
        return context


def raise_if_tls_refusal(error: BaseException | None, peer: object) -> None:
    """Raise for a failure, anywhere in the chain of `error`, that trying again cannot fix."""
    while error is not None:
        if isinstance(error, ssl.SSLCertVerificationError):
            raise UsageError(
                f"The TLS certificate of {peer} is not trusted: {error.verify_message}. "
                "Check pulsar.tls.ca_file, and that the URL has a host that the certificate names. "
                "If all brokers share one certificate, set pulsar.tls.server_name to its host."
            ) from error
        # Which alert hardly matters: to a certificate that it distrusts, a broker may say
        # "internal error".
        if isinstance(error, ssl.SSLError) and "_ALERT_" in str(error):
            raise AccessDeniedError(
                f"{peer} refused our TLS connection ({error.reason}). It may want a client "
                "certificate that it trusts: check pulsar.tls.cert_file and key_file."
            ) from error
        error = error.__cause__ or error.__context__
