"""What a restore keeps on the target beside its entries, for when the broker deletes those.

While it is unfinished, a subscription keeps its newest entry, and says what was asked for and
where the source ended.
Once it has finished, a property of the partition says how far it came.
"""

import hashlib
import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import astuple, dataclass
from typing import Literal, Self

from offloader.broker import Broker, HoldBusyError, PartitionStats
from offloader.errors import AccessDeniedError
from offloader.positions import Position
from offloader.restore.options import Range
from offloader.restore.progress import RestoreProgress
from offloader.topics import Topic

log = logging.getLogger(__name__)

NAME = "offloader-restore"
_ENDS = "ends"


@dataclass(frozen=True)
class Identity:
    """What makes two attempts one restore."""

    source: str  # the base topic
    born_at: int  # tells its generation from any other, in any archive
    generation: int | Literal["all"]
    range: Range

    @property
    def id(self) -> bytes:
        return hashlib.sha256(self.encode().encode()).digest()[:8]

    def stamp_id(self, generation: int) -> bytes:
        """A position means nothing without its generation, so a stamp must tell that too."""
        if self.generation != "all":
            return self.id
        return hashlib.sha256(self.id + generation.to_bytes(8)).digest()[:8]

    def encode(self) -> str:
        return json.dumps(astuple(self))

    @classmethod
    def decode(cls, text: str) -> Self:
        source, born_at, generation, (start, stop, since, until) = json.loads(text)
        wanted = Range(Position(*start), Position(*stop), since, until)
        return cls(source, born_at, generation, wanted)


class Bookmark:
    def __init__(
        self, broker: Broker, partition: Topic, identity: Identity, command: str, prefix: str
    ) -> None:
        self._broker = broker
        self._partition = partition
        self._property = f"{NAME}-{identity.id.hex()}"
        self.subscription = prefix + self._property
        self._labels = {NAME: identity.encode(), "command": command}

    def fixed_ends(self, stats: PartitionStats | None) -> dict[int, Position] | None:
        """Where each generation of the source ended when an unfinished attempt began."""
        found = stats.subscriptions.get(self.subscription) if stats else None
        if found is None or _ENDS not in found.properties:
            return None
        return {number: Position(*end) for number, end in json.loads(found.properties[_ENDS])}

    def fix_ends(self, ends: Mapping[int, Position]) -> None:
        """They are stored by the first `place`."""
        self._labels[_ENDS] = json.dumps(list(ends.items()))

    def place(self, last: Position | None = None) -> None:
        """Subscribe, and let go of all before `last`."""
        # Busy means that another attempt is doing the same.
        with (
            suppress(HoldBusyError),
            self._broker.hold(
                self._partition, self.subscription, self._labels, at_latest=True
            ) as hold,
        ):
            if last is not None and last.entry > 0:
                hold.release(Position(last.ledger, last.entry - 1), {})

    def recall(self, trail: RestoreProgress) -> None:
        """Bring `trail` to where this restore last finished, if it ever has."""
        with suppress(AccessDeniedError):
            if text := self._broker.provisioning.properties(self._partition).get(self._property):
                entries, ledger, entry, *generation = map(int, text.split(":"))
                if entries > trail.entries:
                    trail.entries, trail.resume_at = entries, Position(ledger, entry)
                    trail.generation = generation[0] if generation else min(trail.stamps.values())

    def record(self, trail: RestoreProgress) -> None:
        if trail.entries:
            try:
                value = f"{trail.entries}:{trail.resume_at}"
                if len(trail.stamps) > 1:
                    value += f":{trail.generation}"
                self._broker.provisioning.set_property(self._partition, self._property, value)
            except AccessDeniedError as error:
                log.info("Only its entries will show that this restore was done. %s", error)

    def remove(self) -> None:
        self._broker.admin.delete_subscription(self._partition, self.subscription)
