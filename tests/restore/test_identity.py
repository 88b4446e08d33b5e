"""A restore's identity is stored on the target, so a later version must arrive at the same."""

import pytest

from offloader.reading.read_request import ReadRequest
from offloader.restore.options import RestoreOptions
from offloader.restore.resume import RestoreIdentity
from offloader.topics import Topic

TOPIC = "persistent://acme/shop/orders"


@pytest.mark.parametrize(
    ("start", "end", "generation", "stored_id"),
    [
        ("earliest", "latest", 1, "3a5f4df530296d16"),
        ("5:0:-1:-1", "2026-03-01", 2, "c9918f8a1724e913"),
        ("2026-03-01", "7:3:-1:2", "all", "9b0ded700b070dbe"),
    ],
)
def test_a_range_keeps_its_id_and_comes_back_as_it_was_stored(start, end, generation, stored_id):
    request = ReadRequest.of(TOPIC, start, end)
    identity = RestoreIdentity(TOPIC, 1_700_000_000_000, generation, request)

    assert identity.id.hex() == stored_id
    assert RestoreIdentity.decode(identity.encode(), request) == identity
    assert (
        RestoreIdentity.decode(identity.encode(), ReadRequest.of(TOPIC, "2h ago")).id == identity.id
    )


@pytest.mark.parametrize("replicate", [True, False])
def test_the_command_that_finishes_a_restore_replicates_as_its_start_did(replicate):
    options = RestoreOptions(
        ReadRequest.of(TOPIC),
        Topic.parse("acme/shop/again"),
        typed_range="",
        cold_only=False,
        append=False,
        replicate=replicate,
        id_map=None,
    )

    assert ("--replicate" in options.command.split()) == replicate
