"""Each call of `Store`, as requests to S3."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from functools import partial
from itertools import islice
from typing import TypeVar

from offloader.config import StoreSettings
from offloader.network.retries import TransientError
from offloader.store.interface import (
    Inspection,
    Listed,
    ObjectMissingError,
    OldVersion,
    Store,
    Stored,
    Upload,
)
from offloader.store.probe import probe
from offloader.store.s3.abandoned import abort_abandoned
from offloader.store.s3.bucket import Bucket, etag_of
from offloader.store.s3.downloads import Download, read_range, read_whole
from offloader.store.s3.failures import interpret_reply
from offloader.store.s3.inspection import inspect_bucket
from offloader.store.s3.uploads import S3Upload, part_size_for
from offloader.store.s3.versions import delete_versions, list_old_versions
from offloader.store.s3.writes import Write
from offloader.store.writes import ABSENT, condition_of

T = TypeVar("T")

KEYS_PER_REQUEST = 1000


def _batches(items: Iterable[T]) -> Iterator[tuple[T, ...]]:
    remaining = iter(items)
    while batch := tuple(islice(remaining, KEYS_PER_REQUEST)):
        yield batch


class S3Store(Store):
    def __init__(self, settings: StoreSettings) -> None:
        self._settings = settings
        self._bucket = Bucket(settings)

    @property
    def url(self) -> str:
        return self._settings.url

    def get(self, key: str) -> Stored | None:
        try:
            return read_whole(self._bucket, key)
        except ObjectMissingError:
            return None

    def read(self, key: str, start: int, length: int) -> bytes:
        return read_range(self._bucket, key, start, length)

    def stream(self, key: str) -> Iterator[bytes]:
        return Download(self._bucket, key).chunks()

    def size(self, key: str) -> int | None:
        found = self._bucket.head(key)
        return found["ContentLength"] if found else None

    def etag(self, key: str) -> str | None:
        found = self._bucket.head(key)
        return etag_of(found) if found else None

    def create(self, key: str, body: bytes) -> str | None:
        return Write.of_body(self._bucket, key, body).on(ABSENT)

    def replace(self, key: str, body: bytes, etag: str) -> str | None:
        return Write.of_body(self._bucket, key, body).on(etag)

    def put(self, key: str, body: bytes) -> str:
        return Write.of_body(self._bucket, key, body).always()

    def list(self, prefix: str, *, after: str = "", limit: int | None = None) -> Iterator[Listed]:
        root = self._settings.prefix
        query = {"Prefix": root + prefix} | ({"StartAfter": root + after} if after else {})
        most = min(limit or KEYS_PER_REQUEST, KEYS_PER_REQUEST)
        pages = self._bucket.pages("list", prefix, "list_objects_v2", MaxKeys=most, **query)
        for item in islice((item for page in pages for item in page.get("Contents", ())), limit):
            modified_at = round(item["LastModified"].timestamp() * 1000)
            # Under SSE-KMS, or after an upload in parts, the ETag is the MD5 of nothing known.
            md5 = etag_of(item) if "ETag" in item else None
            yield Listed(item["Key"].removeprefix(root), item["Size"], modified_at, md5)

    def delete(self, keys: Iterable[str]) -> None:
        for batch in _batches(keys):
            pending = {self._settings.prefix + key for key in batch}
            self._bucket.retry("delete", batch[0], partial(self._delete_pending, pending))

    def upload(
        self,
        key: str,
        *,
        storage_class: str = "STANDARD",
        expected_size: int = 0,
        overwrite: bool = False,
        replacing: str | None = None,
    ) -> Upload:
        return S3Upload(
            self._bucket,
            key,
            storage_class=storage_class,
            part_size=part_size_for(expected_size),
            condition=condition_of(overwrite=overwrite, replacing=replacing),
        )

    def old_versions(self, prefix: str) -> Iterator[OldVersion]:
        return list_old_versions(self._bucket, prefix)

    def delete_versions(self, versions: Iterable[OldVersion]) -> dict[OldVersion, str]:
        kept: dict[OldVersion, str] = {}
        for batch in _batches(versions):
            kept |= delete_versions(self._bucket, batch)
        return kept

    def abort_uploads(self, prefix: str, *, older_than: timedelta) -> int:
        return abort_abandoned(self._bucket, prefix, older_than)

    def probe(self) -> None:
        """With single_writer the steps pass by looking first, and prove access and encryption."""
        in_parts = partial(S3Upload, self._bucket, always_in_parts=True)
        probe(self, in_parts, self.replace if self._settings.single_writer else self._put_if_match)

    def inspect(self) -> Inspection:
        return inspect_bucket(self._bucket)

    def close(self) -> None:
        self._bucket.close()

    def _put_if_match(self, key: str, body: bytes, etag: str) -> str | None:
        write = Write.of_body(self._bucket, key, body)
        return write.if_match(f'"{etag}"') or write.if_match(etag)

    def _delete_pending(self, pending: set[str]) -> None:
        """A 200 lists the keys that failed. Those stay in `pending` for the next try."""
        errors = self._bucket.send_deletion([{"Key": key} for key in sorted(pending)])
        failed = [item for item in errors if item.get("Code") != "NoSuchKey"]
        pending.intersection_update(item["Key"] for item in failed)
        root = f"s3://{self._settings.bucket}"
        failures = [
            interpret_reply({"Error": item}, f"delete {root}/{item['Key']}", self._settings)
            for item in failed
        ]
        if failures:
            raise next((f for f in failures if not isinstance(f, TransientError)), failures[0])
