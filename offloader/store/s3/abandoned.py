"""Clearing the parts that a killed run left behind: invisible in a listing, yet billed."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from offloader.errors import AccessDeniedError
from offloader.store.interface import UploadGoneError
from offloader.store.s3.bucket import Bucket
from offloader.store.s3.inspection import clock_of
from offloader.store.s3.uploads import abort


class _Unfinished(NamedTuple):
    key: str
    upload_id: str
    age: timedelta


def abort_abandoned(bucket: Bucket, prefix: str, older_than: timedelta) -> int:
    full_prefix = bucket.settings.prefix + prefix
    found, server = _list_unfinished(bucket, full_prefix)
    if not found and full_prefix and server != "AmazonS3":
        # MinIO takes a prefix for a whole key, but lists everything when there is none.
        with suppress(AccessDeniedError):
            found, _ = _list_unfinished(bucket, "")
    due = [u for u in found if u.key.startswith(full_prefix) and u.age >= older_than]
    for upload in due:
        with suppress(UploadGoneError):
            abort(bucket, upload.key.removeprefix(bucket.settings.prefix), upload.upload_id)
    return len(due)


def _list_unfinished(bucket: Bucket, full_prefix: str) -> tuple[list[_Unfinished], str]:
    """The uploads, and what the server calls itself."""
    found, verb = [], "list the unfinished uploads in"
    for page in bucket.pages(verb, "", "list_multipart_uploads", Prefix=full_prefix):
        # By the store's clock, or a host whose own runs fast would abort a rival's live upload.
        now = clock_of(page) or datetime.now(UTC)
        found += [
            _Unfinished(item["Key"], item["UploadId"], max(now - item["Initiated"], timedelta()))
            for item in page.get("Uploads", ())
        ]
    return found, page["ResponseMetadata"]["HTTPHeaders"].get("server", "")
