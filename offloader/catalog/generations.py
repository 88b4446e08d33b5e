"""A topic's generations. Deleting it and making it again starts a new one."""

from collections.abc import Mapping
from typing import Self

from offloader.broker import UNKNOWN_TIME
from offloader.catalog.documents import Document
from offloader.errors import UsageError
from offloader.topics import Topic

# Partition index -> when the broker created that partition.
CreationTimes = Mapping[int, int]


class Generation(Document):
    number: int
    partition_count: int  # 0: not partitioned
    created_at: dict[int, int]
    ended_at: int | None = None  # when a run found it gone from the broker
    # By partition, the newest ledger that was then cold. With the hold gone, nothing else tells.
    last_ledgers: dict[int, int] = {}  # noqa: RUF012 (pydantic copies defaults)

    def shares_a_time_with(self, live: CreationTimes) -> bool:
        """One survivor is enough: a partition can be deleted and come back on its own."""
        return any(self.created_at.get(index) == time for index, time in live.items())


class TopicRecord(Document):
    topic: str
    generations: tuple[Generation, ...] = ()

    @property
    def name(self) -> Topic:
        return Topic.parse(self.topic)

    @property
    def newest(self) -> Generation:
        return self.generations[-1]

    def generation(self, number: int | None) -> Generation:
        if number is None:
            return self.newest
        for generation in self.generations:
            if generation.number == number:
                return generation
        known = ", ".join(str(generation.number) for generation in self.generations)
        raise UsageError(f"{self.name} has no generation {number}. It has: {known}.")

    def created_as(self, live: CreationTimes) -> Generation | None:
        """The generation with these times. None proves nothing: ask `identity.live_generation`."""
        known = {index: time for index, time in live.items() if time != UNKNOWN_TIME}
        return next((g for g in reversed(self.generations) if g.shares_a_time_with(known)), None)

    def partitions(self, generation: Generation) -> list[Topic]:
        return [self.name.partition(index) for index in sorted(generation.created_at)]

    def all_partitions(self) -> list[tuple[Topic, int]]:
        """Of every generation, oldest first, each with the number of that."""
        return [(each, g.number) for g in self.generations for each in self.partitions(g)]

    def with_live(
        self, live: CreationTimes, partition_count: int, known_as: int | None = None
    ) -> Self:
        """Note these partitions, in the generation that they belong to or else in a new one."""
        known = self.created_as(live) if known_as is None else self.generation(known_as)
        if known is None:
            number = self.newest.number + 1 if self.generations else 1
            fresh = Generation(
                number=number, partition_count=partition_count, created_at=dict(live)
            )
            return self.changed(generations=(*self.generations, fresh))
        return self.with_generation(
            known.changed(
                partition_count=max(known.partition_count, partition_count),
                created_at=known.created_at | dict(live),
                ended_at=None,
            )
        )

    def with_generation(self, replacement: Generation) -> Self:
        return self.changed(
            generations=tuple(
                replacement if each.number == replacement.number else each
                for each in self.generations
            )
        )
