"""What erase, purge, encrypt and verify do about the copy that a topic's table has.

They go by the table's record, and not by any policy. A failure is a finding, so that the archive's
own part is done all the same.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from offloader.catalog import Catalog, PartitionCatalog
from offloader.catalog.protection import load_protection
from offloader.config import Config
from offloader.errors import AccessDeniedError, CorruptArchiveError
from offloader.findings import Finding, Level
from offloader.iceberg import require_pyiceberg
from offloader.iceberg.names import TABLES, TableName
from offloader.iceberg.old_versions import remove_old_versions
from offloader.iceberg.records import record_key
from offloader.iceberg.removals import Cut, unarchived
from offloader.jobs.discovery import includes
from offloader.jobs.parallel import ParallelMap
from offloader.policy.patterns import Pattern
from offloader.positions import Position
from offloader.topics import Topic

if TYPE_CHECKING:
    from offloader.iceberg.matching import Message
    from offloader.iceberg.tables import Tables

Result = TypeVar("Result")


class TableCopies:
    def __init__(self, config: Config, catalog: Catalog) -> None:
        self._config = config
        self._catalog = catalog

    def search(
        self,
        partitions: Sequence[PartitionCatalog],
        keys: Collection[bytes],
        ids: Collection[tuple[Topic, Position]],
    ) -> tuple[list["Message"], list[Finding]]:
        """In one topic's table, where it can have a message that neither tier has."""
        topic = partitions[0].partition.base
        cuts = [cut for each in partitions for cut in unarchived(each, with_rest=True)]
        found, failures = self._with_table(
            topic, "was not searched", lambda tables: tables.find(topic, cuts, keys, ids)
        )
        return found or [], failures

    def count(self, topic: Topic, cuts: Sequence[Cut]) -> tuple[int, list[Finding]]:
        rows, failures = self._with_table(
            topic, "was not searched", lambda tables: tables.count(topic, cuts)
        )
        return rows or 0, failures

    def follow(self, topic: Topic, cuts: Sequence[Cut] = ()) -> list[Finding]:
        """Take out what the archive no longer has, and `cuts`, with every old copy."""
        findings, failures = self._with_table(
            topic,
            "may still have the messages",
            lambda tables: tables.follow_removals(topic, cuts=cuts, with_old_versions=True),
            otherwise=self._remove_remains,
        )
        return findings or failures

    def drop_clear(self, topic: Topic, *, dry_run: bool) -> list[Finding]:
        """Once the topic has a key, so that no run makes the table again."""

        def drop(tables: "Tables") -> list[Finding]:
            verb = "Would drop" if dry_run else "Dropped"
            text = f"{verb} table {TableName.of(topic)}, a copy of {topic} in clear."
            if dry_run:
                load_protection(self._catalog.store, topic).require_unlocked()
            kept = [] if dry_run else tables.drop(topic)
            return [*kept, Finding("table", Level.NOTE, text, topic=topic)]

        otherwise = None if dry_run else self._remove_remains
        findings, failures = self._with_table(topic, "stays in clear", drop, otherwise)
        return findings or failures

    def verify(self, patterns: Sequence[Pattern]) -> list[Finding]:
        """A repair leaves tables alone, since a rebuild is the cure for all their damage."""
        # Listed first: a new table has its record before it has a file.
        listing = self._catalog.store.list(TABLES)
        folders = {"/".join(each.key.split("/")[:3]) + "/" for each in listing}
        topics: list[Topic] = []
        with suppress(CorruptArchiveError):  # which the archive's own check reports
            topics += self._catalog.topics() if folders else ()
        named = (topic for topic in topics if includes(patterns, topic))
        return [finding for topic in named for finding in self._verify(topic, folders)]

    def _verify(self, topic: Topic, folders: Collection[str]) -> list[Finding]:
        otherwise = _unrecorded if TableName.of(topic).folder in folders else None
        findings, failures = self._with_table(
            topic, "is not sound", lambda tables: tables.verify(topic), otherwise
        )
        return findings or failures

    def _with_table(
        self,
        topic: Topic,
        if_it_fails: str,
        work: Callable[["Tables"], Result | None],
        otherwise: Callable[[Topic], Result] | None = None,
    ) -> tuple[Result | None, list[Finding]]:
        """The result of `work`, or with no table that of `otherwise`. Or None, and what failed."""
        failures = ParallelMap()
        with failures.guard(topic):
            if self._catalog.store.size(record_key(topic)) is None:
                return otherwise(topic) if otherwise else None, []
            require_pyiceberg()
            from offloader.iceberg.tables import Tables
            from offloader.reading.tiers import Tiers

            with ThreadPoolExecutor(1) as pool:
                return work(Tables(Tiers(self._catalog, None, pool), self._config)), []
        return None, list(table_failures(failures.findings, topic, if_it_fails))

    def _remove_remains(self, topic: Topic) -> list[Finding]:
        """Of a table that was dropped while a run wrote to it, or whose old versions stayed."""
        store, folder = self._catalog.store, TableName.of(topic).folder
        # Listed first: a new table has its record before it has a file.
        remains = [each.key for each in store.list(folder)]
        if remains and store.size(record_key(topic)) is None:
            load_protection(store, topic).require_unlocked()
            store.delete(remains)
        with suppress(AccessDeniedError):  # which the archive's own objects have shown already
            if any(store.old_versions(folder)):
                return remove_old_versions(store, topic)
        return []


def _unrecorded(topic: Topic) -> list[Finding]:
    text = f"{TableName.of(topic).folder} has files, but {topic} has no table on record."
    remedy = "Expiry does not reach them. Delete them, or give its policy `table: true`."
    return [Finding("leftovers", Level.WARNING, text, remedy, topic=topic)]


def table_failures(failures: Iterable[Finding], topic: Topic, outcome: str) -> Iterable[Finding]:
    """A risk, whatever the error was: the archive itself is as it should be."""
    for each in failures:
        text = f"The table of {topic} {outcome}. {each.text}"
        yield replace(each, code="table", level=Level.RISK, text=text, command=(), argument="")
