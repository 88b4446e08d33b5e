import re

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from offloader.gateway.kafka.names import InvalidTopicError, legal_name_of, name_of, topic_of
from offloader.topics import Topic

PARTS = st.lists(st.sampled_from([*"a._x2EF-:é%", "..", "_x2E"]), min_size=1).map("".join)


@pytest.mark.parametrize(
    ("name", "topic"),
    [
        ("orders", "public/default/orders"),
        ("db.shop.orders", "public/default/db.shop.orders"),
        ("a..b", "public/default/a..b"),
        ("acme/shop/orders", "acme/shop/orders"),
        ("persistent://acme/shop/orders", "acme/shop/orders"),
        ("acme..shop..orders.v2", "acme/shop/orders.v2"),
        ("acme..shop..eu_x3Aorders", "acme/shop/eu:orders"),
        ("a..b.._x2F", "public/default/a..b.._x2F"),
    ],
)
def test_a_topic_is_named_as_in_pulsar_or_with_two_dots_for_a_slash(name, topic):
    assert str(topic_of(name)) == topic


@pytest.mark.parametrize(
    "name",
    [
        "",
        " orders",
        "shop/orders",
        "orders-partition-1",
        "non-persistent://a/b/c",
        "a\0",
        "x" * 5000,
    ],
    ids=["empty", "space", "no-tenant", "partition", "non-persistent", "null", "long"],
)
def test_what_is_no_whole_persistent_topic_is_refused(name):
    with pytest.raises(InvalidTopicError):
        topic_of(name)


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(st.builds(Topic, st.just("public") | PARTS, st.just("default") | PARTS, PARTS))
@example(Topic("public", "default", "acme..shop..orders"))
@example(Topic("public", "default", "eu:orders"))
@example(Topic("a.", ".b.", "..c.."))
def test_every_topic_has_a_name_that_kafka_allows_and_both_names_lead_back_to_it(topic):
    legal = legal_name_of(topic)

    assert re.fullmatch("[A-Za-z0-9._-]+", legal)
    assert topic_of(legal) == topic_of(name_of(topic)) == topic
