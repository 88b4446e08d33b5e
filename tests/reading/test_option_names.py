"""An error names an argument to a Python caller, and a flag to a user of the command."""

import pytest

from offloader.cli.reading import format_flag
from offloader.errors import GapError, UnreadableEntryError, UsageError
from offloader.positions import Position
from offloader.reading.read_request import ReadRequest
from offloader.reading.selection import Selection
from offloader.reading.skipping import Skipper
from offloader.reading.tiers import PartitionSource, Tiers, format_argument
from tests.support.archives import ORDERS


@pytest.mark.parametrize(
    ("format_option", "gaps", "unreadable", "backwards"),
    [
        (format_argument, "skip_gaps=True", "skip_unreadable=True", "start is after end"),
        (format_flag, "--skip-gaps", "--skip-unreadable", "--from is after --to"),
    ],
)
def test_a_remedy_is_in_the_callers_words(format_option, gaps, unreadable, backwards):
    tiers, source = (
        Tiers(None, None, None, format_option=format_option),
        PartitionSource(ORDERS, 1, None),
    )
    skipper = Skipper(tiers, source, Selection())

    with pytest.raises(GapError, match=f"use {gaps}.$"):
        skipper.meet_gap("a ledger was lost")
    with pytest.raises(UnreadableEntryError, match=f"with {unreadable}.$"):
        skipper.meet_unreadable(Position(1, 0), None, "cannot be split")
    for start, end in [("1h ago", "2h ago"), ("5:2:-1:-1", "5:0:-1:-1")]:
        with pytest.raises(UsageError, match=backwards):
            ReadRequest.of([ORDERS], start, end).check(tiers, [source])


@pytest.mark.parametrize(
    ("name", "value", "argument", "flag"),
    [
        ("generation", 1, "generation=1", "--generation 1"),
        ("end", "latest", "end='latest'", "--to latest"),
        ("on_error", "raw", "on_error='raw'", "--on-error raw"),
    ],
)
def test_an_option_is_named_with_its_value(name, value, argument, flag):
    assert (format_argument(name, value), format_flag(name, value)) == (argument, flag)
