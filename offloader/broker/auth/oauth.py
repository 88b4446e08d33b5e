"""Access tokens from an OAuth2 issuer, by the client credentials grant."""

import functools
import logging
import ssl
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urljoin, urlsplit

from offloader.broker.transport.http import HttpPool
from offloader.config import OAuth2Settings
from offloader.errors import AccessDeniedError, OffloaderError, UsageError
from offloader.files.rotating import SecretFile
from offloader.network.certificates import without_strict_checks
from offloader.network.proxies import proxy_for
from offloader.network.retries import TransientError, UnreachableError

log = logging.getLogger(__name__)

_FORM = {"Content-Type": "application/x-www-form-urlencoded"}
_REFRESH_AT_SHARE_OF_LIFETIME = 0.75
_ASSUMED_LIFETIME_SECONDS = 300
# Pulsar also answers 401 to a good token that lacks a permission: that must not flood the issuer.
_LEAST_SECONDS_BETWEEN_FETCHES = 2.0


class OAuth2Tokens:
    def __init__(self, settings: OAuth2Settings, ca_file: Path | None, timeout: float) -> None:
        self._settings = settings
        self._timeout = timeout
        self._secret_file = settings.client_secret_file and SecretFile(
            settings.client_secret_file, "pulsar.oauth2.client_secret_file"
        )
        self._http = HttpPool(
            functools.cache(lambda: _public_and_private_trust(ca_file)),
            # Unlike the brokers, an issuer is often outside the network, behind HTTPS_PROXY.
            proxy_for(settings.issuer_url) if settings.issuer_url.startswith("https:") else None,
        )
        self._lock = threading.Lock()
        self._token_endpoint: str | None = None
        self._token = ""
        self._asked_at = self._refresh_at = self._expires_at = float("-inf")

    def current(self, *, renew: bool = False) -> str:
        with self._lock:
            now = time.monotonic()
            asked_lately = now - self._asked_at < _LEAST_SECONDS_BETWEEN_FETCHES
            wanted = (renew or now >= self._refresh_at) and not asked_lately
            if wanted or now >= self._expires_at:
                self._asked_at = now
                try:
                    self._fetch(now)
                except (TransientError, OffloaderError) as error:
                    if time.monotonic() >= self._expires_at:
                        raise
                    log.warning("Keeping the present OAuth2 token while it lasts: %s", error)
            return self._token

    def close(self) -> None:
        self._http.close()

    def _fetch(self, now: float) -> None:
        settings = self._settings
        self._token_endpoint = self._token_endpoint or self._discover()
        form = {
            "grant_type": "client_credentials",
            "client_id": settings.client_id,
            "client_secret": self._client_secret(),
            "audience": settings.audience,
            "scope": settings.scope,
        }
        given = {name: value for name, value in form.items() if value}
        status, reply = self._ask(self._token_endpoint, form=given)
        if status != HTTPStatus.OK or not isinstance(reply.get("access_token"), str):
            # Only the error's code: its description may quote the request.
            raise AccessDeniedError(
                f"The OAuth2 issuer {settings.issuer_url} gave no token to {settings.client_id} "
                f"(HTTP {status}, {reply.get('error', 'no reason given')}). Check pulsar.oauth2."
            )
        lifetime = _lifetime(reply.get("expires_in"))
        self._token = reply["access_token"]
        self._refresh_at = now + lifetime * _REFRESH_AT_SHARE_OF_LIFETIME
        self._expires_at = now + lifetime

    def _client_secret(self) -> str | None:
        if self._secret_file:
            return self._secret_file.current()
        secret = self._settings.client_secret
        return secret.get_secret_value() if secret else None

    def _discover(self) -> str:
        url = f"{self._settings.issuer_url.rstrip('/')}/.well-known/openid-configuration"
        status, reply = self._ask(url)
        if not isinstance(reply.get("token_endpoint"), str):
            raise UsageError(
                f"{url} names no token endpoint (HTTP {status}). Check pulsar.oauth2.issuer_url."
            )
        endpoint = urljoin(url, reply["token_endpoint"])
        if urlsplit(url).scheme == "https" and urlsplit(endpoint).scheme != "https":
            raise UsageError(f"{url} names {endpoint}, which would get the secret without TLS.")
        return endpoint

    def _ask(self, url: str, form: dict[str, str] | None = None) -> tuple[int, dict[str, Any]]:
        method, headers = ("POST", _FORM) if form else ("GET", {})
        try:
            body = urlencode(form or {}).encode()
            response = self._http.send(method, url, self._timeout, headers, body)
        except UnreachableError as error:
            raise type(error)(f"the OAuth2 issuer is out of reach ({error})") from error
        if response.is_server_error or response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
            raise UnreachableError(f"the OAuth2 issuer answers HTTP {response.status_code}")
        try:
            reply = response.json()
        except ValueError:
            reply = None
        return response.status_code, reply if isinstance(reply, dict) else {}


def _lifetime(expires_in: Any) -> float:
    """Some issuers give the seconds as text, and some give none."""
    with suppress(TypeError, ValueError):
        if (seconds := float(expires_in)) > 0:
            return seconds
    return _ASSUMED_LIFETIME_SECONDS


def _public_and_private_trust(ca_file: Path | None) -> ssl.SSLContext:
    """A cluster with a private CA may well use a public issuer."""
    context = without_strict_checks(ssl.create_default_context())
    if ca_file:
        try:
            context.load_verify_locations(ca_file)
        except OSError as error:
            raise UsageError(f"Cannot load pulsar.tls.ca_file {ca_file}: {error}.") from error
    return context
