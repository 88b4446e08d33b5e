"""Times and decimals, from the forms that clients write to plain values."""

import re
from contextvars import ContextVar
from datetime import UTC, date, datetime, timedelta
from decimal import Context, Decimal, Inexact, InvalidOperation

from offloader.segment.limits import MAX_TIME

MICROS_A_SECOND = 1_000_000
MICROS_A_DAY = 86_400 * MICROS_A_SECOND
NANOS_A_SECOND = 1_000_000_000
NANO, MICRO, MILLI = 1, 1000, 1_000_000  # units of time

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# A column holds the years 1 to 9999, since Python and several SQL engines fail on others.
FIRST_DAY, LAST_DAY = ((each - _EPOCH.date()).days for each in (date.min, date.max))
FIRST_MICRO, LAST_MICRO = FIRST_DAY * MICROS_A_DAY, (LAST_DAY + 1) * MICROS_A_DAY - 1

_LONGEST_DECIMAL_BYTES = 1024
_MICROSECOND = timedelta(microseconds=1)
_CYCLE_YEARS, _CYCLE_DAYS = 400, 146_097  # after which the calendar repeats
# Java signs a year of more than four digits, and may add a zone's name to the offset.
_ISO_MOMENT = re.compile(r"([+-]\d{4,10}|\d{4})-?(\d\d)-?(\d\d)(?:[Tt ]([^\[]+)(?:\[.*\])?)?")
_INFINITIES = {"infinity": LAST_MICRO + 1, "-infinity": FIRST_MICRO - 1}  # PostgreSQL's

# Cleared by whoever goes through a batch. An argument would have to pass through every converter.
has_capped = ContextVar("has_capped", default=False)


def capped_day(days: int) -> int:
    if FIRST_DAY <= days <= LAST_DAY:
        return days
    has_capped.set(True)
    return LAST_DAY if days > 0 else FIRST_DAY


def capped_timestamp(micros: int) -> int:
    if FIRST_MICRO <= micros <= LAST_MICRO:
        return micros
    has_capped.set(True)
    return MAX_TIME * 1000 if micros > 0 else FIRST_MICRO


def day_number(year: int, month: int, day: int) -> int:
    """In any year."""
    cycles, year = divmod(year - 1, _CYCLE_YEARS)
    return (date(year + 1, month, day) - _EPOCH.date()).days + cycles * _CYCLE_DAYS


def iso_timestamp(text: str) -> int:
    """In microseconds. With no offset, it is in UTC."""
    if text in _INFINITIES:
        return _INFINITIES[text]
    if not (parts := _ISO_MOMENT.fullmatch(text)):
        raise ValueError(f"{text[:40]!r} is not in ISO 8601")
    days = day_number(int(parts[1]), int(parts[2]), int(parts[3]))
    clock = datetime.fromisoformat(f"1970-01-01T{parts[4] or '00'}")
    since_midnight = clock.replace(tzinfo=clock.tzinfo or UTC) - _EPOCH
    return days * MICROS_A_DAY + since_midnight // _MICROSECOND


def time_of_day(nanos: int) -> str:
    """As text, since Spark has no type for it. MySQL's can be negative, or longer than a day."""
    seconds, fraction = divmod(abs(nanos), NANOS_A_SECOND)
    clock = f"{'-' * (nanos < 0)}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{clock}.{fraction:09}".removesuffix("000") if fraction else clock


def exact_double(number: float) -> float:
    if isinstance(number, int) and float(number) != number:
        raise ValueError(f"{number} would be rounded in a column that another version made double")
    return float(number)


def unscaled_decimal(scale: int, raw: bytes) -> Decimal:
    if len(raw) > _LONGEST_DECIMAL_BYTES:
        raise ValueError(f"a decimal is longer than {_LONGEST_DECIMAL_BYTES} bytes")
    return Decimal(f"{int.from_bytes(raw, signed=True)}E{-scale}")


def decimal_text(raw: bytes, scale: int) -> str:
    """For a scale that comes with the value, and so could ask for any number of zeros."""
    number = unscaled_decimal(scale, raw)
    return f"{number:f}" if abs(scale) <= _LONGEST_DECIMAL_BYTES else str(number)


def exact_decimal(text: str, precision: int, scale: int) -> Decimal:
    context = Context(precision, traps=[Inexact, InvalidOperation])
    try:
        number = Decimal(text).quantize(Decimal(f"1E{-scale}"), context=context)
    except ArithmeticError:
        number = Decimal("NaN")
    if not number.is_finite():
        raise ValueError(f"{text[:40]!r} does not fit decimal({precision}, {scale})")
    return number
