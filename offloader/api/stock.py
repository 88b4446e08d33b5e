"""Stock pulsar-clients with our connection settings."""

import json
import math
from typing import Any

import pulsar

from offloader.config import PulsarSettings
from offloader.files.rotating import SecretFile

_TIMEOUT_SECONDS = 30


def client_of_gateway(url: str, token: str | None, settings: PulsarSettings | None) -> Any:
    """With the gateway's own token if it has one, and else with our credentials for the broker."""
    if token or settings is None:
        authentication = pulsar.AuthenticationToken(token)
    else:
        authentication = _authentication(settings)
    timeout = math.ceil(settings.timeout.total_seconds()) if settings else _TIMEOUT_SECONDS
    return pulsar.Client(
        url, authentication=authentication, operation_timeout_seconds=timeout, logger=_logger()
    )


def client_of_broker(settings: PulsarSettings) -> Any:
    return pulsar.Client(
        settings.service_url,
        authentication=_authentication(settings),
        operation_timeout_seconds=math.ceil(settings.timeout.total_seconds()),
        listener_name=settings.listener_name,
        tls_trust_certs_file_path=settings.tls.ca_file and str(settings.tls.ca_file),
        tls_validate_hostname=settings.tls.verify_hostname,
        logger=_logger(),
    )


def _logger() -> Any:
    return pulsar.ConsoleLogger(pulsar.LoggerLevel.Warn)


def _authentication(settings: PulsarSettings) -> Any:
    if settings.token:
        return pulsar.AuthenticationToken(settings.token.get_secret_value())
    if settings.token_file:
        file = SecretFile(settings.token_file, "pulsar.token_file")
        return pulsar.AuthenticationToken(file.current)
    if oauth := settings.oauth2:
        secret = oauth.client_secret and oauth.client_secret.get_secret_value()
        if oauth.client_secret_file:
            file = SecretFile(oauth.client_secret_file, "pulsar.oauth2.client_secret_file")
            secret = file.current()
        parameters = {
            "issuer_url": oauth.issuer_url,
            "client_id": oauth.client_id,
            "client_secret": secret,
            "audience": oauth.audience,
            "scope": oauth.scope,
        }
        given = {name: value for name, value in parameters.items() if value}
        return pulsar.AuthenticationOauth2(json.dumps(given))
    if settings.tls.cert_file:
        return pulsar.AuthenticationTLS(str(settings.tls.cert_file), str(settings.tls.key_file))
    return None
