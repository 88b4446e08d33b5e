"""Loading the folder of policies."""

import json
import re
from datetime import timedelta
from pathlib import Path

import pytest
import yaml

from offloader.config.starter import starter_policy
from offloader.errors import UsageError
from offloader.policy.files import load_policies
from offloader.policy.model import Policy
from offloader.policy.review import review

BASE = 'topics: ["acme/orders/*"]\nolder_than: 1h\n'
CLEAN = '# 订单\ntopics:\n  - acme/订单/*\nexclude: ["*-DLQ"]\nolder_than: 1h  # why\nhold: false\n'
ALIAS_BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 9)
)


def load(folder, content):
    (folder / "orders.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    (policy,) = load_policies(folder)
    return policy


SAVED = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "utf-16 le": ("\ufeff" + CLEAN).encode("utf-16-le"),
    "utf-16 be": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "no last line end": CLEAN.rstrip(),
    "document marks": f"---\n{CLEAN}---\n",
    "tabs beside values": CLEAN.replace(": ", ":\t").replace("\n", "\t\n\t\n"),
    "pasted from a page": CLEAN.replace(" ", "\xa0"),
    "indented": re.sub("(?m)^", "  ", CLEAN),
    "json": json.dumps(yaml.safe_load(CLEAN)),
    "no": CLEAN.replace("false", "No"),
    "one pattern": CLEAN.replace('["*-DLQ"]', "'*-DLQ'"),
    "defaults": CLEAN + "expire_after: Never\nseal_after: AUTO\nstorage_class: standard",
}


@pytest.mark.parametrize("way", SAVED)
def test_any_ordinary_way_of_saving_gives_the_same_policy(tmp_path, way):
    expected = Policy(
        name="orders",
        topics=["acme/订单/*"],
        exclude=["*/*/*-DLQ"],
        older_than=timedelta(hours=1),
        hold=False,
    )
    assert dict(load(tmp_path, SAVED[way])) == dict(expected)


def test_names_that_yaml_would_convert_stay_text(tmp_path):
    policy = load(tmp_path, "topics: [no, 010, 1:30, 2026-03-01, 1e3]\nsize_over: 1GB")
    assert [each.name for each in policy.topics] == ["no", "010", "1:30", "2026-03-01", "1e3"]


MISTAKES = [
    (BASE + "expire_afer: 9d", ":3: unknown key 'expire_afer'. Did you mean expire_after?"),
    (BASE + "expireAfter: 9d", "Did you mean expire_after?"),
    (BASE + "name: other", "takes its name from its file"),
    (BASE + "older_than: 2h", ":3: 'older_than' is already set on line 2"),
    (BASE + "expire_after: 6m", ":3: expire_after: '6m' is ambiguous"),
    (BASE + "expire_grace: 6m", ":3: expire_grace: '6m' is ambiguous"),
    (BASE + "expire_after: 0", "no unit"),
    (BASE + "expire_after: 1:30", "not a duration"),
    (BASE + "expire_after: no", "a duration such as 7d, or never"),
    (BASE + "expire_after: 30min", "shorter than older_than"),
    (BASE + "expire_grace: null", "expire_grace must be a duration"),
    (BASE + "expire_after: [9d]", "expire_after must be a duration"),
    (BASE + "size_over: {a: b}", "size_over must be a size"),
    (BASE + "expire_after:", ":3: expire_after has no value"),
    (BASE + "hold: flase", "must be auto, true or false"),
    (BASE + "storage_class: deep-archive", "must be restored before each read"),
    (BASE + "storage_class: STANDRD", "must be one of STANDARD"),
    (BASE + "exclude: [*-DLQ]", ":3: a value that starts with * must be in quotes"),
    (BASE + "exclude:\n  - */*/a", ":4: a value that starts with * must be in quotes"),
    (BASE + "exclude:\n  - a\n  - b-partition-0", ":5: exclude: 'b-partition-0' is one partition"),
    (BASE + "exclude:\n  - a\n    b", ":4: this value runs on into the next line"),
    (BASE + 'exclude: ["a, \n  b"]', "several patterns"),
    (BASE + "exclude:\n  -audit", "put a space after the dash"),
    (BASE + "exclude:\n  - ! audit", "YAML tag"),
    (BASE + "exclude:\n  -", "empty pattern"),
    (BASE + "exclude:\n  - a: b", "must be a list of patterns"),
    (BASE + "exclude:\n\t- a", ":4: this line is indented with a tab"),
    (BASE + 'exclude: ["a"\nhold: no', ":3: this is not valid YAML"),
    (BASE + 'exclude: ["\\UFFFFFFFF"]', "character that YAML does not allow"),
    (BASE + "  hold: no", ":3: this is not valid YAML. Check the indentation"),
    (BASE + "---\n" + BASE, ":4: a second YAML document"),
    (BASE + "exclude: !!python/name:os.getcwd", "YAML tag"),
    ("topics: [a]", "needs older_than or size_over"),
    ("topics: []\nolder_than: 1h", "at least one pattern"),
    ("older_than: 1h", "topics is missing"),
    ("- a", "expected lines of `key: value`"),
    ("", "is empty"),
    ("# topics: [a]\n", "is empty"),
    (f"# café\n{BASE}".encode("latin-1"), "Save it as plain text in UTF-8"),
    (BASE + "#" * 600_000, "larger than the limit of 512 KiB"),
    ("topics: " + "[" * 100_000, "nested deeper than the limit"),
    ("topics: &a [*a]", "nested deeper than the limit"),
    (ALIAS_BOMB, "limit of 10,000 values"),
    ("topics: " + "a" * 5000, "longer than the limit"),
]


@pytest.mark.parametrize(("content", "message"), MISTAKES, ids=[each[1] for each in MISTAKES])
def test_a_mistake_is_refused_with_its_file_and_cause(tmp_path, content, message):
    with pytest.raises(UsageError) as caught:
        load(tmp_path, content)
    assert str(caught.value).startswith(str(tmp_path / "orders.yaml"))
    assert message in str(caught.value)


def test_suffixes_load_in_any_case_and_clutter_is_passed_over(tmp_path):
    clutter = [".gitkeep", "README.md", ".a.yaml.swp", "a.yaml~", "#a.yaml#", "a.yaml.bak"]
    for name in ["a.yaml", "B.YML", "c.v2.Yaml", *clutter]:
        (tmp_path / name).write_text(BASE)
    assert [policy.name for policy in load_policies(tmp_path)] == ["a", "B", "c.v2"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("orders.yaml.txt", "would not be read as a policy"),
        ("audit.yaml.md", "would not be read as a policy"),
        ("audit.ymal", "would not be read as a policy"),
        ("audit", "would not be read as a policy"),
        ("audit.yaml.bak", "would not be read as a policy"),
        ("team/audit.yaml", "is a folder"),
        ("Orders.yml", "are both the policy"),
    ],
)
def test_a_file_that_may_be_meant_as_a_policy_is_never_passed_over(tmp_path, name, message):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(BASE)
    with pytest.raises(UsageError, match=message):
        load(tmp_path, BASE)


def test_a_missing_folder_or_a_broken_link_is_an_error(tmp_path):
    with pytest.raises(UsageError, match="no folder of policies"):
        load_policies(tmp_path / "polices")
    (tmp_path / "audit.yaml").symlink_to("gone")
    with pytest.raises(UsageError, match="broken link"):
        load_policies(tmp_path)


def test_a_config_map_loads_each_file_once(tmp_path):
    (tmp_path / "..2026_03_01").mkdir()
    (tmp_path / "..2026_03_01/orders.yaml").write_text(BASE)
    (tmp_path / "..data").symlink_to("..2026_03_01")
    (tmp_path / "orders.yaml").symlink_to("..data/orders.yaml")
    assert [policy.name for policy in load_policies(tmp_path)] == ["orders"]


def test_the_starting_policy_shows_the_true_defaults(tmp_path):
    text = starter_policy(topics=["acme/orders/*"])
    head, defaults = text.split("The rest are the defaults.")
    written_out = head + re.sub(r"(?m)^# ([a-z_]+: \S+)$", r"\1", defaults)
    assert len(yaml.safe_load(written_out)) == 8
    assert dict(load(tmp_path, written_out)) == dict(load(tmp_path, BASE))


def test_the_ready_policies_load_and_fit_together():
    policies = load_policies(Path(__file__).parents[2] / "examples/policies")
    assert [policy.name for policy in policies if policy.expire_after] == ["logs-90-days"]
    assert review(policies) == []
