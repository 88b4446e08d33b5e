"""A standalone Pulsar that demands a token or a client certificate."""

import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path

import jwt

from localstack.certificates import Authority
from localstack.process import LOOPBACK, free_port
from localstack.pulsar import Pulsar

ADMIN_ROLE = "admin"

_PROVIDERS = (
    "org.apache.pulsar.broker.authentication.AuthenticationProviderToken",
    "org.apache.pulsar.broker.authentication.AuthenticationProviderTls",
)
_ENTRY_STAMPS = (
    "org.apache.pulsar.common.intercept.AppendBrokerTimestampMetadataInterceptor",
    "org.apache.pulsar.common.intercept.AppendIndexMetadataInterceptor",
)


class SecuredPulsar(Pulsar):
    """Has TLS ports beside the plain ones, and shows clients its broker entry metadata.

    `.admin` acts as the superuser.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._secret = secrets.token_bytes(32)
        secret_file = self.folder / "token.key"
        secret_file.write_bytes(self._secret)
        self.admin_token = self.token(ADMIN_ROLE)
        self.admin.headers["Authorization"] = f"Bearer {self.admin_token}"

        self.authority = Authority(self.folder)
        self.ca_file = self.authority.ca_file
        identity = self.authority.issue("broker")
        service_port, admin_port = free_port(), free_port()
        self.tls_service_url = f"pulsar+ssl://{LOOPBACK}:{service_port}"
        self.tls_admin_url = f"https://{LOOPBACK}:{admin_port}"

        self.settings |= {
            "authenticationEnabled": True,
            "authorizationEnabled": True,
            "authenticationProviders": ",".join(_PROVIDERS),
            "authenticationRefreshCheckSeconds": 1,
            "tokenSecretKey": secret_file.as_uri(),
            "superUserRoles": ADMIN_ROLE,
            "brokerClientAuthenticationPlugin": (
                "org.apache.pulsar.client.impl.auth.AuthenticationToken"
            ),
            "brokerClientAuthenticationParameters": f"token:{self.admin_token}",
            "brokerClientTrustCertsFilePath": self.ca_file,
            "brokerServicePortTls": service_port,
            "webServicePortTls": admin_port,
            "tlsCertificateFilePath": identity.cert_file,
            "tlsKeyFilePath": identity.key_file,
            "tlsTrustCertsFilePath": self.ca_file,
            "brokerEntryMetadataInterceptors": ",".join(_ENTRY_STAMPS),
            "exposingBrokerEntryMetadataToClientEnabled": True,
        }

    def token(self, role: str, *, expires_in: timedelta | None = None) -> str:
        """A negative `expires_in` gives one that has expired."""
        expiry = {} if expires_in is None else {"exp": datetime.now(UTC) + expires_in}
        return jwt.encode({"sub": role, **expiry}, self._secret, algorithm="HS256")

    def revoke(self, namespace: str, role: str) -> None:
        self.admin.delete(f"/admin/v2/namespaces/{namespace}/permissions/{role}").raise_for_status()

    def grant(self, namespace: str, role: str, *actions: str) -> None:
        """Let `role` "consume" or "produce" in "tenant/namespace"."""
        path = f"/admin/v2/namespaces/{namespace}/permissions/{role}"
        self.admin.post(path, json=actions).raise_for_status()
