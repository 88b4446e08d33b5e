"""The checks of the bucket. The only thing that they write is the probe, which is removed."""

from collections.abc import Iterator

from offloader.broker import Broker
from offloader.catalog import Catalog, find_manifest
from offloader.catalog.binding import check_cluster
from offloader.config import StoreSettings
from offloader.doctor.results import Result, compare_clocks, guarded
from offloader.jobs.findings import Level
from offloader.store import Inspection, Store


def check_bucket(store: Store, settings: StoreSettings, broker: Broker | None) -> Iterator[Result]:
    """Raises if the bucket cannot be listed, since every other check would only say so again."""
    found = store.inspect()
    clock = compare_clocks("store", found.store_time)
    yield Result("bucket", None, f"{store.url} can be listed.")
    yield _region(settings, found.region)
    yield clock
    yield from _lifecycle(settings, found)
    yield from guarded("writes", _writes(store, settings))
    yield from guarded("archive", _archive(store, broker))


def _region(settings: StoreSettings, region: str | None) -> Result:
    if region is None:
        return Result("region", Level.NOTE, "The store does not tell the bucket's region.")
    if settings.region in (None, "auto", region):
        return Result("region", None, f"The bucket is in {region}.")
    text = f"The bucket is in {region}, but store.region is {settings.region}."
    return Result("region", Level.WARNING, text, f"Set store.region to {region}.")


def _lifecycle(settings: StoreSettings, found: Inspection) -> Iterator[Result]:
    if found.harmful_rules is None:
        yield Result(
            "lifecycle",
            Level.WARNING,
            "The bucket's lifecycle rules cannot be read, so one may be deleting the archive.",
            f"Allow s3:GetLifecycleConfiguration on arn:aws:s3:::{settings.bucket}.",
        )
    elif not found.harmful_rules:
        yield Result("lifecycle", None, "No lifecycle rule deletes or freezes the archive.")
    endpoint = ("--endpoint-url", settings.endpoint_url) if settings.endpoint_url else ()
    for rule in found.harmful_rules or ():
        # No command removes one rule, and the others may be needed.
        yield Result(
            "lifecycle",
            Level.RISK,
            f"The bucket's {rule}, and it covers the archive.",
            f"Disable that rule, or give it a prefix outside {settings.url}; a policy's "
            "expire_after and storage_class do its job safely. This prints the rules, to edit "
            "and pass to put-bucket-lifecycle-configuration:",
            (
                *("aws", "s3api", "get-bucket-lifecycle-configuration"),
                *("--bucket", settings.bucket, *endpoint),
            ),
        )
    if found.versioning:
        yield Result(
            "versioning",
            Level.NOTE,
            "The bucket keeps versions, so what is expired or purged stays stored.",
            "Give it a lifecycle rule with NoncurrentVersionExpiration, if it has none.",
        )


def _writes(store: Store, settings: StoreSettings) -> Iterator[Result]:
    store.probe()
    if settings.single_writer:
        yield Result("writes", None, "Writes work. store.single_writer promises one run at a time.")
    else:
        yield Result("writes", None, "The store enforces conditional writes.")


def _archive(store: Store, broker: Broker | None) -> Iterator[Result]:
    if marker := find_manifest(store):
        if broker:
            check_cluster(Catalog(store), broker, marker)
        else:
            marker.check_writer(store.url, None)
        yield Result("archive", None, "The archive belongs at this URL and to this cluster.")
    else:
        yield Result("archive", None, "There is no archive yet. The first run starts one.")
