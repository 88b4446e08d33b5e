"""The checks of the bucket. The only thing that they write is the probe, which is removed."""

from collections.abc import Iterator

from offloader.broker import Broker
from offloader.catalog import Catalog, find_manifest
from offloader.catalog.binding import check_cluster
from offloader.config import StoreSettings
from offloader.doctor.checks import compare_clocks, guarded
from offloader.findings import Finding, Level
from offloader.store import Inspection, Store


def check_bucket(store: Store, settings: StoreSettings, broker: Broker | None) -> Iterator[Finding]:
    """Raises if the bucket cannot be listed, since every other check would only say so again."""
    found = store.inspect()
    clock = compare_clocks("store-clock", "store", found.store_time)
    yield Finding("bucket", Level.OK, f"{store.url} can be listed.")
    yield _region(settings, found.region)
    yield clock
    yield from _lifecycle(settings, found)
    yield from guarded("writes", _writes(store, settings))
    yield from guarded("archive", _archive(store, broker))


def _region(settings: StoreSettings, region: str | None) -> Finding:
    if region is None:
        return Finding("region", Level.NOTE, "The store does not tell the bucket's region.")
    if settings.region in (None, "auto", region):
        return Finding("region", Level.OK, f"The bucket is in {region}.")
    text = f"The bucket is in {region}, but store.region is {settings.region}."
    return Finding("region", Level.WARNING, text, f"Set store.region to {region}.")


def _lifecycle(settings: StoreSettings, found: Inspection) -> Iterator[Finding]:
    if found.harmful_rules is None:
        text = "The bucket's lifecycle rules cannot be read, so one may be deleting the archive."
        remedy = f"Allow s3:GetLifecycleConfiguration on arn:aws:s3:::{settings.bucket}."
        yield Finding("lifecycle", Level.WARNING, text, remedy)
    elif not found.harmful_rules:
        yield Finding("lifecycle", Level.OK, "No lifecycle rule deletes or freezes the archive.")
    endpoint = ("--endpoint-url", settings.endpoint_url) if settings.endpoint_url else ()
    for rule in found.harmful_rules or ():
        # No command removes one rule, and the others may be needed.
        yield Finding(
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
            cause=rule,
        )
    if found.versioning:
        text = "The bucket keeps versions, so what is expired or purged stays stored."
        remedy = "Give it a lifecycle rule with NoncurrentVersionExpiration, if it has none."
        yield Finding("versioning", Level.NOTE, text, remedy)


def _writes(store: Store, settings: StoreSettings) -> Iterator[Finding]:
    store.probe()
    text = "The store enforces conditional writes."
    if settings.single_writer:
        text = "Writes work. store.single_writer promises one run at a time."
    yield Finding("writes", Level.OK, text)


def _archive(store: Store, broker: Broker | None) -> Iterator[Finding]:
    if manifest := find_manifest(store):
        if broker:
            check_cluster(Catalog(store), broker, manifest)
        else:
            manifest.check_writer(store.url, None)
        yield Finding("archive", Level.OK, "The archive belongs at this URL and to this cluster.")
    else:
        yield Finding("archive", Level.OK, "There is no archive yet. The first run starts one.")
