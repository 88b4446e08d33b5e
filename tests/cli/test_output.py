import json
from dataclasses import dataclass
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from offloader.cli.output.terminal import console, plain, print_json, print_table, say, styled
from offloader.topics import Topic

HOSTILE = "[red]:smile:\x1b[2J\u202e\x9b\r\n订单"
SHOWN = r"[red]:smile:\x1b[2J\u202e\x9b\r\n订单"


def test_control_characters_and_markup_are_shown_as_text(capsys):
    say(HOSTILE)
    say(styled(HOSTILE, "bold"))
    print_table([""], [[HOSTILE]])
    assert capsys.readouterr().out.splitlines() == [SHOWN] * 3
    console().print("[red]\x1b[2J")
    assert capsys.readouterr().out == "[red]\\x1b[2J\n"


@settings(derandomize=True, deadline=None, database=None)
@given(st.text())
def test_plain_text_is_one_line_without_controls(text):
    assert "".join(plain(text).split()).isprintable()
    assert len(plain(text).splitlines()) <= 1


def test_a_long_name_gets_a_line_of_its_own(capsys):
    name = "acme/orders/" + "x" * 60
    rows = [["a/b/订单", "1 GiB", "retention"], [name, "10.5 MiB", "a slow subscription"]]
    print_table(["Topic", "Hot", "Kept by"], rows, right=["Hot"])
    assert capsys.readouterr().out.splitlines() == [
        "Topic          Hot  Kept by",
        "a/b/订单     1 GiB  retention",
        name,
        "          10.5 MiB  a slow subscription",
    ]


@pytest.mark.parametrize("columns", [1, 2, 5, 9])
@pytest.mark.parametrize("cell", ["x" * 200, "订" * 70, "x " * 60, "x" * 30])
def test_a_piped_table_fits_80_columns_and_loses_nothing(capsys, monkeypatch, columns, cell):
    monkeypatch.setenv("COLUMNS", "200")
    print_table(["Head"] * columns, [[cell] * columns])
    out = capsys.readouterr().out
    assert max(map(cell_len, out.splitlines())) <= 80
    assert out.count(cell[0]) == cell.count(cell[0]) * columns


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_no_color_is_respected(capsys, monkeypatch, no_color, coloured):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    say(styled("gap", "bold red"))
    assert ("\x1b" in capsys.readouterr().out) == coloured


def test_json_keeps_text_exact_and_is_safe_on_a_terminal(capsys):
    @dataclass
    class Row:
        topic: Topic
        age: timedelta

    print_json([Row(Topic("a", "b", HOSTILE), timedelta(minutes=1))])
    out = capsys.readouterr().out
    assert out.isascii()
    assert json.loads(out) == [{"topic": f"a/b/{HOSTILE}", "age": 60}]
