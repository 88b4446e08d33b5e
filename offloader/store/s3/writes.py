"""Making an object appear: encrypted, on its condition, and knowing whether it was we who did."""

import threading
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

from offloader.errors import UsageError
from offloader.store.interface import ObjectMissingError, UploadGoneError
from offloader.store.s3.bucket import Bucket, Reply, etag_of
from offloader.store.s3.failures import ConditionFailedError, UnsupportedError

_TAG = "offloader-write"
_LOCK_STRIPES = 64


def no_conditional_writes(url: str, evidence: str) -> UsageError:
    return UsageError(
        f"The store of {url} {evidence}, so two runs at once could overwrite each other's work. "
        "Use a store with conditional writes or, if only one run can ever write at a time, "
        "set store.single_writer: true."
    )


class Write:
    """One version of one object.

    A random tag in its metadata tells it from a rival's when a reply is lost and the retry is
    refused. Each way to commit returns the new ETag, or None if the condition does not hold.
    """

    # With single_writer, looking and then writing must still be atomic among our own threads.
    _locks = tuple(threading.Lock() for _ in range(_LOCK_STRIPES))

    def __init__(self, bucket: Bucket, key: str, send: Callable[..., Reply], tag: str) -> None:
        """`send` makes the request that commits, given the condition as keyword arguments."""
        self._bucket = bucket
        self._key = key
        self._send = send
        self._tag = tag

    @classmethod
    def of_body(
        cls, bucket: Bucket, key: str, body: bytes, storage_class: str = "STANDARD"
    ) -> "Write":
        tag, attributes = new_object(bucket, storage_class)
        send = partial(bucket.send, "put_object", key, Body=body, **attributes)
        return cls(bucket, key, send, tag)

    def always(self) -> str:
        try:
            return self._commit()
        except UploadGoneError:
            if etag := self._own_etag(self._bucket.head(self._key)):
                return etag
            raise

    def if_absent(self) -> str | None:
        if self._bucket.settings.single_writer:
            with self._lock():
                return None if self._bucket.head(self._key) else self.always()
        try:
            return self._commit(IfNoneMatch="*")
        except ConditionFailedError:
            return self._own_etag(self._bucket.head(self._key))
        except UploadGoneError:
            if found := self._bucket.head(self._key):
                return self._own_etag(found)
            raise

    def if_unchanged(self, etag: str) -> str | None:
        if self._bucket.settings.single_writer:
            with self._lock():
                return self.always() if _has_etag(self._bucket.head(self._key), etag) else None
        # Look first even so: MinIO lets If-Match pass when the key is missing.
        found = self._bucket.head(self._key)
        # Some Ceph builds refuse the standard, quoted form although it matches.
        for header in (f'"{etag}"', etag):
            if not _has_etag(found, etag):
                break
            if written := self.if_match(header):
                return written
            found = self._bucket.head(self._key)
        return self._own_etag(found)

    def if_match(self, header: str) -> str | None:
        """Leave the decision to the store alone."""
        try:
            return self._commit(IfMatch=header)
        except (ConditionFailedError, ObjectMissingError):
            return None

    def _commit(self, **condition: str) -> str:
        try:
            return self._bucket.retry("write", self._key, lambda: etag_of(self._send(**condition)))
        except UnsupportedError as error:
            if not condition:
                raise
            url = self._bucket.settings.url
            raise no_conditional_writes(url, "rejects conditional writes") from error

    def _own_etag(self, found: Reply | None) -> str | None:
        metadata = found.get("Metadata", {}) if found else {}
        tags = {name.lower(): value for name, value in metadata.items()}
        return etag_of(found) if found and tags.get(_TAG) == self._tag else None

    def _lock(self) -> threading.Lock:
        return self._locks[hash(self._key) % _LOCK_STRIPES]


def new_object(bucket: Bucket, storage_class: str) -> tuple[str, dict[str, Any]]:
    """A fresh tag, and the parameters that PutObject and CreateMultipartUpload share."""
    settings, tag = bucket.settings, uuid.uuid4().hex
    attributes: dict[str, Any] = {"Metadata": {_TAG: tag}}
    if storage_class != "STANDARD":
        attributes["StorageClass"] = storage_class
    if settings.sse:
        attributes["ServerSideEncryption"] = {"s3": "AES256", "kms": "aws:kms"}[settings.sse]
    if settings.kms_key_id:
        attributes["SSEKMSKeyId"] = settings.kms_key_id
    return tag, attributes


def _has_etag(found: Reply | None, etag: str) -> bool:
    return found is not None and etag_of(found) == etag
