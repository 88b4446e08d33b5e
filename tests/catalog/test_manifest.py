"""The manifest keeps a writer from mixing two histories."""

import pytest

from offloader.catalog import claim_archive
from offloader.errors import CorruptArchiveError, UsageError
from tests.support.archives import CREATED, Archive


@pytest.mark.parametrize("lost", [["archive.json"], ["archive.json", "catalog/"]])
def test_a_history_without_its_manifest_is_not_started_afresh(lost):
    archive = Archive([10])
    for prefix in lost:
        archive.lose(prefix)
    with pytest.raises(CorruptArchiveError, match="verify --repair"):
        claim_archive(archive.store, "standalone", CREATED)


def test_another_cluster_cannot_write():
    with pytest.raises(UsageError, match="belongs to cluster standalone"):
        claim_archive(Archive().store, "other", CREATED)
