"""What a pattern matches, and which policy governs a topic."""

from itertools import permutations, product

import pytest

from offloader.errors import UsageError
from offloader.policy.matching import PolicyTieError, choose, explain
from offloader.policy.model import Policy
from offloader.policy.patterns import Pattern
from offloader.policy.review import review
from offloader.topics import Topic


def policy(name, *topics, **rules):
    return Policy(name=name, topics=topics, older_than="1h", **rules)


def winner(policies, topic):
    chosen = choose(policies, Topic.parse(topic))
    return chosen and chosen.name


@pytest.mark.parametrize(
    ("pattern", "matched", "missed"),
    [
        ("orders", "public/default/orders-partition-3", "acme/shop/orders"),
        ("orders-*", "orders-eu", "orders-partition-3"),
        ("persistent://acme/shop/*", "acme/shop/a", "acme/shop2/a"),
        ("acme/*/a?", "acme/x/a1", "acme/x/a12"),
        ("*/*/*-DLQ", "a/b/c-DLQ-partition-0", "a/b/c-dlq"),
        ("a/b/订单 50%+", "a/b/订单 50%+", "a/b/订单 50%"),
        ("a/b/events.?*", "a/b/events.eu", "a/b/events-eu"),
        ("orders-partition-3", "orders-partition-3", "orders-partition-4"),
        ("*/*/*", "a/b/c", "a/b/__change_events"),
    ],
)
def test_a_pattern_matches_what_it_says(pattern, matched, missed):
    assert Pattern.parse(pattern).matches(Topic.parse(matched))
    assert not Pattern.parse(pattern).matches(Topic.parse(missed))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("*", "does not say where to look"),
        ("*-DLQ", "does not say where to look"),
        ("acme/*", "two parts"),
        ("acme/shop/", "two parts"),
        ("acme/**", "has \\*\\*"),
        ("acme/shop/orders-.*", "regular expression"),
        ("acme/shop/{a}", "not a glob"),
        ("acme/shop/v[12]", "not a glob"),
        ("acme/shop/(a|b)", "not a glob"),
        ("a, b", "several patterns"),
        ("a* b*", "several patterns"),
        ("!acme/shop/a", "does not negate"),
        ("\u201cacme/shop/a\u201d", "quotation mark"),
        ("acme/shop/a\u200b", "invisible"),
        ("acme / shop / a", "space beside a slash"),
        ("orders-partition-*", "would miss the partitions"),
        ("non-persistent://a/b/*", "not persistent"),
        ("pulsar/system/*", "system topics"),
        ("a/b/c/d", "not a topic name"),
    ],
)
def test_a_spelling_that_would_surprise_is_refused(text, cause):
    with pytest.raises(UsageError, match=cause):
        Pattern.parse(text)


def test_a_bare_exclusion_applies_in_every_namespace():
    policies = [policy("all", "*/*/*", exclude=["*-DLQ", "audit"])]
    topics = ["acme/shop/a-DLQ", "a-DLQ", "acme/shop/audit-partition-1", "acme/shop/a"]
    assert [winner(policies, topic) for topic in topics] == [None, None, None, "all"]


def test_the_most_specific_pattern_wins_in_any_order():
    ladder = [policy("tenant", "acme/*/*"), policy("eu", "acme/shop/eu-*")]
    ladder += [policy("all", "*/*/*"), policy("one", "acme/shop/eu-1", "*/*/*-1")]
    topics = ["x/y/z", "acme/y/z", "acme/shop/eu-2", "acme/shop/eu-1"]
    for policies in permutations(ladder):
        assert [winner(policies, topic) for topic in topics] == ["all", "tenant", "eu", "one"]


@pytest.mark.parametrize("rival", ["acme/shop/*", "acme/*/audit"])
def test_equal_or_crossing_patterns_tie(rival):
    policies = [policy("a", "acme/shop/*"), policy("b", rival)]
    with pytest.raises(PolicyTieError, match=r"a \(acme/shop/\*\) and b .* acme/shop/audit:"):
        winner(policies, "acme/shop/audit-partition-0")
    verdicts = explain(policies, Topic.parse("acme/shop/audit"))
    assert [verdict.outcome for verdict in verdicts] == ["ties", "ties"]
    assert [finding.level == "error" for finding in review(policies)] == [rival == "acme/shop/*"]


@pytest.mark.parametrize(
    "shop",
    [
        policy("shop", "acme/shop/*", exclude=["audit"]),
        policy("shop", "acme/shop/*", enabled=False),
    ],
)
def test_a_tie_can_be_settled_by_stepping_aside(shop):
    policies = [shop, policy("audit", "acme/*/audit")]
    assert winner(policies, "acme/shop/audit") == "audit"
    assert review(policies) == []


def test_a_policy_does_not_tie_with_itself():
    assert winner([policy("a", "acme/shop/*", "acme/*/audit")], "acme/shop/audit") == "a"


def test_explain_gives_each_policy_a_reason():
    policies = [
        policy("other", "x/*/*"),
        policy("off", "acme/shop/a", enabled=False),
        policy("picky", "acme/shop/a*", exclude=["a"]),
        policy("all", "*/*/*"),
        policy("shop", "acme/shop/*"),
    ]
    verdicts = explain(policies, Topic.parse("acme/shop/a"))
    assert [(each.policy.name, each.outcome, each.reason) for each in verdicts] == [
        ("shop", "wins", "acme/shop/* is the most specific match"),
        ("all", "loses", "*/*/* is less specific than acme/shop/* of shop"),
        ("picky", "excluded", "it excludes */*/a"),
        ("off", "disabled", "acme/shop/a matches, but it is disabled"),
        ("other", "no match", "no pattern matches"),
    ]


def test_an_exclusion_that_cannot_apply_is_reported():
    (finding,) = review([policy("a", "acme/orders/*", exclude=["acme/ordres/audit"])])
    assert "acme/ordres/audit, which none of its topics can match" in finding.text


def test_covers_and_overlaps_agree_with_the_names_matched():
    def words(letters, longest):
        return ["".join(w) for n in range(1, longest + 1) for w in product(letters, repeat=n)]

    topics = [Topic("t", "n", name) for name in words("abc", 5)]
    patterns = [Pattern("t", "n", glob) for glob in words("ab*?", 3)]
    matched = {pattern: set(filter(pattern.matches, topics)) for pattern in patterns}
    for one, other in product(patterns, repeat=2):
        assert not one.covers(other) or matched[one] >= matched[other]
        assert one.overlaps(other) or not matched[one] & matched[other]
