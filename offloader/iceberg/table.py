"""One table, and changing it.

Every change is a snapshot on top of the version that it was made from, or it fails. So a file that
was written for a sequence number which the table has passed, and is not in it, never will be.
"""

import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

from pyiceberg.manifest import DataFile, ManifestContent, ManifestFile, write_manifest_list
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import (
    AddSchemaUpdate,
    AddSnapshotUpdate,
    RemoveSnapshotRefUpdate,
    RemoveSnapshotsUpdate,
    SetCurrentSchemaUpdate,
    SetPropertiesUpdate,
    SetSnapshotRefUpdate,
    TableUpdate,
)

from offloader.errors import OffloaderError
from offloader.iceberg.catalogs.interface import TableCatalog, Version
from offloader.iceberg.manifests import (
    ListedFile,
    ManifestWriter,
    file_count,
    files_in,
    manifests_of,
)
from offloader.iceberg.names import TableName
from offloader.iceberg.records import REBUILD
from offloader.iceberg.store_io import StoreIO
from offloader.topics import Topic
from offloader.units import to_millis

COMPLETE_AT = "offloader.complete-at"  # when it last had every message, as far as commits tell

_SEQUENCE = "offloader.sequence-number"  # of our last snapshot, which the checkpoint goes with
_ROWS = "offloader.rows"  # in that snapshot
_FEWEST_SNAPSHOTS = 24
_MOST_SNAPSHOTS = 100
_LONGEST_QUERY = timedelta(hours=1)
_FILE_NAME = re.compile(r"([0-9a-f]{8})-([0-9]{10})-[0-9a-f]{16}\.(?:parquet|avro)")


class Stamp(NamedTuple):
    """The commit that a file was written for. Its name tells."""

    table: str
    sequence: int

    @classmethod
    def of_version(cls, metadata: TableMetadata) -> "Stamp":
        return cls(metadata.table_uuid.hex[:8], metadata.next_sequence_number() - 1)

    @classmethod
    def of_file(cls, key: str) -> "Stamp | None":
        name = _FILE_NAME.fullmatch(key.rpartition("/")[2])
        return cls(name[1], int(name[2])) if name else None


@dataclass(frozen=True)
class Change:
    operation: Operation
    added: Sequence[DataFile] = ()
    removed: Sequence[ListedFile] = ()
    schema: Schema | None = None  # None: as it is
    properties: Mapping[str, str] = field(default_factory=dict)
    drops_history: bool = False  # every earlier snapshot, even one with a tag


class Table:
    """For one thread."""

    def __init__(
        self,
        topic: Topic,
        catalog: TableCatalog,
        io: StoreIO,
        version: Version,
        clock: Callable[[], int],
    ) -> None:
        self.topic = topic
        self.name = TableName.of(topic)
        self.catalog = catalog
        self.io = io
        self.version = version
        self.clock = clock

    @property
    def metadata(self) -> TableMetadata:
        return self.version.metadata

    @property
    def properties(self) -> Mapping[str, str]:
        return self.metadata.properties

    def manifests(self) -> list[ManifestFile]:
        return manifests_of(self.io, self.metadata.current_snapshot())

    def files(self) -> Iterator[ListedFile]:
        return files_in(self.io, self._own_manifests())

    def new_key(self, folder: str, suffix: str) -> str:
        """For a file of the next commit."""
        table, sequence = Stamp.of_version(self.metadata)
        name = f"{table}-{sequence + 1:010}-{secrets.token_hex(8)}.{suffix}"
        return f"{self.name.folder}{folder}/{name}"

    def require_as_we_left_it(self) -> None:
        """Others may compact it, expire its snapshots and add columns."""
        metadata, snapshot = self.metadata, self.metadata.current_snapshot()
        if not self.io.is_in_archive(metadata.location):
            text = f"Table {self.name} still points at {metadata.location}, outside this archive."
            raise OffloaderError(text, REBUILD)
        if ((snapshot and snapshot.sequence_number) or 0) < int(self.properties.get(_SEQUENCE, 0)):
            raise self._changed_error("rolled it back")
        # A DELETE that rewrites files leaves no other sign, nor does a rollback once compacted.
        if (rows := _rows_in(snapshot)) and self.properties.get(_ROWS) not in (None, "", rows):
            raise self._changed_error("added rows to it, or deleted some")
        if metadata.format_version != 2 or len(metadata.partition_specs) != 1:
            raise self._changed_error("changed its format or its partitioning")

    def commit(self, change: Change) -> None:
        """Raises ConflictError, after which this object is of no more use."""
        metadata, schema = self.metadata, self.metadata.schema()
        updates: list[TableUpdate] = []
        if change.schema is not None and change.schema.fields != schema.fields:
            same = (each for each in metadata.schemas if each.fields == change.schema.fields)
            number = max(each.schema_id for each in metadata.schemas) + 1
            schema = next(same, Schema(*change.schema.fields, schema_id=number))
            if schema.schema_id == number:
                updates.append(AddSchemaUpdate(schema=schema))
            updates.append(SetCurrentSchemaUpdate(schema_id=-1 if updates else schema.schema_id))
        snapshot = self._write_snapshot(change, schema)
        properties = {**change.properties, _SEQUENCE: str(snapshot.sequence_number)}
        properties[_ROWS] = _rows_in(snapshot)
        updates += [
            AddSnapshotUpdate(snapshot=snapshot),
            SetSnapshotRefUpdate(
                ref_name="main", type=SnapshotRefType.BRANCH, snapshot_id=snapshot.snapshot_id
            ),
            SetPropertiesUpdate(updates=properties),
        ]
        old = self._old_snapshots(snapshot.timestamp_ms)
        if change.drops_history:
            updates += [RemoveSnapshotRefUpdate(ref_name=r) for r in metadata.refs if r != "main"]
            old = metadata.snapshots
        # One at a time, which is all that older REST catalogs take.
        updates += [RemoveSnapshotsUpdate(snapshot_ids=[each.snapshot_id]) for each in old]
        self.version = self.catalog.commit(self.version, updates)

    def _own_manifests(self) -> list[ManifestFile]:
        """To rewrite a file that has deletes would bring those rows back."""
        manifests = self.manifests()
        if any(each.content != ManifestContent.DATA and file_count(each) for each in manifests):
            raise self._changed_error("deleted rows from it")
        return manifests

    def _changed_error(self, what: str) -> OffloaderError:
        return OffloaderError(f"Table {self.name} is no longer ours: someone has {what}.", REBUILD)

    def _write_snapshot(self, change: Change, schema: Schema) -> Snapshot:
        metadata, io = self.metadata, self.io

        def new_location() -> str:
            return io.location_of(self.new_key("metadata", "avro"))

        parent, sequence = metadata.current_snapshot(), metadata.next_sequence_number()
        own_id, parent_id = metadata.new_snapshot_id(), parent.snapshot_id if parent else None
        writer = ManifestWriter(
            io, lambda: io.new_output(new_location()), metadata.spec(), schema, own_id
        )
        manifests = writer.after(self._own_manifests(), change.added, change.removed)
        output = io.new_output(new_location())
        with write_manifest_list(2, output, own_id, parent_id, sequence, "deflate") as listing:
            listing.add_manifests(manifests)
        return Snapshot(
            snapshot_id=own_id,
            parent_snapshot_id=parent_id,
            sequence_number=sequence,
            # Iceberg refuses a history that goes back in time, and hosts' clocks differ.
            timestamp_ms=max(self.clock(), metadata.last_updated_ms + 1),
            manifest_list=output.location,
            summary=_summary(change, parent),
            schema_id=schema.schema_id,
        )

    def _old_snapshots(self, now: int) -> list[Snapshot]:
        """A snapshot stays for a while after the next, for the queries that began on it."""
        snapshots = sorted(self.metadata.snapshots, key=lambda each: each.sequence_number or 0)
        named = {ref.snapshot_id for ref in self.metadata.refs.values()}
        recent = sum(each.timestamp_ms > now - to_millis(_LONGEST_QUERY) for each in snapshots)
        kept = min(max(recent + 2, _FEWEST_SNAPSHOTS), _MOST_SNAPSHOTS) - 1  # besides the new one
        return [each for each in snapshots[:-kept] if each.snapshot_id not in named]


def _rows_in(snapshot: Snapshot | None) -> str:
    """Empty if it does not tell."""
    return (snapshot and snapshot.summary and snapshot.summary["total-records"]) or ""


def _summary(change: Change, parent: Snapshot | None) -> Summary:
    """Engines answer count(*) from the totals, so one that is not known is left out."""
    removed = [each.file for each in change.removed]
    figures: dict[str, int] = {}
    measures: list[tuple[str, str, Callable[[DataFile], int]]] = [
        ("data-files", "deleted", lambda _file: 1),
        ("records", "deleted", lambda file: file.record_count),
        ("files-size", "removed", lambda file: file.file_size_in_bytes),
    ]
    for name, verb, measure in measures:
        more, less = sum(map(measure, change.added)), sum(map(measure, removed))
        figures |= {f"added-{name}": more, f"{verb}-{name}": less}
        before = "0" if parent is None else parent.summary and parent.summary[f"total-{name}"]
        if before:
            figures[f"total-{name}"] = int(before) + more - less
    figures |= dict.fromkeys(
        ("total-delete-files", "total-position-deletes", "total-equality-deletes"), 0
    )
    return Summary(change.operation, **{name: str(value) for name, value in figures.items()})
