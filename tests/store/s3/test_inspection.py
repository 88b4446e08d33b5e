"""Inspection tells what the bucket's own settings would do to the archive."""

import time
from datetime import UTC, datetime

import pytest

from tests.support.fault_proxy import ACCESS_DENIED
from tests.support.stack import unique_name


def rule(name, selector, status="Enabled", **actions):
    actions = actions or {"Expiration": {"Days": 30}}
    return {"ID": name, "Status": status, "Filter": selector, **actions}


def test_a_plain_bucket_has_nothing_to_report(open_store):
    found = open_store().inspect()
    assert (found.region, found.versioning, found.harmful_rules) == ("us-east-1", False, ())
    assert found.store_time == pytest.approx(time.time() * 1000, abs=600_000)


def test_only_rules_that_would_harm_the_archive_are_reported(open_store, localstack):
    bucket = unique_name("bucket")
    localstack.client.create_bucket(
        Bucket=bucket, CreateBucketConfiguration={"LocationConstraint": "eu-west-3"}
    )
    localstack.client.put_bucket_versioning(
        Bucket=bucket, VersioningConfiguration={"Status": "Enabled"}
    )
    tiers = [{"Days": 30, "StorageClass": "GLACIER_IR"}, {"Days": 90, "StorageClass": "GLACIER"}]
    rules = [
        rule("all", {}),
        rule("inside", {"Prefix": "pulsar/data/"}, Transitions=tiers),
        rule("dated", {"Prefix": "pul"}, Expiration={"Date": datetime(2040, 1, 1, tzinfo=UTC)}),
        rule("beside", {"Prefix": "pulsar-old/"}),
        rule("off", {}, status="Disabled"),
        rule("tagged", {"And": {"Prefix": "pulsar/", "Tags": [{"Key": "a", "Value": "b"}]}}),
        rule("markers", {}, Expiration={"ExpiredObjectDeleteMarker": True}),
        rule("uploads", {}, AbortIncompleteMultipartUpload={"DaysAfterInitiation": 1}),
    ]
    localstack.client.put_bucket_lifecycle_configuration(
        Bucket=bucket, LifecycleConfiguration={"Rules": rules}
    )
    found = open_store(localstack.endpoint_url, url=f"s3://{bucket}/pulsar").inspect()
    assert (found.region, found.versioning) == ("eu-west-3", True)
    assert [str(rule) for rule in found.harmful_rules] == [
        "lifecycle rule 'all' deletes objects after 30 days",
        "lifecycle rule 'inside' moves objects to GLACIER after 90 days",
        "lifecycle rule 'dated' deletes objects on 2040-01-01",
    ]


def test_what_may_not_be_asked_is_unknown(open_store, proxy):
    proxy.inject(ACCESS_DENIED, when=lambda request: request.operation.startswith("GetBucket"))
    found = open_store(proxy.url).inspect()
    assert (found.versioning, found.harmful_rules) == (None, None)
    assert found.store_time
