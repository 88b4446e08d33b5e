"""Parsing where a read starts or ends (a word, a message id or a time), and its generation."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any, Literal

from offloader.errors import UsageError
from offloader.positions import EARLIEST, LATEST, Position
from offloader.topics import UNPARTITIONED
from offloader.units import parse_time, to_millis

GenerationChoice = int | Literal["all"] | None  # None: the newest

_WORDS = {"earliest": EARLIEST, "latest": LATEST}
# With commas and brackets, it is how pulsar-client prints an id.
_MESSAGE_ID = re.compile(
    r"\(?([0-9]{1,18})[:,]([0-9]{1,18})(?:[:,](-1|[0-9]{1,9})(?:[:,](-1|[0-9]{1,9}))?)?\)?"
)


@dataclass(frozen=True)
class Bound:
    """One end of a range, as a user gives it."""

    position: Position | None = None
    partition: int = UNPARTITIONED
    time: int | None = None
    text: str = ""  # as it was typed, if it was

    @property
    def is_message_id(self) -> bool:
        return self.position not in (None, EARLIEST, LATEST)


def parse_generation(given: object) -> GenerationChoice:
    if given is None or type(given) is int:
        return given
    text = str(given).strip().lower()
    if text == "all":
        return "all"
    if not re.fullmatch("[0-9]{1,9}", text):
        raise UsageError(f"A generation is a number, as `ls` shows it, or all. {given!r} is not.")
    return int(text)


def parse_bound(text: str) -> Bound:
    text = text.strip()
    if text.lower() in _WORDS:
        return Bound(_WORDS[text.lower()], text=text)
    if parts := _MESSAGE_ID.fullmatch(text):
        if parts[4] is None and re.fullmatch(r"[0-2]?[0-9](:[0-5][0-9]){1,2}", text):
            raise UsageError(
                f"{text!r} could be a time of day or a message id. Add the date, "
                "or write all four parts of the id (ledger:entry:partition:batch)."
            )
        ledger, entry, partition, batch = map(int, parts.groups("-1"))
        return Bound(Position(ledger, entry, batch), partition, text=text)
    try:
        return Bound(time=to_millis(parse_time(text, datetime.now(UTC))), text=text)
    except UsageError as error:
        raise UsageError(
            f"{error} Or give earliest, latest, or a message id such as 12:0:-1:-1."
        ) from error


def position_of(message_id: Any) -> Position:
    if message_id.ledger_id() == LATEST.ledger:
        return LATEST
    if message_id.ledger_id() < 0:
        return EARLIEST
    return Position(message_id.ledger_id(), message_id.entry_id(), message_id.batch_index())


def as_bound(place: Any) -> Bound:
    """From text as on the command line, a date or datetime, milliseconds or a pulsar.MessageId."""
    match place:
        case None:
            return Bound()
        case Bound():
            return place
        case str():
            return parse_bound(place)
        case datetime() if place.utcoffset() is None:
            raise UsageError(f"{place} has no time zone. Give it one, such as tzinfo=datetime.UTC.")
        case datetime():
            # Rounded up, which keeps both an inclusive start and an exclusive end exact.
            return Bound(time=to_millis(place) + bool(place.microsecond % 1000))
        case date():
            return Bound(time=to_millis(datetime(place.year, place.month, place.day, tzinfo=UTC)))
        case int():
            return Bound(time=place)
        case _ if hasattr(place, "ledger_id"):
            return Bound(position_of(place), place.partition())
    raise UsageError(
        f"{place!r} is no place in a topic. Give text, a datetime, milliseconds or a message id."
    )
