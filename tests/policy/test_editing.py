"""Changing and removing policy files."""

import os
import stat

import pytest

from offloader.errors import OffloaderError, UsageError
from offloader.policy.editing import remove_policy, set_policy

BASE = "topics: [a]\nolder_than: 1h\n"
NEW = {"topics": ["a"], "older_than": "1h"}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "orders.yml").write_text(BASE)
    return tmp_path / "orders.yml"


@pytest.mark.parametrize(
    ("before", "changes", "after"),
    [
        (
            "# top\ntopics: [a]  # why\n\nolder_than: '1h'  # soon\n# end",
            {"older_than": "7 days", "hold": "false"},
            "# top\ntopics: [a]  # why\n\nolder_than: 7 days  # soon\nhold: false\n# end\n",
        ),
        (
            "topics:  # all\n- a  # first\n# about b\n- b  # second\n# next\nolder_than: 1h\n",
            {"topics": ["b", "c#1"]},
            'topics:  # all\n# about b\n- b  # second\n- "c#1"\n# first\n# next\nolder_than: 1h\n',
        ),
        (
            'topics: [\n  "a #1",  # first\n  b,\n]  # last\nolder_than: 1h\n',
            {"topics": ["*/*/订单"]},
            '# first\ntopics: ["*/*/订单"]  # last\nolder_than: 1h\n',
        ),
        (
            "topics: [a]\nolder_than: 1h  # why\n# size_over: 1GB\n# end\n",
            {"older_than": None, "size_over": "2GB"},
            "topics: [a]\n# why\n# size_over: 1GB\nsize_over: 2GB\n# end\n",
        ),
        (
            "---\n  older_than: 1h\n  topics:\n    - a\n...\n",
            {"hold": "false"},
            "---\n  older_than: 1h\n  topics:\n    - a\n  hold: false\n...\n",
        ),
        (
            "topics: [a]\nolder_than:  # fix me\n",
            {"older_than": "1h"},
            "topics: [a]\nolder_than: 1h  # fix me\n",
        ),
        (
            '# json\n{"topics": ["a"], "older_than": "1h"}',
            {"hold": "false"},
            '# json\ntopics: ["a"]\nolder_than: 1h\nhold: false\n',
        ),
        (
            "topics: [a]\nolder_than: &x 1h  # shared\nseal_after: *x\n",
            {"older_than": "2h"},
            '# shared\ntopics: ["a"]\nolder_than: 2h\nseal_after: 1h\n',
        ),
    ],
)
def test_an_edit_keeps_the_comments_and_the_other_values(file, before, changes, after):
    file.write_text(before, "utf-8")
    set_policy(file.parent, "orders", changes)
    assert file.read_text("utf-8") == after


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_edit_keeps_the_encoding_and_line_ends(file, encoding):
    file.write_bytes("topics: [a]\r\nolder_than:\t1h # é\r\n".encode(encoding))
    set_policy(file.parent, "orders", {"topics": ["b"], "hold": "false"})
    expected = 'topics: ["b"]\r\nolder_than:\t1h # é\r\nhold: false\r\n'
    assert file.read_bytes() == expected.encode(encoding)


def test_an_edit_keeps_the_link_and_the_mode(file, tmp_path):
    file.chmod(0o640)
    link = tmp_path / "policies/linked.yaml"
    link.parent.mkdir()
    link.symlink_to(file)
    set_policy(link.parent, "Linked.yaml", {"older_than": "2h"})
    assert link.is_symlink()
    assert (stat.S_IMODE(file.stat().st_mode), "2h" in file.read_text()) == (0o640, True)
    remove_policy(link.parent, "linked")
    assert (link.is_symlink(), file.exists()) == (False, True)


@pytest.mark.parametrize(
    "changes",
    [
        {"expire_after": "6m"},
        {"older_than": None},
        {"older_than": "1h\nexpire_after: 1d"},
        {"topics": ["a$(b)"]},
        {"topics": [f"{n}{'a' * 900}" for n in range(600)]},
    ],
)
def test_what_would_not_load_is_not_written(file, changes):
    with pytest.raises(UsageError):
        set_policy(file.parent, "orders", changes)
    assert [each.read_text() for each in file.parent.iterdir()] == [BASE]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(file, monkeypatch):
    def full(_descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OffloaderError, match=r"Cannot write .*orders\.yml: No space left"):
        set_policy(file.parent, "orders", {"older_than": "2h"})
    assert [each.read_text() for each in file.parent.iterdir()] == [BASE]


@pytest.mark.parametrize("name", ["../orders", "a/b", "..", ".hidden", "", "a\nb", "a" * 300])
def test_a_name_cannot_leave_the_folder(file, name):
    folder = file.parent / "policies"
    folder.mkdir()
    with pytest.raises(UsageError, match="cannot be a policy's name"):
        set_policy(folder, name, NEW)
    with pytest.raises(UsageError, match="There is no policy"):
        remove_policy(folder, name)
    assert set(file.parent.rglob("*")) == {file, folder}


def test_removing_never_leaves_a_folder_that_would_not_load(file):
    file.with_name("orders.yml~").write_text(BASE)
    with pytest.raises(UsageError, match="stray file"):
        remove_policy(file.parent, "orders")
    assert file.exists()
