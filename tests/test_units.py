"""Durations, sizes and times are read as people write them, or refused with the cause."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offloader.errors import UsageError
from offloader.units import (
    format_duration,
    format_size,
    format_time,
    parse_duration,
    parse_size,
    parse_time,
    to_millis,
)

NOW = datetime(2026, 3, 10, 12, 30, tzinfo=UTC)
seeded = settings(derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("seconds", "spellings"),
    [
        (5400, ["90m", "1h30m", "1h 30m", "1.5h", "1 hour and 30 minutes", "1H, 30Min", " 90 min"]),
        (604_800, ["7d", "7 days", "7\xa0Days", "1w"]),
        (31_536_000, ["1y", "365d"]),
        (0.25, ["250ms", "0.250s", ".25s"]),
        (0, ["0s", "0 days"]),
    ],
)
def test_durations_are_read_as_people_write_them(seconds, spellings):
    assert {parse_duration(text) for text in spellings} == {timedelta(seconds=seconds)}


@pytest.mark.parametrize(
    ("size", "spellings"),
    [
        (10**10, ["10GB", "10 GB", "10gb", "10000MB"]),
        (10 * 2**30, ["10GiB", "10 GiB", "10Gi", "10gib"]),
        (1536, ["1.5KiB", "1536B", "1536 bytes"]),
    ],
)
def test_sizes_are_read_as_people_write_them(size, spellings):
    assert {parse_size(text) for text in spellings} == {size}


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        ("2026-03-01", ["2026-03-01", "2026/3/1", "1 March 2026", "Mar 1, 2026", "2026-03-01 UTC"]),
        ("2026-03-01T09:05", ["2026-03-01 9:05", "2026-03-01t09:05:00z", "2026-03-01 09:05 UTC"]),
        ("2026-03-01T09:05", ["2026-03-01T11:05+02:00", "2026-03-01 04:05:00 -0500"]),
        ("2026-03-01T09:05:01.250", ["2026-03-01T09:05:01.25Z", "2026-03-01 09:05:01,250"]),
        ("2026-03-10T10:30", ["2h ago", "2 hours AGO", "-2h", "today 10:30"]),
        ("2026-03-13T12:30", ["in 3d", "3 days from now", "+72h"]),
        ("2026-03-09", ["yesterday"]),
        ("2026-03-10T12:30", ["now"]),
    ],
)
def test_times_are_read_as_people_write_them_and_default_to_utc(expected, spellings):
    instant = datetime.fromisoformat(expected).replace(tzinfo=UTC)
    assert {parse_time(text, NOW) for text in spellings} == {instant}


def time_from(text):
    return parse_time(text, NOW)


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (parse_duration, "90", "no unit"),
        (parse_duration, "0", "no unit"),
        (parse_duration, "1h30", "not a duration"),
        (parse_duration, "1:30", "not a duration"),
        (parse_duration, "1 000s", "not a duration"),
        (parse_duration, "", "not a duration"),
        (parse_duration, "6M", "minutes or months"),
        (parse_duration, "6 months", "180d"),
        (parse_duration, "-1h", "negative"),
        (parse_duration, "1,5h", "thousands or a fraction"),
        (parse_duration, "1.095d", "thousands or a fraction"),
        (parse_duration, "6m 2d", "largest first"),
        (parse_duration, "3 dys", "unknown unit"),
        (parse_duration, "9" * 30 + "d", "1000 years"),
        (parse_duration, "9" * 5000 + "d", "too long"),
        (parse_size, "10", "no unit"),
        (parse_size, "10Gb", "bits"),
        (parse_size, "10G", "10GB or 10GiB"),
        (parse_size, "1,000MB", "thousands or a fraction"),
        (parse_size, "10 Gbit", "unknown unit"),
        (parse_size, "99999PB", "too large"),
        (time_from, "01/02/2026", "either way round"),
        (time_from, "26-03-01", "either way round"),
        (time_from, "1772323200", "bare number"),
        (time_from, "2h", "past or future"),
        (time_from, "14:00", "no date"),
        (time_from, "2026-03-01 14:00 CST", "names a zone"),
        (time_from, "2026-03-01 2:00 pm", "24-hour"),
        (time_from, "2026-02-30", "not a date"),
        (time_from, "0001-01-01 00:00+05:00", "not a date"),
    ],
)
def test_doubtful_text_is_refused_with_the_cause(parse, text, cause):
    with pytest.raises(UsageError, match=cause):
        parse(text)


def test_m_is_refused_where_data_would_be_deleted():
    assert parse_duration("6min", for_deletion=True) == timedelta(minutes=6)
    with pytest.raises(UsageError, match="6min, or days such as 180d"):
        parse_duration("6m", for_deletion=True)
    with pytest.raises(UsageError, match="minutes or months"):
        parse_time("6m ago", NOW, for_deletion=True)


def test_figures_are_formatted_briefly():
    seconds = [0, 0.25, 1.5, 90, 3601, 273_900, -60]
    formatted = [format_duration(timedelta(seconds=each)) for each in seconds]
    assert formatted == ["0s", "250ms", "1s", "1m30s", "1h", "3d4h", "-1m"]
    sizes = [0, 1023, 1536, 2**20 - 1, 10 * 2**30]
    assert list(map(format_size, sizes)) == ["0 B", "1023 B", "1.5 KiB", "1 MiB", "10 GiB"]
    assert format_time(to_millis(NOW)) == "2026-03-10 12:30:00Z"
    assert format_time(2**63) == f"{2**63} ms after 1970"


@seeded
@given(st.integers(0, 10**13))
def test_what_is_formatted_exactly_reads_back(number):
    duration = timedelta(milliseconds=number)
    assert parse_duration(format_duration(duration, exact=True), for_deletion=True) == duration
    assert parse_size(format_size(number, exact=True)) == number
    assert to_millis(parse_time(format_time(number), NOW)) == number // 1000 * 1000
