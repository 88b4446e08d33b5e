"""Checks on URLs and addresses. No message repeats one, since it may hold a password."""

import re
from urllib.parse import urlsplit

# Not a valid bucket name, so that a file left unedited cannot reach a stranger's bucket.
PLACEHOLDER_URL = "s3://YOUR BUCKET/pulsar"

_NO_CREDENTIALS = "must not hold a user name or password: URLs appear in logs and messages."
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{1,254}")
_DIRECTORY_BUCKET_SUFFIXES = ("--x-s3", "--xa-s3")  # a bucket, and an access point of one
_HOST_NAME = re.compile(r"[A-Za-z0-9_-]{1,63}(\.[A-Za-z0-9_-]{1,63})*")
_LISTEN = re.compile(r"(?:(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9.-]*):)?([0-9]{1,5})")


def service_url(text: str) -> str:
    """Like Pulsar's own clients, it may list several brokers: `pulsar://a:6650,b:6650`."""
    if "@" in text:
        raise ValueError(_NO_CREDENTIALS)
    scheme, _, hosts = text.partition("://")
    urls = [
        _server_url(f"{scheme}://{host.strip()}", ("pulsar", "pulsar+ssl"), "pulsar://HOST:6650")
        for host in hosts.split(",")
    ]
    if any(urlsplit(url).path for url in urls):
        raise ValueError("must have only hosts and ports, like pulsar://a:6650,b:6650.")
    return f"{scheme.lower()}://{','.join(urlsplit(url).netloc for url in urls)}"


def http_url(text: str) -> str:
    return _server_url(text, ("http", "https"), "http://127.0.0.1:8080")


def _server_url(text: str, schemes: tuple[str, str], example: str) -> str:
    if "@" in text:
        raise ValueError(_NO_CREDENTIALS)
    scheme, _, rest = text.partition("://")
    if scheme.lower() not in schemes:
        raise ValueError(f"must start with {schemes[0]}:// or {schemes[1]}://, like {example}.")
    if re.search("[,;]", rest.partition("/")[0]):
        raise ValueError("must name one host. For several, give a DNS name or a load balancer.")
    if re.search(r"[\s?#]", rest) or not rest.isprintable():
        raise ValueError("must not hold a space, a query (?) or a fragment (#).")
    try:
        parts = urlsplit(text)
        usable = bool((parts.hostname or "").encode("idna")) and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ValueError(f"must have a valid host and port, like {example}.")
    return f"{scheme.lower()}://{rest.rstrip('/')}"


def host_name(text: str) -> str:
    if not _HOST_NAME.fullmatch(text):
        raise ValueError(
            "must be a host alone, like pulsar.example.com. For a certificate of "
            "*.example.com, give any name that it covers."
        )
    return text


def archive_url(text: str) -> str:
    """One form for each place, since the archive records its own URL."""
    if text == PLACEHOLDER_URL:
        raise ValueError("is still the placeholder. Edit that line to name your bucket.")
    scheme, _, rest = text.partition("://")
    if scheme.lower() != "s3":
        raise ValueError(
            "must look like s3://bucket/prefix. A server's own address goes in store.endpoint_url."
        )
    if re.match("[^/]*(@|:.*@)", rest):
        raise ValueError(_NO_CREDENTIALS)
    bucket, *folders = rest.rstrip("/").split("/")
    if not _BUCKET.fullmatch(bucket):
        raise ValueError("must name a bucket (letters, digits, . - _), like s3://history/pulsar.")
    if bucket.endswith(_DIRECTORY_BUCKET_SUFFIXES):
        raise ValueError(
            "names a directory bucket (S3 Express One Zone), which does not list its keys in "
            "order, so history could be missed. Use a general purpose bucket."
        )
    if {"", ".", ".."} & set(folders) or not rest.isprintable():
        raise ValueError("must have a prefix without //, . or .. parts, or control characters.")
    return "s3://" + "/".join([bucket, *folders])


def host_and_port(text: str) -> str:
    address = _LISTEN.fullmatch(text)
    if not address or not address[1] or not 0 < int(address[2]) <= 65535:
        raise ValueError("must be a host and a port, like pulsar.example.com:6660.")
    return text


def listen_address(text: str) -> str:
    """`HOST:PORT`, on loopback unless a host is named."""
    address = _LISTEN.fullmatch(text)
    if not address or int(address[2]) > 65535:
        raise ValueError("must be a port, or a host and port, like 9464 or 0.0.0.0:9464.")
    return f"{address[1] or '127.0.0.1'}:{int(address[2])}"
