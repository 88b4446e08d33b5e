"""All that runs and commands do with an archive's tables."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from offloader.catalog.key_use import KeyUse
from offloader.catalog.manifest import upgrade, upgrade_for_tables
from offloader.config import Config
from offloader.errors import UnknownTopicError
from offloader.findings import Finding, Level
from offloader.iceberg.matching import Message, RowMatcher, find_messages
from offloader.iceberg.names import TableName
from offloader.iceberg.old_versions import remove_old_versions
from offloader.iceberg.pace import Pace
from offloader.iceberg.records import no_table_error, record_editor
from offloader.iceberg.removals import Cut
from offloader.iceberg.removing import remove_uncommitted, strays
from offloader.iceberg.status import TableStatus, status_of
from offloader.iceberg.store_io import DamagedFileError
from offloader.iceberg.table import Table
from offloader.iceberg.update import Update
from offloader.iceberg.updating import Updater
from offloader.iceberg.warehouse import EncryptedTopicError, Warehouse, require_clear
from offloader.positions import Position
from offloader.reading.tiers import Tiers, find_sources
from offloader.topics import Topic
from offloader.units import now_millis


class Tables:
    """A topic is always a whole one, and never a partition."""

    def __init__(self, tiers: Tiers, config: Config, clock: Callable[[], int] = now_millis) -> None:
        self._tiers = tiers
        self._store = tiers.catalog.store
        self._catalog_name = config.tables.catalog_name
        self._warehouse = Warehouse(self._store, config, clock)

    def status(self, topic: Topic) -> TableStatus:
        record = record_editor(self._store, topic).value
        catalog = record.catalog if record else None
        status = self._warehouse.with_table(topic, lambda t: status_of(self._tiers, t, catalog))
        if status is None:
            raise no_table_error(topic)
        return status

    def update(self, topic: Topic) -> Update:
        """Makes the table, if need be. Raises EncryptedTopicError."""
        update = Update()
        self.advance(topic, Pace(), update)
        return update

    def advance(self, topic: Topic, pace: Pace, update: Update) -> None:
        """As `update`. The argument tells of what was done, even if this raises."""
        if (record := record_editor(self._store, topic).value) is None:
            find_sources(self._tiers, topic, "all")  # which raises if there is no such topic
        self.require_clear(topic)
        self._fill(topic, pace, update)
        if record and record.catalog is None and self._catalog_name:
            text = f"Table {TableName.of(topic)} was made without a catalog, and is still in none."
            remedy = "`offloader table rebuild` makes a table anew, in the configured catalog."
            update.findings.append(Finding("table", Level.WARNING, text, remedy, topic=topic))

    def rebuild(self, topic: Topic, on_rows: Callable[[int], None] = lambda _count: None) -> Update:
        """It drops nothing that it could not begin to make again."""
        self.require_clear(topic)
        find_sources(self._tiers, topic, "all")
        self._warehouse.reach_catalog(topic)
        update = Update()
        with suppress(UnknownTopicError):
            update.findings += self.drop(topic)
        self._fill(topic, Pace(on_rows=on_rows), update)
        return update

    def drop(self, topic: Topic) -> list[Finding]:
        """With its files and their old versions. Raises LockedError."""
        upgrade(self._store)  # which raises if we may not write
        self._warehouse.drop(topic)
        return remove_old_versions(self._store, topic)

    def require_clear(self, topic: Topic) -> None:
        """By its segments too, since the record that names its key can be lost."""
        require_clear(self._store, topic)
        catalog = self._tiers.catalog
        partitions = catalog.partitions(record) if (record := catalog.topic(topic)) else ()
        if any(each.head and KeyUse.of(each.head).keys for each in partitions):
            raise EncryptedTopicError.of(topic)

    def follow_removals(
        self,
        topic: Topic,
        pace: Pace | None = None,
        *,
        cuts: Sequence[Cut] = (),
        with_old_versions: bool = False,
    ) -> list[Finding]:
        """Take out what has expired or was purged or erased, and `cuts`. It adds nothing."""
        upgrade(self._store)  # which raises if we may not write
        update = Update()
        updater = Updater(self._tiers, pace or Pace(), update)

        def follow(table: Table) -> list[Finding]:
            if not updater.follow_removals(table, cuts) and with_old_versions:
                remove_uncommitted(table)
            return strays(table) if with_old_versions else update.findings

        if (findings := self._warehouse.with_table(topic, follow)) is None:
            self._warehouse.sweep(topic)  # for what a crash has left
        old_versions = remove_old_versions(self._store, topic) if with_old_versions else []
        return [*(findings or ()), *old_versions]

    def verify(self, topic: Topic) -> None:
        """Raises if it is not as we left it, or a file of it is missing or has another size."""

        def verify(table: Table) -> None:
            table.require_as_we_left_it()
            sizes = {each.key: each.size for each in self._store.list(table.name.folder)}
            for _, file in table.files():
                if sizes.get(table.io.key_of(file.file_path)) != file.file_size_in_bytes:
                    raise DamagedFileError(f"{file.file_path} is missing, or has another size.")

        self._warehouse.with_table(topic, verify)

    def count(self, topic: Topic, cuts: Sequence[Cut]) -> int:
        return self._warehouse.with_table(topic, RowMatcher(cuts).count_in) or 0

    def find(
        self,
        topic: Topic,
        cuts: Sequence[Cut],
        keys: Collection[bytes],
        ids: Collection[tuple[Topic, Position]],
    ) -> list[Message]:
        return self._warehouse.with_table(topic, lambda t: find_messages(t, cuts, keys, ids)) or []

    def _fill(self, topic: Topic, pace: Pace, update: Update) -> None:
        upgrade_for_tables(self._store)
        updater = Updater(self._tiers, pace, update)
        self._warehouse.with_table(topic, updater.bring_up_to_date, may_create=True)
