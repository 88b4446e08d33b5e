"""The options of a restore."""

import hashlib
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from offloader.reading.read_request import ReadRequest
from offloader.topics import Topic


@dataclass(frozen=True)
class RestoreOptions:
    request: ReadRequest  # of one topic or partition
    into: Topic
    typed_range: str  # "2h ago" is another time at each attempt, yet the same restore
    cold_only: bool
    append: bool
    replicate: bool
    id_map: Path | None
    fresh_times: bool = False
    # The caller has made sure that the target is not the source, and reports what the source lost
    # at its end.
    is_recovery: bool = False

    @property
    def topic(self) -> Topic:
        return cast(Topic, self.request.names[0])

    @property
    def variant(self) -> tuple[str, ...]:
        """What, beside the range, makes it another restore of the same topic."""
        wanted = self.request.keys.keys
        keys = wanted and hashlib.sha256(repr(wanted).encode()).hexdigest()[:16]
        return tuple(
            filter(None, [f"keys {keys}" if keys else "", "fresh times" * self.fresh_times])
        )

    @property
    def command(self) -> str:
        """The command that carries on with this restore. It is stored on the target."""
        words = ["offloader restore", shlex.quote(str(self.topic))]
        words += ["--into", shlex.quote(str(self.into.base)), self.typed_range]
        if self.request.generation is not None:
            words.append(f"--generation {self.request.generation}")
        for key in self.request.keys.keys or ():
            words += ["--key", shlex.quote(key.decode(errors="backslashreplace"))]
        if self.fresh_times:
            words.append("--fresh-times")
        if self.replicate:
            words.append("--replicate")
        if self.cold_only:
            words.append("--cold-only")
        return " ".join(filter(None, words))
