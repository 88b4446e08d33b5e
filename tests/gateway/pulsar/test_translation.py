"""Names and ack sets mean what they mean to a broker."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offloader.gateway.pulsar.translation import ack_set_of, bits_in
from offloader.topics import Topic, partition_named
from offloader.wire import commands_pb2 as pb

TOPIC = Topic.parse("orders")


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.integers(0, 2**200))
def test_an_ack_set_keeps_its_bits(bits):
    assert bits_in(pb.MessageId(ack_set=ack_set_of(bits)).ack_set) == bits


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (b"orders", TOPIC),
        (b"public/default/orders-partition-2", TOPIC.partition(2)),
        (b"persistent://public/default/orders ", Topic("public", "default", "orders ")),
        (b"non-persistent://public/default/orders", None),
        (b"persistent://public/default/__change_events", None),
        (b"\xff", None),
    ],
)
def test_a_name_means_what_it_means_to_the_broker(name, expected):
    assert partition_named(name) == expected
