"""Durations, sizes and times, as people write them. What could mean two things is refused."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from fractions import Fraction

from offloader.errors import UsageError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MAX_DURATION = timedelta(days=365_000)
MAX_SIZE = 2**63 - 1

_MAX_TEXT = 100
_MILLISECOND = timedelta(milliseconds=1)
_DAY = 86_400_000
_MILLIS_IN = {
    name: millis
    for names, millis in {
        "ms msec millis millisecond milliseconds": 1,
        "s sec secs second seconds": 1000,
        "m min mins minute minutes": 60_000,
        "h hr hrs hour hours": 3_600_000,
        "d day days": _DAY,
        "w wk wks week weeks": 7 * _DAY,
        "y yr yrs year years": 365 * _DAY,
    }.items()
    for name in names.split()
}
_MONTHS = {"mo", "mos", "mon", "month", "months"}
_BYTES_IN = {"b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgtp", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("i", 1024))
}
_BINARY_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")

_NUMBER = r"[0-9]+(?:\.[0-9]+)?|\.[0-9]+"
_AMOUNT = re.compile(rf"({_NUMBER}) ?([A-Za-z]+)")
_BETWEEN_AMOUNTS = re.compile(r",? (?:and )?(?=[0-9])|(?<=[A-Za-z])(?=[0-9])", re.IGNORECASE)
_PAST = re.compile(r"(.+) ago|-(.+)", re.IGNORECASE)
_FUTURE = re.compile(r"in (.+)|(.+) from now|\+(.+)", re.IGNORECASE)
_DAYS_FROM_TODAY = {"yesterday": -1, "today": 0, "tomorrow": 1}
_DATE_AND_CLOCK = re.compile(
    r"(?P<date>.+?)"
    r"(?:(?:T|,? )(?P<hour>[0-9]{1,2})(?P<rest>:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?)"
    r" ?(?P<offset>[+-][0-9]{2}(?::?[0-5][0-9])?)?)?"
    r"(?: ?(?:Z|UTC|GMT))?",
    re.IGNORECASE,
)
_DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def parse_duration(text: str, *, for_deletion: bool = False) -> timedelta:
    """Read `90m`, `1h30m` or `7 days`.

    With `for_deletion`, `m` is refused: whoever means months by it would lose their data.
    """
    text = _tidy(text, "a duration", "90m, 1h30m or 7 days")
    millis = Fraction(0)
    previous_unit = None
    for part in _BETWEEN_AMOUNTS.split(text):
        amount = _AMOUNT.fullmatch(part)
        if not amount:
            raise UsageError(f"{text!r} is not a duration. Write it like 90m, 1h30m or 7 days.")
        unit = _duration_unit(text, amount[1], amount[2], for_deletion)
        if previous_unit is not None and unit >= previous_unit:
            raise UsageError(f"{text!r} must name each unit once, the largest first, like 1h30m.")
        millis += Fraction(amount[1]) * unit
        previous_unit = unit
    if millis > to_millis(MAX_DURATION):
        raise UsageError(f"{text!r} is more than 1000 years.")
    return round(millis) * _MILLISECOND


def _duration_unit(text: str, number: str, unit: str, for_deletion: bool) -> int:
    days = f"{round(Fraction(number) * 30)}d"
    if unit == "M" or (unit == "m" and for_deletion):
        raise UsageError(
            f"{text!r} is ambiguous: {unit} could be minutes or months. "
            f"Write {number}min, or days such as {days}."
        )
    if unit.lower() in _MONTHS:
        raise UsageError(
            f"{text!r} is ambiguous: months differ in length. Write days, such as {days}."
        )
    if unit.lower() not in _MILLIS_IN:
        raise UsageError(f"{text!r} has the unknown unit {unit!r}. Use s, min, h, d, w or y.")
    return _MILLIS_IN[unit.lower()]


def parse_size(text: str) -> int:
    """Read `10GB` (powers of 1000) or `10 GiB` (powers of 1024) as bytes."""
    text = _tidy(text, "a size", "500MB or 10GiB")
    amount = _AMOUNT.fullmatch(text)
    if not amount:
        raise UsageError(f"{text!r} is not a size. Write it like 500MB or 10GiB.")
    number, unit = amount.groups()
    either = f"{number}{unit[0].upper()}B or {number}{unit[0].upper()}iB"
    if re.fullmatch("[KMGTP]i?b", unit):
        raise UsageError(f"{text!r} is ambiguous: a small b can mean bits. Write {either}.")
    if re.fullmatch("[KMGTP]", unit.upper()):
        raise UsageError(
            f"{text!r} is ambiguous: {unit} could count in 1000s or in 1024s. Write {either}."
        )
    if unit.lower() not in _BYTES_IN:
        raise UsageError(
            f"{text!r} has the unknown unit {unit!r}. Use B, KB, MB, GB, TB, or KiB, MiB, GiB, TiB."
        )
    size = round(Fraction(number) * _BYTES_IN[unit.lower()])
    if size > MAX_SIZE:
        raise UsageError(f"{text!r} is too large to be a size.")
    return size


def _tidy(text: str, kind: str, examples: str) -> str:
    """Even out the spacing, and refuse the numbers that no unit could make clear."""
    text = " ".join(text.split())
    if len(text) > _MAX_TEXT:
        raise UsageError(f"{text[:20]!r}... is too long to be {kind}.")
    if re.fullmatch(_NUMBER, text):
        raise UsageError(f"{text!r} has no unit. Write {kind} like {examples}.")
    if text.startswith("-"):
        raise UsageError(f"{text!r} is negative. Write {kind} like {examples}.")
    if doubt := re.search(r"[0-9](,)[0-9]|(?<![0-9])[1-9][0-9]{0,2}(\.)[0-9]{3}(?![0-9])", text):
        raise UsageError(
            f"{text!r} is ambiguous: {doubt[1] or doubt[2]!r} could mark thousands or a fraction. "
            "Write the number like 1500 or 1.5."
        )
    return text


def parse_time(text: str, now: datetime, *, for_deletion: bool = False) -> datetime:
    """Read `2026-03-01`, `2026-03-01 14:00+02:00`, `2h ago` or `in 3d`. No zone means UTC."""
    text = " ".join(text.split())
    if len(text) > _MAX_TEXT:
        raise UsageError(f"{text[:20]!r}... is too long to be a time.")
    now = now.astimezone(UTC)
    if text.lower() == "now":
        return now
    for phrase, sign in ((_PAST, -1), (_FUTURE, 1)):
        if relative := phrase.fullmatch(text):
            distance = "".join(relative.groups(""))
            return now + sign * parse_duration(distance, for_deletion=for_deletion)
    with suppress(ValueError, OverflowError):
        return _calendar_time(text, now)
    raise UsageError(
        f"{text!r} {_why_not_a_time(text)}. "
        "Write it like 2026-03-01, '2026-03-01 14:00+02:00' or '2h ago'."
    )


def _calendar_time(text: str, now: datetime) -> datetime:
    parts = _DATE_AND_CLOCK.fullmatch(text)
    if not parts:
        raise ValueError(text)
    day = _day(parts["date"], now)
    clock = f"{parts['hour'] or '':0>2}{parts['rest'] or ':00'}{parts['offset'] or 'Z'}"
    return datetime.fromisoformat(f"{day.date()}T{clock}").astimezone(UTC)


def _day(text: str, now: datetime) -> datetime:
    if text.lower() in _DAYS_FROM_TODAY:
        return now + timedelta(days=_DAYS_FROM_TODAY[text.lower()])
    for pattern in _DATE_FORMATS:
        with suppress(ValueError):
            return datetime.strptime(text.replace(", ", " "), pattern).replace(tzinfo=UTC)
    raise ValueError(text)


def _why_not_a_time(text: str) -> str:
    if re.fullmatch(_NUMBER, text):
        return "is a bare number, which could be a date, seconds or milliseconds"
    if re.match(r"[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{2}", text):
        return "does not start with a four-digit year, so day and month could be either way round"
    if re.match(r"[0-9]{1,2}:[0-9]{2}", text):
        return "has no date"
    if re.search(r":[0-9]{2} ?[AP]M\b", text, re.IGNORECASE):
        return "is not on the 24-hour clock"
    if re.search(r":[0-9]{2} (?!UTC$|GMT$)[A-Za-z]{2}", text):
        return "names a zone; use UTC or an offset, since zones share their short names"
    with suppress(UsageError):
        parse_duration(text)
        return f"could be past or future ('{text} ago' or 'in {text}')"
    return "is not a date or time"


def format_duration(duration: timedelta, *, exact: bool = False) -> str:
    """`3d4h`: the two largest units, or with `exact` text that reads back as the same duration."""
    left = abs(to_millis(duration))
    parts: list[str] = []
    for unit in ("d", "h", "min" if exact else "m", "s", "ms"):
        count, left = divmod(left, _MILLIS_IN[unit])
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
        if parts and not exact and (len(parts) == 2 or unit == "s"):
            break
    return ("-" if duration <= -_MILLISECOND else "") + ("".join(parts) or "0s")


def format_size(size: int, *, exact: bool = False) -> str:
    """`1.5 GiB`: to one decimal, or with `exact` text that reads back as the same size."""
    if exact:
        units = (*_BINARY_UNITS, "KB", "MB", "GB", "TB", "PB")
        whole = [unit for unit in units if size % _BYTES_IN[unit.lower()] == 0]
        count, unit = min((size // _BYTES_IN[unit.lower()], unit) for unit in whole)
        return f"{count}{unit}"
    amount = float(size)
    for unit in _BINARY_UNITS:
        if abs(round(amount, 1)) < 1024 or unit == _BINARY_UNITS[-1]:
            break
        amount /= 1024
    return f"{amount:.1f}".removesuffix(".0") + f" {unit}"


def format_time(millis: int) -> str:
    """`2026-03-01 14:00:00Z`. Producers set some times, so any number must be printable."""
    try:
        moment = EPOCH + millis * _MILLISECOND
    except OverflowError:
        return f"{millis} ms after 1970"
    return moment.isoformat(" ", "seconds").replace("+00:00", "Z")


def to_millis(value: datetime | timedelta) -> int:
    return (value - EPOCH if isinstance(value, datetime) else value) // _MILLISECOND


def now_millis() -> int:
    return time.time_ns() // 1_000_000
