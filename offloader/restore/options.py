"""The options of a restore."""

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

    @property
    def topic(self) -> Topic:
        return cast(Topic, self.request.names[0])

    @property
    def command(self) -> str:
        """The command that carries on with this restore. It is stored on the target."""
        words = ["offloader restore", shlex.quote(str(self.topic))]
        words += ["--into", shlex.quote(str(self.into.base)), self.typed_range]
        if self.request.generation is not None:
            words.append(f"--generation {self.request.generation}")
        if self.cold_only:
            words.append("--cold-only")
        return " ".join(filter(None, words))
