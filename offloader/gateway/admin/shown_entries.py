"""A cold entry as the admin API shows it. Its replies have no ack set to hide messages with."""

from typing import NamedTuple

from offloader.wire.batches import with_only
from offloader.wire.entries import message_count

_MOST_LISTED = 100  # The warning must fit in a header.


class ShownEntry(NamedTuple):
    data: bytes
    warning: str | None = None


def shown_entry(data: bytes, ack_set: int | None) -> ShownEntry:
    """Admin clients show every item of a batch and number them, so erased ones are taken out."""
    if ack_set is None:
        return ShownEntry(data)
    erased = [index for index in range(message_count(data)) if not ack_set >> index & 1]
    warning = (
        f"The batch is shown without its erased messages, at batch index {_listed(erased)}. "
        "Any after them are numbered lower here than in their ids."
    )
    return ShownEntry(with_only(data, ack_set), warning)


def _listed(indexes: list[int]) -> str:
    more = " and more" if len(indexes) > _MOST_LISTED else ""
    return ", ".join(map(str, indexes[:_MOST_LISTED])) + more
