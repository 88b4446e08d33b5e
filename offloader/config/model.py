"""What offloader.yaml can say."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    WithJsonSchema,
    model_validator,
)

from offloader.config import addresses
from offloader.config.fields import ANY_CASE, File, KeyName, Settings, Size, Text, Timeout, at_least
from offloader.errors import UsageError

_MEMORY_OF_A_RUN = 192 * 2**20  # the interpreter, the libraries and the plan
_MEMORY_PER_COPY = 192 * 2**20
_MIN_CACHE = 16 * 2**20
_MIN_MEMORY = _MEMORY_OF_A_RUN + _MEMORY_PER_COPY
_ONLY_FOR_S3 = ("region", "addressing_style", "sse", "kms_key_id", "single_writer")
_NOT_FOR_FOLDERS = ("endpoint_url", "ca_file")

HttpUrl = Annotated[Text, AfterValidator(addresses.http_url)]
ListenAddress = Annotated[
    Text,
    AfterValidator(addresses.listen_address),
    WithJsonSchema({"type": ["string", "integer"], "title": "address"}),
]
Price = Annotated[float, Field(ge=0.0, allow_inf_nan=False)]


def _check_key_pair(cert_file: Path | None, key_file: Path | None) -> None:
    if (cert_file is None) != (key_file is None):
        raise ValueError("needs both cert_file and key_file, or neither.")


class TlsSettings(Settings):
    """Certificates, for both the binary and the admin port."""

    ca_file: File | None = None
    """PEM file of the authority that signed the brokers' certificates, if it is a private one."""
    cert_file: File | None = None
    """PEM certificate to show to the broker, for mutual TLS."""
    key_file: File | None = None
    """PEM private key of `cert_file`."""
    server_name: Annotated[Text, AfterValidator(addresses.host_name)] | None = None
    """The host that every broker's certificate must name, where all share one. Unset, each must
    name the host that it is reached at."""
    verify_hostname: bool = True
    """Whether to check the host in a broker's certificate. Without that check, anyone with a
    certificate from `ca_file` can pose as a broker."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        _check_key_pair(self.cert_file, self.key_file)
        if not self.verify_hostname and self.server_name:
            raise ValueError("has server_name, which `verify_hostname: false` ignores. Keep one.")
        if not self.verify_hostname and not self.ca_file:
            raise ValueError(
                "needs ca_file with `verify_hostname: false`, or the owner of any public "
                "certificate could pose as a broker. With a public authority, set server_name."
            )
        return self


class OAuth2Settings(Settings):
    """OAuth2 client credentials, in place of a token."""

    issuer_url: HttpUrl
    """The issuer, whose OpenID configuration names the token endpoint."""
    client_id: Text
    """The client's id."""
    client_secret: SecretStr | None = None
    """The client's secret."""
    client_secret_file: File | None = None
    """File that holds the client's secret."""
    audience: Text | None = None
    """The audience to ask for."""
    scope: Text | None = None
    """The scopes to ask for, with spaces between them."""

    @model_validator(mode="after")
    def _has_one_secret(self) -> Self:
        if (self.client_secret is None) == (self.client_secret_file is None):
            raise ValueError(
                "needs either client_secret_file or OFFLOADER_PULSAR__OAUTH2__CLIENT_SECRET."
            )
        return self


class PulsarSettings(Settings):
    """The cluster. Leave it out to read from the bucket alone."""

    service_url: Annotated[Text, AfterValidator(addresses.service_url)]
    """The binary port: `pulsar://HOST:6650`, or `pulsar+ssl://HOST:6651` for TLS. Commas may
    separate several hosts."""
    admin_url: HttpUrl
    """The admin port: `http://HOST:8080`, or `https://HOST:8443` for TLS."""
    cluster: Text | None = None
    """The cluster's name, for when the broker does not tell it to these credentials."""
    listener_name: Text | None = None
    """Which of the brokers' advertised listeners to connect to."""
    timeout: Timeout = timedelta(seconds=30)
    """How long to wait for one reply."""
    subscription_prefix: str = ""
    """Starts the name of each of our subscriptions, for `subscriptionAuthMode=Prefix`."""
    token: SecretStr | None = None
    """A token to authenticate with."""
    token_file: File | None = None
    """File that holds a token. It may be renewed during a run."""
    oauth2: OAuth2Settings | None = None
    tls: TlsSettings = TlsSettings()

    @model_validator(mode="after")
    def _has_one_identity(self) -> Self:
        given = [name for name in ("token", "token_file", "oauth2") if getattr(self, name)]
        if len(given) > 1:
            raise ValueError(f"has {' and '.join(given)}. Keep one way to authenticate.")
        return self

    @model_validator(mode="after")
    def _uses_its_certificates(self) -> Self:
        urls = [self.service_url, self.admin_url, self.oauth2.issuer_url if self.oauth2 else ""]
        encrypted = any(re.match(r"pulsar\+ssl:|https:", url) for url in urls)
        if self.tls != TlsSettings() and not encrypted:
            raise ValueError(
                "has tls settings, but its URLs would not use TLS. Write pulsar+ssl:// and https://."
            )
        return self


class StoreSettings(Settings):
    """The archive's place. Credentials come from [its cloud's usual sources](stores.md)."""

    url: Annotated[Text, AfterValidator(addresses.archive_url)]
    """Where this archive is: `s3://BUCKET/PREFIX`, `gs://BUCKET/PREFIX`, `az://CONTAINER/PREFIX`
    or `file:///FOLDER`."""
    endpoint_url: HttpUrl | None = None
    """The address of an S3 store other than Amazon's, or of the Azure storage account."""
    region: Annotated[Text, Field(pattern=r"^[A-Za-z0-9_-]+$")] | None = None
    """The S3 bucket's region, if it is not the one that boto3 is set to."""
    addressing_style: Annotated[Literal["auto", "path", "virtual"], ANY_CASE] = "auto"
    """Whether the S3 bucket's name goes in the path or in the host name of a request."""
    sse: Annotated[Literal["s3", "kms"], ANY_CASE] | None = None
    """Server-side encryption to ask of S3 on every write. Unset, the bucket's own rule applies."""
    kms_key_id: Text | None = None
    """The key for `sse: kms`, if it is not the account's default key."""
    ca_file: File | None = None
    """PEM file of the authority that signed the store's certificate, if it is a private one."""
    single_writer: bool = False
    """Promise that two commands that write never overlap, to use an S3 store without conditional
    writes."""
    timeout: Timeout = timedelta(seconds=30)
    """How long to wait for one reply."""

    @model_validator(mode="after")
    def _uses_its_key(self) -> Self:
        if self.kms_key_id and self.sse != "kms":
            raise ValueError("has kms_key_id, which is used only with `sse: kms`. Add that.")
        return self

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        unused = () if self.scheme == "s3" else _ONLY_FOR_S3
        for name in (*unused, *(_NOT_FOR_FOLDERS if self.scheme == "file" else ())):
            if getattr(self, name) != StoreSettings.model_fields[name].default:
                raise ValueError(
                    f"has {name}, which {self.scheme}:// does not use. Remove it, from the "
                    "environment too."
                )
        if self.scheme == "az" and not self.endpoint_url:
            raise ValueError(
                "needs endpoint_url (--endpoint-url) for az://, like "
                "https://ACCOUNT.blob.core.windows.net."
            )
        return self

    @property
    def scheme(self) -> str:
        return self.url.partition(":")[0]

    @property
    def folder(self) -> Path:
        """Of a `file://` URL."""
        return Path(self.url.removeprefix("file://"))

    @property
    def bucket(self) -> str:
        return self.url.split("/")[2]

    @property
    def prefix(self) -> str:
        """Empty, or ends in a slash."""
        return "".join(f"{folder}/" for folder in self.url.split("/")[3:])


class RunSettings(Settings):
    """How hard a run works."""

    readers: int = Field(default=4, ge=1, le=256)
    """How many ledgers, or ranges of one, to read from the brokers at once."""
    workers: int | None = Field(default=None, ge=1, le=256)
    """How many ledgers to copy at once on this machine. Unset, two for each usable core."""
    memory: Annotated[Size, at_least(_MIN_MEMORY, "one copy")] = 2**30
    """The memory that a run keeps to, by copying fewer ledgers at once. It needs 192 MiB, and as
    much again for each copy."""
    max_seals: int = Field(default=20, ge=0)
    """The most partitions that a run seals each time it plans, which a long one does at most once
    a minute. Sealing makes a partition's clients reconnect. Unless this is 0, it does not put off
    a seal that a limit of the broker calls for."""

    @property
    def copies_in_memory(self) -> int:
        return (self.memory - _MEMORY_OF_A_RUN) // _MEMORY_PER_COPY


class Prices(Settings):
    """What `plan` estimates costs from, in any one currency. A GB is 2^30 bytes, as AWS bills."""

    bookie_gb_month: Price = 0.08
    """One GB of bookie disk for a month."""
    replicas: int = Field(default=3, ge=1)
    """How many bookies store each entry (the write quorum)."""
    bucket_gb_month: Price = 0.023
    """One GB in the bucket for a month."""
    per_1000_writes: Price = 0.005
    """1,000 write requests to the bucket."""


class MetricsSettings(Settings):
    """Where a run reports its Prometheus metrics."""

    textfile: File | None = None
    """File to write after each run, for node_exporter's textfile collector."""
    pushgateway: HttpUrl | None = None
    """Pushgateway to send to after each run."""
    listen: ListenAddress | None = None
    """`PORT` (on loopback) or `HOST:PORT` at which `run --every` or `serve` offers metrics."""


_HostAndPort = Annotated[Text, AfterValidator(addresses.host_and_port)]


class GatewaySettings(Settings):
    """How `serve` meets its clients."""

    listen: ListenAddress = "127.0.0.1:6660"
    """`PORT` (on loopback) or `HOST:PORT` at which clients connect."""
    admin_listen: ListenAddress | None = None
    """Where to serve the admin API and HTTP lookups. The default is not to."""
    advertised_address: _HostAndPort | None = None
    """The `HOST:PORT` to which HTTP lookups send clients. The default is the host that the client
    asked, with the port of `listen`."""
    kafka_listen: ListenAddress | None = None
    """Where Kafka consumers connect. The default is not to serve them."""
    kafka_advertised_address: _HostAndPort | None = None
    """The `HOST:PORT` to which Kafka clients are sent after their first request. The default is
    `kafka_listen`, or with `0.0.0.0` the address of this host that the client reached."""
    kafka_replicas: Annotated[
        tuple[_HostAndPort, ...],
        BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value),
        WithJsonSchema(
            {"type": ["array", "string"], "items": {"type": "string"}, "title": "addresses"}
        ),
    ] = ()
    """The Kafka addresses of all gateways, if no load balancer gives them one. Clients are told of
    them, and turn to another when theirs has gone."""
    peer_listen: ListenAddress | None = None
    """Where other gateways connect. Each further worker takes the next port. The default is a free
    port on the host of `listen`."""
    peer_host: Text | None = None
    """The host that other gateways dial. The default is that of `peer_listen`, or this host's."""
    cert_file: File | None = None
    """PEM certificate to show to clients, who then connect with `pulsar+ssl://`."""
    key_file: File | None = None
    """PEM private key of `cert_file`."""
    token: SecretStr | None = None
    """The token that clients of `serve --cold-only` must show."""
    token_file: File | None = None
    """File that holds that token. It may be renewed while serving."""
    max_connections: int = Field(default=2000, ge=1)
    """The most client connections at once, for each worker."""
    serve_unfiltered: bool = False
    """Serve the cold messages of topics that have entry filters, though no filter sees them."""
    workers: int = Field(default=1, ge=1, le=256)
    """How many processes share the ports. Each uses one core, and has its own memory and limits."""
    cache: Annotated[Size, at_least(_MIN_CACHE, "one reader")] = 128 * 2**20
    """The memory that each process keeps for what it has read of the bucket. Allow 10 MiB for each
    partition that is read quickly at one time, and 2 MiB for each that is read slowly."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        _check_key_pair(self.cert_file, self.key_file)
        if self.token and self.token_file:
            raise ValueError("has token and token_file. Keep one.")
        return self


class ReadingSettings(Settings):
    """How payloads are decoded."""

    little_endian: Annotated[
        tuple[Text, ...],
        BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
        WithJsonSchema(
            {"type": ["array", "string"], "items": {"type": "string"}, "title": "patterns"}
        ),
    ] = ()
    """Topics whose INT16, INT32 or INT64 messages come from the Go client, which writes their
    bytes in the opposite order to Java's."""


class TableSettings(Settings):
    """The catalog of new [Iceberg tables](tables.md). Without `catalog` or `uri`, the bucket."""

    catalog: Text | None = None
    """The name of a catalog in pyiceberg's own configuration, of any kind that it supports."""
    uri: Text | None = None
    """The address of a catalog, such as `https://HOST/api/catalog` for a REST catalog."""
    warehouse: Text | None = None
    """The warehouse to ask that catalog for."""
    token: SecretStr | None = None
    """A bearer token for a REST catalog."""
    token_file: File | None = None
    """File that holds that token."""
    credential: SecretStr | None = None
    """`CLIENT_ID:SECRET`, for a REST catalog with OAuth2."""
    credential_file: File | None = None
    """File that holds that credential."""
    timeout: Timeout = timedelta(minutes=2)
    """A run gives up on a table that makes no progress for this long."""

    @model_validator(mode="after")
    def _has_a_catalog(self) -> Self:
        secrets = ("token", "token_file", "credential", "credential_file")
        given = [name for name in secrets if getattr(self, name)]
        if len(given) > 1:
            raise ValueError(f"has {' and '.join(given)}. Keep one way to authenticate.")
        if self.catalog_name is None and (given or self.warehouse):
            name = given[0] if given else "warehouse"
            raise ValueError(f"has {name}, which is used only with `uri` or `catalog`.")
        return self

    @property
    def catalog_name(self) -> str | None:
        """What pyiceberg is to call it. None is the bucket."""
        return self.catalog or ("offloader" if self.uri else None)


class EncryptionKey(Settings):
    """A master key. It wraps the keys that segments are encrypted with."""

    file: File | None = None
    """File that holds 32 random bytes, in base64."""
    kms: Text | None = None
    """The id, ARN or alias of a symmetric key in AWS KMS."""
    region: Annotated[Text, Field(pattern=r"^[A-Za-z0-9_-]+$")] | None = None
    """The region of the `kms` key, if it is not in its ARN or the one that boto3 is set to."""
    endpoint_url: HttpUrl | None = None
    """The address of KMS, if it is not Amazon's public one."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.file is None) == (self.kms is None):
            raise ValueError("needs either `file: PATH` or `kms: ID`.")
        if self.file and (self.region or self.endpoint_url):
            raise ValueError("has region or endpoint_url, which are used only with `kms`.")
        return self


class Config(Settings):
    """One archive, and the cluster whose history it holds."""

    pulsar: PulsarSettings | None = None
    store: StoreSettings
    policies: File = Field(default=Path("policies"), validate_default=True)
    """The folder of policies, one to a file."""
    encryption_keys: dict[KeyName, EncryptionKey] = {}  # noqa: RUF012 (pydantic copies defaults)
    """The [keys](encryption.md) that policies may choose from, and that readers need, by name."""
    run: RunSettings = RunSettings()
    reading: ReadingSettings = ReadingSettings()
    tables: TableSettings = TableSettings()
    prices: Prices = Prices()
    metrics: MetricsSettings = MetricsSettings()
    gateway: GatewaySettings = GatewaySettings()

    def require_pulsar(self) -> PulsarSettings:
        if self.pulsar is None:
            raise UsageError(
                "This needs the broker, but the configuration has no `pulsar` section. "
                "Set pulsar.service_url and pulsar.admin_url."
            )
        return self.pulsar
