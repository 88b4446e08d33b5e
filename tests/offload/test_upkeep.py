"""What a run clears away after its copies."""

from datetime import timedelta

import pytest


@pytest.mark.usefixtures("on_localstack")
def test_a_run_clears_only_old_uploads_of_its_own(rig, monkeypatch):
    s3, keys = rig.s3.client, [f"{rig.prefix}/{name}" for name in ("data/x.parquet", "other")]
    for key in keys:
        s3.create_multipart_upload(Bucket=rig.bucket, Key=key)

    def unfinished():
        listing = s3.list_multipart_uploads(Bucket=rig.bucket, Prefix=rig.prefix)
        return sorted(each["Key"] for each in listing.get("Uploads", []))

    rig.run()
    assert unfinished() == keys
    monkeypatch.setattr("offloader.offload.upkeep._ABANDONED_AFTER", timedelta())
    rig.run()
    assert unfinished() == keys[1:]
