import struct
from random import Random

import pytest
from kio.index import load_request_schema
from kio.schema.fetch import v4, v11
from kio.schema.index import api_key_map, schema_name_map
from kio.schema.metadata import v1

from offloader.gateway.kafka.codec import MAX_ITEMS, read_header, read_request
from offloader.gateway.listener import HangUpError
from tests.gateway.kafka.asking import damaged, random_entity
from tests.support.kafka import frame_of

KEYS = [0, 1, 2, 3, 8, 11, 18, 36]


def read(frame, schema):
    return read_request(frame, read_header(frame), schema)[1]


def samples(key):
    random = Random(key)
    for version in schema_name_map[api_key_map[key]]:
        for _ in range(5):
            yield random_entity(load_request_schema(key, version), random), random


@pytest.mark.parametrize("key", KEYS, ids=api_key_map.get)
def test_what_kio_writes_is_read_back_in_every_version(key):
    for request, _ in samples(key):
        assert read(frame_of(request), type(request)) == request


@pytest.mark.parametrize("key", KEYS, ids=api_key_map.get)
def test_a_damaged_request_is_read_or_refused_and_nothing_else(key):
    refused = 0
    for request, random in samples(key):
        for _ in range(20):
            try:
                read(damaged(frame_of(request), random), type(request))
            except HangUpError:
                refused += 1
    assert refused


def test_a_handler_sees_an_old_request_as_its_own_version():
    old = random_entity(v4.FetchRequest, Random(1))

    new = read(frame_of(old), v11.FetchRequest)

    assert isinstance(new, v11.FetchRequest)
    assert (new.max_bytes, new.session_epoch, new.forgotten_topics_data) == (old.max_bytes, -1, ())


@pytest.mark.parametrize(
    ("count", "reason"), [(2**31 - 1, "garbage"), (-2, "garbage"), (MAX_ITEMS + 1, "too_large")]
)
def test_an_array_is_not_believed_about_its_length(count, reason):
    empty = frame_of(v1.MetadataRequest(topics=()))
    frame = empty[:-4] + struct.pack(">i", count) + bytes(2 * (MAX_ITEMS + 1))

    with pytest.raises(HangUpError) as raised:
        read(frame, v1.MetadataRequest)

    assert raised.value.reason == reason
