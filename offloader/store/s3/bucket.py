"""Requests to one bucket: retried, interruptible, and failing only with our own errors."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

from botocore.exceptions import ClientError

from offloader.config import StoreSettings
from offloader.errors import OffloaderError, UsageError
from offloader.network.retries import TransientError
from offloader.store.failures import PastTheEndError
from offloader.store.interface import ObjectMissingError
from offloader.store.retries import StoreRetryPolicy
from offloader.store.s3.client import BotoClient, content_md5
from offloader.store.s3.failures import (
    REQUEST_FAILURES,
    BadCredentialsError,
    interpret,
)
from offloader.store.sockets import StoreSockets

T = TypeVar("T")
Reply = dict[str, Any]

# botocore parses any 200, a proxy's web page included, as a success with no fields.
_SURE_FIELD = {
    "complete_multipart_upload": "ETag",
    "create_multipart_upload": "UploadId",
    "get_object": "ETag",
    "head_object": "ETag",
    "list_object_versions": "IsTruncated",
    "list_objects_v2": "IsTruncated",
    "put_object": "ETag",
    "upload_part": "ETag",
}


# The parameters with which a listing goes on. A reply has each with "Next" before its name.
_MARKERS = {
    "list_multipart_uploads": ("KeyMarker", "UploadIdMarker"),
    "list_object_versions": ("KeyMarker", "VersionIdMarker"),
    "list_objects_v2": ("ContinuationToken",),
}


def etag_of(reply: Reply) -> str:
    """Without the quotes, which stores add or leave out as they please."""
    return str(reply["ETag"]).strip('"')


class Bucket:
    def __init__(self, settings: StoreSettings) -> None:
        self.settings = settings
        self._sockets = StoreSockets()
        self._closed = threading.Event()
        self._renewal = threading.Lock()
        self._known_to_exist = False
        self._client = self._connect()
        endpoint = urlsplit(self._client.s3.meta.endpoint_url)
        self._retries = StoreRetryPolicy(
            f"{endpoint.scheme}://{endpoint.netloc.rpartition('@')[2]}",
            settings.timeout.total_seconds(),
            self._sockets,
            self._closed,
        )

    def url_of(self, key: str) -> str:
        return f"s3://{self.settings.bucket}/{self.settings.prefix}{key}"

    def send(self, operation: str, key: str | None = None, **params: Any) -> Reply:
        """One bare request, for use inside `retry` or `try_once`."""
        if key is not None:
            params["Key"] = self.settings.prefix + key
        if "Body" in params:
            params["ContentMD5"] = content_md5(params["Body"])
        reply: Reply = getattr(self._client.s3, operation)(Bucket=self.settings.bucket, **params)
        if (field := _SURE_FIELD.get(operation)) and field not in reply:
            raise TransientError(f"the reply is not S3's: it has no {field}")
        self._known_to_exist = True
        return reply

    def send_deletion(self, objects: list[dict[str, str]]) -> list[Reply]:
        """Returns the failures. Not in quiet mode, where success looks like any empty reply."""
        reply = self.send("delete_objects", Delete={"Objects": objects})
        if "Deleted" not in reply and "Errors" not in reply:
            raise TransientError("the reply is not S3's: it names no object")
        return list(reply.get("Errors", ()))

    def retry(self, verb: str, key: str, attempt: Callable[[], T]) -> T:
        """`verb` and `key` only name the request in errors."""
        purpose = f"{verb} {self.url_of(key)}"
        return self._retries.call(purpose, lambda: self.try_once(purpose, attempt))

    def request(self, verb: str, subject: str, operation: str, **params: Any) -> Reply:
        """`retry` of one `send`, for a reply that has no body to read."""
        return self.retry(verb, subject, lambda: self.send(operation, **params))

    def pages(self, verb: str, subject: str, operation: str, **query: Any) -> Iterator[Reply]:
        """A page may be short, even empty, and still not be the last."""
        resume: dict[str, str] = {}
        while True:
            page = self.request(verb, subject, operation, **query, **resume)
            yield page
            if not page.get("IsTruncated"):
                return
            markers = {name: at for name in _MARKERS[operation] if (at := page.get(f"Next{name}"))}
            if markers in ({}, resume):
                raise OffloaderError(
                    f"Cannot {verb} {self.url_of(subject)}: the store gives no next page."
                )
            resume = markers
            query.pop("StartAfter", None)  # Only the first page has it.

    def try_once(self, purpose: str, attempt: Callable[[], T]) -> T:
        """Works after `close` too, with a short timeout."""
        client = self._client
        try:
            return attempt()
        except REQUEST_FAILURES as error:
            failure = interpret(error, purpose, self.settings)
        # Raised out here so as not to chain the original, whose text can quote credentials.
        if isinstance(failure, ObjectMissingError):
            self._known_to_exist = True
        if isinstance(failure, BadCredentialsError) and self._renew_credentials(client):
            raise TransientError("the credentials have changed")
        raise failure

    def head(self, key: str) -> Reply | None:
        try:
            return self.retry("look at", key, lambda: self._head(key))
        except ObjectMissingError:
            return None

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            self._sockets.cut()
            self._client.close()

    def _head(self, key: str) -> Reply | None:
        try:
            return self.send("head_object", key)
        except ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            if status == 404 and self._known_to_exist:
                return None
            if status >= 500:
                raise
        # A reply to HEAD has no body to name the cause, so provoke the same error with a GET.
        with suppress(PastTheEndError):
            self.try_once(
                f"look at {self.url_of(key)}",
                lambda: self.send("get_object", key, Range="bytes=0-0")["Body"].close(),
            )
        raise TransientError(f"HEAD gave {status}, yet the object is there")

    def _connect(self) -> BotoClient:
        purpose = f"open {self.settings.url}"
        try:
            return BotoClient(self.settings, self._sockets)
        except REQUEST_FAILURES as error:
            failure = interpret(error, purpose, self.settings)
            if isinstance(failure, TransientError):
                failure = UsageError(f"Cannot {purpose}: fetching credentials failed ({failure}).")
            raise failure from None
        except ValueError:  # store.endpoint_url has been checked already
            raise UsageError(f"Cannot {purpose}: AWS_ENDPOINT_URL is not a valid URL.") from None

    def _renew_credentials(self, refused: BotoClient) -> bool:
        """boto3 refreshes a role's credentials, but reads a credentials file only once."""
        with self._renewal:
            if self._client is not refused:
                return True
            if refused.credentials.method not in ("shared-credentials-file", "config-file"):
                return False
            client = self._connect()
            found = client.credentials and client.credentials.get_frozen_credentials()
            if found in (None, refused.credentials.get_frozen_credentials()):
                return False
            self._client = client
            return True
