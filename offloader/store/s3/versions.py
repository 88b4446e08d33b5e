"""What a versioned bucket keeps of objects that were replaced or deleted."""

from collections.abc import Iterator, Sequence

from offloader.errors import AccessDeniedError
from offloader.network.retries import TransientError
from offloader.store.interface import OldVersion
from offloader.store.s3.bucket import Bucket
from offloader.store.s3.failures import UnsupportedError, interpret_reply
from offloader.store.s3.inspection import ask

VERSIONS_PER_REQUEST = 1000

_ALREADY_GONE = ("NoSuchKey", "NoSuchVersion")


def list_old_versions(bucket: Bucket, prefix: str) -> Iterator[OldVersion]:
    root = bucket.settings.prefix
    query = {"Prefix": root + prefix, "MaxKeys": VERSIONS_PER_REQUEST}
    try:
        for page in bucket.pages("list the versions of", prefix, "list_object_versions", **query):
            for item in page.get("Versions", ()):
                if not item["IsLatest"]:
                    yield OldVersion(item["Key"].removeprefix(root), item["VersionId"])
    except (AccessDeniedError, UnsupportedError) as error:
        versioning = ask(bucket, "get_bucket_versioning")
        # A bucket has no status until versioning is first turned on.
        may_have_some = "Status" in versioning if versioning else None
        if may_have_some or (may_have_some is None and isinstance(error, AccessDeniedError)):
            raise


def delete_versions(bucket: Bucket, versions: Sequence[OldVersion]) -> dict[OldVersion, str]:
    root = bucket.settings.prefix
    objects = [{"Key": root + each.key, "VersionId": each.id} for each in versions]

    def attempt() -> dict[OldVersion, str]:
        kept = {}
        for item in bucket.send_deletion(objects):
            failure = interpret_reply({"Error": item}, "delete a version", bucket.settings)
            if isinstance(failure, TransientError):
                raise failure
            if item["Code"] not in _ALREADY_GONE:
                version = OldVersion(item["Key"].removeprefix(root), item.get("VersionId", ""))
                kept[version] = f"{item['Code']}: {item.get('Message', '')}".rstrip(".: ")
        return kept

    try:
        return bucket.retry("delete the versions of", versions[0].key, attempt)
    except AccessDeniedError:
        return dict.fromkeys(versions, "access denied")
