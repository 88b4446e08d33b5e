"""Finding out whether a store keeps the conditions on writes, since some ignore them silently."""

import logging
import uuid

from offloader.errors import OffloaderError
from offloader.store.interface import Store, repeating_lost_uploads
from offloader.store.s3.bucket import Bucket
from offloader.store.s3.uploads import S3Upload
from offloader.store.s3.writes import Write, no_conditional_writes

log = logging.getLogger(__name__)


def probe(store: Store, bucket: Bucket) -> None:
    """With single_writer the same steps pass by looking first, and prove access and encryption."""
    folder = f"probe/{uuid.uuid4().hex}/"
    whole, in_parts = folder + "whole", folder + "in-parts"

    def require(holds: object, evidence: str) -> None:
        if not holds:
            raise no_conditional_writes(store.url, evidence)

    @repeating_lost_uploads
    def upload(key: str) -> bool:
        with S3Upload(bucket, key, always_in_parts=True) as parts:
            parts.write(b"in parts")
            return parts.complete()

    first = store.create(whole, b"first")
    if first is None:
        raise no_conditional_writes(store.url, "refuses If-None-Match on a new key")
    try:
        require(not store.create(whole, b"rival"), "ignores If-None-Match")
        second = store.replace(whole, b"second", first)
        require(second, "refuses If-Match with the right ETag")
        if not bucket.settings.single_writer:
            for stale in (f'"{first}"', first):
                written = Write.of_body(bucket, whole, b"stale").if_match(stale)
                require(not written, "ignores If-Match")
        require(upload(in_parts), "refuses If-None-Match on a new multipart upload")
        require(not upload(whole), "ignores If-None-Match on multipart uploads")
        require(store.get(whole) == (b"second", second), "applies writes that it says it refused")
    finally:
        try:
            store.delete([whole, in_parts])
        except OffloaderError as error:
            log.warning("Left the probe's objects under %s: %s", bucket.url_of(folder), error)
